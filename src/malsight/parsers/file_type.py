"""Detects a file's type from its content, never from its name."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import Literal, get_args

from malsight.parsers.pe.headers import parse_pe_headers

# get_args and msgspec read this alias at run time.
FileType = Literal["pe", "elf", "macho", "pdf", "ole2", "ooxml", "archive", "other", "picture"]
"""`picture` is the type of what `--input picture` reads; a PNG that is scanned is `other`.
`archive` is never detected here: the registry of containers recognizes archives."""
FILE_TYPES: tuple[FileType, ...] = get_args(FileType)
PROGRAM_FILE_TYPES = ("pe", "elf", "macho")
OLE2_MAGIC = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"

_HEAD_SIZE = 1024
_MACHO_MAGICS = (b"\xfe\xed\xfa\xce", b"\xfe\xed\xfa\xcf", b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe")
_UNIVERSAL_BINARY_MAGICS = (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
# A Java class file has the same magic, and its version where the architecture count would be.
_MIN_JAVA_VERSION = 45
# Readers accept a header anywhere in the first KiB, and malicious documents exploit that.
_PDF_HEADER = re.compile(rb"%PDF-\d\.\d[ \t]*[\r\n%]")
_ZIP_DIRECTORY_ENTRY = struct.Struct("<4s24xHHH12x")
_MAX_ZIP_END_SIZE = 22 + 0xFFFF  # the end record and the longest comment
_MAX_ZIP_DIRECTORY_SIZE = 1 << 20
_OFFICE_DIRECTORIES = (b"word/", b"xl/", b"ppt/", b"visio/", b"drs/", b"theme/")


def detect_file_type(data: memoryview) -> FileType:
    """Detect the type of a file. Trailing zero bytes have no effect.

    Args:
        data: The whole file.

    Returns:
        Its type, which is never `archive` or `picture`.
    """

    def read_bytes(offset: int, size: int) -> bytes:
        return bytes(data[offset : offset + size])

    head = read_bytes(0, _HEAD_SIZE).ljust(_HEAD_SIZE, b"\0")
    if parse_pe_headers(data):
        return "pe"
    if head.startswith(b"\x7fELF"):
        return "elf"
    if _is_macho(head):
        return "macho"
    if head.startswith(OLE2_MAGIC):
        return "ole2"
    if head.startswith(b"PK") and is_office_zip(read_bytes, len(data)):
        return "ooxml"
    return "pdf" if is_pdf(head) else "other"


def _is_macho(head: bytes) -> bool:
    if head.startswith(_UNIVERSAL_BINARY_MAGICS):
        return 0 < int.from_bytes(head[4:8]) < _MIN_JAVA_VERSION
    return head.startswith(_MACHO_MAGICS)


def is_pdf(head: bytes) -> bool:
    """Check for a PDF header.

    Args:
        head: A file's first KiB.

    Returns:
        Whether the file is a PDF.
    """
    return head.startswith(b"%PDF-") or _PDF_HEADER.search(head) is not None


def is_office_zip(read_bytes: Callable[[int, int], bytes], size: int) -> bool:
    """Check whether a zip is an Office document. NuGet and VSIX packages are not.

    Args:
        read_bytes: Returns the zip's bytes for an offset and a size.
        size: The zip's length.

    Returns:
        Whether its central directory lists a content type manifest and a document part.
    """
    has_manifest = False
    has_document = False
    for name in iter_zip_names(read_bytes, size):
        normalized_name = name.lower().replace(b"\\", b"/")
        has_manifest |= normalized_name == b"[content_types].xml"
        has_document |= normalized_name.startswith(_OFFICE_DIRECTORIES)
        if has_manifest and has_document:
            return True
    return False


def iter_zip_names(read_bytes: Callable[[int, int], bytes], size: int) -> Iterator[bytes]:
    """Yield the member names in a zip's central directory, which may lack its trailing zeros.

    Args:
        read_bytes: Returns the zip's bytes for an offset and a size.
        size: The zip's length.

    Yields:
        Each name in the directory's first MiB.
    """
    tail = read_bytes(max(size - _MAX_ZIP_END_SIZE, 0), _MAX_ZIP_END_SIZE)
    end_offset = tail.rfind(b"PK\x05\x06")
    if end_offset < 0:
        return
    directory_offset = int.from_bytes(tail[end_offset + 16 : end_offset + 20], "little")
    directory = read_bytes(directory_offset, _MAX_ZIP_DIRECTORY_SIZE)
    offset = 0
    while offset + _ZIP_DIRECTORY_ENTRY.size <= len(directory):
        magic, name_size, extra_size, comment_size = _ZIP_DIRECTORY_ENTRY.unpack_from(
            directory, offset
        )
        if magic != b"PK\x01\x02":
            return
        offset += _ZIP_DIRECTORY_ENTRY.size
        yield directory[offset : offset + name_size]
        offset += name_size + extra_size + comment_size
