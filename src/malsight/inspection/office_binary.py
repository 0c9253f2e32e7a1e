"""Macros and remote templates in Office's binary formats (MS-DOC, MS-XLS, MS-PPT, MS-OLEDS)."""

import re
import struct
from collections.abc import Iterator

from malsight.containers.container import ExtractionContext
from malsight.containers.office import (
    BIFF_FILEPASS,
    extract_slide_objects,
    is_encrypted_stream,
    iter_workbook_globals,
)
from malsight.errors import OversizeError, SampleError
from malsight.inspection.remote_targets import is_remote_target
from malsight.inspection.storage import Storage, require_bytes
from malsight.parsers.file_type import OLE2_MAGIC

_BIFF_BOUNDSHEET = 0x0085
_MACRO_SHEET_TYPE = b"\1"
_MACRO_SHEET_BOF = re.compile(rb"\x09[\0\2\4\x08].{4}\x40\0", re.DOTALL)
_BIFF4_WORKBOOK_TYPE = b"\0\1"

_WORD_97_MAGIC = b"\xec\xa5"
_USES_SECOND_TABLE = 0x0200
# The flags of the FIB, and the offset and size of its SttbfAssoc.
_WORD_HEADER = struct.Struct("<10xH398xII")
_STRING_TABLE_HEADER_SIZE = 6

_LINKED_OBJECT_FLAG = 1
_URL_MONIKER = bytes.fromhex("e0c9ea79f9bace118c8200aa004ba90b")


def find_compound_flags(data: bytes, context: ExtractionContext) -> Iterator[str]:
    """Examine a compound file, with the objects that are stored in it.

    Args:
        data: The file.
        context: The limits.

    Yields:
        Each flag, possibly more than once.

    Raises:
        SampleError: The file's directory is damaged.
    """
    storage = Storage(data, context)
    if has_vba_project(storage):
        yield "macro"
    for path in storage.paths:
        try:
            yield from _find_stream_flags(storage, path, context)
        except OversizeError:
            yield "unopened"
        except SampleError:
            continue  # extraction reports the damaged stream


def has_vba_project(storage: Storage) -> bool:
    """Test for the `dir` stream, which lists a VBA project's modules (MS-OVBA 2.2).

    Args:
        storage: A compound file.

    Returns:
        Whether any of its storages is a project.
    """
    return any(path == "vba/dir" or path.endswith("/vba/dir") for path in storage.paths)


def iter_slide_projects(document: bytes, context: ExtractionContext) -> Iterator[Storage]:
    """Find the VBA projects of a presentation.

    Args:
        document: The `PowerPoint Document` stream.
        context: The limits.

    Yields:
        Each project. An embedded document's is not the presentation's.

    Raises:
        SampleError: An object is damaged.
    """
    for member in extract_slide_objects(document, "", context):
        content = require_bytes(member.content)
        if content.startswith(OLE2_MAGIC):
            storage = Storage(content, context)
            if "vba/dir" in storage.paths:
                yield storage


def is_bare_macro_sheet(data: bytes) -> bool:
    """Examine a file of Excel 2 to 4, which is not a compound file.

    Args:
        data: The file.

    Returns:
        Whether it is a macro sheet, or a workbook that bundles one.
    """
    if data.startswith(_BIFF4_WORKBOOK_TYPE, 6):
        return b"\x09\4\6\0\0\0\x40\0" in data or b"\x09\4\6\0\0\4\x40\0" in data
    return _MACRO_SHEET_BOF.match(data) is not None


def _find_stream_flags(storage: Storage, path: str, context: ExtractionContext) -> Iterator[str]:
    match path.rpartition("/")[2]:
        case "workbook" | "book" if _has_macro_sheet(storage.read_stream(path)):
            yield "macro"
        case "powerpoint document" if any(iter_slide_projects(storage.read_stream(path), context)):
            yield "macro"
        case "worddocument" if is_remote_target(_read_template_path(storage, path)):
            yield "remote_template"
        case "[1]ole" if _is_url_link(storage.read_stream(path)):
            yield "remote_template"


def _has_macro_sheet(workbook: bytes) -> bool:
    """Encryption hides a sheet's type in the globals, but neither its offset nor its own BOF."""
    is_encrypted = False
    for record_type, record in iter_workbook_globals(workbook):
        if record_type == BIFF_FILEPASS:
            is_encrypted = True
        elif record_type == _BIFF_BOUNDSHEET:
            sheet_offset = int.from_bytes(record[:4], "little")
            if _MACRO_SHEET_BOF.match(workbook, sheet_offset):
                return True
            if not is_encrypted and record[5:6] == _MACRO_SHEET_TYPE:
                return True
    return False


def _read_template_path(storage: Storage, path: str) -> str:
    """Return the second of the document's associated strings, or "" if there is none."""
    document = storage.read_stream(path)
    if len(document) < _WORD_HEADER.size or not document.startswith(_WORD_97_MAGIC):
        return ""
    if is_encrypted_stream("worddocument", document):
        return ""
    flags, table_offset, table_size = _WORD_HEADER.unpack_from(document)
    table_name = "1table" if flags & _USES_SECOND_TABLE else "0table"
    table_stream = storage.read_stream(path.removesuffix("worddocument") + table_name)
    strings = table_stream[table_offset + _STRING_TABLE_HEADER_SIZE : table_offset + table_size]
    offset = 2 + 2 * int.from_bytes(strings[:2], "little")
    size = 2 * int.from_bytes(strings[offset : offset + 2], "little")
    return strings[offset + 2 : offset + 2 + size].decode("utf-16-le", "replace")


def _is_url_link(ole_stream: bytes) -> bool:
    """The moniker is searched for by its class, because a composite moniker may wrap it."""
    flags = int.from_bytes(ole_stream[4:8], "little")
    return bool(flags & _LINKED_OBJECT_FLAG) and _URL_MONIKER in ole_stream
