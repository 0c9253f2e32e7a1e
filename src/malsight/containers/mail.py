"""Mail: single messages, bare multipart bodies, mailboxes, and Outlook's winmail.dat (TNEF)."""

import re
import struct
from collections.abc import Iterator

import numpy as np

from malsight.containers.container import ContainerFormat, ExtractionContext, Member
from malsight.containers.source import Source
from malsight.errors import SampleError

_HEADER_CHUNK_SIZE = 64 << 10
_LEADING_SPACE = re.compile(rb"(?:\xef\xbb\xbf)?\s*+")
_FIELD_NAME = re.compile(rb"\n[A-Za-z][!-9;-~]*+[ \t]*+:")
_HEADER_END = re.compile(rb"\n\r*\n|\0\0")
# A group in this pattern is a field that only MIME has, and that is sufficient evidence alone.
_MAIL_FIELD = re.compile(
    rb"\n(?:(content-transfer-encoding[ \t]*:|content-type[ \t]*:\s*multipart/)"
    rb"|(?:from|to|cc|subject|date|received|return-path|message-id|mime-version|content-type"
    rb"|content-disposition|delivered-to)(?=[ \t]*:))",
    re.IGNORECASE,
)
_FIRST_DELIMITER = re.compile(
    rb"--(?<![^\n]--)([ -~]{0,199}[!-~])[ \t]*+\r?\n(?:[\w-]++:[^\n]*+\n){0,32}?"
    rb"(?i:content-(?:disposition|type|transfer-encoding)):"
)
_MAILBOX_SEPARATOR = re.compile(rb"From (?<![^\n]From )[^\n]*+\n(?=[!-9;-~]++[ \t]*+:)")
_QUOTED_SEPARATOR = re.compile(rb"\n>(?=>*From )")

_TNEF_MAGIC = b"\x78\x9f\x3e\x22"
_TNEF_HEADER_SIZE = 6
_TNEF_ATTRIBUTE = struct.Struct("<BHHI")  # level, identifier, type, length; then data and checksum
_TNEF_LEVELS = (b"\1", b"\2")
_ATTACH_TITLE = 0x8010
_ATTACH_DATA = 0x800F


def _is_message(head: bytes, source: Source) -> bool:
    return _find_bare_boundary(head) is not None or _has_mail_header(head, source)


def _skip_leading_space(head: bytes) -> int:
    leading_space = _LEADING_SPACE.match(head)
    return leading_space.end() if leading_space else 0


def _has_mail_header(head: bytes, source: Source) -> bool:
    """Look for two fields of mail in the header, which may be long and have malformed lines."""
    start = _skip_leading_space(head)
    lines = b"\n" + head[start:]
    first_field = _FIELD_NAME.search(lines)
    if first_field is None:
        return False
    first_lines = _HEADER_END.split(lines, maxsplit=1)[0]
    if b"\0" in first_lines or first_field.end() > len(first_lines):
        return False
    field_names = set()
    overlap = b"\n"
    for chunk in source.read_chunks(range(start, source.size), _HEADER_CHUNK_SIZE):
        header, *body = _HEADER_END.split(overlap + chunk, maxsplit=1)
        for field in _MAIL_FIELD.finditer(header):
            field_names.add(field[0].lower())
            if field[1] or len(field_names) > 1:
                return True
        if body:
            break
        overlap = header[-64:]
    return False


def _find_bare_boundary(head: bytes) -> bytes | None:
    """Return the boundary of a multipart body that has no header, as in an HTTP upload."""
    delimiter = _FIRST_DELIMITER.search(head)
    if delimiter is None or b"\0" in head[: delimiter.start()]:
        return None
    return delimiter[1]


def _extract_parts(source: Source, context: ExtractionContext) -> Iterator[Member]:
    from malsight.containers.mime import MimeParser  # a plain scan needs no `email` package

    parser = MimeParser(source, context)
    head = source.read(0, _HEADER_CHUNK_SIZE)
    start = _skip_leading_space(head)
    boundary = _find_bare_boundary(head)
    if boundary and (head.startswith(b"--", start) or not _has_mail_header(head, source)):
        yield from parser.parse_multipart(range(source.size), [boundary])
    else:
        yield from parser.parse_entity(range(start, source.size))


def _is_mailbox(head: bytes, _: Source) -> bool:
    return _MAILBOX_SEPARATOR.match(head) is not None


def _extract_messages(source: Source, context: ExtractionContext) -> Iterator[Member]:
    data = source.read_all()
    separator = _MAILBOX_SEPARATOR.match(data)
    message_number = 0
    while separator:
        start = separator.end()
        separator = _MAILBOX_SEPARATOR.search(data, start)
        stop = separator.start() if separator else len(data)
        source.mark_covered(start, stop)
        message_number += 1
        message = _QUOTED_SEPARATOR.sub(b"\n", data[start:stop])
        yield Member(context.assign_name(f"message {message_number}"), message)


def _is_tnef(head: bytes, _: Source) -> bool:
    first_level = head[_TNEF_HEADER_SIZE : _TNEF_HEADER_SIZE + 1]
    return head.startswith(_TNEF_MAGIC) and first_level in _TNEF_LEVELS


def _extract_tnef_attachments(source: Source, context: ExtractionContext) -> Iterator[Member]:
    """List the attachments. Other attributes stay uncovered, and are therefore searched."""
    data = source.read_all()
    offset = _TNEF_HEADER_SIZE
    name = "attachment"
    while data.startswith(_TNEF_LEVELS, offset):
        start = offset + _TNEF_ATTRIBUTE.size
        header = data[offset:start].ljust(_TNEF_ATTRIBUTE.size, b"\0")
        _, identifier, _, size = _TNEF_ATTRIBUTE.unpack(header)
        stop = start + size
        if stop + 2 > len(data):
            raise SampleError(f"truncated: the attribute at offset {offset:,} ends past the file")
        if identifier == _ATTACH_TITLE:
            name = data[start:stop].partition(b"\0")[0].decode("cp1252", "replace")
        elif identifier == _ATTACH_DATA:
            source.mark_covered(offset, stop)
            content = _verify_tnef_checksum(data[start:stop], data[stop : stop + 2])
            yield Member(context.assign_name(name), content, is_attachment=True)
        offset = stop + 2
    if data[offset:].strip(b"\0\r\n "):
        yield Member(context.assign_name(f"0x{offset:X}"), data[offset:])
        source.mark_covered(offset, len(data))


def _verify_tnef_checksum(content: bytes, checksum: bytes) -> bytes | SampleError:
    byte_sum = int(np.frombuffer(content, np.uint8).sum(dtype=np.uint64))
    if byte_sum & 0xFFFF != int.from_bytes(checksum, "little"):
        return SampleError("damaged: its checksum differs from the declared one")
    return content


MESSAGE = ContainerFormat("mail", _is_message, _extract_parts, is_archive=False)
MAILBOX = ContainerFormat("mbox", _is_mailbox, _extract_messages, is_archive=False)
TNEF = ContainerFormat("TNEF", _is_tnef, _extract_tnef_attachments, is_archive=False)
