"""Decodes the escapes that JSON, XML and URLs apply to the text that they transport."""

import html
import io
import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from urllib.parse import unquote_to_bytes

_WINDOW_SIZE = 32 << 10
_MAX_ESCAPE_LENGTH = 32
_ESCAPE = re.compile(
    rb"""(
        \\(?:[/nrt"\\]|u00[0-7][0-9A-Fa-f])
        | &(?:\#[0-9]{1,10}|\#[xX][0-9A-Fa-f]{1,10}|amp|apos|equals|gt|lt|plus|quot|sol);
        | %[0-7][0-9A-Fa-f]
    )""",
    re.VERBOSE,
)
_ESCAPE_START = re.compile(rb"(?<!\\)\\|[&%]")


class UnescapedText:
    """A text with its escapes decoded once, and the mapping back to the original offsets.

    Attributes:
        data: The decoded text. It is the original object if there is no escape.
    """

    def __init__(self, original: bytes) -> None:
        self.data = original
        self._original = original
        self._windows: list[range] = []
        self._decoded_starts: list[int] = []
        self._cached_window: range | None = None
        self._original_offsets: list[int] = []
        self._decoded_offsets: list[int] = []
        # `in` uses memchr, which is many times faster than the pattern.
        if any(prefix in original for prefix in b"\\&%") and _ESCAPE.search(original):
            self.data = self._decode_windows()

    def get_original_offset(self, offset: int) -> int:
        """Map an offset in `data` to the original text.

        Args:
            offset: An index into `data`. Ascending offsets take linear time in total.

        Returns:
            The offset of that character, or of its escape, in the original text.
        """
        if not self._windows:
            return offset
        window_index = bisect_right(self._decoded_starts, offset) - 1
        window = self._windows[window_index]
        if window != self._cached_window:
            self._cached_window = window
            tokens = self._split_window(window)
            decoded_start = self._decoded_starts[window_index]
            self._original_offsets = list(accumulate(map(len, tokens), initial=window.start))
            decoded_lengths = map(len, _decode_tokens(tokens))
            self._decoded_offsets = list(accumulate(decoded_lengths, initial=decoded_start))
        token_index = bisect_right(self._decoded_offsets, offset) - 1
        return self._original_offsets[token_index] + offset - self._decoded_offsets[token_index]

    def _decode_windows(self) -> bytes:
        output = io.BytesIO()
        for window in _iterate_windows(self._original):
            self._windows.append(window)
            self._decoded_starts.append(output.tell())
            output.write(b"".join(_decode_tokens(self._split_window(window))))
        return output.getvalue()

    def _split_window(self, window: range) -> list[bytes]:
        """Return literal text at the even indices, and escapes at the odd ones."""
        return _ESCAPE.split(self._original[window.start : window.stop])


def _iterate_windows(text: bytes) -> Iterator[range]:
    """Divide `text` into windows whose boundaries split no escape."""
    start = 0
    while start < len(text):
        stop = start + _WINDOW_SIZE + _MAX_ESCAPE_LENGTH
        if next_escape := _ESCAPE_START.search(text, start + _WINDOW_SIZE, stop):
            stop = next_escape.start()
        yield range(start, stop)
        start = stop


def _decode_tokens(tokens: list[bytes]) -> list[bytes]:
    decoded = tokens.copy()
    decoded[1::2] = map(_decode_escape, tokens[1::2])
    return decoded


@lru_cache(maxsize=1024)
def _decode_escape(escape: bytes) -> bytes:
    if escape.startswith(b"%"):
        return unquote_to_bytes(escape)
    if escape.startswith(b"&"):
        return html.unescape(escape.decode()).encode()
    character: str = json.loads(b'"%b"' % escape)
    return character.encode()
