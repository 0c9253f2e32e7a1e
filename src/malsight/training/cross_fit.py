"""Score the training rows out of fold, so that the threshold uses scores from every source."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from malsight.arrays import Floats, Ints
from malsight.datasets.splits import Split, Splitter
from malsight.datasets.targets import Targets
from malsight.progress import suppress_logs, track_progress
from malsight.recipes import Recipe
from malsight.recipes.settings import SplitKind
from malsight.text import format_list
from malsight.training.context import FitContext
from malsight.training.held_out import HeldOutPredictions
from malsight.training.review import MIN_DETECTION_RATIO

_MIN_BENIGN_SOURCES = 5

type ProbabilitiesByRow = dict[int, Floats]


@dataclass(frozen=True)
class CrossFitter:
    """Predicts each training row with a fit that excludes it.

    False alarms come from a few unusual sources, so each source is held out once. That simulates
    a new source only while the others resemble it. Otherwise its scores say nothing about a model
    that did train on it, and would raise the threshold above most malware: such a source is held
    out group by group instead.

    Attributes:
        rows: The training rows.
        fit_predict: Fits on a fold's training rows, and predicts its validation rows.
    """

    context: FitContext
    recipe: Recipe
    targets: Targets
    rows: Ints
    fit_predict: Callable[[Split], Floats]

    def predict_out_of_fold(self) -> ProbabilitiesByRow:
        """Run the folds.

        Returns:
            The probabilities of each row that a fold could score. Empty if `cross_fit` is 0.
        """
        if not self.recipe.training.cross_fit:
            return {}
        corpus = self.context.corpus
        splitter = self.context.splitter
        user_rows = self.rows[corpus.parts[self.rows] != "extra"]
        if splitter.kind not in ("given", "group", "source") or not any(corpus.sources[user_rows]):
            return self._predict_folds(splitter.kind)
        benign_label = self.targets.classes.benign
        if benign_label is None:
            return self._predict_folds("source")
        benign_rows = user_rows[self.targets.labels[user_rows] == benign_label]
        benign_sources = set(corpus.sources[benign_rows]) - {""}
        if 0 < len(benign_sources) < _MIN_BENIGN_SOURCES:
            splitter.warn_once(
                f"the benign sources ({format_list(sorted(benign_sources))}) are too few to "
                "stand for "
                "new ones, so the threshold holds only for files like theirs"
            )
            return self._predict_folds("group")
        return self._predict_by_source()

    def _predict_by_source(self) -> ProbabilitiesByRow:
        by_source = self._predict_folds("source")
        held_out = self._to_held_out(by_source)
        if not by_source or not len(held_out.benign_indices):
            return self._predict_folds("group")
        detection_count = held_out.count_detections(held_out.compute_threshold(self.recipe.fpr))
        if detection_count >= MIN_DETECTION_RATIO * held_out.is_malware.sum():
            return by_source
        return self._replace_outlier_sources(by_source, self._predict_folds("group"))

    def _replace_outlier_sources(
        self, by_source: ProbabilitiesByRow, by_group: ProbabilitiesByRow
    ) -> ProbabilitiesByRow:
        """Use `by_group` for one benign source after another, until detection recovers."""
        corpus = self.context.corpus
        predictions = dict(by_source)
        reference_threshold = self._to_held_out(by_group).compute_threshold(self.recipe.fpr)
        outlier_sources: list[str] = []
        while True:
            # The malware scores stay the same, so that only the thresholds are compared.
            held_out = self._to_held_out(predictions)
            threshold = held_out.compute_threshold(self.recipe.fpr)
            required_count = MIN_DETECTION_RATIO * held_out.count_detections(reference_threshold)
            if held_out.count_detections(threshold) >= required_count:
                break
            source = _find_top_alarm_source(held_out, threshold, outlier_sources)
            if source is None:
                break
            outlier_sources.append(source)
            for row, probabilities in by_group.items():
                if corpus.sources[row] == source and corpus.labels[row] == held_out.classes.benign:
                    predictions[row] = probabilities
        if outlier_sources:
            self.context.splitter.warn_once(
                "a model that has not seen the benign source "
                f"{format_list(outlier_sources)} takes it "
                "for malware, so the threshold counts it as seen; expect false alarms on new "
                "sources as unlike the rest"
            )
        return predictions

    def _predict_folds(self, split_kind: SplitKind) -> ProbabilitiesByRow:
        splitter = Splitter(self.context.corpus, split_kind)
        fold_count = self.recipe.training.cross_fit
        with suppress_logs(
            logging.ERROR
        ):  # these folds are internal, and one without a class is skipped
            folds = splitter.split_folds(self.rows, fold_count, self.context.seed, allow_fewer=True)
        labels = self.targets.labels
        predictions: ProbabilitiesByRow = {}
        for fold in track_progress(folds, "Cross-fitting", len(folds)):
            if len(fold.validation) and set(labels[fold.train]) == set(labels[self.rows]):
                probabilities = self.fit_predict(fold)
                predictions.update(zip(fold.validation.tolist(), probabilities, strict=True))
        return predictions

    def _to_held_out(self, predictions: ProbabilitiesByRow) -> HeldOutPredictions:
        rows = np.array(list(predictions), np.intp)
        return HeldOutPredictions(self.targets, rows, np.array(list(predictions.values())))


def _find_top_alarm_source(
    held_out: HeldOutPredictions, threshold: float, excluded_sources: list[str]
) -> str | None:
    """Return the source with the most benign scores at or above the one that set `threshold`."""
    benign_indices = held_out.benign_indices
    is_alarm = held_out.scores[benign_indices] >= np.nextafter(threshold, 0)
    alarm_counts = Counter[str](held_out.sources[benign_indices][is_alarm])
    for source, _ in alarm_counts.most_common():
        if source and source not in excluded_sources:
            return source
    return None
