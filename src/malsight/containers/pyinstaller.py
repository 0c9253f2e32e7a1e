"""PyInstaller's archives: the CArchive after the bootloader, and the PYZ of modules in it.

Code objects are never unmarshalled. Each gets the header that makes it a `.pyc` file.
"""

import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from malsight.containers import failures
from malsight.containers.budget import MAX_MEMBERS, ExtractionBudget
from malsight.containers.container import ContainerFormat, ExtractionContext, Member
from malsight.containers.source import Source
from malsight.containers.stored_files import (
    PayloadFormat,
    StoredFile,
    extract_stored_files,
    inflate_data,
    inflate_unsized_data,
    require_size,
    verify_layout,
)
from malsight.containers.table_reader import TableReader
from malsight.errors import SampleError, UnopenedEncryptedError
from malsight.parsers.pe.headers import PEHeaders

_COOKIE_MAGIC = b"MEI\x0c\x0b\x0a\x0b\x0e"
# The archive's size, the table's offset and size, and Python's version, such as 27 or 314.
_COOKIE = struct.Struct(">8xIIII")
_LIBRARY_NAME_SIZE = 64  # follows the cookie, since PyInstaller 2.1
_PYTHON_VERSIONS = range(20, 500)
# The entry's own size, the data's offset, stored size and size, the compression flag, the type.
_ENTRY = struct.Struct(">IIIIBc")
_CODE_TYPES = b"smM"
_NON_FILE_TYPES = b"odn"  # an option, a reference to another program, a symbolic link
_BOOTLOADER_MARKER = b"_MEIPASS"

_PYZ_MAGIC = b"PYZ\0"
# The bytecode's magic number, the table's offset, and whether the modules are encrypted.
_PYZ_HEADER = struct.Struct(">4x4sI?")
_PYZ_FIRST_OFFSET = 17
_ZLIB_HEADERS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_PYZ_PACKAGE = 1
_PYZ_DATA = 2
_PYZ_NAMESPACE_PACKAGE = 3
_MARSHAL_REFERENCE_FLAG = 0x80
_MAX_TABLE_DEPTH = 3
_MAX_TABLE_VALUES = 6 * MAX_MEMBERS + 2
# The first magic numbers of Python 3.3 and 3.7, which extended the header, and of Python 2.
_MAGIC_WITH_SOURCE_SIZE = 3210
_MAGIC_WITH_FLAGS = 3392
_MAGIC_OF_PYTHON_2 = 20121


class _CArchiveEntry(NamedTuple):
    name: str
    span: range
    size: int
    is_compressed: bool
    type_code: bytes


def verify_bootloader(source: Source, host: PEHeaders) -> str | None:
    """Verify a program in which no CArchive was found. Truncation removes the archive's magic.

    Args:
        source: The program.
        host: Its headers.

    Returns:
        A description of the damage, or None unless it is a bootloader with compressed entries.
    """
    if source.read(host.sections_end, 2) not in _ZLIB_HEADERS:
        return None
    if _BOOTLOADER_MARKER not in source.read(0, host.sections_end):
        return None
    return "a PyInstaller program whose archive is truncated or damaged"


def _read_cookie(source: Source, magic_offset: int) -> tuple[int, range] | None:
    """Return the archive's offset, which is negative if its start is lost, and its table."""
    cookie = source.read(magic_offset, _COOKIE.size)
    if len(cookie) < _COOKIE.size:
        return None
    archive_size, table_offset, table_size, version = _COOKIE.unpack(cookie)
    cookie_size = archive_size - table_offset - table_size
    if cookie_size not in (_COOKIE.size, _COOKIE.size + _LIBRARY_NAME_SIZE):
        return None
    if version not in _PYTHON_VERSIONS:
        return None
    table_start = magic_offset - table_size
    return table_start - table_offset, range(table_start, magic_offset)


def _find_archive_start(source: Source, magic_offset: int) -> int:
    cookie = _read_cookie(source, magic_offset)
    return cookie[0] if cookie and cookie[0] >= 0 else magic_offset


def _list_archive_files(
    source: Source, magic_offset: int, budget: ExtractionBudget
) -> Iterator[StoredFile]:
    cookie = _read_cookie(source, magic_offset)
    if cookie is None:
        return
    start, table = cookie
    if start < 0:
        raise failures.create_archive_error("PyInstaller's archive starts before the file")
    budget.record_usage(0, len(table))
    entries = []
    damage = None
    try:
        for entry in _read_entries(source, start, table):
            entries.append(entry)
            budget.check_capacity(len(entries))
    except SampleError as error:
        damage = error
    pyc_header = _find_pyc_header(source, entries)
    for entry in entries:
        if entry.type_code in _NON_FILE_TYPES:
            budget.record_usage(1, 0)
        else:
            yield _create_archive_file(entry, pyc_header)
    if damage:
        raise damage


def _read_entries(source: Source, start: int, table: range) -> Iterator[_CArchiveEntry]:
    reader = TableReader(source, table.start)
    while reader.offset < table.stop:
        entry_size, offset, stored_size, size, flag, type_code = reader.read_fields(_ENTRY)
        name_size = entry_size - _ENTRY.size
        if not 0 <= name_size <= table.stop - reader.offset:
            raise failures.create_archive_error("PyInstaller's table of contents is invalid")
        name, _, padding = reader.read_bytes(name_size).partition(b"\0")
        if padding.strip(b"\0"):  # a wrong size would make the entry hide the next ones
            raise failures.create_archive_error("PyInstaller's table of contents is invalid")
        span = range(start + offset, start + offset + stored_size)
        path = name.decode("utf-8", "replace").replace("\\", "/")
        yield _CArchiveEntry(path, span, size, flag == 1, type_code)


def _find_pyc_header(source: Source, entries: list[_CArchiveEntry]) -> bytes:
    """Return the header for the archive's code objects. Only a PYZ stores the magic number."""
    for entry in entries:
        head = source.read(entry.span.start, 8) if entry.type_code == b"z" else b""
        if head.startswith(_PYZ_MAGIC):
            return _build_pyc_header(head[len(_PYZ_MAGIC) :])
    return b""


def _build_pyc_header(magic: bytes) -> bytes:
    number = int.from_bytes(magic[:2], "little")
    if not _MAGIC_WITH_SOURCE_SIZE <= number < _MAGIC_OF_PYTHON_2:
        return magic + bytes(4)
    return magic + bytes(12 if number >= _MAGIC_WITH_FLAGS else 8)


def _create_archive_file(entry: _CArchiveEntry, pyc_header: bytes) -> StoredFile:
    def decode(data: bytes) -> bytes:
        if entry.is_compressed:
            return inflate_data(data, entry.size)
        return require_size(data, entry.size)

    if entry.type_code not in _CODE_TYPES:
        return StoredFile(entry.name, entry.span, entry.size, decode)
    decode_code = partial(_decode_code, decode, pyc_header)
    return StoredFile(f"{entry.name}.pyc", entry.span, entry.size, decode_code)


def _decode_code(decode: Callable[[bytes], bytes], pyc_header: bytes, data: bytes) -> bytes:
    """Prepend `pyc_header` to a bare code object. Old versions store some with a header."""
    code = decode(data)
    return pyc_header + code if re.match(rb"[c\xe3]\0\0\0\0", code) else code


class _PyzTableParser:
    """Parses the plain values of `marshal` that a PYZ's table has. `marshal` itself is unsafe."""

    def __init__(self, reader: TableReader) -> None:
        self._reader = reader
        self._references: list[object] = []
        self._value_count = 0

    def parse_value(self, depth: int = 0) -> object:
        """Return the next value, with a list for any collection and None for a dictionary's end."""
        self._value_count += 1
        if self._value_count > _MAX_TABLE_VALUES:
            raise SampleError(f"more members than the limit of {MAX_MEMBERS:,}")
        if depth > _MAX_TABLE_DEPTH:
            raise failures.create_archive_error(failures.INVALID_HEADERS)
        code = self._reader.read_integer(1)
        if not code & _MARSHAL_REFERENCE_FLAG:
            return self._parse_content(chr(code), depth)
        index = len(self._references)
        self._references.append(None)
        self._references[index] = self._parse_content(chr(code ^ _MARSHAL_REFERENCE_FLAG), depth)
        return self._references[index]

    def _parse_content(self, code: str, depth: int) -> object:
        reader = self._reader
        length_size = 1 if code in "zZ)" else 4
        if code in "stuaAzZ":
            return reader.read_bytes(reader.read_integer(length_size)).decode("utf-8", "replace")
        if code in "[()":
            return [self.parse_value(depth + 1) for _ in range(reader.read_integer(length_size))]
        if code == "{":
            keys = iter(partial(self.parse_value, depth + 1), None)
            return [[key, self.parse_value(depth + 1)] for key in keys]
        if code in "iI":
            return reader.read_integer(4 if code == "i" else 8)
        if code in "0FT":
            return None if code == "0" else code == "T"
        index = reader.read_integer()
        if code != "r" or index >= len(self._references):
            raise failures.create_archive_error(failures.INVALID_HEADERS)
        return self._references[index]


def _is_pyz(head: bytes, _: Source) -> bool:
    return head.startswith(_PYZ_MAGIC) and head[6:8] == b"\r\n"


def _extract_modules(source: Source, context: ExtractionContext) -> Iterator[Member]:
    magic, table_offset, is_encrypted = TableReader(source).read_fields(_PYZ_HEADER)
    if is_encrypted and source.read(_PYZ_FIRST_OFFSET, 2) not in _ZLIB_HEADERS:
        raise UnopenedEncryptedError("an encrypted PYZ archive of PyInstaller is not opened")
    table = _PyzTableParser(TableReader(source, table_offset)).parse_value()
    files = list(_list_modules(table, _build_pyc_header(magic), context.budget))
    # A program has hundreds of modules, which would each get a result as an archive's members.
    for member in extract_stored_files(source, files, context):
        yield member._replace(is_incidental=context.is_incidental)
    header = range(_PYZ_HEADER.size)
    verify_layout(source, [header, *(file.span for file in files)], table_offset, context.budget)


def _list_modules(
    table: object, pyc_header: bytes, budget: ExtractionBudget
) -> Iterator[StoredFile]:
    if not isinstance(table, list):
        raise failures.create_archive_error(failures.INVALID_HEADERS)
    budget.check_capacity(len(table))
    decode_data = partial(inflate_unsized_data, budget=budget)
    decode_code = partial(_decode_code, decode_data, pyc_header)
    for entry in table:
        match entry:
            case [str(name), [int(item_type), int(offset), int(stored_size)]]:
                span = range(offset, offset + stored_size)
            case _:
                raise failures.create_archive_error(failures.INVALID_HEADERS)
        budget.record_usage(0, len(name))  # references can repeat a long name
        if item_type == _PYZ_DATA:
            yield StoredFile(name, span, 0, decode_data)
        elif item_type != _PYZ_NAMESPACE_PACKAGE or span:
            suffix = "/__init__.pyc" if item_type == _PYZ_PACKAGE else ".pyc"
            yield StoredFile(name.replace(".", "/") + suffix, span, 0, decode_code)


CARCHIVE = PayloadFormat(_COOKIE_MAGIC, _list_archive_files, _find_archive_start)
PYZ = ContainerFormat("PYZ", _is_pyz, _extract_modules)
