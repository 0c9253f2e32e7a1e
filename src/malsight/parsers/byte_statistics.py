"""Statistics of all of a file's bytes, as EMBER2024's extractor computes them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import BytesAhoCorasick

from malsight.arrays import Ints, Mask, Pixels

_CASE_SENSITIVE_KEYWORDS = (
    "/dev/", "/proc/", "/bin/", "/usr/", "/tmp/", "/URI", "/FlateDecode", "/EmbeddedFile", "crypt",
)  # fmt: skip
_CASE_INSENSITIVE_KEYWORDS = (
    "html", "javascript", "<script", "powershell", "http://", "https://", "cookie", "internet",
    "download", "connect", "base64", "encode", "decode", "cache", "certificate", "clipboard",
    "command", "create", "debug", "delete", "desktop", "directory", "disk", "environment", "enum",
    "exit", "file", "hostname", "install", "hidden", "keyboard", "memory", "module", "mutex",
    "password", "privilege", "process", "remote", "resource", "security", "service", "shell",
    "snapshot", "system", "thread", "token", "wallet", "window",
)  # fmt: skip
KEYWORDS = {
    **{keyword: keyword for keyword in (*_CASE_SENSITIVE_KEYWORDS, *_CASE_INSENSITIVE_KEYWORDS)},
    "get": "get /",
    "post": "post /",
    "http": "http/",
    "ftp": "ftp:",
    "useragent": "user-agent",
}
"""The texts that the extractor searches for, by their keys in a record."""

_WINDOW_STEP = 1024
_WINDOW_SIZE = 2048
_CHUNK_SIZE = 1 << 22
_MIN_STRING_LENGTH = 5


class StringStatistics(NamedTuple):
    """Statistics of the runs of five or more printable characters in a file.

    Attributes:
        string_count: The number of strings.
        character_count: Their total length.
        keyword_counts: For each key of `KEYWORDS`, the number of strings that contain its text.
    """

    string_count: int
    character_count: int
    keyword_counts: Mapping[str, int]


def compute_byte_entropy_histogram(data: bytes | bytearray) -> Ints:
    """Compute Saxe and Berlin's joint histogram of local entropy and byte value.

    Args:
        data: A whole file, which is read in windows of 2 KiB at steps of 1 KiB.

    Returns:
        256 counts: for each of 16 entropy levels, the bytes with each of 16 high nibbles.
    """
    window_counts = _count_high_nibbles(np.frombuffer(data, np.uint8))
    probabilities = window_counts.astype(np.float32) / _WINDOW_SIZE
    entropies = (-probabilities * np.log2(np.where(window_counts, probabilities, 1))).sum(axis=1)
    levels = np.minimum(4 * entropies, 15).astype(np.intp)
    counts = np.zeros((16, 16), np.intp)
    np.add.at(counts, levels, window_counts)
    return counts.ravel()


def _count_high_nibbles(values: Pixels) -> Ints:
    """Return the 16 counts of each window."""
    if len(values) < _WINDOW_SIZE:
        return np.bincount(values >> 4, minlength=16)[None]
    chunk_counts = []
    for start in range(0, len(values) - _WINDOW_STEP + 1, _CHUNK_SIZE):
        chunk = values[start : start + _CHUNK_SIZE]
        rows = chunk[: len(chunk) & -_WINDOW_STEP].reshape(-1, _WINDOW_STEP)
        bin_count = 16 * len(rows)
        bins = (rows >> 4) + np.arange(0, bin_count, 16, dtype=np.uint16)[:, None]
        chunk_counts.append(np.bincount(bins.ravel(), minlength=bin_count).reshape(-1, 16))
    step_counts = np.concatenate(chunk_counts)
    return step_counts[:-1] + step_counts[1:]


def compute_string_statistics(data: bytes | bytearray) -> StringStatistics:
    """Count a file's strings, and the keywords in them.

    Args:
        data: A whole file.

    Returns:
        The statistics.
    """
    string_count = 0
    character_count = 0
    keyword_counts = Counter[str]()
    for chunk in _iter_chunks(data):
        is_printable = np.frombuffer(chunk, np.uint8) - np.uint8(32) < 96
        edges = np.flatnonzero(np.diff(is_printable, prepend=False, append=False))
        run_starts = edges[::2]
        run_lengths = edges[1::2] - run_starts
        is_string = run_lengths >= _MIN_STRING_LENGTH
        string_count += int(is_string.sum())
        character_count += int(run_lengths[is_string].sum())
        for text, case_sensitive in ((chunk, True), (chunk.lower(), False)):
            keyword_counts.update(_count_keywords(text, case_sensitive, run_starts, is_string))
    return StringStatistics(string_count, character_count, keyword_counts)


def _iter_chunks(data: bytes | bytearray) -> Iterator[bytes]:
    """Yield chunks that end at a zero byte, so that no string is split."""
    start = 0
    while start < len(data):
        stop = data.find(0, start + _CHUNK_SIZE) + 1 or len(data)
        yield bytes(data[start:stop])
        start = stop


def _count_keywords(
    text: bytes, case_sensitive: bool, run_starts: Ints, is_string: Mask
) -> dict[str, int]:
    """Return the number of strings in `text` that contain each keyword of one group."""
    keys, automaton = _build_automaton(case_sensitive)
    matches = automaton.find_matches_as_indexes(text, overlapping=True)
    if not matches:
        return {}
    keyword_indices, offsets, _ = np.array(matches).T
    run_indices = run_starts.searchsorted(offsets, "right") - 1
    pairs = np.unique((run_indices * len(keys) + keyword_indices)[is_string[run_indices]])
    return dict(zip(keys, np.bincount(pairs % len(keys)).tolist(), strict=False))


@cache
def _build_automaton(case_sensitive: bool) -> tuple[list[str], BytesAhoCorasick]:
    keys = [key for key in KEYWORDS if (key in _CASE_SENSITIVE_KEYWORDS) == case_sensitive]
    return keys, BytesAhoCorasick([KEYWORDS[key].encode() for key in keys])
