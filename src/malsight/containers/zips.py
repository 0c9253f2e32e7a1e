"""Detects zip archives, and Office documents that are zips. `zip_reader` extracts them."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from malsight.containers.container import (
    CarvingSignature,
    ContainerFormat,
    ExtractionContext,
    Member,
)
from malsight.containers.source import Source
from malsight.parsers.file_type import is_office_zip

_LOCAL_MAGIC = b"PK\3\4"
_CENTRAL_MAGIC = b"PK\1\2"
_END_MAGIC = b"PK\5\6"
_ZIP64_LOCATOR_MAGIC = b"PK\6\7"
_SPANNING_MARKERS = (b"PK\7\x08PK", b"PK00PK")
_LOCAL_HEADER = struct.Struct("<6xHH8xIIHH")
_END_RECORD_SIZE = 22
_ZIP64_LOCATOR_SIZE = 20
_ZIP64_RECORDS_SIZE = 56 + _ZIP64_LOCATOR_SIZE
_METHODS = frozenset([*range(21), *range(93, 100)])  # APPNOTE 4.4.5
_FLAG_ENCRYPTED = 1
_FLAG_HAS_DESCRIPTOR = 8
_DRAWING_PARTS = (b"[Content_Types].xml", b"_rels/", b"drs/", b"theme/")


class _LocalHeader(NamedTuple):
    flags: int
    method: int
    packed_size: int
    size: int
    name_size: int
    extra_size: int


def _is_zip(head: bytes, _: Source) -> bool:
    return head.startswith((_LOCAL_MAGIC, _END_MAGIC, *_SPANNING_MARKERS))


def _is_office_document(head: bytes, source: Source) -> bool:
    return _is_zip(head, source) and is_office_zip(source.read, source.size)


def _extract_members(source: Source, context: ExtractionContext) -> Iterator[Member]:
    from malsight.containers.zip_reader import extract_zip

    yield from extract_zip(source, context)


def _measure_candidate(source: Source, context: ExtractionContext) -> int | None:
    """Measure up to the end record that refers to this start or, without one, the whole source.

    The format restricts neither a name's bytes nor the version, so those count only as evidence
    for a candidate that nothing else confirms.
    """
    header_bytes = source.read(0, _LOCAL_HEADER.size)
    if len(header_bytes) < _LOCAL_HEADER.size:
        return None
    header = _LocalHeader._make(_LOCAL_HEADER.unpack(header_bytes))
    if header.method not in _METHODS:
        return None
    name = source.read(_LOCAL_HEADER.size, header.name_size)
    data_end = _LOCAL_HEADER.size + header.name_size + header.extra_size
    is_size_deferred = header.flags & _FLAG_HAS_DESCRIPTOR or header.packed_size == 0xFFFFFFFF
    if not is_size_deferred:
        data_end += header.packed_size
    next_magic = source.read(data_end, 4)
    has_next_header = next_magic in (_LOCAL_MAGIC, _CENTRAL_MAGIC)
    is_typical = _is_typical_header(header, name)
    if not (is_typical or has_next_header or is_size_deferred):
        return None
    if end := _find_archive_end(source, data_end, context):
        return end
    if name.startswith(_DRAWING_PARTS):  # Excel splits its drawings into records of 8 KB
        return None
    # Without a central directory, the data must lead to another header, or be truncated.
    may_continue = is_size_deferred or len(next_magic) < 4 or next_magic.startswith(b"PK")
    is_damaged = (is_typical and may_continue) or (has_next_header and name and 0 not in name)
    return source.size if is_damaged else None


def _is_typical_header(header: _LocalHeader, name: bytes) -> bool:
    is_stored_plainly = not header.method and not header.flags & (
        _FLAG_ENCRYPTED | _FLAG_HAS_DESCRIPTOR
    )
    if is_stored_plainly and header.packed_size != header.size:
        return False
    return 0 < header.name_size < 4096 and not re.search(rb"[\0-\x08\x0e-\x1f]", name)


def _find_archive_end(source: Source, offset: int, context: ExtractionContext) -> int | None:
    """Return the end of the first end record after `offset` that belongs to this archive."""
    step = 1 << 12
    while offset + _END_RECORD_SIZE <= source.size:
        window = source.read(offset, step + _END_RECORD_SIZE - 1)
        context.budget.record_usage(
            0, len(window) >> 2
        )  # bounds the total work for many false starts
        for match in re.finditer(_END_MAGIC, window[: 4 - _END_RECORD_SIZE]):
            record_offset = offset + match.start()
            fields = struct.unpack_from("<IIH", window, match.start() + 12)
            directory_size, directory_offset, comment_size = fields
            if _is_own_directory(source, record_offset, directory_size, directory_offset):
                return min(record_offset + _END_RECORD_SIZE + int(comment_size), source.size)
        offset += step
        step = min(4 * step, 4 << 20)
    return None


def _is_own_directory(source: Source, end_offset: int, size: int, declared_offset: int) -> bool:
    """Return whether the central directory that ends at `end_offset` refers to offset 0."""
    locator_offset = end_offset - _ZIP64_LOCATOR_SIZE
    if end_offset >= _ZIP64_RECORDS_SIZE and source.read(locator_offset, 4) == _ZIP64_LOCATOR_MAGIC:
        end_offset -= _ZIP64_RECORDS_SIZE
        size, declared_offset = struct.unpack("<QQ", source.read(end_offset + 40, 16))
    offset = end_offset - size
    if offset < 0:
        return False
    entry = source.read(offset, 46)
    # Offsets are relative to the zip's own start or, in a self-extractor, to the file's.
    first_member_offset = int.from_bytes(entry[42:], "little")
    has_matching_offset = offset in (declared_offset, declared_offset - first_member_offset)
    return has_matching_offset and entry.startswith(_CENTRAL_MAGIC)


ZIP = ContainerFormat(
    "zip",
    _is_zip,
    _extract_members,
    signature=CarvingSignature((_LOCAL_MAGIC,), 0, _measure_candidate),
)
OFFICE = ContainerFormat("Office document", _is_office_document, _extract_members, is_archive=False)
