"""Reads the names in a PDF's objects (ISO 32000, 7.2 and 7.3), without building the objects."""

import re
from collections.abc import Iterator

from malsight.errors import UnopenedError

STRING = b"("
INTEGER = b"0"

_SPACE = rb"(?:[\0\t\n\f\r ]|%[^\r\n]*+)"
_REGULAR = rb"[^\0\t\n\f\r ()<>\[\]{}/%]"
_TOKEN = re.compile(
    rb"%(space)b*+(?:(?P<name>/%(regular)b*+)|(?P<open><<|\[)|(?P<close>>>|\])|(?P<string>\()"
    rb"|(?P<hex><[^<>]*+>?)|(?P<integer>\+?\d++)|%(regular)b++|.|\Z)"
    % {b"space": _SPACE, b"regular": _REGULAR},
    re.DOTALL,
)
_STRING_DELIMITER = re.compile(rb"\\.|[()]", re.DOTALL)
_NAME_ESCAPE = re.compile(rb"#([0-9a-fA-F]{2})")
_OBJECT_HEADER = re.compile(rb"%(space)b*+\d++%(space)b++\d++%(space)b*+obj" % {b"space": _SPACE})
_MAX_READ_RATIO = 8


def compile_name_pattern(*names: str) -> re.Pattern[bytes]:
    """Compile a pattern for names, in which any character may be written as `#` and its code.

    Args:
        names: The names, without their slash.

    Returns:
        The pattern. It also matches within strings and streams.
    """
    spellings = ("".join(f"(?:{char}|#(?i:{ord(char):x}))" for char in name) for name in names)
    return re.compile(rb"/(?:%b)(?!%b)" % ("|".join(spellings).encode(), _REGULAR))


def skip_object_header(data: bytes, offset: int) -> int:
    """Find an indirect object's value.

    Args:
        data: The document.
        offset: The object's offset in the cross-reference table.

    Returns:
        The offset after `1 0 obj`, or `offset` if no such header is there.
    """
    header = _OBJECT_HEADER.match(data, offset, offset + 1024)
    return header.end() if header else offset


class ObjectLexer:
    """Reads objects at any offsets. They may overlap, so the total work is limited.

    Args:
        data: A document, or the text of an object stream.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._remaining_bytes = _MAX_READ_RATIO * len(data) + (1 << 16)

    def iter_tokens(self, offset: int) -> Iterator[bytes]:
        """Read one object.

        Args:
            offset: The offset of its value.

        Yields:
            Each unescaped name with its slash, `STRING`, `INTEGER`, or no bytes for any other
            token.

        Raises:
            UnopenedError: The objects overlap too much.
        """
        depth = 0
        while token := _TOKEN.match(self._data, offset):
            kind = token.lastgroup
            stop = self._skip_string(token.end()) if kind == "string" else token.end()
            self._remaining_bytes -= stop - offset
            if self._remaining_bytes < 0:
                raise UnopenedError(f"its objects overlap more than {_MAX_READ_RATIO} times")
            offset = stop
            yield _get_token_value(token)
            if kind == "open":
                depth += 1
            elif kind == "close":
                depth -= 1
            if depth <= 0 or offset == len(self._data):
                return

    def _skip_string(self, offset: int) -> int:
        depth = 1
        for delimiter in _STRING_DELIMITER.finditer(self._data, offset):
            if delimiter[0] == b"(":
                depth += 1
            elif delimiter[0] == b")":
                depth -= 1
            if not depth:
                return delimiter.end()
        return len(self._data)


def _get_token_value(token: re.Match[bytes]) -> bytes:
    match token.lastgroup:
        case "name" if b"#" in token["name"]:
            return _NAME_ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), token["name"])
        case "name":
            return token["name"]
        case "string" | "hex":
            return STRING
        case "integer":
            return INTEGER
    return b""
