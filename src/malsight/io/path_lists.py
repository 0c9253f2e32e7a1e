"""Reads the list of paths that `--files-from` names."""

import os
import re
from collections.abc import Iterator
from itertools import islice, repeat
from typing import IO

from malsight.errors import MalsightError
from malsight.io.decoding import decode_text, read_limited

MAX_LIST_SIZE = 256 << 20
_LINE = rb"[^\r\n]+"
_NUL_TERMINATED_NAME = rb"[^\0]+"


def read_path_list(file: IO[bytes], name: str) -> Iterator[str]:
    """Read a list that has one path a line, or terminates each path with NUL.

    `find` writes names as raw bytes, and editors write them as text, perhaps in quotes. So a line
    stands for the first of its interpretations that exists.

    Args:
        file: The open list.
        name: Its name, for error messages.

    Returns:
        An iterator over the paths.

    Raises:
        MalsightError: The file cannot be read or is not a list. That is checked before any path
            is returned: split at its NUL bytes, another file could name `/`.
    """
    try:
        data = read_limited(file, MAX_LIST_SIZE)
    except OSError as error:
        raise MalsightError(f"cannot read the list {name}: ", error) from error
    text = decode_text(data)
    if b"\0" not in data:
        raw_lines = _split_names(data, _LINE)
        decoded_lines = repeat(None) if text is None else _split_lines(text, data)
        return filter(None, map(_resolve_path, raw_lines, decoded_lines))
    if text is not None and "\0" not in text:  # UTF-16
        return filter(None, map(_resolve_path, _split_lines(text, b"")))
    if not _is_nul_terminated_list(data):
        raise MalsightError(
            f"{name} is not a list of paths: it has NUL bytes that end no name; save it as UTF-8"
        )
    return _split_names(data, _NUL_TERMINATED_NAME)


def _is_nul_terminated_list(data: bytes) -> bool:
    """Reject binary data, and UTF-16 without a byte order mark, which splits into characters."""
    if b"\0\0" in data:
        return False
    names = list(islice(_split_names(data, _NUL_TERMINATED_NAME), 100))
    characters = [name for name in names if len(name) == 1 and not os.path.isfile(name)]  # noqa: PTH113
    return len(characters) <= max(len(names) / 2, 1)


def _split_names(data: bytes, pattern: bytes) -> Iterator[str]:
    return (os.fsdecode(match[0]) for match in re.finditer(pattern, data))


def _split_lines(text: str, data: bytes) -> Iterator[str]:
    """Yield the lines of `text`, in step with those of `data`, whose first may be only a BOM."""
    if re.match(rb"\xef\xbb\xbf[\r\n]", data):
        yield ""
    for match in re.finditer(r"[^\r\n]+", text):
        yield match[0]


def _resolve_path(*decodings: str | None) -> str:
    """Return the first existing path among a line's decodings, with or without quotes."""
    literal = [line for line in decodings if line is not None]
    unquoted = [re.sub(r"""^(["'])(.*)\1$""", r"\2", line.strip()) for line in literal]
    candidates = dict.fromkeys([*literal, *unquoted])
    if len(candidates) == 1:
        return unquoted[-1]
    return next(filter(os.path.lexists, candidates), unquoted[-1])
