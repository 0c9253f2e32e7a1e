"""Parses a column of dates. Unambiguous cells determine the format of cells like 02.04.2021."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import NamedTuple

from malsight.errors import DataError


class _NumericFormat(NamedTuple):
    """A date written as a count of units since an epoch."""

    minimum: float
    maximum: float
    epoch: date
    units_per_day: int


_UNAMBIGUOUS = ""
"""The name of the format of a cell that is compatible with every other format."""
_UNAMBIGUOUS_PATTERNS = (
    "%Y %m %d", "%Y %m", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%Y",
)  # fmt: skip
_ORDERED_PATTERNS = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}
_UNITS_PER_SECOND = {"seconds": 1, "ms": 10**3, "µs": 10**6, "ns": 10**9}
_NUMERIC_FORMATS = {
    "spreadsheet serial number": _NumericFormat(29_000, 73_000, date(1899, 12, 30), 1),
    **{
        f"Unix {unit}": _NumericFormat(3e8 * scale, 4.2e9 * scale, date(1970, 1, 1), 86_400 * scale)
        for unit, scale in _UNITS_PER_SECOND.items()
    },
}


def parse_dates(cells: Sequence[str], format_location: Callable[[int], str]) -> list[date | None]:
    """Parse a column of dates that share one format.

    Args:
        cells: The column's cells.
        format_location: Returns the location of the cell at an index, for error messages.

    Returns:
        The date of each cell, or None for an empty cell.

    Raises:
        DataError: A cell is not a date, is ambiguous, or conflicts with another's format.
    """

    def build_error(cell: str, problem: str) -> DataError:
        location = format_location(cells.index(cell))
        return DataError(
            f"{location}: the date '{cell}' {problem}; use ISO dates, as in 2021-04-03"
        )

    candidates = {cell: _parse_candidates(cell) for cell in dict.fromkeys(cells) if cell}
    formats = {*_ORDERED_PATTERNS, *_NUMERIC_FORMATS}
    deciding_cell = ""
    for cell, dates_by_format in candidates.items():
        if not dates_by_format:
            raise build_error(cell, "cannot be read")
        if _UNAMBIGUOUS in dates_by_format or formats <= dates_by_format.keys():
            continue
        formats &= dates_by_format.keys()
        if not formats:
            raise build_error(cell, f"is in another format than '{deciding_cell}'")
        deciding_cell = cell

    formats.add(_UNAMBIGUOUS)
    dates = {}
    for cell, dates_by_format in candidates.items():
        possible_dates = {dates_by_format[name] for name in formats & dates_by_format.keys()}
        if len(possible_dates) > 1:
            raise build_error(cell, "could be read two ways")
        dates[cell] = possible_dates.pop()
    return [dates.get(cell) for cell in cells]


def _parse_candidates(cell: str) -> dict[str, date]:
    """Return the date that `cell` denotes in each format that it matches."""
    if re.fullmatch(r"\d{5,19}([.,]\d+)?", cell):
        return _parse_number(cell)
    with suppress(ValueError):
        return {_UNAMBIGUOUS: datetime.fromisoformat(cell).date()}
    without_time = re.sub(r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\w*|[ T]\d{1,2}:\d\d.*", "", cell)
    text = re.sub(r"[-/., ]+", " ", without_time).strip()
    if parsed_date := _parse_patterns(text, _UNAMBIGUOUS_PATTERNS):
        return {_UNAMBIGUOUS: parsed_date}

    candidates = {}
    for name, patterns in _ORDERED_PATTERNS.items():
        if parsed_date := _parse_patterns(text, patterns):
            candidates[name] = parsed_date
    # A leading two-digit year occurs only with zero padding: 21.4.3 is never 2021-04-03.
    if not re.fullmatch(r"\d\d[-/]\d\d[-/]\d\d", cell):
        candidates.pop("year first", None)
    return candidates


def _parse_number(cell: str) -> dict[str, date]:
    number = float(cell.replace(",", "."))
    for name, (minimum, maximum, epoch, units_per_day) in _NUMERIC_FORMATS.items():
        if minimum <= number <= maximum:
            return {name: epoch + timedelta(number // units_per_day)}
    if match := re.fullmatch(r"((?:19|20)\d\d)(\d\d)(\d\d)?(\d{6})?", cell):
        with suppress(ValueError):
            return {_UNAMBIGUOUS: date(int(match[1]), int(match[2]), int(match[3] or 1))}
    return {}


def _parse_patterns(text: str, patterns: Sequence[str]) -> date | None:
    for pattern in patterns:
        with suppress(ValueError):
            return datetime.strptime(text, pattern).date()
    return None
