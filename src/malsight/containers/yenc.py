"""yEnc 1.3, the 8-bit encoding of Usenet's attachments."""

import re
import zlib
from collections.abc import Iterator
from functools import partial

from malsight.containers import failures
from malsight.containers.budget import ExtractionBudget
from malsight.containers.source import HEAD_SIZE, Source
from malsight.containers.stored_files import PayloadFormat, StoredFile, require_size
from malsight.errors import SampleError

_MAGIC = b"=ybegin "
_HEADER = rb"=ybegin (?:\w+=\w+ +)*?size=(\d{1,18}) +(?:\w+=\w+ +)*?name=(.+)\n(?:=ypart .*\n)?"
_KEYWORD_LINE = b"\n=y"
_SEARCH_CHUNK_SIZE = 4096
_DATA_SHIFT = 42
_ESCAPE_SHIFT = 64


def _list_files(
    source: Source, magic_offset: int, budget: ExtractionBudget
) -> Iterator[StoredFile]:
    header = re.match(_HEADER, source.read(magic_offset, HEAD_SIZE))
    if header is None or (magic_offset and source.read(magic_offset - 1, 1) != b"\n"):
        return
    start = magic_offset + header.end()
    stop = _find_keyword_line(source, start - 1, budget)
    trailer = source.read(stop + 1, HEAD_SIZE).partition(b"\n")[0]
    if not trailer.startswith(b"=yend "):
        raise SampleError("truncated: yEnc data has no =yend line")
    size = int(header[1])
    name = header[2].strip().decode("utf-8", "replace")
    yield StoredFile(name, range(start, max(start, stop)), size, partial(_decode, size, trailer))


def _find_keyword_line(source: Source, start: int, budget: ExtractionBudget) -> int:
    """Return the offset of the line break before the next keyword line, or the source's size."""
    for offset in range(start, source.size, _SEARCH_CHUNK_SIZE):
        chunk = source.read(offset, _SEARCH_CHUNK_SIZE + len(_KEYWORD_LINE))
        budget.record_usage(0, len(chunk))
        index = chunk.find(_KEYWORD_LINE)
        if index >= 0:
            return offset + index
    return source.size


def _decode(size: int, trailer: bytes, encoded: bytes) -> bytes:
    fields = dict(re.findall(rb"(\w+)=([0-9A-Fa-f]+)", trailer))
    unescaped = re.sub(
        rb"(?s)=(.)",
        lambda escape: bytes([(escape[1][0] - _ESCAPE_SHIFT) & 0xFF]),
        encoded.translate(None, b"\r\n"),
    )
    content = unescaped.translate(bytes((byte - _DATA_SHIFT) & 0xFF for byte in range(256)))
    if b"part" in fields and len(content) < size:
        raise SampleError(failures.SPLIT_MEMBER)
    require_size(content, size)
    checksum = fields.get(b"crc32") or fields.get(b"pcrc32")
    # Some encoders extend the checksum's sign to 64 bits.
    if checksum and int(checksum, 16) & 0xFFFFFFFF != zlib.crc32(content):
        raise SampleError(failures.CHECKSUM_MISMATCH)
    return content


YENC = PayloadFormat(_MAGIC, _list_files)
