"""Trains and tests a method on each fold. Results are saved, so that a killed run can resume."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from malsight.arrays import Ints, Texts
from malsight.datasets.corpus import Corpus
from malsight.datasets.splits import Split, Splitter
from malsight.datasets.workspace import Workspace, compute_recipe_key
from malsight.evaluation.predictions import (
    FoldResult,
    Scorer,
    create_model_scorer,
    predict_test_rows,
)
from malsight.evaluation.protocol import Fold
from malsight.io.files import write_file
from malsight.models.bundle import HEAD_CLASSES
from malsight.progress import log_status, track_progress
from malsight.recipes import Recipe
from malsight.training.context import FitContext
from malsight.training.fit import fit_model
from malsight.training.heads import get_trainer

NO_QUANTIZATION: dict[str, object] = {"training.int8": False}
"""A default for experiments. Otherwise each fold would decide, and a metric would mix both."""

# A sample is scored by only one per-type model. The other costs add up over all of them.
_PER_SAMPLE_COSTS = ("flops", "latency_ms", "int8")


@dataclass(frozen=True)
class Experiment:
    """The state that all folds of an experiment share.

    Attributes:
        splitter: The corpus and the split rule.
        workspace: The directory for caches and results.
        device: The device on which networks train.
        append_size: The number of benign bytes to append to malware for a second score, or 0.
        plotted_fold: The fold whose fits are plotted for a report, if any.
    """

    splitter: Splitter
    workspace: Workspace
    device: str
    append_size: int
    plotted_fold: Fold | None

    @property
    def corpus(self) -> Corpus:
        """The samples."""
        return self.splitter.corpus

    @property
    def challenge_rows(self) -> Ints:
        """The challenge set, on which every fold is tested separately."""
        return np.flatnonzero(self.corpus.parts == "challenge")

    def run_folds(
        self, name: str, key: object, folds: list[Fold], run_fold: Callable[[Fold], FoldResult]
    ) -> list[FoldResult]:
        """Run a method on each fold that has no saved result.

        Args:
            name: The method's name, for progress messages.
            key: Everything about the method that its results depend on.
            folds: The folds.
            run_fold: Trains and tests the method. It may run on another machine.

        Returns:
            The result of each fold.
        """
        paths = [
            self.workspace.get_path(
                "fold-result", self.corpus.key, key, fold, self.append_size, self._is_plotted(fold)
            )
            for fold in folds
        ]
        pending = {path: fold for path, fold in zip(paths, folds, strict=True) if not path.exists()}
        # A cluster node has its own copy of the splitter, so its notes are sent back.
        outcomes = self.workspace.workers.map_large(
            lambda fold: (run_fold(fold), self.splitter.notes), pending.values()
        )
        results = []
        for fold_number, path in enumerate(track_progress(paths, name, len(paths)), 1):
            progress = f"{name}: fold {fold_number} of {len(folds)}"
            if path.exists():
                log_status(f"{progress} was kept")
            else:
                log_status(progress)
                result, notes = next(outcomes)
                write_file(path, msgspec.json.encode(result))
                for message in notes:
                    self.splitter.warn_once(message)
            results.append(msgspec.json.decode(path.read_bytes(), type=FoldResult))
        return results

    def run_recipe(
        self, name: str, recipe: Recipe, folds: list[Fold], per_type: bool = False
    ) -> list[FoldResult]:
        """Train and test a recipe on each fold.

        Args:
            name: The method's name, for progress messages.
            recipe: The recipe.
            folds: The folds.
            per_type: Whether to train a separate model for each file type.

        Returns:
            The result of each fold.
        """
        run_fold = partial(self._run_fold_per_type if per_type else self._run_fold, recipe)
        return self.run_folds(name, (compute_recipe_key(recipe), per_type), folds, run_fold)

    def evaluate_scorer(self, scorer: Scorer, fold: Fold, costs: dict[str, float]) -> FoldResult:
        """Predict a fold's test rows and the challenge set, and measure the latency.

        Args:
            scorer: The method, trained on the fold.
            fold: The fold.
            costs: The costs that are already known.

        Returns:
            The fold's result.
        """
        corpus = self.corpus
        result = FoldResult(predict_test_rows(scorer, corpus, fold.test, self.append_size), costs)
        if rows := [item.row for item in result.predictions if corpus.has_bytes[item.row]]:
            samples = corpus.read_samples(np.random.default_rng(0).permutation(rows))
            result.costs["latency_ms"] = scorer.measure_latency(samples)
        result.challenge_predictions = predict_test_rows(scorer, corpus, self.challenge_rows)
        return result

    def _run_fold(self, recipe: Recipe, fold: Fold) -> FoldResult:
        start_time = time.perf_counter()
        context = FitContext(self.splitter, self.workspace, self.device, fold.seed)
        fit_result = fit_model(
            context, recipe, fold.split, np.append(fold.test, self.challenge_rows)
        )
        model = fit_result.model
        costs = {
            "parameters": model.card.parameters,
            "flops": model.card.flops,
            "training_seconds": time.perf_counter() - start_time,
            "int8": float(model.card.int8),
        }
        if model.manifest.head in HEAD_CLASSES:  # other heads cannot be saved
            costs["model_bytes"] = model.size
        if fit_result.search.features is not None:
            costs["features_kept"] = len(fit_result.search.features)

        result = self.evaluate_scorer(create_model_scorer(model), fold, costs)
        result.history = fit_result.trained_encoder.history
        result.tuned_settings = fit_result.search.settings
        if self._is_plotted(fold):
            from malsight.evaluation.training_plots import plot_fit

            result.charts = plot_fit(fit_result, fold)
        if not get_trainer(recipe).shares_encoder:
            fit_result.trained_encoder.discard_checkpoint()
        return result

    def _run_fold_per_type(self, recipe: Recipe, fold: Fold) -> FoldResult:
        type_folds = split_fold_by_type(self.corpus, fold)
        results = [self._run_fold(recipe, type_fold) for type_fold in type_folds]
        costs: dict[str, float] = {}
        for name in results[0].costs:
            total = sum(result.costs.get(name, 0) for result in results)
            costs[name] = total / len(results) if name in _PER_SAMPLE_COSTS else total
        predictions = [prediction for result in results for prediction in result.predictions]
        return FoldResult(predictions, costs)

    def _is_plotted(self, fold: Fold) -> bool:
        return self.plotted_fold is not None and np.array_equal(self.plotted_fold.test, fold.test)


def get_model_types(corpus: Corpus) -> Texts:
    """Return the type of each sample of `corpus`, with both Office formats as one type."""
    return np.where(corpus.types == "ole2", "ooxml", corpus.types)


def split_fold_by_type(corpus: Corpus, fold: Fold) -> list[Fold]:
    """Divide a fold for training one model for each file type.

    Args:
        corpus: The samples.
        fold: The fold to divide.

    Returns:
        A fold for each type of `get_model_types` that has test rows.
    """
    types = get_model_types(corpus)
    folds = []
    for file_type in np.unique(types[fold.test]):
        train, validation, test = (
            rows[types[rows] == file_type] for rows in (*fold.split, fold.test)
        )
        folds.append(Fold(Split(train, validation), test, fold.seed))
    return folds
