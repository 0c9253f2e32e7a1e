"""Reads the fields that identify a mail. Its sender chooses all of them."""

import re
from typing import NamedTuple

MAX_FIELD_LENGTH = 1000

_LEADING_SPACE = re.compile(rb"(?:\xef\xbb\xbf)?\s*+")
_HEADER_END = re.compile(rb"\n\r*+\n")
_FIELD = re.compile(
    rb"^(from|subject|message-id)[ \t]*+:([^\n]*+(?:\n[ \t][^\n]*+)*+)",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_ENCODED_LENGTH = 4 * MAX_FIELD_LENGTH


class MailHeaders(NamedTuple):
    """The decoded `From`, `Subject` and `Message-ID` fields. A missing one is None."""

    sender: str | None
    subject: str | None
    message_id: str | None


def extract_header_block(message: bytes | bytearray) -> bytes:
    """Return the lines before a mail's body.

    Args:
        message: The whole mail.
    """
    leading_space = _LEADING_SPACE.match(message)
    start = leading_space.end() if leading_space else 0
    header_end = _HEADER_END.search(message, start)
    return bytes(message[start : header_end.start() if header_end else None])


def parse_mail_headers(message: bytes | bytearray) -> MailHeaders:
    """Parse the identifying fields of a mail. Of a repeated field, the first counts.

    Args:
        message: The whole mail.

    Returns:
        The fields, each cut to `MAX_FIELD_LENGTH` characters.
    """
    values: dict[bytes, str] = {}
    for field in _FIELD.finditer(extract_header_block(message)):
        name = field[1].lower()
        if name not in values:
            values[name] = _decode_field(field[2])
    return MailHeaders(values.get(b"from"), values.get(b"subject"), values.get(b"message-id"))


def _decode_field(value: bytes) -> str:
    """Unfold a field, and decode its encoded words (RFC 2047)."""
    unfolded = value.translate(None, b"\r\n").strip()
    text = unfolded[:_MAX_ENCODED_LENGTH].decode("utf-8", "replace")
    if "=?" not in text:
        return text[:MAX_FIELD_LENGTH]
    from email.policy import default

    try:
        # As unstructured text, since the parser of addresses drops what is malformed.
        return str(default.header_factory("subject", text))[:MAX_FIELD_LENGTH]
    except ValueError:  # an encoded word holds a lone surrogate
        return text[:MAX_FIELD_LENGTH]
