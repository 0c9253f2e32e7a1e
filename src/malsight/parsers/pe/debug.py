"""Parses a PE's debug directory."""

import struct
from typing import NamedTuple

from malsight.parsers.pe.address_space import AddressSpace

_ENTRY = struct.Struct("<12xII4xI")
_MAX_ENTRY_COUNT = 8
_CODEVIEW = 2
_REPRODUCIBLE = 16
_PATH_OFFSETS = {b"RSDS": 24, b"NB10": 16}
_MAX_RECORD_SIZE = 320


class DebugInfo(NamedTuple):
    """What a debug directory says of the build.

    Attributes:
        symbol_path: The path of the symbol file on the build machine, or empty.
        is_reproducible: Whether the linker made a deterministic build.
        span: The bytes of `symbol_path` or, if there is none, of the directory.
    """

    symbol_path: bytes
    is_reproducible: bool
    span: range


def parse_debug_info(address_space: AddressSpace) -> DebugInfo:
    """Parse the first entries of the debug directory. Damage never raises an error.

    Args:
        address_space: The PE.

    Returns:
        The information, which is empty if there is no directory.
    """
    address, size = address_space.headers.directories["debug"]
    span = range(0)
    if address:
        span = address_space.locate(address, min(size, _MAX_ENTRY_COUNT * _ENTRY.size))
    directory = address_space.read(span.start, len(span) - len(span) % _ENTRY.size)
    symbol_path = b""
    is_reproducible = False
    for entry_type, record_size, offset in _ENTRY.iter_unpack(directory):
        if entry_type == _REPRODUCIBLE:
            is_reproducible = True
        elif entry_type == _CODEVIEW and not symbol_path:
            record = address_space.read(offset, min(record_size, _MAX_RECORD_SIZE))
            if path_offset := _PATH_OFFSETS.get(record[:4]):
                symbol_path = record[path_offset:].partition(b"\0")[0]
                span = range(offset + path_offset, offset + path_offset + len(symbol_path))
    return DebugInfo(symbol_path, is_reproducible, span)
