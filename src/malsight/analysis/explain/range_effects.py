"""Describes the byte ranges that raised a score."""

import re
from dataclasses import dataclass

from malsight.analysis.explain.attribution import Attribution
from malsight.parsers.annotations import list_annotations
from malsight.parsers.entropy import compute_entropy, compute_histogram
from malsight.parsers.regions import FileRegion, describe_location
from malsight.text import format_list

_STRING_PATTERN = re.compile(rb"[ -~]{5,}|(?:[ -~]\0){5,}")
_MAX_STRING_COUNT = 5
_MAX_STRING_LENGTH = 60
_MAX_SEARCH_SIZE = 1 << 16
_MAX_ANNOTATION_COUNT = 3


@dataclass(frozen=True)
class RangeEffect:
    """A byte range that raised the score.

    Attributes:
        offset: The file offset of its first byte.
        length: Its length in bytes.
        effect: The log-odds that the score loses when these bytes are zeroed.
        place: The header field that contains it, or else the regions that it overlaps.
        entropy: The entropy of its bytes, in bits per byte.
        strings: Its longest printable strings.
        holds: The libraries, functions or resources that it overlaps.
    """

    offset: int
    length: int
    effect: float
    place: str
    entropy: float
    strings: list[str]
    holds: str


def list_range_effects(
    attribution: Attribution, regions: list[FileRegion], max_count: int
) -> list[RangeEffect]:
    """Describe the byte ranges that raised the score most.

    Args:
        attribution: The attribution of a sample's score.
        regions: The regions that cover the sample.
        max_count: The maximum number of ranges.

    Returns:
        The ranges, strongest first.
    """
    sample = attribution.sample
    header_fields = sample.metadata.layout.list_header_fields()
    annotations = list_annotations(sample.metadata)
    range_effects = []
    for span, effect in attribution.rank_ranges(max_count):
        data = sample.unpadded[span.start : span.stop]
        range_effects.append(
            RangeEffect(
                offset=span.start,
                length=len(span),
                effect=effect,
                place=describe_location(span, regions, header_fields),
                entropy=compute_entropy(compute_histogram(data)),
                strings=_extract_longest_strings(data),
                holds=_format_overlapping_annotations(span, annotations),
            )
        )
    return range_effects


def _format_overlapping_annotations(span: range, annotations: list[FileRegion]) -> str:
    names = [name for name, start, stop in annotations if start < span.stop and span.start < stop]
    return format_list(dict.fromkeys(names), _MAX_ANNOTATION_COUNT)


def _extract_longest_strings(data: memoryview) -> list[str]:
    """Return the longest distinct ASCII and UTF-16 strings, in file order."""
    matches = _STRING_PATTERN.findall(data[:_MAX_SEARCH_SIZE])
    strings = dict.fromkeys(match.replace(b"\0", b"").decode() for match in matches)
    longest_strings = sorted(strings, key=len, reverse=True)[:_MAX_STRING_COUNT]
    return [string[:_MAX_STRING_LENGTH] for string in strings if string in longest_strings]
