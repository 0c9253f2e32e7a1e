"""Compound files (MS-CFB), the file system inside binary Office documents, MSI and .msg.

olefile reads them, because 7-Zip rejects one real document in ten, for faults that Office ignores.
"""

import io
import re
import string
import struct
from collections.abc import Iterator
from typing import Any

from malsight.containers.container import ExtractionContext
from malsight.containers.source import Source
from malsight.errors import SampleError, build_oversize_error
from malsight.parsers.file_type import OLE2_MAGIC

_STORAGE_ENTRY = 1
_STREAM_ENTRY = 2
# The byte order mark, and a sector shift of 9 or 12.
_VALID_GEOMETRIES = (b"\xfe\xff\x09\0", b"\xfe\xff\x0c\0")
# The mini sector shift, the FAT's sector count, the directory's first sector, the mini stream
# cutoff and the FAT's first sector.
_HEADER_FIELDS = struct.Struct("<32xH10xII4xI16xI")
_MAX_REGULAR_SECTOR = 0xFFFFFFFA
_MIN_SECTOR_SIZE = 512
# An MSI packs two of these characters into each character of a stream's name.
_MSI_ALPHABET = string.digits + string.ascii_uppercase + string.ascii_lowercase + "._"
_MSI_CHARACTER = re.compile("[\u3800-\u4840]")
_CONTROL_CHARACTER = re.compile("[\0-\x1f]")


class _SectorReader(io.RawIOBase):
    """A file object that covers the bytes that are read, and stops cyclic sector chains."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._offset = 0
        self._remaining_bytes = 4 * source.size + (1 << 20)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._offset, io.SEEK_END: self._source.size}
        self._offset = origins[whence] + offset
        return self._offset

    def read(self, size: int = -1) -> bytes:
        data = self._source.read(self._offset, size)
        self._remaining_bytes -= max(size, 64)
        if self._remaining_bytes < 0:
            raise SampleError("its sectors form a loop")
        self._source.mark_covered(self._offset, self._offset + len(data))
        self._offset += len(data)
        return data


class CompoundFile:
    """An open compound file.

    Args:
        source: The file.
        context: The limits, and the names in use.

    Attributes:
        streams: The directory entry of each stream, by its unique path.

    Raises:
        SampleError: The header, the allocation table or the directory is damaged.
    """

    def __init__(self, source: Source, context: ExtractionContext) -> None:
        import olefile

        self._budget = context.budget
        # olefile would read an allocation table of any declared length.
        fat_sector_count = int.from_bytes(source.read(44, 4), "little")
        if fat_sector_count * _MIN_SECTOR_SIZE > source.size:
            raise SampleError("a damaged compound file: its allocation table exceeds the file")
        try:
            with source.suspend_coverage():
                self._ole = olefile.OleFileIO(_SectorReader(source))
        except Exception as error:  # olefile fails in many ways on a damaged file
            raise SampleError("a damaged compound file: ", error) from error
        entries = _walk_storage(self._ole.root, "")
        self.streams = {context.assign_name(path): entry for path, entry in entries}

    @property
    def size(self) -> int:
        """The offset of the end of the last allocated sector."""
        allocated_entries = self._ole.fat.tobytes().rstrip(b"\xff")
        sector_count = -(-len(allocated_entries) // 4)
        return int((sector_count + 1) * self._ole.sectorsize)

    def read_stream(self, path: str) -> bytes | SampleError:
        """Read one stream.

        Args:
            path: A key of `streams`.

        Returns:
            The stream's bytes, or the reason why they cannot be read.

        Raises:
            LimitError: The budget is exhausted.
        """
        entry = self.streams[path]
        if entry.size > self._budget.max_size:
            return build_oversize_error(self._budget.max_size)
        try:
            data: bytes = self._ole._open(entry.isectStart, entry.size).getvalue()
        except Exception as error:  # olefile fails in many ways on a damaged file
            return SampleError("damaged: ", error)
        self._budget.record_usage(0, len(data))
        if len(data) != entry.size:
            return SampleError(f"truncated: expected {entry.size:,} bytes, read {len(data):,}")
        return data


def is_compound_file(head: bytes, _: Source) -> bool:
    """Test for the magic bytes, the byte order mark and a valid sector size.

    Args:
        head: The first bytes of a file.

    Returns:
        Whether the file is a compound file.
    """
    return head.startswith(OLE2_MAGIC) and head[28:32] in _VALID_GEOMETRIES


def measure_compound_file(source: Source, context: ExtractionContext) -> int | None:
    """Measure a compound file that is embedded in other data.

    Args:
        source: The data, from the magic bytes on.
        context: The limits.

    Returns:
        Its size, or None if its header is not valid. A damaged one extends to the end of `source`.
    """
    header = source.read(0, _HEADER_FIELDS.size).ljust(_HEADER_FIELDS.size, b"\0")
    if not is_compound_file(header, source):
        return None
    try:
        compound_file = CompoundFile(source, ExtractionContext("", context.budget, ()))
    except SampleError:
        return source.size if _has_sector_fields(header) else None
    return min(compound_file.size, source.size) if compound_file.streams else None


def _has_sector_fields(header: bytes) -> bool:
    """Distinguish a real header from the template in a program that writes compound files."""
    mini_shift, fat_count, directory_sector, cutoff, fat_sector = _HEADER_FIELDS.unpack(header)
    has_constants = mini_shift == 6 and cutoff == 4096
    has_sectors = max(directory_sector, fat_sector) <= _MAX_REGULAR_SECTOR
    return bool(has_constants and has_sectors and fat_count and directory_sector != fat_sector)


def _walk_storage(storage: Any, directory: str) -> Iterator[tuple[str, Any]]:
    for entry in storage.kids:
        name = _MSI_CHARACTER.sub(_decode_msi_character, entry.name)
        path = directory + _CONTROL_CHARACTER.sub(lambda match: f"[{ord(match[0])}]", name)
        if entry.entry_type == _STREAM_ENTRY:
            yield path, entry
        elif entry.entry_type == _STORAGE_ENTRY:
            yield from _walk_storage(entry, path + "/")


def _decode_msi_character(match: re.Match[str]) -> str:
    second_index, first_index = divmod(ord(match[0]) - 0x3800, len(_MSI_ALPHABET))
    if second_index > len(_MSI_ALPHABET):
        return "!"  # marks a table
    return _MSI_ALPHABET[first_index] + _MSI_ALPHABET[second_index : second_index + 1]
