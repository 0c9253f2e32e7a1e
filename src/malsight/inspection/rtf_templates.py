"""Reads the template that an RTF document attaches."""

import re
from collections.abc import Iterator
from itertools import pairwise

# An escaped backslash and binary data are matched so that neither is taken for a control word.
_TEMPLATE_START = re.compile(
    rb"\\(?:\\|bin0*(?P<binary>\d{1,10}) ?|(?P<template>template)(?![a-z]))"
)
_TOKEN = re.compile(
    rb"""
    (?P<text>[^\\{}\r\n]++) | (?P<group_start>\{) | (?P<group_end>\}) | \\(?P<literal>[\\{}])
    | \\'(?P<byte>[0-9a-fA-F]{2}) | \\u(?P<code_point>-?\d{1,10})[ ]? | \\uc(?P<skip>\d{1,10})[ ]?
    | (?P<ignorable>\\\*) | \\[a-zA-Z]++(?:-?\d++)?[ ]? | \\.? | [\r\n]++
    """,
    re.DOTALL | re.VERBOSE,
)


def iter_template_paths(data: bytes) -> Iterator[str]:
    """Decode each `\\template` destination.

    Args:
        data: The document.

    Yields:
        Each path. The document's `\\uc` setting is not tracked, so each is given both with and
        without a fallback character after each `\\u`.
    """
    for start, stop in pairwise([*_iter_template_offsets(data), len(data)]):
        for fallback_length in (0, 1):
            yield _decode_destination(data[start:stop], fallback_length)


def _iter_template_offsets(data: bytes) -> Iterator[int]:
    offset = 0
    while control_word := _TEMPLATE_START.search(data, offset):
        offset = control_word.end() + int(control_word["binary"] or 0)
        if control_word["template"]:
            yield offset


def _decode_destination(data: bytes, fallback_length: int) -> str:
    """Return the text up to the end of the group that `data` starts in."""
    texts = []
    skip_count = 0
    for token in _iter_visible_tokens(data):
        if token["skip"]:
            fallback_length = int(token["skip"])
        elif token["code_point"]:
            texts.append(chr(int(token["code_point"]) & 0xFFFF))
            skip_count = fallback_length
        else:
            text = _decode_text(token)
            texts.append(text[skip_count:])
            skip_count = max(skip_count - len(text), 0)
    return "".join(texts)


def _iter_visible_tokens(data: bytes) -> Iterator[re.Match[bytes]]:
    """Yield a group's tokens. An inner group that starts with `\\*` is skipped."""
    depth = 0
    ignored_depth = 0
    for token in _TOKEN.finditer(data):
        if token["group_start"]:
            depth += 1
        elif token["group_end"]:
            depth -= 1
        elif token["ignorable"]:
            ignored_depth = ignored_depth or depth
        if depth < ignored_depth:
            ignored_depth = 0
        if not ignored_depth:
            yield token
        if depth < 0:
            return


def _decode_text(token: re.Match[bytes]) -> str:
    if token["byte"]:
        return chr(int(token["byte"], 16))
    return (token["text"] or token["literal"] or b"").decode("latin-1")
