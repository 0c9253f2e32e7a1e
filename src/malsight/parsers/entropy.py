"""Byte histograms and their entropy."""

import numpy as np

from malsight.arrays import Floats, Ints, Pixels

_CHUNK_SIZE = 1 << 24


def compute_histogram(data: memoryview) -> Ints:
    """Count the occurrences of each byte value.

    Args:
        data: The bytes to count.

    Returns:
        256 counts.
    """
    from PIL import Image  # Pillow counts faster than np.bincount

    counts = np.zeros(256, np.intp)
    for start in range(0, len(data), _CHUNK_SIZE):
        chunk = np.frombuffer(data[start : start + _CHUNK_SIZE], np.uint8)
        counts += Image.fromarray(chunk[None]).histogram()
    return counts


def compute_row_histograms(rows: Pixels) -> Ints:
    """Count the occurrences of each byte value in each row.

    Args:
        rows: A two-dimensional array of bytes.

    Returns:
        256 counts for each row.
    """
    bin_count = 256 * len(rows)
    first_bins = np.arange(0, bin_count, 256, dtype=np.min_scalar_type(bin_count))
    bins = rows + first_bins[:, None]
    return np.bincount(bins.ravel(), minlength=bin_count).reshape(-1, 256)


def compute_entropies(counts: Ints) -> Floats:
    """Compute the Shannon entropy of histograms.

    Args:
        counts: Histograms along the last axis.

    Returns:
        The entropy of each, in bits: from 0 to 8 for bytes.
    """
    probabilities = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    logarithms = np.log2(np.where(counts, probabilities, 1))
    return np.asarray(abs((probabilities * logarithms).sum(axis=-1)))


def compute_entropy(counts: Ints) -> float:
    """Compute the Shannon entropy of one histogram.

    Args:
        counts: The histogram.

    Returns:
        The entropy in bits.
    """
    return float(compute_entropies(counts))
