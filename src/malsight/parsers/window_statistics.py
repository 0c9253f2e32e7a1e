"""Byte statistics from a few evenly spaced windows, whose cost does not grow with the file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from malsight.arrays import Ints
from malsight.parsers.entropy import compute_row_histograms

WINDOW_SIZE = 512
STEPS_PER_BIT = 32
"""Entropies are integers in this fraction of a bit, so that every machine computes the same."""

_MAX_WINDOW_COUNT = 64
_COUNTS = np.arange(_MAX_WINDOW_COUNT * WINDOW_SIZE + 1)
_N_LOG_N = np.rint(STEPS_PER_BIT * _COUNTS * np.log2(np.maximum(_COUNTS, 1))).astype(np.intp)


class WindowStatistics(NamedTuple):
    """The statistics of one byte range, such as a section or a whole file.

    Attributes:
        size: The length of the whole range.
        starts: The offset of each window.
        counts: The byte histogram of all the windows together.
        entropy: The entropy of `counts`, in `STEPS_PER_BIT`.
        window_entropies: The entropy of each window, in `STEPS_PER_BIT`.
    """

    size: int
    starts: range
    counts: Ints
    entropy: int
    window_entropies: list[int]

    @property
    def spans(self) -> list[range]:
        """The byte range of each window."""
        return [range(start, start + min(WINDOW_SIZE, self.size)) for start in self.starts]


def compute_integer_entropies(counts: Ints, totals: Ints | int) -> Ints:
    """Compute the entropy of byte histograms in integer arithmetic.

    Args:
        counts: One histogram in each row.
        totals: The sum of each row, which is at most 32,768.

    Returns:
        The entropy of each row, in `STEPS_PER_BIT`.
    """
    sums = _N_LOG_N[totals] - np.add.reduce(_N_LOG_N.take(counts, mode="clip"), axis=1)
    return np.asarray(sums // np.maximum(totals, 1))


def choose_window_starts(span: range, max_count: int) -> range:
    """Space windows evenly over a byte range.

    Args:
        span: The byte range.
        max_count: The largest number of windows, from 2 to 64.

    Returns:
        The offsets of windows that do not overlap.
    """
    if len(span) < 2 * WINDOW_SIZE:
        return span[:1]
    count = min(max_count, len(span) // WINDOW_SIZE)
    step = (len(span) - WINDOW_SIZE) // (count - 1)
    return span[::step][:count]


def compute_window_statistics(
    spans: Sequence[range], window_starts: Sequence[range], window_data: bytes
) -> list[WindowStatistics]:
    """Compute the statistics of several byte ranges in one pass.

    Args:
        spans: The byte ranges.
        window_starts: The result of `choose_window_starts` for each range.
        window_data: All the windows in order, each padded with zeros to `WINDOW_SIZE`.

    Returns:
        The statistics of each range.
    """
    window_counts = compute_row_histograms(
        np.frombuffer(window_data, np.uint8).reshape(-1, WINDOW_SIZE)
    )
    span_counts = np.empty((len(spans), 256), np.intp)
    row_slices = []
    first_row = 0
    for counts, starts in zip(span_counts, window_starts, strict=True):
        rows = slice(first_row, first_row + len(starts))
        np.add.reduce(window_counts[rows], out=counts)
        row_slices.append(rows)
        first_row = rows.stop
    window_entropies = compute_integer_entropies(window_counts, WINDOW_SIZE).tolist()
    span_entropies = compute_integer_entropies(span_counts, span_counts.sum(axis=1)).tolist()
    return [
        WindowStatistics(len(span), starts, counts, entropy, window_entropies[rows])
        for span, starts, counts, entropy, rows in zip(
            spans, window_starts, span_counts, span_entropies, row_slices, strict=True
        )
    ]


def compute_file_statistics(data: bytes | bytearray, size: int) -> WindowStatistics:
    """Compute the statistics of a whole file.

    Args:
        data: The file.
        size: Its length without trailing zeros.

    Returns:
        The statistics of its first `size` bytes.
    """
    span = range(size)
    starts = choose_window_starts(span, _MAX_WINDOW_COUNT)
    length = min(size, WINDOW_SIZE)
    windows = [data[start : start + length].ljust(WINDOW_SIZE, b"\0") for start in starts]
    return compute_window_statistics([span], [starts], b"".join(windows))[0]
