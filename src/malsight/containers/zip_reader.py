"""Extracts zip archives.

7-Zip lists the members. Deflated ones are decompressed by libdeflate, which is three times as
fast. 7-Zip extracts the rest, and diagnoses any member that libdeflate rejects.
"""

import re
import struct
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import deflate

from malsight.containers.container import ExtractionContext, Member
from malsight.containers.extraction import (
    extract_items,
    get_item_skip_reason,
    list_archive,
    report_damage,
)
from malsight.containers.sevenzip.archive import ArchiveHandler, ArchiveItem, ItemStorage
from malsight.containers.source import Source
from malsight.containers.zipcrypto import decrypt_zipcrypto
from malsight.errors import SampleError, build_oversize_error

_LOCAL_MAGIC = b"PK\3\4"
_LOCAL_HEADER_SIZE = 30
_MAX_DESCRIPTOR_SIZE = 24
_SEARCH_STEP = 1 << 14
_METHOD_NAMES = {0: "Store", 8: "Deflate"}
_FLAG_ENCRYPTED = 1
_FLAG_HAS_DESCRIPTOR = 8
_MAX_DEFLATE_RATIO = 1032
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")


class _StaleEntry(NamedTuple):
    """An entry that has only a local header. `storage.offset` is that of its data."""

    name: str
    size: int
    header_offset: int
    storage: ItemStorage


def extract_zip(source: Source, context: ExtractionContext) -> Iterator[Member]:
    """Extract the requested members of a zip.

    Args:
        source: The archive.
        context: The extraction's settings.

    Yields:
        Each member, and then any error of the whole archive.

    Raises:
        SampleError: If the archive cannot be opened.
    """
    listing = list_archive(["zip"], source, context, _decode_legacy_name)
    archive = listing.archive
    items = listing.select_items(context)
    extracted = {item.item_index for item in items if not get_item_skip_reason(item, context)}
    total_size = sum(item.size or 0 for item in items if item.item_index in extracted)
    context.budget.check_capacity(len(items), total_size)
    indices = (
        range(len(archive))
        if context.requested_names is None
        else [item.item_index for item in items]
    )
    storages = {index: archive.get_storage(index) for index in indices}
    base_offset = archive.base_offset
    headers = {index: _cover_item(source, base_offset, storages[index]) for index in indices}

    def is_fast_path(item: ArchiveItem) -> bool:
        method = storages[item.item_index].method.partition(":")[0]
        fast_methods = ("ZipCrypto Deflate",) if item.is_encrypted else ("Store", "Deflate")
        return method in fast_methods and item.item_index in extracted

    for uses_fast_path, group in groupby(items, is_fast_path):
        if not uses_fast_path:
            yield from _extract_with_7zip(archive, list(group), source, context)
            continue
        for item in group:
            context.on_member_start(item.name)
            index = item.item_index
            content = _read_item(source, headers[index], storages[index], item, context)
            if content is None:
                yield from _extract_with_7zip(archive, [item], source, context)
            else:
                context.budget.record_usage(0, len(content))
                yield Member(item.name, content)
    if context.requested_names is None:
        yield from _extract_stale_entries(source, context)
    yield from report_damage(archive)


def _extract_stale_entries(source: Source, context: ExtractionContext) -> Iterator[Member]:
    """Yield the intact entries that the central directory omits, as after an update in place.

    Carving would take each for the start of another zip, and pair it with this one's directory.
    """
    extent = source.extent or range(source.size)
    for gap in source.list_gaps():
        offset = gap.start
        while offset in extent and gap.stop - offset > _LOCAL_HEADER_SIZE:
            entry = _parse_stale_entry(source, range(offset, gap.stop))
            content = _read_stale_entry(source, entry, context) if entry else None
            if not entry or content is None:
                break
            offset = entry.storage.offset + entry.storage.packed_size
            source.mark_covered(entry.header_offset, entry.header_offset + _LOCAL_HEADER_SIZE)
            source.mark_covered(entry.storage.offset, offset)
            name = context.assign_name(entry.name)
            yield Member(name, context.get_exclusion_error(name) or content, is_incidental=True)


def _parse_stale_entry(source: Source, span: range) -> _StaleEntry | None:
    """Parse a stored or deflated entry at the start of `span`, or after a data descriptor there."""
    index = source.read(span.start, _MAX_DESCRIPTOR_SIZE + 4).find(_LOCAL_MAGIC)
    header_offset = span.start + index
    if index < 0 or header_offset + _LOCAL_HEADER_SIZE > span.stop:
        return None
    fields = struct.unpack("<6xHH4xIIIHH", source.read(header_offset, _LOCAL_HEADER_SIZE))
    flags, method_id, crc, packed_size, size, name_size, extra_size = fields
    if flags & _FLAG_ENCRYPTED or method_id not in _METHOD_NAMES:
        return None
    data_offset = header_offset + _LOCAL_HEADER_SIZE + name_size + extra_size
    if flags & _FLAG_HAS_DESCRIPTOR:
        descriptor = _find_descriptor(source, range(data_offset, span.stop))
        if not descriptor:
            return None
        crc, packed_size, size = descriptor
    if data_offset + packed_size > span.stop:
        return None
    name = source.read(header_offset + _LOCAL_HEADER_SIZE, name_size).decode(
        "utf-8", "surrogateescape"
    )
    storage = ItemStorage(data_offset, packed_size, _METHOD_NAMES[method_id], crc)
    return _StaleEntry(_decode_legacy_name(name), size, header_offset, storage)


def _find_descriptor(source: Source, span: range) -> tuple[int, int, int] | None:
    """Return the CRC and both sizes from the data descriptor of the data at the start of `span`."""
    for start in span[::_SEARCH_STEP]:
        window = source.read(start, min(_SEARCH_STEP + 15, span.stop - start))
        for match in re.finditer(rb"PK\x07\x08(?=(.{12}))", window, re.DOTALL):
            crc, packed_size, size = struct.unpack("<III", match[1])
            if packed_size == start + match.start() - span.start:
                return crc, packed_size, size
    return None


def _read_stale_entry(
    source: Source, entry: _StaleEntry, context: ExtractionContext
) -> bytes | SampleError | None:
    if entry.size > _MAX_DEFLATE_RATIO * entry.storage.packed_size:
        return None
    if entry.size > context.budget.max_size:
        return build_oversize_error(context.budget.max_size)
    context.budget.record_usage(0, entry.size)
    data = source.read(entry.storage.offset, entry.storage.packed_size)
    return _decompress_and_verify(data, entry.storage, entry.size)


def _extract_with_7zip(
    archive: ArchiveHandler, items: list[ArchiveItem], source: Source, context: ExtractionContext
) -> Iterator[Member]:
    for item in items:
        if item.is_directory:
            yield Member(item.name, SampleError("damaged: a directory entry that holds data"))
    with source.suspend_coverage():  # 7-Zip reads ahead, over whatever follows a member
        yield from extract_items(
            archive, [item for item in items if not item.is_directory], context
        )


def _decode_legacy_name(name: str) -> str:
    """Decode a name that is not UTF-8 as code page 437, as the format specifies."""
    if _SURROGATE_ESCAPE.search(name):
        return name.encode("utf-8", "surrogateescape").decode("cp437")
    return name


def _cover_item(source: Source, base_offset: int, storage: ItemStorage) -> range | None:
    """Cover an item's fixed header and data, and return the range of its whole local header.

    The name and the extra field stay uncovered, because they can hold a file.
    """
    for offset in (base_offset + storage.offset, storage.offset):
        header = source.read(offset, _LOCAL_HEADER_SIZE) if offset >= 0 else b""
        if len(header) == _LOCAL_HEADER_SIZE and header.startswith(_LOCAL_MAGIC):
            name_size, extra_size = struct.unpack_from("<HH", header, 26)
            data_offset = offset + _LOCAL_HEADER_SIZE + name_size + extra_size
            source.mark_covered(offset, offset + _LOCAL_HEADER_SIZE)
            source.mark_covered(data_offset, data_offset + storage.packed_size)
            return range(offset, data_offset)
    return None


def _read_item(
    source: Source,
    header: range | None,
    storage: ItemStorage,
    item: ArchiveItem,
    context: ExtractionContext,
) -> bytes | None:
    """Return a stored or deflated item, or None unless its size and CRC are verified."""
    size = item.size or 0
    max_packed_size = size + size // 8 + 1024
    if not header or not size / _MAX_DEFLATE_RATIO <= storage.packed_size <= max_packed_size:
        return None
    data = source.read(header.stop, storage.packed_size)
    if not item.is_encrypted:
        return _decompress_and_verify(data, storage, size)
    flags, modification_time = struct.unpack("<H2xH", source.read(header.start + 6, 6))
    has_descriptor = flags & _FLAG_HAS_DESCRIPTOR
    check_byte = modification_time >> 8 if has_descriptor else (storage.crc or 0) >> 24
    for password in context.passwords:
        compressed = decrypt_zipcrypto(data, check_byte, password)
        content = _decompress_and_verify(compressed, storage, size) if compressed else None
        if content:
            return content
    return None


def _decompress_and_verify(data: bytes, storage: ItemStorage, size: int) -> bytes | None:
    if storage.method != "Store":
        try:
            data = bytes(deflate.deflate_decompress(data, size)) if size else b""
        except deflate.DeflateError, ValueError:
            return None
    return data if len(data) == size and deflate.crc32(data) == storage.crc else None
