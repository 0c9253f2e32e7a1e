"""Reduces binary data to its long strings, so that the searches of text skip the rest."""

import io
import re
from array import array
from bisect import bisect_right

from malsight.containers.text import MIN_FILE_SIZE

_IS_NONZERO = b"\0" + b"\1" * 255
_SHORTEST_STRING_MASK = b"\1" * (MIN_FILE_SIZE * 4 // 3)
# A symbol of C, C++ or Rust. Libraries have tens of thousands that look like URL-safe base64.
_SYMBOL = re.compile(rb"(?:_{1,2}[ZR][\w.$]*+|(?=[A-Za-z0-9]*+_)\w{1,1024}+)\0")


class LongStrings:
    """The NUL-terminated strings of some data that may encode a file.

    Attributes:
        data: Those strings, each with its NUL. It is the original object if that has no NUL.
    """

    def __init__(self, original: bytes) -> None:
        self.data = original
        self._original_starts = array("q", [0])
        self._starts = array("q", [0])
        if 0 in original:
            self.data = self._collect_strings(original)

    def get_original_offset(self, offset: int) -> int:
        """Map an offset in `data` to the original data.

        Args:
            offset: An index into `data`.

        Returns:
            The offset of the same byte in the original data.
        """
        index = bisect_right(self._starts, offset) - 1
        return self._original_starts[index] + offset - self._starts[index]

    def _collect_strings(self, original: bytes) -> bytes:
        mask = original.translate(_IS_NONZERO)
        output = io.BytesIO()
        stop = 0
        while (start := mask.find(_SHORTEST_STRING_MASK, stop)) >= 0:
            nul_offset = mask.find(0, start)
            stop = len(mask) if nul_offset < 0 else nul_offset + 1
            if not _SYMBOL.match(original, start):
                self._original_starts.append(start)
                self._starts.append(output.tell())
                output.write(memoryview(original)[start:stop])
        return output.getvalue()
