"""Sequential reading of the fields of an archive's table."""

import struct
from typing import Any

from malsight.containers import failures
from malsight.containers.source import Source


class TableReader:
    """Reads consecutive fields, and raises `SampleError` for one that ends past the source.

    Attributes:
        offset: The offset of the next field.
    """

    def __init__(self, source: Source, offset: int = 0) -> None:
        self._source = source
        self.offset = offset

    def read_bytes(self, size: int) -> bytes:
        """Return the next `size` bytes."""
        if size > self._source.size - self.offset:
            raise failures.create_archive_error(failures.TRUNCATED)
        data = self._source.read(self.offset, size)
        self.offset += size
        return data

    def read_integer(self, size: int = 4) -> int:
        """Return the next unsigned little-endian integer of `size` bytes."""
        return int.from_bytes(self.read_bytes(size), "little")

    def read_fields(self, layout: struct.Struct) -> tuple[Any, ...]:
        """Return the next fields, which `layout` describes."""
        return layout.unpack(self.read_bytes(layout.size))
