"""Thresholds, stated as false-positive rates on benign samples that a model did not train on."""

import math

from malsight.arrays import Floats
from malsight.errors import ModelError, Parameter
from malsight.text import format_count

_ROUNDING_TOLERANCE = 1e-9  # 0.29 * 100 is 28.999... in floating point


def count_required_samples(fpr: float) -> int:
    """Compute the sample size for a false-positive rate.

    Args:
        fpr: The rate, as a fraction.

    Returns:
        The fewest benign samples that can resolve it.
    """
    return math.ceil(1 / max(fpr, 1e-18) - _ROUNDING_TOLERANCE)


def validate_fpr(fpr: float) -> None:
    """Check a false-positive rate.

    Args:
        fpr: The rate.

    Raises:
        ModelError: If it is not between 0 and 1.
    """
    if not 0 < fpr < 1:
        raise ModelError(Parameter("fpr", fpr), " is not a fraction between 0 and 1; 1% is 0.01")


def require_resolvable_fpr(fpr: float, benign_count: int) -> None:
    """Check that there are enough benign samples for a false-positive rate.

    Args:
        fpr: The rate.
        benign_count: The number of benign samples.

    Raises:
        ModelError: If the rate is not a fraction, or is below 1 / `benign_count`.
    """
    validate_fpr(fpr)
    required_count = count_required_samples(fpr)
    if benign_count < required_count:
        lowest_fpr = math.ceil(1e6 / max(benign_count, 1)) / 1e6
        raise ModelError(
            Parameter("fpr", fpr),
            f" needs {required_count:,} benign samples; the lowest rate that "
            f"{format_count(benign_count, 'sample')} can show is {lowest_fpr:g}",
        )


def compute_threshold(benign_scores: Floats, fpr: float) -> float:
    """Compute the threshold for a false-positive rate.

    It is the next float above the k-th highest of n scores, for k = floor(fpr * n). A new benign
    sample from the same sources exceeds it with a probability of k / (n + 1), which is below `fpr`.
    With too few scores to resolve the rate, it is above them all.

    Args:
        benign_scores: The scores of benign samples, ascending.
        fpr: The rate, as a fraction.

    Returns:
        The score above which a sample is malicious.
    """
    rank = max(math.floor(fpr * len(benign_scores) + _ROUNDING_TOLERANCE), 1)
    return min(math.nextafter(float(benign_scores[-rank]), 2.0), 1.0)


def require_preset_fpr(fpr: float, lowest_fpr: float | None) -> None:
    """Check that a model without benign scores has a threshold for a false-positive rate.

    Args:
        fpr: The rate.
        lowest_fpr: The lowest rate of its preset thresholds, or None if it is not calibrated.

    Raises:
        ModelError: If the rate is not a fraction, or no preset threshold is that strict.
    """
    validate_fpr(fpr)
    if lowest_fpr is None:
        raise ModelError(
            Parameter("fpr", fpr), " needs a calibrated model; run calibrate on benign files first"
        )
    if fpr < lowest_fpr:
        raise ModelError(
            Parameter("fpr", fpr),
            f" is below {lowest_fpr:g}, the lowest rate with a published threshold; run calibrate "
            "on benign files first",
        )


def look_up_preset_threshold(presets: Floats, fpr: float) -> float:
    """Select a threshold that was measured elsewhere.

    Args:
        presets: Rows of a false-positive rate and its threshold, by ascending rate.
        fpr: The rate, as a fraction.

    Returns:
        The threshold of the highest rate that is at most `fpr`, or else that of the first row.
    """
    row_count = int((presets[:, 0] <= fpr).sum())
    return float(presets[max(row_count - 1, 0), 1])
