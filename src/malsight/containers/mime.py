"""Splits a MIME entity into its parts, and decodes them.

The `email` package interprets the fields. It does not split the message, because it keeps every
line as a string, and takes all that follows a malformed header line for the body.
"""

import binascii
import codecs
import hashlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from email.errors import MessageError
from email.header import decode_header, make_header
from email.message import Message

from malsight.containers.container import ExtractionContext, Member
from malsight.containers.source import Source
from malsight.containers.text.digit_runs import decode_base64_digits
from malsight.containers.text.transfer_encodings import find_uuencoded_files
from malsight.errors import SampleError, UnopenedError

MAX_PART_DEPTH = 64
_MAX_FIELD_COUNT = 64
_MAX_FIELD_SIZE = 16 << 10  # `Message.get_param` takes quadratic time
_HEADER_START = re.compile(rb"(?:[^\n\0]*+\n){0,8}?[!-9;-~]++[ \t]*+:")
_HEADER_END = re.compile(rb"\n\r*\n|\n(?=--)")
_BLANK_LINE = re.compile(rb"\r*\n")
_CONTENT_FIELD = re.compile(
    rb"(?<![^\n])(content-(?:type|transfer-encoding|disposition|md5))[ \t]*+:"
    rb"([^\n]*+(?:\n[ \t][^\n]*+)*+)",
    re.IGNORECASE,
)
_NON_SPACE = re.compile(rb"\S")
_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[A-Za-z0-9+/=]", bytes([byte])))
_BASE64_SEGMENT = re.compile(rb"[^=]+")
# A line of prose after the padding or a blank line, such as a mailing list appends.
_BASE64_FOOTER = re.compile(
    rb"\n(?:(?<==\n)|(?<==\r\n)|\r?\n)(?![ \t]*+[A-Za-z0-9+/=]*+[ \t\r]*+(?:\n|\Z))"
)
_QUADRATIC_CODECS = ("idna", "punycode")
_SUBJECT_FIELD = re.compile(rb"(?im)^subject[ \t]*+:([^\n]*+(?:\n[ \t][^\n]*+)*+)")
_MAX_SUBJECT_SIZE = 4000
_TEXT_MEDIA_TYPES = ("text/plain", "text/html")
_UUENCODINGS = ("x-uuencode", "uuencode", "uue", "x-uue")


@dataclass(frozen=True)
class _Headers:
    """The `Content-*` fields of an entity. Mail clients disagree on which duplicate counts."""

    fields: list[tuple[str, str]]

    def get_values(self, name: str) -> list[str]:
        """Return the distinct values of the field `name`, which is in lower case."""
        return list(dict.fromkeys(value for key, value in self.fields if key == name))

    def get_content_types(self) -> list[str]:
        """Return the media type of each `Content-Type` field."""
        return [message.get_content_type() for message in self._parse_content_types()]

    def get_boundaries(self) -> list[bytes]:
        """Return the boundary of each multipart `Content-Type` field."""
        messages = self._parse_content_types()
        boundaries = [m.get_boundary() for m in messages if m.get_content_maintype() == "multipart"]
        return [boundary.encode("utf-8", "surrogateescape") for boundary in boundaries if boundary]

    def get_encodings(self) -> list[str]:
        """Return the distinct transfer encodings, with "" for any identity encoding."""
        encodings = []
        for value in self.get_values("content-transfer-encoding") or [""]:
            token = re.search(r"base64|quoted-printable|(?:x-)?uue(?:ncode)?", value.lower())
            encodings.append(token[0] if token else "")
        return list(dict.fromkeys(encodings))

    def get_file_name(self) -> str:
        """Return the decoded file name, or "" if there is none."""
        try:
            return _decode_words(str(_build_message(self.fields).get_filename() or ""))
        except LookupError, MessageError, TypeError, ValueError:
            return ""

    def decode_text(self, content: bytes) -> str:
        """Return `content` in the declared character set, or in UTF-8 if that is unknown."""
        try:
            charset = _build_message(self.fields).get_content_charset("utf-8")
            if codecs.lookup(charset).name in _QUADRATIC_CODECS:
                charset = "utf-8"
            return content.decode(charset, "replace")
        except LookupError, TypeError, ValueError:
            return content.decode("utf-8", "replace")

    def is_message_text(self) -> bool:
        """Return whether a part with no file name is text that a mail client shows inline."""
        dispositions = self.get_values("content-disposition")
        if any(value.lower().startswith("attachment") for value in dispositions):
            return False
        return all(media_type in _TEXT_MEDIA_TYPES for media_type in self.get_content_types())

    def _parse_content_types(self) -> list[Message]:
        return [_build_message([("content-type", v)]) for v in self.get_values("content-type")]


def _decode_words(value: str) -> str:
    """Decode the encoded words of RFC 2047. A broken encoding must not hide the value."""
    try:
        return str(make_header(decode_header(value)))
    except LookupError, MessageError, TypeError, ValueError:
        return value


def _build_message(fields: list[tuple[str, str]]) -> Message:
    message = Message()
    for name, value in fields:
        message[name] = value
    return message


class MimeParser:
    """Lists the parts of one message. It covers only bodies, so that headers are searched too."""

    def __init__(self, source: Source, context: ExtractionContext) -> None:
        self._source = source
        self._data = source.read_all()
        self._context = context

    def parse_entity(self, span: range, directory: str = "", depth: int = 0) -> Iterator[Member]:
        """Parse headers and a body.

        Args:
            span: The entity's offsets.
            directory: The prefix of the members' names.
            depth: The number of entities around this one.

        Yields:
            Each decoded leaf part. Those of an attached message are in a directory of its name.
        """
        try:
            headers, body = self._split_entity(span, depth)
        except SampleError as error:
            yield Member(self._context.assign_name(directory + "part"), error)
            return
        file_name = headers.get_file_name()
        content_types = headers.get_content_types()
        boundaries = headers.get_boundaries()
        if any(self._data.find(b"--" + b, body.start, body.stop) >= 0 for b in boundaries):
            yield from self.parse_multipart(body, boundaries, directory, depth)
        elif "message/rfc822" in content_types and headers.get_encodings() == [""]:
            subdirectory = self._context.assign_name(directory + (file_name or "message")) + "/"
            yield from self.parse_entity(body, subdirectory, depth + 1)
        else:
            name = directory + (file_name or "part")
            is_attachment = bool(file_name) or not headers.is_message_text()
            for encoding in headers.get_encodings():
                content = self._decode_body(body, encoding, headers)
                yield Member(self._context.assign_name(name), content, is_attachment=is_attachment)
        if "message/partial" in content_types:
            reason = "a fragment of a mail that was sent in parts is not reassembled"
            yield Member(None, UnopenedError(reason))

    def parse_multipart(
        self, body: range, boundaries: list[bytes], directory: str = "", depth: int = 0
    ) -> Iterator[Member]:
        """Parse the body of a multipart entity.

        Args:
            body: The body's offsets.
            boundaries: The strings that may follow `--` on a delimiter line.
            directory: The prefix of the members' names.
            depth: The number of entities around this one.

        Yields:
            Each decoded leaf part, and any preamble and epilogue.
        """
        alternatives = b"|".join(map(re.escape, boundaries))
        pattern = re.compile(rb"--(?<![^\n]--)(?:%b)(--)?[ \t\r]*+(?:\n|\Z)" % alternatives)
        start = body.start
        filler_name: str | None = "preamble"
        for delimiter in pattern.finditer(self._data, body.start, body.stop):
            # The line break before a delimiter belongs to the delimiter.
            uses_crlf = delimiter[0].endswith(b"\r\n") or not delimiter[0].endswith(b"\n")
            has_crlf = self._data.endswith(b"\r\n", start, delimiter.start())
            stop = delimiter.start() - (2 if uses_crlf and has_crlf else 1)
            yield from self._parse_section(range(start, stop), filler_name, directory, depth)
            start = delimiter.end()
            filler_name = "epilogue" if delimiter[1] else None
        yield from self._parse_section(range(start, body.stop), filler_name, directory, depth)

    def _parse_section(
        self, span: range, filler_name: str | None, directory: str, depth: int
    ) -> Iterator[Member]:
        """Parse what lies between two delimiters: a part, or else the text `filler_name`."""
        if not span or not _NON_SPACE.search(self._data, span.start, span.stop):
            return
        if filler_name is None:
            yield from self.parse_entity(span, directory, depth + 1)
        else:
            name = self._context.assign_name(directory + filler_name)
            yield Member(name, self._read_span(span), is_incidental=True)

    def _split_entity(self, span: range, depth: int) -> tuple[_Headers, range]:
        """Return the headers and the body's offsets. Raise `SampleError` past a limit."""
        if depth > MAX_PART_DEPTH:
            raise SampleError(f"MIME parts nested deeper than the limit of {MAX_PART_DEPTH}")
        if blank_line := _BLANK_LINE.match(self._data, span.start, span.stop):
            return _Headers([]), range(blank_line.end(), span.stop)
        if not _HEADER_START.match(self._data, span.start, span.stop):
            return _Headers([]), span
        header_end = _HEADER_END.search(self._data, span.start, span.stop)
        header_stop, body_start = header_end.span() if header_end else (span.stop, span.stop)
        header = self._data[span.start : header_stop]
        if b"\0" in header and not _CONTENT_FIELD.search(header, 0, header.find(0)):
            return _Headers([]), span  # binary content with no headers, as `openssl cms` signs it
        fields: list[tuple[str, str]] = []
        for field in _CONTENT_FIELD.finditer(header):
            if len(fields) == _MAX_FIELD_COUNT or len(field[0]) > _MAX_FIELD_SIZE:
                raise SampleError(
                    f"its Content fields exceed the limit of {_MAX_FIELD_COUNT} fields "
                    f"of {_MAX_FIELD_SIZE:,} bytes"
                )
            value = field[2].translate(None, b"\r\n").strip().decode("utf-8", "replace")
            fields.append((field[1].lower().decode(), value))
        return _Headers(fields), range(body_start, span.stop)

    def _read_span(self, span: range) -> bytes:
        self._source.mark_covered(span.start, span.stop)
        return self._data[span.start : span.stop]

    def _decode_body(self, body: range, encoding: str, headers: _Headers) -> bytes | SampleError:
        if encoding == "base64":
            footer = _BASE64_FOOTER.search(self._data, body.start, body.stop)
            stop = footer.start() if footer else body.stop
            content = _decode_base64(self._read_span(range(body.start, stop)))
            return _verify_md5(content, headers.get_values("content-md5"))
        encoded = self._read_span(body)
        if encoding == "quoted-printable":
            return binascii.a2b_qp(encoded)
        if encoding in _UUENCODINGS:
            files = [content for _, content in find_uuencoded_files(encoded)]
            return files[0] if len(files) == 1 else encoded
        return encoded


class MimeTextReader(MimeParser):
    """Reads what a mail client shows of a message and of those attached to it.

    Args:
        source: The message.
        context: The names in use.
        max_size: The number of bytes to read of each body.
    """

    def __init__(self, source: Source, context: ExtractionContext, max_size: int) -> None:
        super().__init__(source, context)
        self._max_size = max_size
        self._pending_texts: list[tuple[str, bool]] = []

    def iterate_texts(self) -> Iterator[tuple[str, bool]]:
        """Yield each subject and each body, with whether it is HTML."""
        for _ in self.parse_entity(range(len(self._data))):
            yield from self._pending_texts
            self._pending_texts.clear()

    def _split_entity(self, span: range, depth: int) -> tuple[_Headers, range]:
        headers, body = super()._split_entity(span, depth)
        if field := _SUBJECT_FIELD.search(self._data, span.start, body.start):
            subject = field[1][:_MAX_SUBJECT_SIZE].translate(None, b"\r\n").strip()
            self._pending_texts.append((_decode_words(subject.decode("utf-8", "replace")), False))
        return headers, body

    def _decode_body(self, body: range, encoding: str, headers: _Headers) -> bytes:
        if headers.is_message_text():
            content = super()._decode_body(body, encoding, headers)
            if isinstance(content, bytes):
                is_html = "text/html" in headers.get_content_types()
                self._pending_texts.append(
                    (headers.decode_text(content[: self._max_size]), is_html)
                )
        return b""


def _decode_base64(encoded: bytes) -> bytes | SampleError:
    """Decode a body that may consist of several segments, each with its own padding."""
    output = io.BytesIO()
    for segment in _BASE64_SEGMENT.finditer(encoded.translate(None, _NOT_BASE64)):
        if (segment.end() - segment.start()) % 4 == 1:
            return SampleError("damaged: its base64 data has an impossible length")
        output.write(decode_base64_digits(segment[0]))
    return output.getvalue()


def _verify_md5(content: bytes | SampleError, declared_digests: list[str]) -> bytes | SampleError:
    if isinstance(content, SampleError) or not declared_digests:
        return content
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    spellings = (binascii.b2a_base64(digest, newline=False).decode(), digest.hex())
    if any(spelling in declared_digests for spelling in spellings):
        return content
    return SampleError("damaged: its checksum differs from its Content-MD5 field")
