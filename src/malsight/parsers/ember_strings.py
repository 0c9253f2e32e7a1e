"""The `strings` field of an EMBER2024 record: statistics of a file's printable strings."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from malsight.arrays import Ints
from malsight.parsers.byte_statistics import KEYWORDS, compute_string_statistics
from malsight.parsers.entropy import compute_histogram

PRINTABLE_BYTES = range(0x20, 0x80)

_MIN_STRING_LENGTH = 5
_CHUNK_SIZE = 1 << 22
_STRING = re.compile(rb"[\x20-\x7f]{%d,}" % _MIN_STRING_LENGTH)
_NON_PRINTABLE = re.compile(rb"[^\x20-\x7f]")
_HEX = rb"[0-9A-Fa-f]"
_OCTET = rb"(?:25[0-5]|2[0-4]\d|[01]?\d\d?)"


class _StringPattern(NamedTuple):
    """A pattern that is more than a keyword.

    Attributes:
        description: What it finds.
        expression: The pattern, where `trigger` alone does not decide.
        trigger: Matches in each string that `expression` matches in. It starts with a literal or
            a character set, so that `re` finds it quickly.
        lowercase: Whether it is searched for in the lower-cased text.
    """

    description: str
    trigger: bytes
    expression: bytes = b""
    lowercase: bool = False


def _create_literal_pattern(text: str, lowercase: bool = False) -> _StringPattern:
    return _StringPattern(f"'{text}'", re.escape(text.encode()), lowercase=lowercase)


# These match what EMBER2024's patterns match, including their misspellings.
_PATTERNS = {
    "url": _StringPattern("a URL", rb"://", rb"\b(?:https?|ftp)://[\w\-.~:?#[\]@!$&'()*+,;=]"),
    "ipv4_addr": _StringPattern(
        "an IPv4 address", rb"\.\d{1,3}\.\d{1,3}\.\d", rb"\b(?:%b\.){3}%b\b" % (_OCTET, _OCTET)
    ),
    "ipv6_addr": _StringPattern(
        "an IPv6 address",
        rb":(?:(?<=%b:):\w|%b{1,4}:%b)" % (_HEX, _HEX, _HEX),
        rb"\b(?:(?:H:){7}H|(?:H:){1,7}:|(?::H){2,7})\b".replace(b"H", _HEX + b"{1,4}"),
    ),
    "mac_addr": _StringPattern(
        "a MAC address",
        rb"[:-](?:%b{2}[:-]){4}" % _HEX,
        rb"\b(?:%b{2}[:-]){5}%b{2}\b" % (_HEX, _HEX),
    ),
    "btc_wallet": _StringPattern("a Bitcoin address", rb"[13][a-km-zA-HJ-NP-Z1-9]{25}"),
    "file_path": _StringPattern("'C:/'", rb"C:/", rb"\bC:/"),
    "registry_key": _StringPattern(
        "'HKCU', 'KHEY_' or 'KHLM'", rb"K(?:HEY_|HLM|CU)", rb"\b(?:KHEY_|KHLM|HKCU)"
    ),
    "base64string": _StringPattern(
        "the Base64 alphabet, with '/' right after '9'",
        rb"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
    ),
    ".click(": _StringPattern("'click' after any character", rb"click(?<=[^\0]click)", b"", True),
    "onlick": _create_literal_pattern("onclick", lowercase=True),
    "dos_msg": _create_literal_pattern("!This program "),
    "Invoke-Expression": _create_literal_pattern("Invoke-Expression"),
    "Invoke-Command": _create_literal_pattern("Invoke-Command"),
    "Start-process": _create_literal_pattern("Start-process"),
}
# EMBER2024's `email_addr` has the pattern of a MAC address.
_ALIASES = {"email_addr": "mac_addr"}
# Each consumes the rest of the string, so that a string is counted once.
_TRIGGERS = {key: re.compile(pattern.trigger + rb"[^\0]*") for key, pattern in _PATTERNS.items()}
_EXPRESSIONS = {key: re.compile(pattern.expression) for key, pattern in _PATTERNS.items()}

PATTERN_DESCRIPTIONS = dict(
    sorted(
        [
            *((key, f"'{keyword}'") for key, keyword in KEYWORDS.items()),
            *((key, pattern.description) for key, pattern in _PATTERNS.items()),
            *((alias, _PATTERNS[key].description) for alias, key in _ALIASES.items()),
        ]
    )
)
"""What each key of `string_counts` counts, in the order of the feature vector."""


class EmberStrings(NamedTuple):
    """Statistics of the runs of five or more printable characters in a file.

    Attributes:
        string_count: The number of strings.
        character_counts: The occurrences in them of each of `PRINTABLE_BYTES`.
        pattern_counts: For each key of `PATTERN_DESCRIPTIONS`, the number of strings that match.
    """

    string_count: int
    character_counts: Ints
    pattern_counts: Counter[str]


def compute_ember_strings(data: bytes) -> EmberStrings:
    """Compute the statistics of a file's strings.

    Args:
        data: A whole file.

    Returns:
        The statistics.
    """
    byte_counts = np.zeros(256, np.intp)
    pattern_counts = Counter[str]()
    for chunk in _iter_chunks(data):
        text = _join_strings(chunk)
        byte_counts += compute_histogram(memoryview(text))
        pattern_counts.update(_count_patterns(text))
    character_counts = byte_counts[PRINTABLE_BYTES.start : PRINTABLE_BYTES.stop]
    return EmberStrings(int(byte_counts[0]), character_counts, pattern_counts)


def find_pattern_spans(data: bytes, max_count: int) -> dict[str, list[range]]:
    """Find the strings that `compute_ember_strings` counts for each pattern.

    Args:
        data: A whole file.
        max_count: The largest number of strings to return for one pattern.

    Returns:
        The byte ranges of the first strings, for each key that has any.
    """
    spans: dict[str, list[range]] = {}
    strings = [range(*match.span()) for match in _STRING.finditer(data)]
    pending = [strings]
    # Bisection lets the counting code decide which strings match, without a call for each one.
    while pending:
        batch = pending.pop()
        counts = _count_patterns(b"".join([data[span.start : span.stop] + b"\0" for span in batch]))
        keys = [key for key in +counts if len(spans.get(key, ())) < max_count]
        if keys and len(batch) > 1:
            pending += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            continue
        for key in keys:
            spans.setdefault(key, []).extend(batch)
    return spans


def _iter_chunks(data: bytes) -> Iterator[memoryview]:
    """Yield chunks that end between two strings."""
    start = 0
    while start < len(data):
        boundary = _NON_PRINTABLE.search(data, start + _CHUNK_SIZE)
        stop = boundary.end() if boundary else len(data)
        yield memoryview(data)[start:stop]
        start = stop


def _join_strings(chunk: memoryview) -> bytes:
    """Return only the strings of `chunk`, each followed by a zero byte."""
    values = np.zeros(len(chunk) + 2 * _MIN_STRING_LENGTH, np.uint8)
    values[_MIN_STRING_LENGTH:-_MIN_STRING_LENGTH] = chunk
    is_printable = values.view(np.int8) >= PRINTABLE_BYTES.start
    # A string starts where five bytes are printable. Its last four bytes and one terminator
    # follow the last such offset.
    starts_run = is_printable[:-1] & is_printable[1:]
    starts_run = starts_run[:-2] & starts_run[2:]
    starts_run = starts_run[:-1] & is_printable[4:]
    is_kept = starts_run[:-1] | starts_run[1:]
    is_kept = is_kept[:-4] | is_kept[2:-2] | is_kept[4:]
    values *= is_printable
    return values[5 : 5 + len(is_kept)][is_kept].tobytes()


def _count_patterns(text: bytes) -> Counter[str]:
    """Count the strings that match each pattern. Each string in `text` ends with a zero byte."""
    counts = Counter(compute_string_statistics(text).keyword_counts)
    lowercase_text = text.lower()
    for key, pattern in _PATTERNS.items():
        matches = _TRIGGERS[key].finditer(lowercase_text if pattern.lowercase else text)
        for match in matches:
            string_start = text.rfind(0, 0, match.start()) + 1
            if _EXPRESSIONS[key].search(text, string_start, match.end()):
                counts[key] += 1
    for alias, key in _ALIASES.items():
        counts[alias] = counts[key]
    return counts
