"""Locates the text in a file of any size, at a small fraction of the cost of searching it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from malsight.containers.source import Source

_CHUNK_SIZE = 1 << 20
_BLOCK_SIZE = 16 << 10
_MARGIN = 256
# One word of 8 bytes is sampled in every 32 bytes. The shortest encoded file has 91 characters,
# and therefore contains 2 consecutive samples, or 5 in UTF-16.
_SAMPLE_STRIDE = 32
_ASCII_SAMPLE_COUNT = 2
_UTF16_SAMPLE_COUNT = 5
_HIGH_BITS = np.uint64(0x8080_8080_8080_8080)
_EVEN_HIGH_BITS = np.uint64(0x0080_0080_0080_0080)
_ODD_HIGH_BITS = np.uint64(0x8000_8000_8000_8000)
_TAB_COMPLEMENTS = np.uint64(0x7777_7777_7777_7777)  # 0x80 minus the code of a tab


class TextRegion(NamedTuple):
    """A range that contains text, possibly between binary data."""

    span: range
    has_ascii: bool
    has_utf16: bool


def find_text_regions(source: Source, span: range) -> Iterator[TextRegion]:
    """Find every run of text that is long enough to encode a file, by sampling the bytes.

    Args:
        source: The file.
        span: The offsets to search.

    Yields:
        Disjoint regions, in order. No run of text is split between two of them.
    """
    region_start = span.start
    has_ascii = False
    has_utf16 = False
    for block_start, block_has_ascii, block_has_utf16 in _classify_blocks(source, span):
        if block_has_ascii or block_has_utf16:
            has_ascii |= block_has_ascii
            has_utf16 |= block_has_utf16
            continue
        if has_ascii or has_utf16:
            region_stop = min(block_start + _MARGIN, span.stop)
            yield TextRegion(range(region_start, region_stop), has_ascii, has_utf16)
        region_start = block_start + _BLOCK_SIZE - _MARGIN
        has_ascii = False
        has_utf16 = False
    if has_ascii or has_utf16:
        yield TextRegion(range(region_start, span.stop), has_ascii, has_utf16)


def _classify_blocks(source: Source, span: range) -> Iterator[tuple[int, bool, bool]]:
    """Yield each block's offset, and whether ASCII text and UTF-16 text start in it."""
    for chunk_start in span[::_CHUNK_SIZE]:
        chunk = source.read(chunk_start, min(_CHUNK_SIZE + _MARGIN, span.stop - chunk_start))
        words = np.frombuffer(chunk, np.uint64, len(chunk) // 8)[:: _SAMPLE_STRIDE // 8].copy()
        # The high bit of a byte is set if its value is from 9 to 127.
        text_bits = (words + _TAB_COMPLEMENTS) & ~words & _HIGH_BITS
        is_ascii = (text_bits == _HIGH_BITS).tobytes()
        is_utf16 = ((text_bits == _EVEN_HIGH_BITS) | (text_bits == _ODD_HIGH_BITS)).tobytes()
        for offset in range(0, min(len(chunk), _CHUNK_SIZE), _BLOCK_SIZE):
            first_index = offset // _SAMPLE_STRIDE
            stop_index = (offset + _BLOCK_SIZE + _MARGIN) // _SAMPLE_STRIDE
            has_ascii = _has_run(is_ascii[first_index:stop_index], _ASCII_SAMPLE_COUNT)
            has_utf16 = _has_run(is_utf16[first_index:stop_index], _UTF16_SAMPLE_COUNT)
            yield chunk_start + offset, has_ascii, has_utf16


def _has_run(flags: bytes, length: int) -> bool:
    return 1 in flags and b"\1" * length in flags  # the first test is a fast memchr
