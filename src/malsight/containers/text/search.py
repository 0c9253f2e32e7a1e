"""Runs every search for encoded files on a region of text."""

from collections.abc import Iterator

from malsight.containers.text import MIN_FILE_SIZE
from malsight.containers.text.byte_arrays import find_byte_arrays
from malsight.containers.text.digit_runs import find_digit_runs
from malsight.containers.text.escapes import UnescapedText
from malsight.containers.text.regions import TextRegion
from malsight.containers.text.strings import LongStrings
from malsight.containers.text.transfer_encodings import (
    find_percent_encoded_files,
    find_quoted_printable_parts,
    find_uuencoded_files,
)
from malsight.errors import SampleError

_ASCII_HIGH_BYTES = bytes(MIN_FILE_SIZE)


def find_encoded_files(
    data: bytes, region: TextRegion
) -> Iterator[tuple[int, bytes | SampleError]]:
    """Decode everything in a region that may be a file. Most of it is no program.

    Args:
        data: The bytes of `region.span`.
        region: Where the text is, and which encodings it has.

    Yields:
        Each candidate's offset in the file, and its bytes or an error.
    """
    if region.has_ascii:
        for offset, content in _search_strings(data):
            yield region.span.start + offset, content
    if not region.has_utf16:
        return
    # Big-endian text that is read one byte later is little-endian, as far as it is ASCII.
    for alignment in (0, 1):
        if _ASCII_HIGH_BYTES not in data[alignment + 1 :: 2]:
            continue
        for offset, content in _search_strings(_convert_utf16(data, alignment)):
            yield region.span.start + alignment + 2 * offset, content


def _convert_utf16(data: bytes, alignment: int) -> bytes:
    """Convert UTF-16LE from offset `alignment` on to ASCII, with `?` for other characters."""
    size = len(data) - alignment
    code_units = memoryview(data)[alignment : len(data) - size % 2]
    text = str(code_units, "utf-16-le", "surrogatepass").encode("ascii", "replace")
    return text + data[-1:] if size % 2 else text


def _search_strings(data: bytes) -> Iterator[tuple[int, bytes | SampleError]]:
    strings = LongStrings(data)
    for offset, content in _search_ascii(strings.data) if strings.data else ():
        yield strings.get_original_offset(offset), content


def _search_ascii(text: bytes) -> Iterator[tuple[int, bytes | SampleError]]:
    for search in (find_uuencoded_files, find_quoted_printable_parts, find_percent_encoded_files):
        for offset, content in search(text):
            if isinstance(content, SampleError) or len(content) >= MIN_FILE_SIZE:
                yield offset, content
    unescaped = UnescapedText(text)
    for search in (find_digit_runs, find_byte_arrays):
        for offset, content in search(unescaped.data):
            if len(content) >= MIN_FILE_SIZE:
                yield unescaped.get_original_offset(offset), content
