"""Distances between many fuzzy hashes at once, as matrix products.

Both kinds of hash are vectors of symbols, and a distance is the sum of one table entry for each
position. With one vector one-hot encoded and the other replaced by table rows, that sum is a dot
product.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from malsight.arrays import Floats, Ints, Mask
from malsight.progress import track_progress

FINGERPRINT_PREFIXES = ("T1", "P1")
"""TLSH, and the perceptual hash."""

_MAX_NEAR_DISTANCES = {"T1": 30, "P1": 24}
_HASH_SIZE = 35  # bytes: a checksum, a length, two 4-bit ratios, and 128 2-bit symbols
_SYMBOL_COUNT = 128
_BLOCK_SIZE = 2048
_SORT_ROUNDS = 100
_SYMBOLS_PER_ROUND = 14
_SORT_WINDOW = 3
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BITS = np.uint64(0x5555555555555555)


def _build_cyclic_costs(size: int, free_steps: int) -> Floats:
    """Return TLSH's cost for two header values: 12 a step, except that a single step costs 1."""
    steps = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    steps = np.minimum(steps, size - steps)
    return np.asarray(np.where(steps <= 1, steps, 12 * (steps - free_steps)), np.float32)


_SYMBOLS = np.arange(4)
_SYMBOL_STEPS = np.abs(np.subtract.outer(_SYMBOLS, _SYMBOLS))
_TLSH_COSTS = np.where(_SYMBOL_STEPS == 3, 6, _SYMBOL_STEPS).astype(np.float32)
_HAMMING_COSTS = np.bitwise_count(np.bitwise_xor.outer(_SYMBOLS, _SYMBOLS)).astype(np.float32)
_LENGTH_COSTS = _build_cyclic_costs(256, free_steps=0)
_RATIO_COSTS = _build_cyclic_costs(16, free_steps=1)


class NearestFingerprints(NamedTuple):
    """The result of `find_nearest_fingerprints`, with one entry for each query."""

    indices: Ints
    """The index of the nearest reference, or -1 if none is of the query's kind."""
    distances: Floats
    is_near_duplicate: Mask


class FingerprintMatrix:
    """The fingerprints of one kind, sorted by the length that they encode.

    Attributes:
        indices: The index of each in the original sequence.
        max_near_distance: The greatest distance between near-duplicates.
    """

    def __init__(self, fingerprints: Sequence[str], prefix: str) -> None:
        """Decode those `fingerprints` that start with `prefix`."""
        self.max_near_distance = _MAX_NEAR_DISTANCES[prefix]
        self._is_tlsh = prefix == "T1"
        indices = [index for index, text in enumerate(fingerprints) if text.startswith(prefix)]
        data = b"".join(
            bytes.fromhex(fingerprints[index][2:].zfill(2 * _HASH_SIZE)) for index in indices
        )
        hashes = np.frombuffer(data, np.uint8).reshape(-1, _HASH_SIZE)
        lengths = (hashes[:, 1] >> 4) | (hashes[:, 1] << 4)  # TLSH swaps this byte's digits
        order = np.argsort(lengths, kind="stable")
        self.indices: Ints = np.array(indices, np.intp)[order]
        self._hashes = hashes[order]
        self._lengths = lengths[order]

    def iter_distance_blocks(
        self, other: FingerprintMatrix, near_only: bool
    ) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Compute all distances to another matrix, one block at a time.

        Args:
            other: Fingerprints of the same kind.
            near_only: Whether to skip blocks that cannot contain near-duplicates and, if `other`
                is this matrix, the blocks below the diagonal.

        Yields:
            Original indices of this matrix, those of `other`, and the distances between them.
        """
        for row_start in range(0, len(self.indices), _BLOCK_SIZE):
            rows = slice(row_start, row_start + _BLOCK_SIZE)
            row_costs = self._encode_block(rows, one_hot=False)
            first_column = row_start if near_only and other is self else 0
            for column_start in range(first_column, len(other.indices), _BLOCK_SIZE):
                columns = slice(column_start, column_start + _BLOCK_SIZE)
                if near_only and not self._has_near_lengths(rows, other._lengths[columns]):
                    continue
                distances = row_costs @ other._encode_block(columns, one_hot=True).T
                if self._is_tlsh:
                    distances += _LENGTH_COSTS[self._lengths[rows]][:, other._lengths[columns]]
                    _add_checksum_cost(distances)
                yield self.indices[rows], other.indices[columns], distances

    def iter_exact_pairs(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield all pairs of near-duplicates as two arrays of indices, in quadratic time."""
        for rows, columns, distances in self.iter_distance_blocks(self, near_only=True):
            near_rows, near_columns = np.nonzero(distances <= self.max_near_distance)
            yield rows[near_rows], columns[near_columns]

    def iter_approximate_pairs(self, rounds: int = _SORT_ROUNDS) -> Iterator[tuple[Ints, Ints]]:
        """Find enough pairs of near-duplicates to connect nearly all of them, in linear time.

        Each round sorts the hashes by a few random symbols, and then by length. Near-duplicates
        often agree in all of those symbols, and so become adjacent.

        Args:
            rounds: The number of sorts.

        Yields:
            Two arrays of original indices. Every pair is a true pair of near-duplicates.
        """
        rng = np.random.default_rng(0)
        words = np.ascontiguousarray(self._hashes[:, 3:]).view(np.uint64).T.copy()
        for _ in track_progress(range(rounds), "Grouping", rounds):
            symbols = rng.choice(_SYMBOL_COUNT, _SYMBOLS_PER_ROUND, replace=False)
            buckets, order = _sort_by_symbols(words, symbols)
            for step in range(1, _SORT_WINDOW + 1):
                positions = np.flatnonzero(buckets[step:] == buckets[:-step])
                left = order[positions]
                right = order[positions + step]
                is_near = self._compute_pair_distances(words, left, right) <= self.max_near_distance
                yield self.indices[left[is_near]], self.indices[right[is_near]]

    def _compute_pair_distances(self, words: np.ndarray, left: Ints, right: Ints) -> Floats:
        distances = np.zeros(len(left), np.float32)
        for word in words:
            left_word = word[left]
            changed_bits = left_word ^ word[right]
            if self._is_tlsh:
                distances += _sum_tlsh_costs(left_word, changed_bits)
            else:
                distances += np.bitwise_count(changed_bits)
        left_ratios = self._hashes[left, 2]
        right_ratios = self._hashes[right, 2]
        distances += _RATIO_COSTS[left_ratios >> 4, right_ratios >> 4]
        distances += _RATIO_COSTS[left_ratios & 15, right_ratios & 15]
        distances += _LENGTH_COSTS[self._lengths[left], self._lengths[right]]
        if self._is_tlsh:
            _add_checksum_cost(distances)
        return distances

    def _has_near_lengths(self, rows: slice, other_lengths: np.ndarray) -> bool:
        costs = _LENGTH_COSTS[np.ix_(np.unique(self._lengths[rows]), np.unique(other_lengths))]
        return bool(costs.min() <= self.max_near_distance)

    def _encode_block(self, rows: slice, one_hot: bool) -> Floats:
        """Replace each symbol with its row of costs, or with its one-hot vector."""
        hashes = self._hashes[rows]
        body_symbols = (hashes[:, 3:, None] >> np.array([0, 2, 4, 6], np.uint8)) & 3
        ratio_symbols = np.stack([hashes[:, 2] >> 4, hashes[:, 2] & 15], axis=1)
        body_costs = _TLSH_COSTS if self._is_tlsh else _HAMMING_COSTS
        blocks = []
        for symbols, costs in ((body_symbols, body_costs), (ratio_symbols, _RATIO_COSTS)):
            table = np.eye(len(costs), dtype=np.float32) if one_hot else costs
            blocks.append(table[symbols].reshape(len(hashes), -1))
        return np.hstack(blocks)


def _add_checksum_cost(distances: Floats) -> None:
    """Add 1 to each nonzero distance in place, as if different hashes had different checksums."""
    distances += np.sign(distances)


def _sum_tlsh_costs(word: np.ndarray, changed_bits: np.ndarray) -> np.ndarray:
    """Sum the costs of the 32 symbols in each 64-bit word."""
    low_changed = changed_bits & _LOW_BITS
    high_changed = (changed_bits >> np.uint64(1)) & _LOW_BITS
    has_equal_bits = ~(word ^ (word >> np.uint64(1)))
    is_two_steps = high_changed & ~low_changed
    is_three_steps = low_changed & high_changed & has_equal_bits  # 0 against 3, which costs 6
    return np.asarray(
        np.bitwise_count(low_changed)
        + 2 * np.bitwise_count(is_two_steps)
        + 5 * np.bitwise_count(is_three_steps)
    )


def _sort_by_symbols(words: np.ndarray, symbols: Ints) -> tuple[np.ndarray, Ints]:
    """Sort hashes stably by some symbols; return their sorted bucket keys, and the order."""
    hash_count = words.shape[1]
    is_selected = np.zeros(_SYMBOL_COUNT, bool)
    is_selected[symbols] = True
    masks = np.packbits(is_selected.repeat(2)).view(np.uint64)
    keys = np.zeros(hash_count, np.uint64)
    for word, mask in zip(words, masks, strict=True):
        keys = (keys ^ (keys >> np.uint64(29)) ^ (word & mask)) * _HASH_MULTIPLIER
    # Sorting keys whose low bits hold the position is much faster than a stable argsort.
    position_bits = np.uint64(hash_count.bit_length())
    position_mask = (np.uint64(1) << position_bits) - np.uint64(1)
    keys = np.sort((keys & ~position_mask) | np.arange(hash_count, dtype=np.uint64))
    return keys >> position_bits, (keys & position_mask).astype(np.intp)


def find_nearest_fingerprints(
    queries: Sequence[str], references: Sequence[str]
) -> NearestFingerprints:
    """Find each query's nearest reference by exhaustive search.

    Args:
        queries: Fingerprints, which may be empty.
        references: The fingerprints to search.

    Returns:
        The nearest reference of the same kind for each query.
    """
    indices = np.full(len(queries), -1, np.intp)
    min_distances = np.full(len(queries), np.inf)
    is_near_duplicate = np.zeros(len(queries), bool)
    for prefix in FINGERPRINT_PREFIXES:
        query_matrix = FingerprintMatrix(queries, prefix)
        reference_matrix = FingerprintMatrix(references, prefix)
        blocks = query_matrix.iter_distance_blocks(reference_matrix, near_only=False)
        for rows, columns, distances in blocks:
            block_minimums = distances.min(axis=1)
            is_nearer = block_minimums < min_distances[rows]
            indices[rows[is_nearer]] = columns[distances.argmin(axis=1)[is_nearer]]
            min_distances[rows[is_nearer]] = block_minimums[is_nearer]
        rows = query_matrix.indices
        is_near_duplicate[rows] = min_distances[rows] <= query_matrix.max_near_distance
    return NearestFingerprints(indices, min_distances, is_near_duplicate)
