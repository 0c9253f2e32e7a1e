"""Fit the screen: the first stage, which clears programs from their headers alone."""

from dataclasses import dataclass, field

import numpy as np

from malsight.arrays import Features, Floats, Ints, Mask
from malsight.images.atlas import WIDTH
from malsight.images.atlas3 import VERSION_3_TILES
from malsight.recipes.heads import BoostedSettings
from malsight.training.heads.boosting import FittedDetector, fit_detector
from malsight.training.held_out import HeldOutPredictions

MIN_DETECTION_COUNT = 200
"""With fewer held-out detections, the cost of a cut-off cannot be estimated."""

_TILES = ("header", "toolchain", "sections")
_SETTINGS = BoostedSettings(trees=150, depth=5, forest_weight=0.0)
# Half of the permitted 1%, since malware from elsewhere is cleared more often.
_MAX_LOST_FRACTION = 0.005
_MAX_CUTOFF_RATIO = 0.1  # of the threshold, so that a cleared program stays far below it

SCREEN_COLUMNS = np.concatenate(
    [WIDTH * row + np.arange(WIDTH) for name in _TILES for row in VERSION_3_TILES[name].rows]
)


def fit_screen(
    features: Features, is_malware: Mask, weights: Floats, groups: Ints, seed: int
) -> FittedDetector:
    """Fit the screen's trees.

    Args:
        features: One flattened atlas for each sample.
        is_malware: The label of each row.
        weights: The weight of each row.
        groups: The group of each row.
        seed: The seed of every random choice.

    Returns:
        A detector of the columns `SCREEN_COLUMNS`.
    """
    return fit_detector(_SETTINGS, features[:, SCREEN_COLUMNS], is_malware, weights, groups, seed)


@dataclass(frozen=True)
class HeldOutScreenScores:
    """Each held-out row's highest score from a screen that did not train on it."""

    _scores: dict[int, float] = field(default_factory=dict)

    def add_scores(self, rows: Ints, scores: Floats) -> None:
        """Record the `scores` of `rows`. A row's first score is kept."""
        for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
            self._scores.setdefault(row, score)

    def get_scores(self, rows: Ints) -> Floats:
        """Return the scores of `rows`."""
        return np.array([self._scores[row] for row in rows.tolist()])

    def select_cutoff(self, held_out: HeldOutPredictions, fpr: float) -> float | None:
        """Select the score below which a program is cleared.

        Args:
            held_out: The second stage's predictions.
            fpr: The model's false-positive rate.

        Returns:
            The cut-off, or None if there are too few detections to estimate its cost.
        """
        if not len(held_out.benign_indices):
            return None
        threshold = held_out.compute_threshold(fpr)
        detected_rows = held_out.rows[held_out.is_malware & (held_out.scores > threshold)]
        if len(detected_rows) < MIN_DETECTION_COUNT:
            return None
        scores = np.sort(self.get_scores(detected_rows))
        lost_count = int(_MAX_LOST_FRACTION * len(scores))
        return min(float(scores[lost_count]), _MAX_CUTOFF_RATIO * threshold)
