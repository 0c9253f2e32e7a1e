"""Samples a file's rare content, so that files which share it can be found.

An index stores sketches, so `docs/formats.md` specifies them, and a change needs a new format.
"""

import re
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from malsight.containers import upx
from malsight.samples import Sample

COMMON_KEYS_PATH = Path(__file__).with_name("common.npy")
"""The sorted keys that occur in benign programs of several sources."""
RUN_LENGTH = 8

_ENTRY_DTYPE = np.dtype([("key", "<u4"), ("check", "<u2"), ("offset", "<i4"), ("length", "<u4")])
"""A run of 8 bytes, or a string. `check` is a checksum of the `length` bytes at `offset`, which for
a run extend to the next run. `offset` is -1 for content of an unpacked program."""
_MAX_RUN_COUNT = 1024
_MAX_STRING_COUNT = 256
_MAX_SEARCH_SIZE = 8 << 20
_PACKED_ENTRY_STRIDE = 8  # of a packed file's own entries, one in this many is kept
_CHUNK_WORD_COUNT = 1 << 15  # small enough that a chunk's hashes stay in the CPU cache
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FINALIZER_MULTIPLIER = np.uint64(0xC2B2AE3D27D4EB4F)
_SAMPLING_THRESHOLD = np.uint64(1 << 58)  # one hash in 64 is below it
_STRING_PATTERN = re.compile(rb"[ -~]{10,200}|(?:[ -~]\0){10,100}")


class Sketch(NamedTuple):
    """A sample's rare runs and strings.

    Attributes:
        entries: The runs and strings, sorted by key.
        strings: The text of each string, by key.
    """

    entries: np.ndarray
    strings: dict[int, str]


def compute_sketch(sample: Sample) -> Sketch:
    """Compute a sample's sketch.

    Args:
        sample: The sample.

    Returns:
        The sketch. That of a UPX-packed sample mostly describes the unpacked program, and that of
        an already rendered image is empty.
    """
    if sample.image is not None:
        return Sketch(np.empty(0, _ENTRY_DTYPE), {})
    data = sample.unpadded
    runs, strings = extract_entries(data)
    unpacked_program = _unpack_program(sample)
    if unpacked_program is not None:
        packed_entries = np.concatenate([runs, strings])[::_PACKED_ENTRY_STRIDE]
        data = unpacked_program
        runs, strings = extract_entries(data)
        runs["offset"] = -1
        runs = np.concatenate([packed_entries, runs])
    strings = _select_rare_entries(strings)[:_MAX_STRING_COUNT]
    texts = {
        key: bytes(data[offset : offset + length]).replace(b"\0", b"").decode()
        for key, _, offset, length in strings.tolist()
    }
    if unpacked_program is not None:
        strings["offset"] = -1
    selected = np.concatenate([strings, _select_rare_entries(runs)[:_MAX_RUN_COUNT]])
    _, first_indices = np.unique(selected["key"], return_index=True)
    return Sketch(selected[first_indices], texts)


def extract_entries(data: memoryview) -> tuple[np.ndarray, np.ndarray]:
    """Extract the candidate entries of a sketch, including common ones.

    Args:
        data: The content, of which the first 8 MiB are searched.

    Returns:
        One in 64 of the runs, selected by their hashes; and all of the strings.
    """
    data = data[:_MAX_SEARCH_SIZE]
    if len(data) < RUN_LENGTH:
        return np.empty(0, _ENTRY_DTYPE), np.empty(0, _ENTRY_DTYPE)
    strings = [
        (zlib.crc32(match[0]), zlib.adler32(match[0]) & 0xFFFF, match.start(), len(match[0]))
        for match in _find_strings(data)
    ]
    return _extract_runs(data), np.array(strings, _ENTRY_DTYPE)


def _unpack_program(sample: Sample) -> memoryview | None:
    """Return the program inside a UPX-packed sample, or None for any other sample."""
    unpacked = sample.unpacked
    if unpacked is None and sample.headers is not None:
        unpacked = upx.unpack_program(sample.data, sample.headers, _MAX_SEARCH_SIZE)
    return memoryview(unpacked.program) if unpacked else None


def _extract_runs(data: memoryview) -> np.ndarray:
    word_count = len(data) - RUN_LENGTH + 1
    words: NDArray[np.uint64] = np.ndarray(word_count, "<u8", data, 0, (1,))  # one at each offset
    # For each chunk: its runs' offsets, their hashes, and the sum of all hashes before each run.
    chunk_results = []
    hash_sum = np.zeros(1, np.uint64)
    for chunk_start in range(0, word_count, _CHUNK_WORD_COUNT):
        hashes = words[chunk_start : chunk_start + _CHUNK_WORD_COUNT].copy()
        hashes *= _HASH_MULTIPLIER
        # The subtraction wraps the hash of eight zero bytes around, so that it is not selected.
        run_indices = np.flatnonzero(hashes - np.uint64(1) < _SAMPLING_THRESHOLD)
        selected_hashes = hashes.take(run_indices)
        hashes ^= hashes >> np.uint64(31)
        hash_sum += hashes.sum()
        suffix_sums = np.add.reduceat(hashes, run_indices)[::-1].cumsum()[::-1]
        chunk_results.append((chunk_start + run_indices, selected_hashes, hash_sum - suffix_sums))
    offsets, run_hashes, prefix_sums = map(np.concatenate, zip(*chunk_results, strict=True))

    runs = np.zeros(len(offsets), _ENTRY_DTYPE)
    mixed_hashes = run_hashes ^ (run_hashes >> np.uint64(29))
    runs["key"] = (mixed_hashes * _FINALIZER_MULTIPLIER) >> np.uint64(32)
    runs["offset"] = offsets
    runs["length"] = np.diff(offsets, append=word_count) + RUN_LENGTH - 1
    checksums = np.diff(prefix_sums, append=hash_sum) + runs["length"]
    runs["check"] = (checksums * _FINALIZER_MULTIPLIER) >> np.uint64(48)
    return runs


def _find_strings(data: memoryview) -> Iterator[re.Match[bytes]]:
    """Yield what `_STRING_PATTERN.finditer` would, several times faster."""
    start_flags = _mark_string_starts(data)
    offset = start_flags.find(1)
    while offset >= 0:
        match = _STRING_PATTERN.match(data, offset)
        assert match is not None
        yield match
        offset = start_flags.find(1, match.end())


def _mark_string_starts(data: memoryview) -> bytes:
    """Return a flag for each offset: 1 if ten ASCII or UTF-16 characters start there."""
    values = np.frombuffer(data, np.uint8)
    is_ascii = values - np.uint8(32) < 95
    is_utf16 = is_ascii[:-1] & (values[1:] == 0)
    is_start = np.zeros(len(values), bool)
    for character_size, is_match in ((1, is_ascii), (2, is_utf16)):
        for added_characters in (1, 2, 4, 2):  # extends each match from one character to ten
            shift = added_characters * character_size
            is_match = is_match[:-shift] & is_match[shift:]
        is_start[: len(is_match)] |= is_match
    return is_start.tobytes()


def _select_rare_entries(candidates: np.ndarray) -> np.ndarray:
    """Return the first entry of each key that is not common, sorted by key."""
    keys, first_indices = np.unique(candidates["key"], return_index=True)
    common_keys = _load_common_keys()
    closest_keys = common_keys.take(common_keys.searchsorted(keys), mode="wrap")
    rare_indices = first_indices[closest_keys != keys]
    return np.asarray(candidates[rare_indices])


@cache
def _load_common_keys() -> NDArray[np.uint32]:
    return np.asarray(np.load(COMMON_KEYS_PATH))
