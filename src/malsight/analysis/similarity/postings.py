"""An inverted index from sketch keys to the samples that contain them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malsight.analysis.similarity.sketch import RUN_LENGTH, Sketch
from malsight.arrays import Floats, Ints

_MAX_STRING_COUNT = 20


@dataclass(frozen=True, eq=False)
class Postings:
    """The entries of every sample's sketch, sorted by key.

    Attributes:
        keys: The key of each entry.
        checks: The checksum of each entry.
        rows: The index of the sample that each entry belongs to.
    """

    keys: NDArray[np.uint32]
    checks: NDArray[np.uint16]
    rows: NDArray[np.uint32]

    @classmethod
    def create_empty(cls) -> Postings:
        """Create the postings of an index without samples.

        Returns:
            Postings whose arrays are empty.
        """
        return cls(np.empty(0, np.uint32), np.empty(0, np.uint16), np.empty(0, np.uint32))

    @cached_property
    def entry_counts(self) -> Ints:
        """The number of entries of each sample, up to the last sample that has any."""
        return np.bincount(self.rows)

    def validate(self, sample_count: int) -> None:
        """Check arrays that were read from a file.

        Args:
            sample_count: The number of samples in the index.

        Raises:
            ValueError: The arrays are inconsistent with each other or with `sample_count`.
        """
        for array, type_code in ((self.keys, "u4"), (self.checks, "u2"), (self.rows, "u4")):
            if array.dtype.str[1:] != type_code or array.shape != (self.keys.size,):
                raise ValueError("an array of its sketches has the wrong type or shape")
        if (self.keys[1:] < self.keys[:-1]).any():
            raise ValueError("the keys of its sketches are not sorted")
        if (self.rows >= sample_count).any():
            raise ValueError(f"a sketch refers to a row past its {sample_count:,} samples")

    def merge_sketches(self, sketches: Sequence[Sketch], first_row: int) -> Postings:
        """Merge the sketches of new samples into a copy of these postings.

        Args:
            sketches: The sketches of consecutive samples.
            first_row: The index of the first of those samples.

        Returns:
            The merged postings.
        """
        keys = np.concatenate([self.keys, *(sketch.entries["key"] for sketch in sketches)])
        checks = np.concatenate([self.checks, *(sketch.entries["check"] for sketch in sketches)])
        new_rows = np.arange(first_row, first_row + len(sketches), dtype=np.uint32)
        rows = np.append(self.rows, new_rows.repeat([len(sketch.entries) for sketch in sketches]))
        order = np.argsort(keys, kind="stable")
        return Postings(keys[order], checks[order], rows[order])

    def find_matches(self, query: Sketch) -> SketchMatches:
        """Find every posting whose key is in a query.

        Args:
            query: The query's sketch.

        Returns:
            The matching pairs of entries.
        """
        query_keys = np.ascontiguousarray(query.entries["key"])
        starts = self.keys.searchsorted(query_keys, "left")
        match_counts = self.keys.searchsorted(query_keys, "right") - starts
        query_indices = np.arange(len(query_keys)).repeat(match_counts)
        output_starts = match_counts.cumsum() - match_counts
        posting_indices = np.arange(len(query_indices)) + (starts - output_starts)[query_indices]
        return SketchMatches(self, query, query_indices, posting_indices)


class _MatchedEntry(NamedTuple):
    offset: int
    length: int
    string: str | None
    """The text, or None for a run."""
    checksum_matches: bool
    """Whether all `length` bytes are shared, and not only the key."""


@dataclass(frozen=True, eq=False)
class SketchMatches:
    """The pairs of a query's entry and a posting that have the same key."""

    postings: Postings
    query: Sketch
    query_indices: Ints
    posting_indices: Ints

    def compute_cosines(self, sample_count: int) -> Floats:
        """Compute the cosine similarity between each sample's set of keys and the query's.

        Args:
            sample_count: The number of samples in the index.

        Returns:
            One similarity for each sample.
        """
        rows, match_counts = np.unique(self.postings.rows[self.posting_indices], return_counts=True)
        norms = np.sqrt(self.postings.entry_counts[rows] * len(self.query.entries))
        cosines = np.zeros(sample_count)
        cosines[rows] = match_counts / norms
        return cosines

    def describe_shared_content(self, row: int) -> dict[str, Any]:
        """Describe the content that the query shares with one sample.

        Args:
            row: The sample's index.

        Returns:
            The query's byte ranges as `shared`, and its longest shared strings as `strings`.
        """
        entries = self._list_matched_entries(row)
        strings = [entry.string for entry in entries if entry.string and entry.checksum_matches]
        strings.sort(key=len, reverse=True)
        return {"shared": _merge_shared_ranges(entries), "strings": strings[:_MAX_STRING_COUNT]}

    def _list_matched_entries(self, row: int) -> list[_MatchedEntry]:
        """Return the query's entries whose keys are in sample `row`, sorted by offset."""
        row_mask = self.postings.rows[self.posting_indices] == row
        query_entries = self.query.entries[self.query_indices[row_mask]].tolist()
        stored_checksums = self.postings.checks[self.posting_indices[row_mask]].tolist()
        entries = [
            _MatchedEntry(offset, length, self.query.strings.get(key), checksum == stored_checksum)
            for (key, checksum, offset, length), stored_checksum in zip(
                query_entries, stored_checksums, strict=True
            )
        ]
        return sorted(entries, key=lambda entry: entry.offset)


def _merge_shared_ranges(entries: list[_MatchedEntry]) -> list[dict[str, int]]:
    """Convert entries, sorted by offset, to ranges in which consecutive runs are joined."""
    ranges: list[dict[str, int]] = []
    next_run_offset = None
    for entry in entries:
        is_run = entry.string is None
        if entry.offset < 0 or not (is_run or entry.checksum_matches):
            continue
        length = entry.length if entry.checksum_matches else RUN_LENGTH
        stop = entry.offset + length
        if is_run and entry.offset == next_run_offset:
            ranges[-1]["length"] = stop - ranges[-1]["offset"]
        elif not ranges or stop > ranges[-1]["offset"] + ranges[-1]["length"]:
            ranges.append({"offset": entry.offset, "length": length})
        else:
            continue
        # A run's checksum covers the start of the next run, so they are adjacent in both samples.
        next_run_offset = stop - RUN_LENGTH + 1 if is_run and entry.checksum_matches else None
    return ranges
