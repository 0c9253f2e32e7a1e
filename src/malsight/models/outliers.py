"""Find a benign file that alone decides a threshold, as a mislabelled one does."""

from collections.abc import Sequence

import numpy as np

from malsight.arrays import Floats
from malsight.errors import DataError, Parameter
from malsight.models.thresholds import compute_threshold
from malsight.text import format_list

_OUTLIER_ODDS_RATIO = 100
_MAX_LISTED_FILES = 5


def find_threshold_without_outlier(
    scores: Floats, fpr: float, resolution: float, min_threshold: float = 0.0
) -> float | None:
    """Test whether dropping the highest score lowers the threshold's odds a hundredfold.

    Args:
        scores: The scores of benign samples, in any order.
        fpr: The false-positive rate.
        resolution: The head's resolution, which keeps the odds finite.
        min_threshold: A lower bound that applies to the threshold regardless of `scores`.

    Returns:
        The threshold without the highest score if that is an outlier, and otherwise None.
    """
    if len(scores) < 2:
        return None
    sorted_scores = np.sort(scores)
    threshold = compute_threshold(sorted_scores, fpr)
    reduced_threshold = max(compute_threshold(sorted_scores[:-1], fpr), min_threshold)
    odds_ratio = _compute_odds(threshold, resolution) / _compute_odds(reduced_threshold, resolution)
    return reduced_threshold if odds_ratio >= _OUTLIER_ODDS_RATIO else None


def build_outlier_error(
    paths: Sequence[str], scores: Floats, fpr: float, reduced_threshold: float
) -> DataError:
    """Build the error that names the outliers.

    Args:
        paths: The paths of the benign files.
        scores: Their scores.
        fpr: The false-positive rate.
        reduced_threshold: The result of `find_threshold_without_outlier`.

    Returns:
        An error that lists the files that score above `reduced_threshold`, highest first.
    """
    outliers = [
        f"{paths[index]} (score {scores[index]:.4g})"
        for index in np.argsort(-scores, kind="stable")
        if scores[index] > reduced_threshold
    ]
    threshold = compute_threshold(np.sort(scores), fpr)
    return DataError(
        f"leaving out one file would lower the threshold from {threshold:.4g} to "
        f"{reduced_threshold:.4g}: {format_list(outliers, _MAX_LISTED_FILES)}. If that is "
        "not benign, "
        "remove it; if it is, give ",
        Parameter("accept_outliers", True),
        ", and expect to detect less",
    )


def _compute_odds(probability: float, resolution: float) -> float:
    return (probability + resolution) / (1 - probability + resolution)
