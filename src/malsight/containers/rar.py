"""RAR archives, in the formats of versions 1.5 to 4 and of version 5."""

import struct
import zlib
from collections.abc import Iterator

from malsight.containers.container import (
    ContainerFormat,
    ExtractionContext,
    Member,
    create_magic_detector,
)
from malsight.containers.handlers import create_7zip_signature, extract_with_7zip
from malsight.containers.source import HEAD_SIZE, Source

_MAGIC = b"Rar!\x1a\x07"
_RAR5_MAGIC = _MAGIC + b"\1\0"
_HANDLER_NAMES = ("rar5", "rar")

_RAR4_MAIN_HEADER = 0x73
_RAR4_MAIN_HEADER_SIZE = 13
_RAR4_HAS_RECOVERY_RECORD = 0x40
_RAR5_MAIN_HEADER = 1
_RAR5_HAS_EXTRA_AREA = 1
_RAR5_HAS_RECOVERY_RECORD = 8
_RAR5_MAX_HEADER_SIZE = 2 << 20
_MIN_COPY_SIZE = 64  # reaches past the first member's checksums, which no other archive shares
_CHUNK_SIZE = 1 << 16


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the value of a RAR 5 variable-length integer, and the offset after it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    return 0, len(data)


def _has_valid_header(head: bytes, source: Source) -> bool:
    if head.startswith(_RAR5_MAGIC):
        header_size, fields_offset = _read_varint(head, 12)
        if not 0 < header_size <= _RAR5_MAX_HEADER_SIZE:
            return False
        header = source.read(12, fields_offset - 12 + header_size)
        return zlib.crc32(header) == int.from_bytes(head[8:12], "little")
    checksum, header_type, _, header_size = struct.unpack_from("<HBHH", head.ljust(14), 7)
    if header_type != _RAR4_MAIN_HEADER or header_size < _RAR4_MAIN_HEADER_SIZE:
        return False
    # Before version 3, the header's size includes the archive comment and its checksum does not.
    sizes = (header_size, _RAR4_MAIN_HEADER_SIZE)
    return any(zlib.crc32(source.read(9, size - 2)) & 0xFFFF == checksum for size in sizes)


def _declares_recovery_record(head: bytes) -> bool:
    if not head.startswith(_RAR5_MAGIC):
        return bool(int.from_bytes(head[10:12], "little") & _RAR4_HAS_RECOVERY_RECORD)
    _, offset = _read_varint(head, 12)
    header_type, offset = _read_varint(head, offset)
    header_flags, offset = _read_varint(head, offset)
    if header_flags & _RAR5_HAS_EXTRA_AREA:
        _, offset = _read_varint(head, offset)
    archive_flags, _ = _read_varint(head, offset)
    return header_type == _RAR5_MAIN_HEADER and bool(archive_flags & _RAR5_HAS_RECOVERY_RECORD)


def _extract_members(source: Source, context: ExtractionContext) -> Iterator[Member]:
    yield from extract_with_7zip(_HANDLER_NAMES, source, context)
    if context.requested_names is None:
        _cover_parity_copies(source, context)


def _cover_parity_copies(source: Source, context: ExtractionContext) -> None:
    """Cover each copy of the archive's own start in its recovery record.

    The parity of a single block is that block, so the record of a small archive repeats its
    start, which carving would take for a second, damaged archive. Only bytes that equal those
    already examined are covered, so the rest of the record is still searched.
    """
    min_size = _MIN_COPY_SIZE
    if _declares_recovery_record(source.read(0, HEAD_SIZE)):
        min_size = len(_MAGIC)
    archive_end = source.extent.stop if source.extent else source.size
    for gap in source.list_gaps():
        for offset in _find_magic(source, range(max(gap.start, 1), min(gap.stop, archive_end))):
            copy_size = _measure_common_prefix(source, offset)
            context.budget.record_usage(0, copy_size)
            if copy_size >= min_size:
                source.mark_covered(offset, offset + copy_size)


def _find_magic(source: Source, span: range) -> Iterator[int]:
    for start in span[::_CHUNK_SIZE]:
        chunk = source.read(start, min(_CHUNK_SIZE + len(_MAGIC) - 1, span.stop - start))
        index = chunk.find(_MAGIC)
        while index >= 0:
            yield start + index
            index = chunk.find(_MAGIC, index + 1)


def _measure_common_prefix(source: Source, copy_offset: int) -> int:
    """Return how many bytes at `copy_offset` repeat the start of the source."""
    for start in range(0, copy_offset, HEAD_SIZE):
        original = source.read(start, min(HEAD_SIZE, copy_offset - start))
        copy = source.read(copy_offset + start, len(original))
        if copy != original:
            pairs = enumerate(zip(original, copy, strict=False))
            return start + next((index for index, (a, b) in pairs if a != b), len(copy))
    return copy_offset


RAR = ContainerFormat(
    "RAR",
    create_magic_detector(_MAGIC),
    _extract_members,
    signature=create_7zip_signature(_HANDLER_NAMES, _MAGIC, _has_valid_header),
)
