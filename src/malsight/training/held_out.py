"""Predictions on held-out rows, from which thresholds and measurements are computed."""

from typing import NamedTuple

import numpy as np

from malsight.arrays import Floats, Ints, Mask, Texts
from malsight.datasets.corpus import Corpus
from malsight.datasets.targets import Targets
from malsight.models.classes import Classes
from malsight.models.thresholds import compute_threshold


class HeldOutPredictions(NamedTuple):
    """Rows of a corpus, with probabilities from fits that did not train on them."""

    targets: Targets
    rows: Ints
    probabilities: Floats

    @property
    def corpus(self) -> Corpus:
        """The corpus that `rows` index."""
        return self.targets.corpus

    @property
    def classes(self) -> Classes:
        """The columns of `probabilities`."""
        return self.targets.classes

    @property
    def labels(self) -> Texts:
        """The true label of each row."""
        return self.targets.labels[self.rows]

    @property
    def predicted_labels(self) -> Texts:
        """The most probable label of each row."""
        return self.classes.predict_labels(self.probabilities)

    @property
    def sources(self) -> Texts:
        """The source of each row."""
        return self.corpus.sources[self.rows]

    @property
    def is_malware(self) -> Mask:
        """For each row, whether its true label is not benign."""
        return np.asarray(self.corpus.labels[self.rows] != self.classes.benign)

    @property
    def scores(self) -> Floats:
        """The score of each row."""
        return self.classes.compute_scores(self.probabilities)

    @property
    def without_extra(self) -> HeldOutPredictions:
        """The user's own rows, without the built-in programs that training added."""
        return self.select(self.corpus.parts[self.rows] != "extra")

    @property
    def benign_indices(self) -> Ints:
        """Indices into `rows` of the benign samples, with one for each distinct digest."""
        indices = np.flatnonzero(~self.is_malware)
        index_by_digest = dict(zip(self.corpus.digests[self.rows[indices]], indices, strict=True))
        return np.array(list(index_by_digest.values()), np.intp)

    @property
    def benign_scores(self) -> Floats:
        """The scores at `benign_indices`."""
        return self.scores[self.benign_indices]

    @property
    def calibration_scores(self) -> Floats:
        """The benign scores that thresholds are computed from, ascending.

        Built-in programs must not outweigh the user's own. Each score is raised to that of the
        user's rows at the same rate, so that a threshold also holds for those alone.
        """
        all_scores = np.sort(self.benign_scores)
        user_scores = np.sort(self.without_extra.benign_scores)
        if not 0 < len(user_scores) < len(all_scores):
            return all_scores
        ranks = np.arange(len(all_scores), 0, -1) * len(user_scores) // len(all_scores)
        return np.asarray(np.maximum(all_scores, user_scores[-np.maximum(ranks, 1)]))

    def select(self, mask: Mask) -> HeldOutPredictions:
        """Select a subset.

        Args:
            mask: For each row, whether to include it.

        Returns:
            The predictions of those rows.
        """
        return HeldOutPredictions(self.targets, self.rows[mask], self.probabilities[mask])

    def compute_threshold(self, fpr: float) -> float:
        """Compute a threshold from `calibration_scores`.

        Args:
            fpr: The false-positive rate.

        Returns:
            The threshold.
        """
        return compute_threshold(self.calibration_scores, fpr)

    def count_detections(self, threshold: float) -> int:
        """Count true positives.

        Args:
            threshold: The score above which a sample is malicious.

        Returns:
            The number of malware rows above it.
        """
        return int((self.scores[self.is_malware] > threshold).sum())

    def count_false_positives(self, threshold: float) -> int:
        """Count false positives.

        Args:
            threshold: The score above which a sample is malicious.

        Returns:
            The number of distinct benign samples above it.
        """
        return int((self.benign_scores > threshold).sum())
