"""Groups duplicates and near-duplicates, so that a split can keep them together."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from malsight.arrays import Ints
from malsight.datasets.distances import FINGERPRINT_PREFIXES, FingerprintMatrix
from malsight.progress import log_status

MAX_EXACT_FINGERPRINTS = 20_000
"""The number of distinct fingerprints above which near-duplicates are found approximately."""


def find_groups(digests: Sequence[str], fingerprints: Sequence[str]) -> Ints:
    """Compute the connected components of duplicates and near-duplicates.

    Args:
        digests: Each sample's content hash, or an empty string.
        fingerprints: Each sample's fuzzy hash, or an empty string.

    Returns:
        Each sample's group number.
    """
    distinct_fingerprints = list(dict.fromkeys(["", *fingerprints]))
    is_exact = len(distinct_fingerprints) - 1 <= MAX_EXACT_FINGERPRINTS
    if not is_exact:
        log_status(
            f"Grouping {len(fingerprints):,} samples, approximately: a few pairs may be missed"
        )
    groups = np.arange(len(distinct_fingerprints))
    for prefix in FINGERPRINT_PREFIXES:
        matrix = FingerprintMatrix(distinct_fingerprints, prefix)
        pairs = matrix.iter_exact_pairs() if is_exact else matrix.iter_approximate_pairs()
        groups = _merge_pairs(groups, pairs)

    index_by_fingerprint = {text: index for index, text in enumerate(distinct_fingerprints)}
    indices = np.fromiter(
        map(index_by_fingerprint.__getitem__, fingerprints), np.intp, len(fingerprints)
    )
    # Index 0 is the empty fingerprint, whose samples each get a group of their own.
    singleton_groups = len(groups) + np.arange(len(indices))
    return merge_groups_by_value(np.where(indices > 0, groups[indices], singleton_groups), digests)


def _merge_pairs(groups: Ints, pairs: Iterable[tuple[Ints, Ints]]) -> Ints:
    """Merge the groups of pairs of elements, in batches that bound the memory use."""
    pending_edges = []
    pending_count = 0
    for left, right in pairs:
        is_new = groups[left] != groups[right]
        pending_edges.append((groups[left[is_new]], groups[right[is_new]]))
        pending_count += int(np.count_nonzero(is_new))
        if pending_count > len(groups) // 2:
            groups = merge_groups(groups, *np.hstack(pending_edges))
            pending_edges = []
            pending_count = 0
    return merge_groups(groups, *np.hstack(pending_edges)) if pending_edges else groups


def merge_groups_by_value(groups: Ints, values: Sequence[str]) -> Ints:
    """Merge the groups of samples that have the same value.

    Args:
        groups: Each sample's group number.
        values: Each sample's value. An empty one matches nothing.

    Returns:
        Each sample's new group number.
    """
    first_rows: dict[str, int] = {}
    partner_rows = [
        first_rows.setdefault(value, row) if value else row for row, value in enumerate(values)
    ]
    return merge_groups(groups, groups, groups[partner_rows])


def merge_groups(groups: Ints, left: Ints, right: Ints) -> Ints:
    """Merge pairs of groups transitively.

    Args:
        groups: Each sample's group number.
        left: The first group of each pair.
        right: The second group of each pair.

    Returns:
        Each sample's new group number. The numbers are consecutive from 0.
    """
    group_count = int(groups.max(initial=0)) + 1
    edges = coo_array((np.ones(len(left), bool), (left, right)), shape=(group_count, group_count))
    _, components = connected_components(edges, directed=False)
    _, merged_groups = np.unique(components.astype(np.intp)[groups], return_inverse=True)
    return np.asarray(merged_groups, np.intp)
