"""Locates the streams of a PDF by reading it from start to end.

The cross-reference table is not used: it omits freed and replaced objects, which other readers
may still open.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from malsight.containers.source import Source

PDF_MAGIC = b"%PDF-"

_MIN_WINDOW_SIZE = 1 << 10
_MAX_WINDOW_SIZE = 1 << 20
_WINDOW_OVERLAP = 256
_MAX_HEADER_SIZE = 4 << 10
_MAX_OBJECT_HEADER_SIZE = 96

_SPACE = rb"(?:[\0\s]|%[^\r\n]*+)"
_HEADER = re.compile(rb"%PDF-\d\.\d[^\r\n]*+[\r\n]" + _SPACE + rb"*+\d++\s++\d++\s++obj")
# Each alternative starts with a literal, which lets the engine skip other bytes quickly.
_KEYWORD = re.compile(
    rb"obj(?<![A-Za-z]obj)|stream(?<![A-Za-z/]stream)[ \t]{0,64}+(?:\r\n|\n|\r)"
    rb"|startxref\s{1,64}+\d{1,20}+\s{1,64}+%%EOF(?:\r\n|\n|\r)?|%PDF-"
)
_OBJECT_HEADER = re.compile(rb"(?<!\d)(\d{1,10}+)%b++(\d{1,5}+)%b++\Z" % (_SPACE, _SPACE))
_DICTIONARY_END = re.compile(rb"(?:>>|\A)%b*+\Z" % _SPACE)
_LENGTH = re.compile(rb"/Length[\0\s]++\+?(\d{1,20}+)(\s++\d++\s++R)?")
_END_STREAM = re.compile(rb"endstream")
_STREAM_TRAILER = re.compile(rb"[\0\s]*+endstream")

type LengthResolver = Callable[[int], Sequence[int]]
"""Maps an object number to the integer values that objects of that number have."""


class StreamLocation(NamedTuple):
    """Where a stream object is.

    Attributes:
        number: The object number.
        generation: The generation number.
        dictionary: The offsets of the stream's dictionary.
        data: The offsets of the encoded data.
        has_valid_length: Whether `endstream` follows the declared number of bytes.
        is_terminated: False if the file ends within the data.
    """

    number: int
    generation: int
    dictionary: range
    data: range
    has_valid_length: bool
    is_terminated: bool


class RevisionEnd(NamedTuple):
    """The offset after the `%%EOF` line of a document or of an incremental update."""

    offset: int


class DocumentStart(NamedTuple):
    """The offset of the header of a further document."""

    offset: int


def has_valid_header(source: Source, offset: int) -> bool:
    """Test for a version comment that is followed by the first object.

    Args:
        source: The file.
        offset: The offset of `%PDF-`.

    Returns:
        Whether a PDF starts there.
    """
    return _HEADER.match(source.read(offset, _MAX_HEADER_SIZE)) is not None


def scan_structure(
    source: Source, resolve_length: LengthResolver = lambda number: ()
) -> Iterator[StreamLocation | RevisionEnd | DocumentStart]:
    """Read a PDF's structure, in linear time and without reading the data of streams.

    Args:
        source: The file.
        resolve_length: Looks up an indirect `/Length`.

    Yields:
        The streams, the ends of revisions and the headers of further documents, in order.
    """
    offset = 0
    number = 0
    generation = 0
    dictionary_start: int | None = None
    has_objects = False
    while keyword := _search_source(source, _KEYWORD, offset):
        previous_offset = offset
        text, start, offset = keyword
        preceding_start = max(previous_offset, start - _MAX_OBJECT_HEADER_SIZE)
        preceding = source.read(preceding_start, start - preceding_start)
        if text == b"obj":
            if object_header := _OBJECT_HEADER.search(preceding):
                number, generation = map(int, object_header.groups())
            if object_header or source.read(offset, 64).lstrip().startswith(b"<<"):
                dictionary_start = offset
                has_objects = True
        elif text.startswith(b"startxref"):
            yield RevisionEnd(offset)
        elif text == PDF_MAGIC:
            if has_objects and has_valid_header(source, start):
                yield DocumentStart(start)
        elif dictionary_start is not None and _DICTIONARY_END.search(preceding):
            dictionary = range(dictionary_start, start)
            data, has_valid_length = _locate_data(source, dictionary, offset, resolve_length)
            is_terminated = data.stop < source.size
            yield StreamLocation(
                number, generation, dictionary, data, has_valid_length, is_terminated
            )
            offset = data.stop
            dictionary_start = None


def _locate_data(
    source: Source, dictionary: range, start: int, resolve_length: LengthResolver
) -> tuple[range, bool]:
    """Return the offsets of a stream's data, and whether its `/Length` gave them."""
    for declaration in _LENGTH.finditer(source.read(dictionary.start, len(dictionary))):
        value = int(declaration[1])
        for length in resolve_length(value) if declaration[2] else [value]:
            stop = start + length
            if stop < source.size and _STREAM_TRAILER.match(source.read(stop, 64)):
                return range(start, stop), True
    end_keyword = _search_source(source, _END_STREAM, start)
    if end_keyword is None:
        return range(start, source.size), False
    _, stop, _ = end_keyword
    line_break_size = 2 if source.read(stop - 2, 2) == b"\r\n" else 1
    if source.read(stop - 1, 1) in (b"\r", b"\n"):
        stop -= line_break_size
    return range(start, max(start, stop)), False


def _search_source(
    source: Source, pattern: re.Pattern[bytes], offset: int
) -> tuple[bytes, int, int] | None:
    """Return the text, start and stop of the next match, reading windows of growing size."""
    window_size = _MIN_WINDOW_SIZE
    while offset < source.size:
        window_start = max(offset - 1, 0)  # one byte for a lookbehind
        window = source.read(window_start, window_size + _WINDOW_OVERLAP)
        match = pattern.search(window, offset - window_start)
        if match and match.start() < window_size:
            return match[0], window_start + match.start(), window_start + match.end()
        offset = window_start + window_size
        window_size = min(4 * window_size, _MAX_WINDOW_SIZE)
    return None
