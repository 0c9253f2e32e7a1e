"""Compile LightGBM's splits to the plain threshold tests of a `TreeHead`.

A categorical split, or one that treats zero as missing, sends several intervals of one feature to
each child. It becomes a binary search over those intervals, so inference needs no special case.
"""

import math
from bisect import bisect_left
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Floats, Ints
from malsight.errors import ModelError
from malsight.models.trees import round_down_to_float32

CATEGORICAL_BIT = 1
MAX_SEARCH_BRANCH_COUNT = 500_000
"""The limit on the branches of all binary searches together."""

# The other fields of `decision_type`.
_DEFAULT_LEFT_BIT = 2
_MISSING_TYPE_SHIFT = 2
_MISSING_ZERO = 1
_MISSING_NAN = 2

# LightGBM reads every value above the first and up to the second as 0.
_MAX_ZERO = float(np.float32(1e-35))
_MAX_NEGATIVE = math.nextafter(-_MAX_ZERO, -math.inf)
_MAX_BITSET_WORD_COUNT = (1 << 24) // 32  # float32 cannot hold every larger integer


class LightGBMSplits(NamedTuple):
    """The validated branches of all trees. `roots` and `links` are as in `TreeHead`."""

    roots: Ints
    features: Ints
    thresholds: Floats
    decision_types: Ints
    links: Ints
    bitsets: list[NDArray[np.uint32]]
    """For each categorical branch, in their order, the categories that go left."""


class _Intervals(NamedTuple):
    """A split whose intervals go to its two children in turn.

    Attributes:
        bounds: The inclusive upper bound of each interval but the last, ascending.
        first_side: The child of the lowest interval: 0 for left, or 1 for right.
        missing_value: A value that goes to the same child as NaN.
    """

    bounds: list[float]
    first_side: int
    missing_value: float


def compile_splits(splits: LightGBMSplits) -> dict[str, NDArray[Any]]:
    """Convert splits to threshold tests that route every `float32` value as LightGBM does.

    Args:
        splits: The splits.

    Returns:
        The fields of a `TreeHead`, except `leaves`.

    Raises:
        ModelError: If the categorical splits are past a limit.
    """
    thresholds = splits.thresholds.copy()
    thresholds[(thresholds > _MAX_NEGATIVE) & (thresholds < 0)] = _MAX_NEGATIVE
    thresholds[(thresholds >= 0) & (thresholds < _MAX_ZERO)] = _MAX_ZERO
    has_nan_rule = splits.decision_types >> _MISSING_TYPE_SHIFT == _MISSING_NAN
    is_default_right = splits.decision_types & _DEFAULT_LEFT_BIT == 0
    missing_right = np.where(has_nan_rule, is_default_right, thresholds < 0)  # else NaN is 0

    intervals_by_branch = _list_interval_splits(splits._replace(thresholds=thresholds))
    sizes = np.ones(len(thresholds), np.intp)
    for branch, intervals in intervals_by_branch.items():
        sizes[branch] = len(intervals.bounds)
    offsets = sizes.cumsum() - sizes
    roots = _renumber_branches(splits.roots, offsets)
    links = _renumber_branches(splits.links, offsets).repeat(sizes, axis=0)
    thresholds = thresholds.repeat(sizes)
    missing_right = missing_right.repeat(sizes)
    for branch, intervals in intervals_by_branch.items():
        offset = int(offsets[branch])
        rows = slice(offset, offset + len(intervals.bounds))
        thresholds[rows], links[rows] = _build_search(intervals, offset, links[offset].tolist())
        missing_right[rows] = thresholds[rows] < intervals.missing_value
    return {
        "roots": roots,
        "features": splits.features.repeat(sizes).astype(np.int32),
        "thresholds": round_down_to_float32(thresholds),
        "links": links,
        "missing_right": missing_right,
    }


def _renumber_branches(links: Ints, offsets: Ints) -> NDArray[np.int32]:
    renumbered = links.astype(np.int32)
    is_branch = links >= 0
    renumbered[is_branch] = offsets[links[is_branch]]
    return renumbered


def _list_interval_splits(splits: LightGBMSplits) -> dict[int, _Intervals]:
    """Return each split that one threshold cannot express, by its branch's index."""
    is_categorical = splits.decision_types & CATEGORICAL_BIT > 0
    has_zero_rule = splits.decision_types >> _MISSING_TYPE_SHIFT == _MISSING_ZERO
    bitsets = iter(splits.bitsets)
    intervals_by_branch = {}
    branch_count = 0
    for branch in np.flatnonzero(is_categorical | has_zero_rule).tolist():
        if is_categorical[branch]:
            intervals = _list_category_intervals(next(bitsets))
        else:
            zero_side = 0 if splits.decision_types[branch] & _DEFAULT_LEFT_BIT else 1
            intervals = _list_zero_intervals(float(splits.thresholds[branch]), zero_side)
        branch_count += len(intervals.bounds)
        _require_search_size(branch_count)
        intervals_by_branch[branch] = intervals
    return intervals_by_branch


def _require_search_size(branch_count: int) -> None:
    if branch_count > MAX_SEARCH_BRANCH_COUNT:
        raise ModelError(
            "its categorical and zero-as-missing splits need more than the limit of "
            f"{MAX_SEARCH_BRANCH_COUNT:,} comparisons"
        )


def _list_category_intervals(bitset: NDArray[np.uint32]) -> _Intervals:
    """LightGBM truncates a value towards 0. NaN and a category outside `bitset` go right."""
    if len(bitset) > _MAX_BITSET_WORD_COUNT:
        raise ModelError(f"a category is past the limit of {32 * _MAX_BITSET_WORD_COUNT - 1:,}")
    bits = np.unpackbits(bitset.view(np.uint8), count=32 * len(bitset) + 1, bitorder="little")
    edges = np.flatnonzero(bits != np.roll(bits, 1))
    _require_search_size(len(edges))
    bounds = [math.nextafter(edge, 0) if edge else -1.0 for edge in edges.tolist()]
    return _Intervals(bounds or [math.inf], first_side=1, missing_value=-1.0)


def _list_zero_intervals(threshold: float, zero_side: int) -> _Intervals:
    """Zero and NaN go to `zero_side`, and every other value is compared with `threshold`."""
    bounds = sorted({_MAX_NEGATIVE, _MAX_ZERO, threshold})
    sides = [0 if bound <= threshold else 1 for bound in bounds] + [1]
    sides[bisect_left(bounds, 0)] = zero_side
    side_pairs = zip(bounds, pairwise(sides), strict=True)
    changing_bounds = [bound for bound, (below, above) in side_pairs if below != above]
    return _Intervals(changing_bounds, sides[0], missing_value=0.0)


def _build_search(
    intervals: _Intervals, offset: int, children: list[int]
) -> tuple[list[float], list[list[int]]]:
    """Return the thresholds and links of a balanced search whose root is the branch `offset`."""
    thresholds: list[float] = []
    links: list[list[int]] = []

    def add_subtree(first_interval: int, last_interval: int) -> int:
        if first_interval == last_interval:
            return children[(intervals.first_side + first_interval) % 2]
        index = len(links)
        middle = (first_interval + last_interval) // 2
        thresholds.append(intervals.bounds[middle])
        links.append([])
        links[index] = [add_subtree(first_interval, middle), add_subtree(middle + 1, last_interval)]
        return offset + index

    add_subtree(0, len(intervals.bounds))
    return thresholds, links
