"""RTF: the embedded objects, which are written in hex after the control word `\\objdata`."""

import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from malsight.containers.container import (
    ContainerFormat,
    ExtractionContext,
    Member,
    create_magic_detector,
)
from malsight.containers.ole_objects import extract_ole1_object, find_ole1_native_data
from malsight.containers.source import Source
from malsight.errors import SampleError

MAX_OBJECT_DEPTH = 64
_OBJECT_START = re.compile(rb"\\objdata(?![a-zA-Z])")
_TOKEN = re.compile(
    rb"""
    (?P<text>[^\\{}]{1,65536}+)
    | (?P<group_start>\{)
    | (?P<group_end>\})
    | (?P<object_start>\\objdata(?![a-zA-Z]))
    | \\bin0*(?P<binary>\d{1,10})[ ]?
    | (?P<ignorable>\\\*)
    | \\[a-zA-Z]++(?:-?\d++)?[ ]? | \\'.. | \\.?
    """,
    re.DOTALL | re.VERBOSE,
)
_NOT_HEX = bytes(set(range(256)) - set(b"0123456789abcdefABCDEF"))


@dataclass(slots=True)
class _ObjectData:
    """The hex digits of one `\\objdata` destination.

    Attributes:
        start: The offset of the control word.
        digits: The digits so far.
        depth: The number of open groups within the destination.
        ignored_depth: The depth of the open group that starts with `\\*`, or 0 if there is none.
    """

    start: int
    digits: bytearray = field(default_factory=bytearray)
    depth: int = 0
    ignored_depth: int = 0

    def append_text(self, text: bytes) -> None:
        """Add the hex digits in `text`. Word skips all other characters."""
        if not self.ignored_depth:
            self.digits += text.translate(None, _NOT_HEX)

    def close_group(self) -> None:
        """Leave the innermost group."""
        self.depth -= 1
        if self.depth < self.ignored_depth:
            self.ignored_depth = 0

    def decode_digits(self, max_digit_count: int | None = None) -> bytes:
        """Return the bytes of the first `max_digit_count` digits, or of all digits."""
        digits = memoryview(self.digits)[:max_digit_count]
        return binascii.a2b_hex(digits[: len(digits) - len(digits) % 2])

    def has_header(self) -> bool:
        """Return whether the data starts with the header of an OLE 1 object."""
        return find_ole1_native_data(self.decode_digits(4096)) is not None


class _ObjectParser:
    """Reads one `\\objdata` destination, and those that are nested in it."""

    def __init__(self, data: bytes, start: re.Match[bytes]) -> None:
        self.offset = start.end()
        self._data = data
        self._stack = [_ObjectData(start.start())]

    def parse_objects(self) -> Iterator[_ObjectData]:
        """Yield each object when its group ends. Raise `SampleError` past `MAX_OBJECT_DEPTH`."""
        while self._stack:
            token = _TOKEN.match(self._data, self.offset)
            if token:
                self.offset = token.end()
                self._handle_token(token)
            if token is None or self._stack[-1].depth < 0:
                yield from self._close_object()

    def _handle_token(self, token: re.Match[bytes]) -> None:
        current = self._stack[-1]
        match token.lastgroup:
            case "text":
                current.append_text(token[0])
            case "binary":
                self.offset = min(token.end() + int(token["binary"]), len(self._data))
                current.append_text(binascii.b2a_hex(self._data[token.end() : self.offset]))
            case "group_start":
                current.depth += 1
            case "group_end":
                current.close_group()
            case "ignorable":
                current.ignored_depth = current.ignored_depth or current.depth
            case "object_start":
                if len(self._stack) == MAX_OBJECT_DEPTH:
                    raise SampleError(f"objects nested deeper than the limit of {MAX_OBJECT_DEPTH}")
                self._stack.append(_ObjectData(token.start()))

    def _close_object(self) -> Iterator[_ObjectData]:
        """Yield the innermost object, unless it only continues the data of the one around it."""
        inner = self._stack.pop()
        outer = self._stack[-1] if self._stack else None
        if outer and outer.has_header() and not inner.has_header():
            outer.digits += inner.digits
        elif inner.digits:
            yield inner
        if outer is None:
            return
        outer.close_group()
        if outer.depth < 0:  # both control words were in the group that has ended
            yield from self._close_object()


def _extract_objects(source: Source, context: ExtractionContext) -> Iterator[Member]:
    data = source.read_all()
    offset = 0
    while start := _OBJECT_START.search(data, offset):
        parser = _ObjectParser(data, start)
        for object_data in parser.parse_objects():
            name = context.assign_name(f"0x{object_data.start:X}")
            yield from extract_ole1_object(object_data.decode_digits(), name, context)
        offset = parser.offset
        source.mark_covered(start.start(), offset)


# Word requires only these four characters of `{\rtf1`.
RTF = ContainerFormat("RTF", create_magic_detector(b"{\\rt"), _extract_objects, is_archive=False)
