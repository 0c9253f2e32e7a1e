"""Run a recipe's `[search]` with any optimizer, over settings or over subsets of features."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from malsight.arrays import Floats, Ints
from malsight.datasets.splits import Split, Splitter
from malsight.errors import CandidateError
from malsight.progress import log_status
from malsight.recipes.searches import SearchSettings
from malsight.training.context import FitContext
from malsight.training.optimizers import Journal, SearchHistory, minimize
from malsight.training.optimizers.journal import Trial

type SettingValues = dict[str, Any]


@dataclass(frozen=True)
class SearchResult:
    """The outcome of a search. The defaults mean that none ran.

    Attributes:
        settings: The best values, by key.
        features: The indices of the selected features, or None for all.
        history: The optimizer's trials.
        architectures: One trial for each candidate architecture.
    """

    settings: SettingValues = field(default_factory=dict)
    features: Ints | None = None
    history: SearchHistory | None = None
    architectures: list[Trial] = field(default_factory=list)


def subsample_search_rows(context: FitContext, search: SearchSettings, split: Split) -> Split:
    """Reduce a split to `search.samples` rows, by whole groups.

    Args:
        context: The fit's context.
        search: The `[search]` table.
        split: The rows that candidates train on, and those that score them.

    Returns:
        The same fraction of both.
    """
    fraction = search.samples / (len(split.train) + len(split.validation))
    if fraction >= 1:
        return split
    splitter = Splitter(context.corpus, "group")
    train_rows = splitter.split_holdout(split.train, 1 - fraction, context.seed).train
    validation_rows = splitter.split_holdout(split.validation, 1 - fraction, context.seed).train
    return context.splitter.check_split(Split(train_rows, validation_rows))


def search_settings(
    context: FitContext,
    search: SearchSettings,
    objective: Callable[[SettingValues], float],
    journal: Journal,
) -> SearchResult:
    """Search the values within `search.ranges`.

    Args:
        context: The fit's context.
        search: The `[search]` table.
        objective: Returns the error rate of some settings.
        journal: The record of earlier trials.

    Returns:
        The settings with the lowest error.
    """
    start = np.array(search.start_point)
    decode = search.decode_point
    history = _run_optimizer(context, search, objective, len(start), decode, journal, start)
    return SearchResult(decode(history.best_point), history=history)


def search_features(
    context: FitContext,
    search: SearchSettings,
    objective: Callable[[Ints], float],
    feature_count: int,
    journal: Journal,
) -> SearchResult:
    """Search subsets of the features.

    Args:
        context: The fit's context.
        search: The `[search]` table.
        objective: Returns the error rate of some feature indices.
        feature_count: The number of features.
        journal: The record of earlier trials.

    Returns:
        The subset with the lowest error.
    """

    def evaluate_subset(indices: list[int]) -> float:
        if not indices:
            raise CandidateError("it selects no feature")
        return objective(np.array(indices))

    history = _run_optimizer(
        context, search, evaluate_subset, feature_count, _decode_subset, journal
    )
    return SearchResult(features=np.array(_decode_subset(history.best_point)), history=history)


def _decode_subset(point: Floats) -> list[int]:
    return [int(index) for index in np.flatnonzero(point > 0.5)]


def _run_optimizer(
    context: FitContext,
    search: SearchSettings,
    objective: Callable[[Any], float],
    dimensions: int,
    decode: Callable[[Floats], object],
    journal: Journal,
    start: Floats | None = None,
) -> SearchHistory:
    history = minimize(
        objective,
        dimensions,
        optimizer=search.optimizer,
        budget=search.budget,
        population=search.population,
        seed=context.seed,
        start=start,
        noise=search.noise,
        decode=decode,
        journal=journal,
        workers=context.workspace.workers,
    )
    first_accuracy = 1 - history.errors[0]
    best_accuracy = 1 - history.errors.min()
    log_status(
        f"Search with {search.optimizer}: accuracy {best_accuracy:.3f}, "
        f"from {first_accuracy:.3f} at first"
    )
    return history
