"""Parses Inno Setup's tables: the loader's offsets, the files' locations, and their names."""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from malsight.containers import failures
from malsight.containers.budget import ExtractionBudget
from malsight.containers.inno.streams import ChunkReader, decode_branches, locate_block, read_block
from malsight.containers.source import MemorySource, Source
from malsight.containers.stored_files import StoredFile, require_size
from malsight.containers.table_reader import TableReader
from malsight.errors import SampleError, UnopenedEncryptedError, UnopenedError

type _Version = tuple[int, ...]

# By revision: the setup program's offset, size and CRC-32, the offsets of the headers and of the
# chunks, and the table's own CRC-32.
_OFFSET_TABLES = {1: struct.Struct("<20xIIIIII"), 2: struct.Struct("<24xQIIQQ4xI")}
_REVISION_OFFSET = 12
_IDENTIFIER_SIZE = 64
_IDENTIFIER = re.compile(rb"Inno Setup Setup Data \((\d+)\.(\d+)\.(\d+)")
_FIRST_VERSION = (5, 3, 9)
_FIRST_UNKNOWN_VERSION = (7, 1)
_ENCRYPTION_HEADER_SIZE = 53  # since 6.5.0: a CRC-32, the scope, and the key's parameters
_ENCRYPTION_SCOPE_ALL = 2
_CHUNK_MAGIC_SIZE = 4
_FILTER_BLOCK_SIZE = 1 << 16  # of a file. The setup program is filtered as one block
# An entry of a stored file starts with an empty source, and a destination like "{app}\a.exe".
_FILE_ENTRY = re.compile(rb"(?=\0{4}.[\0-\x0f]\0\0(?:\{|[A-Za-z]\0?:))", re.DOTALL)
_WINDOWS_VERSIONS_SIZE = 20
_VERIFICATION_SIZE = 33
_HEADER_NAME = "setup-0.bin"
_PROGRAM_NAME = "setup.tmp"


class _Offsets(NamedTuple):
    program: int
    program_size: int
    program_checksum: int
    headers: int
    chunks: int


class _Location(NamedTuple):
    """Where a file's data lies: in which chunk, and where in that chunk's output."""

    chunk_offset: int
    offset: int
    size: int
    chunk_size: int
    digest: bytes
    is_filtered: bool
    is_encrypted: bool
    is_compressed: bool


def list_installer_files(
    source: Source, table_offset: int, budget: ExtractionBudget
) -> Iterator[StoredFile]:
    """List an installer's header, which holds its script, its setup program and its files.

    Args:
        source: The installer.
        table_offset: The offset of the loader's table.
        budget: Limits and counts the output.

    Yields:
        Each file, or none if the loader's table is invalid.

    Raises:
        SampleError: If the installer is damaged, or of a kind that is not opened.
    """
    offsets = _read_offsets(source, table_offset)
    if offsets is None:
        return
    reader = TableReader(source, offsets.headers)
    version = _read_version(reader)
    size_width = 8 if version >= (6, 7) else 4
    header = read_block(source, *locate_block(reader, size_width), budget)
    table = read_block(source, *locate_block(reader, size_width), budget)
    yield StoredFile(
        _HEADER_NAME, range(offsets.headers, reader.offset), len(header), read=lambda: header
    )
    block = locate_block(TableReader(source, offsets.program), size_width)
    read_program = partial(_read_program, source, block, offsets, budget)
    yield StoredFile(_PROGRAM_NAME, block[0], offsets.program_size, read=read_program)
    locations = _parse_locations(table, version, budget)
    if locations and not offsets.chunks:
        raise UnopenedError("an Inno Setup installer whose files are in other volumes")
    names = _find_names(header, version, len(locations))
    chunk_reader = ChunkReader(source, budget)
    for index, location in sorted(enumerate(locations), key=lambda item: item[1]):
        start = offsets.chunks + location.chunk_offset
        chunk = range(start, start + _CHUNK_MAGIC_SIZE + location.chunk_size)
        read_file = partial(_read_file, chunk_reader, chunk, location)
        yield StoredFile(names.get(index, f"file {index}"), chunk, location.size, read=read_file)


def _read_offsets(source: Source, table_offset: int) -> _Offsets | None:
    revision = int.from_bytes(source.read(table_offset + _REVISION_OFFSET, 4), "little")
    layout = _OFFSET_TABLES.get(revision)
    if layout is None or table_offset + layout.size > source.size:
        return None
    table = source.read(table_offset, layout.size)
    *fields, checksum = layout.unpack(table)
    return _Offsets(*fields) if zlib.crc32(table[:-4]) == checksum else None


def _read_version(reader: TableReader) -> _Version:
    """Return the version of the data format, and leave `reader` at the first block."""
    identifier = _IDENTIFIER.match(reader.read_bytes(_IDENTIFIER_SIZE))
    version = tuple(map(int, identifier.groups())) if identifier else ()
    if not _FIRST_VERSION <= version < _FIRST_UNKNOWN_VERSION:
        raise UnopenedError("an Inno Setup installer of this version is not opened")
    if version >= (6, 5):
        scope = reader.read_bytes(_ENCRYPTION_HEADER_SIZE)[4]
        if scope == _ENCRYPTION_SCOPE_ALL:
            raise UnopenedEncryptedError("an encrypted Inno Setup installer is not opened")
    return version


def _parse_locations(table: bytes, version: _Version, budget: ExtractionBudget) -> list[_Location]:
    offset_code = "Q" if version >= (6, 5, 2) else "I"
    digest_size = 32 if version >= (6, 4) else 20
    if version >= (6, 4, 3):
        padding_size = 0
        flag_masks = (0x04, 0x08, 0x10)
    else:
        padding_size = 2 if version >= (6, 3) else 1
        flag_masks = (0x10, 0x40, 0x80)
    layout = struct.Struct(f"<8x{offset_code}QQQ{digest_size}s16xB{padding_size}x")
    if len(table) % layout.size:  # its checksums match, so it is not damaged
        raise UnopenedError("an Inno Setup installer with an unknown table of files is not opened")
    budget.check_capacity(len(table) // layout.size)
    return [
        _Location._make([*fields, *(bool(flags & mask) for mask in flag_masks)])
        for *fields, flags in layout.iter_unpack(table)
    ]


def _find_names(header: bytes, version: _Version, location_count: int) -> dict[int, str]:
    """Return the destination of each location, by its index.

    The records before the file entries change in almost every release. So the entries are found
    by their own layout, and a file whose entry is not found only loses its name.
    """
    source = MemorySource(header)
    names: dict[int, str] = {}
    for candidate in _FILE_ENTRY.finditer(header):
        try:
            name, index = _parse_file_entry(TableReader(source, candidate.start() + 4), version)
        except SampleError:
            continue
        if index < location_count:
            names.setdefault(index, name)
    return names


def _parse_file_entry(reader: TableReader, version: _Version) -> tuple[str, int]:
    """Return the destination at `reader`, and the index of its location."""
    destination = reader.read_bytes(reader.read_integer())
    for _ in range(14 if version >= (6, 5) else 8):  # its font, conditions and the like
        size = reader.read_integer()
        reader.offset += size
    reader.offset += _WINDOWS_VERSIONS_SIZE + (_VERIFICATION_SIZE if version >= (6, 5) else 0)
    encoding = "utf-16-le" if destination[1:2] == b"\0" else "cp1252"
    return destination.decode(encoding, "replace").replace("\\", "/"), reader.read_integer()


def _read_program(
    source: Source, block: tuple[range, bool], offsets: _Offsets, budget: ExtractionBudget
) -> bytes:
    filtered = require_size(read_block(source, *block, budget), offsets.program_size)
    program = decode_branches(filtered, len(filtered) + 1)
    if zlib.crc32(program) != offsets.program_checksum:
        raise SampleError(failures.CHECKSUM_MISMATCH)
    return program


def _read_file(chunk_reader: ChunkReader, chunk: range, location: _Location) -> bytes:
    if location.is_encrypted:
        raise UnopenedEncryptedError("an encrypted file of Inno Setup is not opened")
    span = range(location.offset, location.offset + location.size)
    content = require_size(chunk_reader.read_file(chunk, location.is_compressed, span), len(span))
    if location.is_filtered:
        content = decode_branches(content, _FILTER_BLOCK_SIZE)
    algorithm = "sha256" if len(location.digest) == 32 else "sha1"
    if hashlib.new(algorithm, content, usedforsecurity=False).digest() != location.digest:
        raise SampleError(failures.CHECKSUM_MISMATCH)
    return content
