"""Finds uuencoded, quoted-printable and percent-encoded files.

These encodings use the characters of transport escapes, so the search runs on the original text.
"""

import binascii
import io
import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from malsight.containers.text import MIN_FILE_SIZE
from malsight.errors import SampleError

_CHUNK_SIZE = 32 << 10
_UU_BEGIN = re.compile(rb"begin (?<![^\r\n]begin )[0-7]{3,6} [^\r\n]{1,1024}+[\r\n]+")
_UU_LINE = re.compile(rb"([ -`][ -~]{0,100}+)(?:[\r\n]++|\Z)")
_QUOTED_PRINTABLE_HEADER = re.compile(
    rb"\ncontent-transfer-encoding:\s{0,80}+quoted-printable(?:[^\n]{0,998}+\n){1,32}?\r?\n",
    re.IGNORECASE,
)
_MIME_DELIMITER = re.compile(rb"\n--[\w'()+,./:=?-]{1,72}+\r?(?:\n|\Z)")
_URL_CHARACTER = re.compile(rb"[\w.~/%+*!'()-]")
_IS_URL_CHARACTER = bytes(bool(_URL_CHARACTER.match(bytes([byte]))) for byte in range(256))


def find_uuencoded_files(text: bytes) -> Iterator[tuple[int, bytes | SampleError]]:
    """Find the blocks from a `begin` line to an `end` line.

    Args:
        text: The original text.

    Yields:
        The offset of each block and its bytes, or an error if its lines break off.
    """
    offset = 0
    while begin := _UU_BEGIN.search(text, offset):
        output = io.BytesIO()
        offset = begin.end()
        while line := _UU_LINE.match(text, offset):
            # Some encoders add a checksum character, and some mailers strip trailing spaces.
            byte_count = (line[1][0] - 32) & 63
            try:
                output.write(binascii.a2b_uu(line[1][: 1 + (byte_count * 4 + 2) // 3]))
            except binascii.Error:
                break
            offset = line.end()
        if text.startswith(b"end", offset):
            yield begin.start(), output.getvalue()
        elif output.tell() >= MIN_FILE_SIZE:
            reason = f"damaged: uuencoded data breaks off after {output.tell():,} bytes"
            yield begin.start(), SampleError(reason)


def find_quoted_printable_parts(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Find the quoted-printable MIME parts of a mail that is embedded in other data.

    Args:
        text: The original text.

    Yields:
        The offset of each part's body, and its decoded bytes.
    """
    if b"-printable" not in text and b"-Printable" not in text and b"-PRINTABLE" not in text:
        return
    offset = 0
    while header := _QUOTED_PRINTABLE_HEADER.search(text, offset):
        delimiter = _MIME_DELIMITER.search(text, header.end() - 1)
        offset = delimiter.start() if delimiter else len(text)
        body = text[header.end() : offset].removesuffix(b"\r")
        yield header.end(), binascii.a2b_qp(body)


def find_percent_encoded_files(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Find binary data in a URL or a form field. A NUL byte distinguishes it from text.

    Args:
        text: The original text.

    Yields:
        The offset of each value, and its decoded bytes.
    """
    if b"%" not in text or b"%00" not in text:
        return
    mask = text.translate(_IS_URL_CHARACTER) + b"\0"
    stop = 0
    while (nul_offset := text.find(b"%00", stop)) >= 0:
        start = mask.rfind(0, 0, nul_offset) + 1
        stop = mask.find(0, nul_offset)
        if text[start] == text[stop - 1] == ord("'"):
            yield start + 1, _decode_percent(text, start + 1, stop - 1)
        else:
            yield start, _decode_percent(text, start, stop)


def _decode_percent(text: bytes, start: int, stop: int) -> bytes:
    """Decode in chunks, because `unquote_to_bytes` makes a list of all the escapes."""
    output = io.BytesIO()
    while start < stop:
        chunk_stop = text.find(b"%", start + _CHUNK_SIZE, stop)
        if chunk_stop < 0:
            chunk_stop = stop
        output.write(unquote_to_bytes(text[start:chunk_stop].replace(b"+", b" ")))
        start = chunk_stop
    return output.getvalue()
