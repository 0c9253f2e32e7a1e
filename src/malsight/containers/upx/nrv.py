"""Decompresses NRV2B, NRV2D and NRV2E, in the variant with 32-bit words of flag bits."""

from collections.abc import Callable, Iterator
from itertools import chain
from operator import itemgetter

_NRV2B, _NRV2D, _NRV2E = 2, 5, 8
_BITS_OF_BYTE = [tuple(byte >> shift & 1 for shift in range(7, -1, -1)) for byte in range(256)]
_END_MARKER = 0xFFFFFFFF


def decompress_nrv(method: int, packed: bytes, size: int) -> bytearray:
    """Decompress a stream.

    Args:
        method: UPX's number for the method.
        packed: The compressed bytes.
        size: The expected size of the output.

    Returns:
        Exactly `size` bytes.

    Raises:
        ValueError: If the method is unknown, or the stream is damaged.
    """
    if method not in (_NRV2B, _NRV2D, _NRV2E):
        raise ValueError(f"unknown method {method}")
    stream = iter(packed)
    # Flag words and literal bytes share one stream. A word is consumed only when a bit is needed.
    words = zip(stream, stream, stream, stream, strict=False)
    flag_bytes = chain.from_iterable(map(itemgetter(3, 2, 1, 0), words))  # little-endian
    bits = chain.from_iterable(map(_BITS_OF_BYTE.__getitem__, flag_bytes))
    try:
        output = _decode_tokens(method, stream, bits, size)
    except StopIteration:
        raise ValueError("the stream is truncated") from None
    if len(output) != size:
        raise ValueError(f"expected {size} bytes, decoded {len(output)}")
    return output


def _decode_tokens(method: int, stream: Iterator[int], bits: Iterator[int], size: int) -> bytearray:
    """Decode literals and matches. This loop is hot, so only rare cases call a function."""
    output = bytearray()
    read_bit = bits.__next__
    read_byte = stream.__next__
    append_byte = output.append
    is_nrv2b = method == _NRV2B
    is_nrv2e = method == _NRV2E
    distance = 1
    max_near_distance = 0xD00 if is_nrv2b else 0x500
    for is_literal in bits:
        if is_literal:
            append_byte(read_byte())
            continue
        code = 2 + read_bit()
        while not read_bit() and code <= _END_MARKER:
            code = 2 * code + read_bit() if is_nrv2b else 4 * code - 4 + 2 * read_bit() + read_bit()
        if code == 2:  # repeats the previous distance
            length_bit = read_bit()
        else:
            code = (code - 3) * 256 + read_byte() & _END_MARKER
            if code == _END_MARKER:
                break
            distance = code + 1 if is_nrv2b else (code >> 1) + 1
            length_bit = read_bit() if is_nrv2b else ~code & 1
        if not is_nrv2e:
            length = 2 * length_bit + read_bit() or 2 + _read_gamma_code(read_bit, size)
        elif length_bit:
            length = 1 + read_bit()
        else:
            length = 3 + (read_bit() if read_bit() else _read_gamma_code(read_bit, size))
        length += 2 if distance > max_near_distance else 1
        position = len(output)
        start = position - distance
        if start < 0 or position + length > size:
            raise ValueError("a match is out of bounds")
        match = output[start : start + length]
        # A match that overlaps its own output repeats.
        output += match if length <= distance else (match * (length // distance + 1))[:length]
    return output


def _read_gamma_code(read_bit: Callable[[], int], max_value: int) -> int:
    value = 2 + read_bit()
    while not read_bit() and value <= max_value:
        value = 2 * value + read_bit()
    return value
