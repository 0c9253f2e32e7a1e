"""Unpacks a PE that UPX has packed. Its stub is neither executed nor parsed."""

import lzma
import struct
import zlib
from typing import NamedTuple

from malsight.parsers.pe.headers import PEHeaders

MEMBER_NAME = "UPX"
"""The member name of the unpacked program."""
MAX_UNPACKED_SIZE = 32 << 20

_PACK_HEADER = struct.Struct("<4xBBBBII2I4xBB2x")
_METHOD_LZMA = 14


class _PackHeader(NamedTuple):
    """The header that immediately precedes the compressed data."""

    version: int
    format: int
    method: int
    level: int
    unpacked_checksum: int
    packed_checksum: int
    unpacked_size: int
    packed_size: int
    filter_id: int
    filter_marker: int


class UnpackedProgram(NamedTuple):
    """The unpacked program, and the byte range of its compressed form in the packed file."""

    program: bytes
    span: range


def unpack_program(
    data: bytes | bytearray, headers: PEHeaders, max_size: int
) -> UnpackedProgram | None:
    """Unpack a program.

    Args:
        data: A PE file.
        headers: Its headers.
        max_size: The maximum size of the unpacked program, in bytes.

    Returns:
        The program, or None if the file is not packed by UPX, is modified, or is too large.
        `parsers.pe.packers` flags the last two as packed.
    """
    if len(headers.sections) < 2 or headers.sections[0].raw_size:
        return None
    stub_offset = headers.sections[1].raw_offset
    header_offset = data.find(b"UPX!", max(stub_offset - 64, 0), stub_offset + 960)
    if header_offset < 0:
        return None
    try:
        return _decompress_and_rebuild(
            data, headers, header_offset, min(max_size, MAX_UNPACKED_SIZE)
        )
    except ValueError, LookupError, OverflowError, struct.error, lzma.LZMAError:
        return None


def _decompress_and_rebuild(
    data: bytes | bytearray, headers: PEHeaders, header_offset: int, max_size: int
) -> UnpackedProgram | None:
    from malsight.containers.upx.filters import reverse_filter
    from malsight.containers.upx.nrv import decompress_nrv
    from malsight.containers.upx.rebuild import ProgramRebuilder

    header = _PackHeader._make(_PACK_HEADER.unpack_from(data, header_offset))
    data_offset = header_offset + _PACK_HEADER.size
    packed = bytes(data[data_offset : data_offset + header.packed_size])
    if header.unpacked_size > max_size or zlib.adler32(packed) != header.packed_checksum:
        return None
    if header.method == _METHOD_LZMA:
        image = _decompress_lzma(packed, header.unpacked_size)
    else:
        image = decompress_nrv(header.method, packed, header.unpacked_size)
    if zlib.adler32(image) != header.unpacked_checksum:
        return None
    rebuilder = ProgramRebuilder(image, data, headers)
    reverse_filter(image, rebuilder.code_span, header.filter_id, header.filter_marker)
    return UnpackedProgram(
        rebuilder.build_file(max_size), range(header_offset, data_offset + len(packed))
    )


def _decompress_lzma(packed: bytes, size: int) -> bytearray:
    properties = {"pb": packed[0] & 7, "lp": packed[1] >> 4, "lc": packed[1] & 15}
    if properties["lc"] + properties["lp"] > 4:
        raise ValueError("liblzma requires lc + lp <= 4")
    codec = {"id": lzma.FILTER_LZMA1, "dict_size": max(size, 4096), **properties}
    decompressor = lzma.LZMADecompressor(lzma.FORMAT_RAW, None, [codec])
    return bytearray(decompressor.decompress(packed[2:], size))
