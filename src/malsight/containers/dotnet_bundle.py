"""The single-file bundles of .NET Core 3 and later: a native host, the files, and a manifest."""

import struct
import zlib
from collections.abc import Iterator
from functools import partial

from malsight.containers import failures
from malsight.containers.budget import ExtractionBudget
from malsight.containers.source import Source
from malsight.containers.stored_files import PayloadFormat, StoredFile, inflate_data, verify_layout
from malsight.containers.table_reader import TableReader

# Every host has it, after the manifest's offset. That is 0 if the host is not a bundle.
_SIGNATURE = bytes.fromhex("8b1202b96a612038727b930214d7a03213f5b9e6efae3318ee3b2dce24b36aae")
_POINTER_SIZE = 8
_MAX_MANIFEST_OFFSET = 1 << 32  # past the end of the file, a larger value is other data
_HEADER = struct.Struct("<III")  # the major and minor version, and the number of files
_MAJOR_VERSIONS = range(1, 100)
_FIRST_VERSION_WITH_LOCATIONS = 2
_LOCATIONS_SIZE = 40  # the ranges of deps.json and runtimeconfig.json, and flags
_FIRST_VERSION_WITH_COMPRESSION = 6
_INVALID_MANIFEST = "the manifest of a .NET bundle is invalid"


def _list_files(
    source: Source, magic_offset: int, budget: ExtractionBudget
) -> Iterator[StoredFile]:
    if magic_offset < _POINTER_SIZE:
        return
    manifest_offset = TableReader(source, magic_offset - _POINTER_SIZE).read_integer(_POINTER_SIZE)
    if not magic_offset < manifest_offset < max(source.size, _MAX_MANIFEST_OFFSET):
        return
    if manifest_offset >= source.size:
        raise failures.create_archive_error("a .NET bundle is truncated before its manifest")
    reader = TableReader(source, manifest_offset)
    version, _, file_count = reader.read_fields(_HEADER)
    if version not in _MAJOR_VERSIONS or not file_count:
        raise failures.create_archive_error(_INVALID_MANIFEST)
    _read_string(reader)  # the bundle's identifier
    if version >= _FIRST_VERSION_WITH_LOCATIONS:
        reader.read_bytes(_LOCATIONS_SIZE)
    spans = []
    for _ in range(file_count):
        file = _read_entry(reader, version)
        budget.record_usage(0, len(file.name))
        spans.append(file.span)
        yield file
    verify_layout(source, spans, manifest_offset, budget)


def _read_entry(reader: TableReader, version: int) -> StoredFile:
    offset = reader.read_integer(8)
    size = reader.read_integer(8)
    compressed_size = reader.read_integer(8) if version >= _FIRST_VERSION_WITH_COMPRESSION else 0
    reader.read_integer(1)  # the file's type
    name = _read_string(reader)
    if not compressed_size:
        return StoredFile(name, range(offset, offset + size), size)
    decode = partial(inflate_data, size=size, window_bits=-zlib.MAX_WBITS)
    return StoredFile(name, range(offset, offset + compressed_size), size, decode)


def _read_string(reader: TableReader) -> str:
    """Read UTF-8 after its size, which has 7 bits in each of at most two bytes."""
    size = reader.read_integer(1)
    if size & 0x80:
        size = size & 0x7F | reader.read_integer(1) << 7
    if not 0 < size < 1 << 14:
        raise failures.create_archive_error(_INVALID_MANIFEST)
    return reader.read_bytes(size).decode("utf-8", "replace")


DOTNET_BUNDLE = PayloadFormat(_SIGNATURE, _list_files)
