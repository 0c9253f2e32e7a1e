"""Tests whether two methods differ by more than the variation between folds."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

_MIN_DEVIATION = 1e-12


def run_paired_test(
    values: Sequence[float | None],
    reference_values: Sequence[float | None],
    test_train_ratio: float,
) -> dict[str, float | None]:
    """Run a two-sided paired t-test over folds.

    Folds share training rows, so the plain test is overconfident. The corrected test inflates the
    variance as Nadeau and Bengio (2003) propose.

    Args:
        values: One method's metric in each fold, or None where it is not measurable.
        reference_values: The other method's metric in the same folds.
        test_train_ratio: The size of a fold's test set divided by that of its training set.

    Returns:
        The fields of a `PairedTest`. The statistics are None if the differences do not vary.
    """
    pairs = zip(values, reference_values, strict=True)
    differences = np.array(
        [value - other for value, other in pairs if value is not None and other is not None]
    )
    fold_count = len(differences)
    result = dict.fromkeys(("difference", "t", "p", "corrected_p", "cohens_d"))
    if fold_count:
        result["difference"] = float(differences.mean())
    if fold_count < 2 or differences.std(ddof=1) < _MIN_DEVIATION:
        return result
    effect_size = float(differences.mean() / differences.std(ddof=1))
    statistic = effect_size * math.sqrt(fold_count)
    corrected_statistic = effect_size / math.sqrt(1 / fold_count + test_train_ratio)
    return result | {
        "t": statistic,
        "p": _compute_p_value(statistic, fold_count),
        "corrected_p": _compute_p_value(corrected_statistic, fold_count),
        "cohens_d": effect_size,
    }


def _compute_p_value(statistic: float, fold_count: int) -> float:
    return float(2 * stats.t.sf(abs(statistic), fold_count - 1))
