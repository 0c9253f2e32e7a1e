"""Electron's asar archives: a directory tree in JSON, followed by the uncompressed files."""

import hashlib
import json
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

from malsight.containers import failures
from malsight.containers.budget import ExtractionBudget
from malsight.containers.container import ContainerFormat, ExtractionContext, Member
from malsight.containers.source import Source
from malsight.containers.stored_files import StoredFile, extract_stored_files
from malsight.containers.table_reader import TableReader
from malsight.errors import SampleError, build_oversize_error

# Two of Chromium's pickles. The first holds the size of the second, which holds the JSON string.
_MAGIC = b"\4\0\0\0"
_HEADER = struct.Struct("<4xIII")  # the sizes of the second pickle, its payload, and the string
_FIRST_PICKLE_SIZE = 8


def _is_asar(head: bytes, _: Source) -> bool:
    if not head.startswith(_MAGIC) or len(head) <= _HEADER.size:
        return False
    if head.startswith(b'{"files":', _HEADER.size):
        return True
    pickle_size, payload_size, json_size = _HEADER.unpack_from(head)
    has_valid_sizes = pickle_size == payload_size + 4 and 0 <= payload_size - 4 - json_size < 4
    return has_valid_sizes and b'"files"' in head


def _extract_files(source: Source, context: ExtractionContext) -> Iterator[Member]:
    reader = TableReader(source)
    pickle_size, _, json_size = reader.read_fields(_HEADER)
    if context.budget.max_size < json_size <= source.size:
        raise build_oversize_error(context.budget.max_size)
    try:
        root = json.loads(reader.read_bytes(json_size).decode("utf-8", "replace"))
    except (ValueError, RecursionError) as error:
        raise failures.create_archive_error(failures.INVALID_HEADERS) from error
    files = _list_files(root, _FIRST_PICKLE_SIZE + pickle_size, context.budget)
    yield from extract_stored_files(source, files, context)


def _list_files(root: Any, data_offset: int, budget: ExtractionBudget) -> Iterator[StoredFile]:
    """Yield the files, depth first. An invalid entry raises `SampleError` after all others."""
    pending = [("", root)]
    has_invalid_entry = False
    while pending:
        path, entry = pending.pop()
        match entry:
            case {"files": dict(children)}:
                prefix = f"{path}/" if path else ""
                budget.record_usage(0, len(prefix) * len(children))
                pending += [(prefix + name, child) for name, child in reversed(children.items())]
            case {"unpacked": True} | {"link": str()}:
                continue  # its content is not in the archive
            case {"offset": str(offset), "size": int(size)} if _is_offset(offset) and size >= 0:
                start = data_offset + int(offset)
                verify = partial(_verify_integrity, entry.get("integrity"))
                yield StoredFile(path, range(start, start + size), size, verify)
            case _:
                has_invalid_entry = True
    if has_invalid_entry:
        raise failures.create_archive_error(failures.INVALID_HEADERS)


def _is_offset(text: str) -> bool:
    return text.isdecimal() and len(text) <= 18


def _verify_integrity(integrity: object, content: bytes) -> bytes:
    match integrity:
        case {"algorithm": "SHA256", "hash": str(digest)}:
            if hashlib.sha256(content).hexdigest() != digest.lower():
                raise SampleError(failures.CHECKSUM_MISMATCH)
    return content


ASAR = ContainerFormat("asar", _is_asar, _extract_files)
