"""Binary Office documents, Outlook's .msg, ActiveMime and OneNote."""

import re
import struct
import zlib
from collections.abc import Iterator

from malsight.containers.compound import CompoundFile, is_compound_file, measure_compound_file
from malsight.containers.container import (
    CarvingSignature,
    ContainerFormat,
    ExtractionContext,
    Member,
    create_magic_detector,
)
from malsight.containers.ole_objects import extract_native_data
from malsight.containers.source import HEAD_SIZE, Source
from malsight.containers.streams import decompress_zlib
from malsight.containers.vba import decompress_vba_source, find_vba_source
from malsight.errors import SampleError, UnopenedEncryptedError, build_oversize_error
from malsight.parsers.file_type import OLE2_MAGIC

_ATTACHMENT_STREAM = "__substg1.0_37010102"
_NATIVE_STREAM = "[1]ole10native"
# The long and the short file name of an Outlook attachment, in Unicode or in a code page.
_ATTACHMENT_NAME_STREAMS = {
    "__substg1.0_3707001F": "utf-16-le",
    "__substg1.0_3707001E": "cp1252",
    "__substg1.0_3704001F": "utf-16-le",
    "__substg1.0_3704001E": "cp1252",
}

# Deflate with each window size, no preset dictionary, and a valid check value (RFC 1950).
_ZLIB_HEADER = b"|".join(
    re.escape((fields + -fields % 31).to_bytes(2))
    for fields in (window << 12 | 0x0800 | level << 6 for window in range(8) for level in range(4))
)
# The ExOleObjStgCompressedAtom of MS-PPT: the record's length, and the object's.
_SLIDE_OBJECT = rb"(?s)\x10\0\x11\x10(.{4})(.{4})(?=%b)" % _ZLIB_HEADER

_BIFF_RECORD = struct.Struct("<HH")
_BIFF_BOF = b"\x09\x08"
_BIFF_EOF = 0x000A
BIFF_FILEPASS = 0x002F
_WORD_MAGIC = (b"\xec\xa5", b"\xdc\xa5")
_WORD_ENCRYPTED_FLAG = 0x0100
_POWERPOINT_ENCRYPTED_TOKEN = b"\xdf\xc4\xd1\xf3"

_ACTIVE_MIME_MAGIC = b"ActiveMime\0"
_ACTIVE_MIME_FIXED_HEADER_SIZE = 46

_ONENOTE_SECTION = bytes.fromhex("e4525c7b8cd8a74daeb15378d02996d3")
# The FileDataStoreObject of MS-ONESTORE: a GUID, a size, 12 reserved bytes, the data and a GUID.
_ONENOTE_OBJECT_HEADER = bytes.fromhex("e716e3bd65261145a4c48d4d0b7a9eac")
_ONENOTE_OBJECT_FOOTER = bytes.fromhex("22a7fb71790f0b4abb13899256426b24")
_ONENOTE_HEADER_SIZE = 36
_ONENOTE_MAX_TRAILER_SIZE = 7 + len(_ONENOTE_OBJECT_FOOTER)  # the data is padded to 8 bytes


def _extract_streams(source: Source, context: ExtractionContext) -> Iterator[Member]:
    compound_file = CompoundFile(source, context)
    for member in _extract_document(compound_file, source, context):
        assert member.name is not None
        yield member._replace(content=context.get_exclusion_error(member.name) or member.content)


def _extract_document(
    compound_file: CompoundFile, source: Source, context: ExtractionContext
) -> Iterator[Member]:
    """Yield the streams and, if a password opens an encrypted document, the decrypted one."""
    encryption_marks = []
    is_intact = True
    for path in compound_file.streams:
        for member in _extract_stream(compound_file, path, context):
            if isinstance(member.content, UnopenedEncryptedError) and "/" not in path:
                encryption_marks.append(member)
                continue
            if isinstance(member.content, SampleError) and member.name == path:
                is_intact = False  # msoffcrypto would read it with no limit
            yield member
    content = None
    if encryption_marks and is_intact:
        from malsight.containers.office_encryption import decrypt_document

        content = decrypt_document(source.read_all(), context.passwords)
    if content is None:
        yield from encryption_marks
        return
    if isinstance(content, bytes):
        context.budget.record_usage(0, len(content))
    yield Member(context.assign_name("decrypted"), content)


def _extract_stream(
    compound_file: CompoundFile, path: str, context: ExtractionContext
) -> Iterator[Member]:
    """Yield one stream. An Outlook attachment and a packaged file get their own names."""
    content = compound_file.read_stream(path)
    stream_name = path.rpartition("/")[2].lower()  # compound files ignore case
    directory = path[: path.rfind("/") + 1]
    if isinstance(content, SampleError):
        yield Member(path, content)
    elif is_encrypted_stream(stream_name, content):
        yield Member(path, UnopenedEncryptedError("an encrypted Office document is not opened"))
        # The mark is no proof that all of the stream is encrypted.
        yield Member(context.assign_name(path), content, is_incidental=True)
    elif stream_name == _ATTACHMENT_STREAM:
        file_name = _read_attachment_name(compound_file, directory)
        name = context.assign_name(file_name) if file_name else path
        yield Member(name, content, is_attachment=True)
    elif stream_name == _NATIVE_STREAM:
        yield from extract_native_data(content[4:], path, context, directory)
    else:
        yield Member(path, content)
        if stream_name == "powerpoint document":
            yield from extract_slide_objects(content, path, context)
        elif directory.lower().endswith("vba/"):
            yield from _extract_vba_source(content, path, context)


def _extract_vba_source(stream: bytes, path: str, context: ExtractionContext) -> Iterator[Member]:
    offset = find_vba_source(stream)
    if offset is None:
        return
    name = context.assign_name(f"{path}/source")
    try:
        source_code = context.budget.join_chunks(decompress_vba_source(stream, offset))
    except SampleError as error:
        yield Member(name, error)
        return
    context.budget.record_usage(0, len(source_code))
    yield Member(name, source_code, is_incidental=True)


def is_encrypted_stream(stream_name: str, content: bytes) -> bool:
    """Return whether a stream marks its document as encrypted (MS-OFFCRYPTO).

    Args:
        stream_name: The stream's name, in lower case.
        content: Its bytes.

    Returns:
        Whether the document is encrypted.
    """
    match stream_name:
        case "encryptedpackage":
            return True
        case "workbook" | "book":
            return any(record[0] == BIFF_FILEPASS for record in iter_workbook_globals(content))
        case "worddocument":
            flags = int.from_bytes(content[10:12], "little")
            return content.startswith(_WORD_MAGIC) and bool(flags & _WORD_ENCRYPTED_FLAG)
        case "current user":
            return content.startswith(_POWERPOINT_ENCRYPTED_TOKEN, 12)
    return False


def iter_workbook_globals(workbook: bytes) -> Iterator[tuple[int, bytes]]:
    """Read a binary workbook's globals, the records from the first BOF to the first EOF.

    Args:
        workbook: The `Workbook` stream.

    Yields:
        The type and the data of each record.
    """
    if not workbook.startswith(_BIFF_BOF):
        return
    offset = 0
    while offset + _BIFF_RECORD.size <= len(workbook):
        record_type, size = _BIFF_RECORD.unpack_from(workbook, offset)
        if record_type == _BIFF_EOF:
            return
        offset += _BIFF_RECORD.size + size
        yield record_type, workbook[offset - size : offset]


def _read_attachment_name(compound_file: CompoundFile, directory: str) -> str | None:
    for stream_name, encoding in _ATTACHMENT_NAME_STREAMS.items():
        if directory + stream_name not in compound_file.streams:
            continue
        encoded_name = compound_file.read_stream(directory + stream_name)
        if isinstance(encoded_name, bytes):
            return encoded_name[:512].decode(encoding, "replace").rstrip("\0")
    return None


def extract_slide_objects(
    document: bytes, path: str, context: ExtractionContext
) -> Iterator[Member]:
    """Extract the compressed objects of a presentation, among them its VBA project.

    Args:
        document: The `PowerPoint Document` stream.
        path: The prefix of the members' names.
        context: The limits, and the names in use.

    Yields:
        Each object, which is a compound file.
    """
    for record in re.finditer(_SLIDE_OBJECT, document):
        name = context.assign_name(f"{path}/0x{record.start():X}")
        yield Member(name, _inflate_slide_object(record, context))


def _inflate_slide_object(
    record: re.Match[bytes], context: ExtractionContext
) -> bytes | SampleError:
    """PowerPoint often omits the end of the zlib stream, so only the size can be verified."""
    record_size, size = (int.from_bytes(field, "little") for field in record.groups())
    if size > context.budget.max_size:
        return build_oversize_error(context.budget.max_size)
    compressed = memoryview(record.string)[record.end() : record.end() + record_size - 4]
    context.budget.record_usage(0, len(compressed))  # records may overlap
    try:
        data = zlib.decompressobj().decompress(compressed, size + 1)
    except zlib.error as error:
        return SampleError("damaged: ", error)
    context.budget.record_usage(0, len(data))
    if len(data) != size:
        return SampleError(f"damaged: it does not unpack to its declared {size:,} bytes")
    return data


def _find_active_mime_data(head: bytes) -> int | None:
    """Return the offset of the zlib stream: the declared one if it is valid, or else the first."""
    if not head.startswith(_ACTIVE_MIME_MAGIC):
        return None
    declared_offset = _ACTIVE_MIME_FIXED_HEADER_SIZE + int.from_bytes(head[30:32], "little")
    if re.match(_ZLIB_HEADER, head[declared_offset:]):
        return declared_offset
    default_header = re.search(rb"\x78[\x01\x9c\xda]", head)
    return default_header.start() if default_header else None


def _extract_active_mime(source: Source, context: ExtractionContext) -> Iterator[Member]:
    """Yield the macros and objects of a document that Office saved as a web page or as XML."""
    start = _find_active_mime_data(source.read(0, HEAD_SIZE))
    assert start is not None
    yield Member(context.assign_name(""), decompress_zlib(source, start, context))


def _extract_onenote_objects(source: Source, context: ExtractionContext) -> Iterator[Member]:
    data = source.read_all()
    offset = 0
    while (header_offset := data.find(_ONENOTE_OBJECT_HEADER, offset)) >= 0:
        start = header_offset + _ONENOTE_HEADER_SIZE
        size = int.from_bytes(data[header_offset + 16 : header_offset + 24], "little")
        stop = start + size
        name = context.assign_name(f"0x{start:X}")
        if _ONENOTE_OBJECT_FOOTER in data[stop : stop + _ONENOTE_MAX_TRAILER_SIZE]:
            source.mark_covered(start, stop)
            yield Member(name, data[start:stop])
            offset = stop
        else:
            reason = f"damaged: no footer follows its declared {size:,} bytes"
            yield Member(name, SampleError(reason))
            offset = start


COMPOUND = ContainerFormat(
    "compound file",
    is_compound_file,
    _extract_streams,
    is_archive=False,
    signature=CarvingSignature((OLE2_MAGIC,), 0, measure_compound_file),
)
ACTIVE_MIME = ContainerFormat(
    "ActiveMime",
    lambda head, _: _find_active_mime_data(head),
    _extract_active_mime,
    is_archive=False,
)
ONENOTE = ContainerFormat(
    "OneNote", create_magic_detector(_ONENOTE_SECTION), _extract_onenote_objects, is_archive=False
)
