"""Finds bytes that a text lists one by one: `4D 5A`, `0x4D,0x5A,0x0`, `\\x4D\\x5A` or `77,90,0`."""

import io
import re
from collections.abc import Callable, Iterator

from malsight.containers.text import MIN_FILE_SIZE

_CHUNK_SIZE = 32 << 10
_HEX_DIGITS = b"0123456789abcdefABCDEF"
_IS_ARRAY_CHARACTER = bytes(byte in _HEX_DIGITS + b"xXhH& \t\r\n,:\\_-\"'+" for byte in range(256))
_SHORTEST_ARRAY_MASK = b"\1" * (2 * MIN_FILE_SIZE - 1)
_KEEP_HEX_DIGITS = bytes(byte if byte in _HEX_DIGITS else ord(" ") for byte in range(256))
_HEX_VALUES = {b"%0*x" % (width, value): value for value in range(256) for width in (1, 2)}

_PREFIXED = rb"""(?:0?x|&h)[0-9a-f]{1,2}+\b[\s,:\\_"'+-]*+"""
_HEX_PAIR = rb"[0-9a-f]{2}(?![0-9a-z])[\s,:\\_-]*+"
_DECIMAL = rb"-?(?:[01]?\d?\d|2[0-4]\d|25[0-5])\b[\s,]*+"
# The last two alternatives consume what is no array, so that no offset within it is tried again.
_ARRAY = re.compile(
    rb"""(?<![0-9a-z])(?:
        (?P<prefixed>%b(?:%b|\d\b[\s,]*+){7,}+)
        | (?P<hex_pairs>(?:%b){%d,}+)
        | (?P<decimal>(?:%b){8,}+)
        | (?:%b){8,}+
        | [0-9a-f]{32,}+
    )"""
    % (_PREFIXED, _PREFIXED, _HEX_PAIR, MIN_FILE_SIZE, _DECIMAL, _HEX_PAIR),
    re.VERBOSE | re.IGNORECASE,
)
_SEPARATOR = re.compile(rb"[\s,:\\_&]|(?<=\w)-|\Z")


def find_byte_arrays(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Find the arrays of byte values, in linear time.

    Args:
        text: The text, with its transport escapes decoded.

    Yields:
        The offset of each array, and its bytes.
    """
    mask = text.translate(_IS_ARRAY_CHARACTER) + b"\0"
    stop = 0
    while (start := mask.find(_SHORTEST_ARRAY_MASK, stop)) >= 0:
        stop = mask.find(0, start)
        # One more character lets the pattern see whether the last value is part of a word.
        for array in _ARRAY.finditer(text, start, stop + 1):
            if array.lastgroup and array.end() - array.start() >= len(_SHORTEST_ARRAY_MASK):
                yield array.start(), _decode_array(array, _DECODERS[array.lastgroup])


def _decode_array(array: re.Match[bytes], decode_chunk: Callable[[bytes], bytes]) -> bytes:
    """Decode in chunks, because a list of all the values would take 40 bytes for each."""
    output = io.BytesIO()
    start = array.start()
    while start < array.end():
        search_start = min(start + _CHUNK_SIZE, array.end())
        separator = _SEPARATOR.search(array.string, search_start, array.end())
        assert separator is not None
        output.write(decode_chunk(array.string[start : separator.start()]))
        start = separator.start()
    return output.getvalue()


def _decode_prefixed(chunk: bytes) -> bytes:
    values = chunk.lower().replace(b"0x", b" ").translate(_KEEP_HEX_DIGITS).split()
    return bytes(map(_HEX_VALUES.__getitem__, values))


def _decode_hex_pairs(chunk: bytes) -> bytes:
    return bytes.fromhex(chunk.translate(_KEEP_HEX_DIGITS).decode())


def _decode_decimal(chunk: bytes) -> bytes:
    """Java and Visual Basic write the values from 128 on as negative numbers."""
    values = chunk.replace(b",", b" ").replace(b"-", b" -").split()
    return bytes([int(value) & 0xFF for value in values])


_DECODERS = {
    "prefixed": _decode_prefixed,
    "hex_pairs": _decode_hex_pairs,
    "decimal": _decode_decimal,
}
