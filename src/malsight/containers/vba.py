"""Decompresses the source code of a VBA module (MS-OVBA 2.4.1), which may hold an encoded file."""

import re
from collections.abc import Iterator

from malsight.errors import SampleError

# The signature byte, a chunk header, and the eight literals with which every module starts.
_SOURCE_START = re.compile(rb"\x01.[\xb0-\xbf]\0Attribut", re.DOTALL)
_CHUNK_SIZE = 4096
_SIZE_MASK = 0x0FFF
_SIGNATURE_MASK = 0x7000
_SIGNATURE = 0x3000
_COMPRESSED_FLAG = 0x8000


def find_vba_source(stream: bytes) -> int | None:
    """Locate the compressed source, which follows a module's compiled code.

    Args:
        stream: A stream of a VBA storage.

    Returns:
        The offset of the first chunk, or None if the stream is no module.
    """
    start = _SOURCE_START.search(stream)
    return start.start() + 1 if start else None


def decompress_vba_source(stream: bytes, offset: int) -> Iterator[bytes]:
    """Decompress chunks up to the end of the stream, or up to data that is no chunk.

    Args:
        stream: A module's stream.
        offset: The offset of the first chunk.

    Yields:
        The source code, a chunk at a time.

    Raises:
        SampleError: A chunk is damaged.
    """
    while True:
        header = int.from_bytes(stream[offset : offset + 2], "little")
        if header & _SIGNATURE_MASK != _SIGNATURE:
            return
        stop = offset + 3 + (header & _SIZE_MASK)
        chunk = stream[offset + 2 : stop]
        yield _decompress_chunk(chunk) if header & _COMPRESSED_FLAG else chunk
        offset = stop


def _decompress_chunk(chunk: bytes) -> bytes:
    """Each flag byte says which of the next eight tokens are copies, and which are literals."""
    output = bytearray()
    offset = 0
    while offset < len(chunk):
        flags = chunk[offset]
        offset += 1
        for bit in range(8):
            if flags >> bit & 1 and offset + 2 <= len(chunk):
                _append_copy(output, int.from_bytes(chunk[offset : offset + 2], "little"))
                offset += 2
            else:
                output += chunk[offset : offset + 1]
                offset += 1
    return bytes(output)


def _append_copy(output: bytearray, token: int) -> None:
    distance_bit_count = max((len(output) - 1).bit_length(), 4)
    distance = (token >> (16 - distance_bit_count)) + 1
    length = (token & (0xFFFF >> distance_bit_count)) + 3
    if distance > len(output) or len(output) > _CHUNK_SIZE:
        raise SampleError("damaged: a copy in its compressed VBA source lies outside its chunk")
    start = len(output) - distance
    pattern = output[start : start + length]
    output += (pattern * (length // len(pattern) + 1))[:length]
