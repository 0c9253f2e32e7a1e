"""Parses the metadata of a .NET assembly, after ECMA-335, partition II, sections 24 and 25."""

import struct
from typing import NamedTuple

from malsight.parsers.pe.address_space import AddressSpace

_CLR_HEADER = struct.Struct("<8xI4xI8xI40x")
_TABLES_HEADER = struct.Struct("<8xQ8x64I")
_ROW_COUNTS_OFFSET = 24
_MAX_STREAM_COUNT = 16
_MAX_ROOT_SIZE = 1024
_MAX_VERSION_LENGTH = 256


class Assembly(NamedTuple):
    """An assembly's header, streams and table sizes.

    Attributes:
        flags: The runtime flags of the CLR header.
        resources_size: The size of the managed resources.
        streams: Each stream's name and bytes, in the order of their headers.
        row_counts: The number of rows of each metadata table, by the table's number.
        header_span: The bytes of the CLR header.
        root_span: The bytes of the metadata root, with the stream headers.
        row_counts_span: The bytes of the table stream's header.
    """

    flags: int
    resources_size: int
    streams: list[tuple[bytes, range]]
    row_counts: dict[int, int]
    header_span: range
    root_span: range
    row_counts_span: range

    def find_stream(self, name: bytes) -> range:
        """Find the first stream of a name, which is the one that the runtime uses.

        Args:
            name: A name such as `#Strings`.

        Returns:
            The stream's bytes, or an empty range if there is none.
        """
        return _find_stream(self.streams, (name,))


def parse_assembly(address_space: AddressSpace) -> Assembly | None:
    """Parse a PE's .NET metadata. Damaged metadata never raises an error.

    Args:
        address_space: The PE.

    Returns:
        The metadata, or None if the PE has no complete CLR header.
    """
    address = address_space.headers.clr_directory.address
    if not address:
        return None
    header_span = address_space.locate(address, _CLR_HEADER.size)
    if len(header_span) < _CLR_HEADER.size:
        return None
    header = address_space.read(header_span.start, _CLR_HEADER.size)
    root_address, flags, resources_size = _CLR_HEADER.unpack(header)
    streams, root_span = _parse_root(address_space, root_address)

    tables_span = _find_stream(streams, (b"#~", b"#-"))[: _TABLES_HEADER.size]
    tables_header = address_space.read(tables_span.start, len(tables_span))
    table_mask, *counts = _TABLES_HEADER.unpack(tables_header.ljust(_TABLES_HEADER.size, b"\0"))
    table_numbers = [number for number in range(64) if table_mask >> number & 1]
    row_counts = dict(zip(table_numbers, counts, strict=False))
    row_counts_span = tables_span[: _ROW_COUNTS_OFFSET + 4 * len(row_counts)]
    return Assembly(
        flags, resources_size, streams, row_counts, header_span, root_span, row_counts_span
    )


def _parse_root(
    address_space: AddressSpace, address: int
) -> tuple[list[tuple[bytes, range]], range]:
    """Return the streams that the metadata root lists, and the root's own bytes."""
    span = address_space.locate(address, _MAX_ROOT_SIZE)
    root = address_space.read(span.start, len(span)).ljust(2 * _MAX_ROOT_SIZE, b"\0")
    version_length = min(int.from_bytes(root[12:16], "little"), _MAX_VERSION_LENGTH)
    offset = 20 + version_length
    stream_count = min(root[offset - 2], _MAX_STREAM_COUNT) if root.startswith(b"BSJB") else 0
    streams = []
    for _ in range(stream_count):
        stream_offset, stream_size = struct.unpack_from("<II", root, offset)
        name = root[offset + 8 : offset + 40].partition(b"\0")[0]
        streams.append((name, address_space.locate(address + stream_offset, stream_size)))
        padded_name_size = (len(name) + 4) & -4
        offset += 8 + padded_name_size
    return streams, span[:offset]


def _find_stream(streams: list[tuple[bytes, range]], names: tuple[bytes, ...]) -> range:
    return next((span for name, span in streams if name in names), range(0))
