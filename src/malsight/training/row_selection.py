"""Select the rows that one fit trains on, and those that set its thresholds."""

import logging

import numpy as np

from malsight.arrays import Ints
from malsight.datasets.splits import Split, Splitter
from malsight.progress import suppress_logs
from malsight.recipes import Recipe
from malsight.recipes.loading import with_settings
from malsight.training.context import FitContext

_SUFFICIENT_ALARM_COUNT = 30  # this many benign rows above a threshold estimate it well enough


def select_training_rows(
    context: FitContext, recipe: Recipe, split: Split, test_rows: Ints
) -> tuple[Recipe, Split]:
    """Decide on cross-fitting, and add the built-in benign programs.

    Cross-fitting scores every row, so it needs no validation rows. They are trained on too, unless
    the user specified them or a network needs them.

    Args:
        context: The fit's context.
        recipe: The recipe.
        split: The user's training and validation rows.
        test_rows: The rows that the model will be tested on.

    Returns:
        The recipe, without cross-fitting if the validation rows suffice, and the final split.
    """
    corpus = context.corpus
    benign_rows = split.validation[corpus.labels[split.validation] == corpus.benign]
    if len(set(corpus.digests[benign_rows].tolist())) >= _SUFFICIENT_ALARM_COUNT / recipe.fpr:
        recipe = with_settings(recipe, {"training.cross_fit": 0})
    needs_validation = recipe.has_network or _has_explicit_validation(context, split)
    if recipe.training.cross_fit and not needs_validation:
        split = Split(np.union1d(split.train, split.validation), split.validation[:0])

    if recipe.takes_builtin:
        builtin = _split_builtin_rows(context, recipe, split.train, test_rows)
        split = Split(
            np.append(split.train, builtin.train), np.append(split.validation, builtin.validation)
        )
    return recipe, split


def _has_explicit_validation(context: FitContext, split: Split) -> bool:
    if context.splitter.kind == "given":
        return "val" in context.corpus.parts[split.validation]
    return context.splitter.kind == "time"


def _split_builtin_rows(
    context: FitContext, recipe: Recipe, train_rows: Ints, test_rows: Ints
) -> Split:
    """Return the built-in programs to use: none, unless some malware has their file type."""
    corpus = context.corpus
    no_rows = train_rows[:0]
    rows = _find_untested_builtin_rows(context, test_rows)
    malware_rows = train_rows[corpus.labels[train_rows] != corpus.benign]
    if set(corpus.types[rows]).isdisjoint(corpus.types[malware_rows]):
        return Split(no_rows, no_rows)
    if recipe.training.cross_fit:
        return Split(rows, no_rows)
    with suppress_logs(logging.ERROR):
        return Splitter(corpus, "source").split_holdout(
            rows, recipe.training.validation, context.seed
        )


def _find_untested_builtin_rows(context: FitContext, test_rows: Ints) -> Ints:
    """Return the built-in rows that share no source and no group, so no hash, with a test row."""
    corpus = context.corpus
    rows = np.flatnonzero(corpus.parts == "extra")
    test_sources = {source.casefold() for source in set(corpus.sources[test_rows])}
    has_other_source = [source not in test_sources for source in corpus.sources[rows]]
    rows = rows[np.array(has_other_source, bool)]
    return np.asarray(rows[~np.isin(corpus.groups[rows], corpus.groups[test_rows])])
