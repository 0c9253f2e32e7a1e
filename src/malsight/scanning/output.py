"""Formats results as text, JSON Lines or CSV."""

import json

from malsight.io.csv_rows import format_csv_row
from malsight.result import CONTENT_FLAGS, FIELDS, Result
from malsight.text import escape_unprintable

CSV_HEADER = format_csv_row(FIELDS)
_ANSI_STYLES = {"malicious": "1;31", "classified": "35", "error": "33", "unsupported": "2"}


def format_text_line(result: Result, color: bool = False) -> str:
    """Format a result for a terminal.

    Args:
        result: The result.
        color: Whether to color the verdict.

    Returns:
        One line with the verdict, the score, the path, and any family, content flags and reason.
    """
    verdict = f"{result.verdict:<11}"
    if color and result.verdict in _ANSI_STYLES:
        verdict = f"\x1b[{_ANSI_STYLES[result.verdict]}m{verdict}\x1b[0m"
    score = "" if result.score is None else f"{result.score:.3f}"
    family = f"  family {result.family} ({result.family_score:.2f})" if result.family else ""
    content_flags = [flag for flag in result.flags if flag in CONTENT_FLAGS]
    flags = f"  [{' '.join(content_flags)}]" if content_flags else ""
    reason = f"  ({result.reason})" if result.reason else ""
    return f"{verdict} {score:>5}  {escape_unprintable(result.path + family + flags + reason)}"


def format_json_line(result: Result) -> str:
    """Format a result as JSON.

    Args:
        result: The result.

    Returns:
        One line of ASCII. A path's bytes that are not UTF-8 are lone surrogates.
    """
    return json.dumps(result.to_dict())


def format_csv_line(result: Result) -> str:
    """Format a result as CSV.

    Args:
        result: The result.

    Returns:
        One row, with the columns of `CSV_HEADER` and no line terminator.
    """
    return format_csv_row(result.to_dict().values())
