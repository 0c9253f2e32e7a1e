"""Finds JavaScript and launch actions in every object of every revision of a PDF.

Viewers disagree on which objects a damaged file has. So an object counts if either the
cross-reference table or a reading from start to end finds it, whether or not anything refers to it.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise

from malsight.containers.container import ExtractionContext
from malsight.containers.pdf_document import IntegerIndex, PdfDocument
from malsight.containers.pdf_syntax import StreamLocation, scan_structure
from malsight.containers.source import MemorySource
from malsight.errors import OversizeError, SampleError, UnopenedError
from malsight.inspection.pdf_objects import (
    INTEGER,
    STRING,
    ObjectLexer,
    compile_name_pattern,
    skip_object_header,
)
from malsight.inspection.xml_elements import iter_elements

# Most documents have none of these names, and need no parsing.
_ACTION_NAME = compile_name_pattern("JavaScript", "JS", "Launch")
_FORM_KEY = compile_name_pattern("XFA")
_FIRST_KEY = compile_name_pattern("First")
_OBJECT_KEYWORD = re.compile(rb"obj(?<![A-Za-z]obj)|trailer")
_TABLE_ENTRY = re.compile(rb"\d{1,18}")
_FLAGS_BY_ACTION = {b"/JavaScript": "pdf_javascript", b"/Launch": "pdf_launch"}
_ACTION_KEYS = (b"/S", b"/JS")


def find_pdf_flags(data: bytes, context: ExtractionContext) -> Iterator[str]:
    """Examine a PDF.

    Args:
        data: The document.
        context: The passwords and the limits.

    Yields:
        Each flag, possibly more than once.

    Raises:
        SampleError: No password decrypts the document, or it exceeds a limit.
        ValueError: The XML of its form is malformed.
    """
    has_action_name = _ACTION_NAME.search(data) is not None
    if not (has_action_name or _FIRST_KEY.search(data) or _FORM_KEY.search(data)):
        return
    structure = scan_structure(MemorySource(data), IntegerIndex(data).get_values)
    locations = [element for element in structure if isinstance(element, StreamLocation)]
    object_streams = [location for location in locations if _is_object_stream(data, location)]
    sequential_offsets = set(_iter_object_offsets(data, locations)) if has_action_name else set()
    # Names are not encrypted, so these flags do not depend on a password.
    yield from _search_objects(data, sequential_offsets)
    document = PdfDocument(data, context)
    if has_action_name:
        offsets = {skip_object_header(data, offset) for _, offset in document.list_object_offsets()}
        yield from _search_objects(data, offsets - sequential_offsets)
    for location in object_streams:
        yield from _search_object_stream(document, location, context)
    if _has_hidden_object_stream(data, document, object_streams):
        yield "unopened"
    if _has_form_script(document):
        yield "pdf_javascript"


def _is_object_stream(data: bytes, location: StreamLocation) -> bool:
    """Some viewers do not require its `/Type`."""
    return _FIRST_KEY.search(data, location.dictionary.start, location.dictionary.stop) is not None


def _iter_object_offsets(data: bytes, locations: list[StreamLocation]) -> Iterator[int]:
    """Yield the offset after each `obj` and `trailer` that is not in a stream's data."""
    stream_starts = [location.data.start for location in locations]
    for keyword in _OBJECT_KEYWORD.finditer(data):
        index = bisect_right(stream_starts, keyword.start()) - 1
        if index < 0 or keyword.start() not in locations[index].data:
            yield keyword.end()


def _search_object_stream(
    document: PdfDocument, location: StreamLocation, context: ExtractionContext
) -> Iterator[str]:
    try:
        table, text = document.read_object_stream(location)
    except OversizeError, UnopenedError, LookupError, TypeError, ValueError:
        yield "unopened"
        return
    except SampleError:
        return  # extraction reports the damaged stream
    context.budget.record_usage(0, len(text))
    if _ACTION_NAME.search(text):
        yield from _search_objects(text, map(int, _TABLE_ENTRY.findall(table)[1::2]))


def _has_hidden_object_stream(
    data: bytes, document: PdfDocument, object_streams: list[StreamLocation]
) -> bool:
    """The cross-reference table can refer to an object stream in the data of another stream."""
    stream_numbers = document.list_object_streams()
    examined_offsets = {location.dictionary.start for location in object_streams}
    return any(
        number in stream_numbers and skip_object_header(data, offset) not in examined_offsets
        for number, offset in document.list_object_offsets()
    )


def _has_form_script(document: PdfDocument) -> bool:
    """A script of an XFA form is in FormCalc, unless its content type says otherwise."""
    return any(
        element.local_name == "script"
        and "javascript" in element.attributes.get("contentType", "").lower()
        for element in iter_elements(document.read_xfa_form().lstrip())
    )


def _search_objects(data: bytes, offsets: Iterable[int]) -> Iterator[str]:
    """Yield the flags of the actions (ISO 32000, 12.6) in the objects at `offsets`."""
    lexer = ObjectLexer(data)
    for offset in sorted(set(offsets)):
        tokens = lexer.iter_tokens(offset)
        first_token = next(tokens, b"")
        entries = {entry for entry in pairwise(tokens) if entry[0] in _ACTION_KEYS}
        for action, flag in _FLAGS_BY_ACTION.items():
            # An action's type may be a reference to an object that is only a name.
            if (b"/S", action) in entries or first_token == action:
                yield flag
        # A font or an image may be named JS too, but it is no string, and is not in an action.
        # The integer is the start of a reference to the script.
        is_rendition_script = {(b"/S", b"/Rendition"), (b"/JS", INTEGER)} <= entries
        if is_rendition_script or (b"/JS", STRING) in entries:
            yield "pdf_javascript"
