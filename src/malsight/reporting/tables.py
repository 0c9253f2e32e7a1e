"""A table of text, which the terminal, the pages and the exports each format."""

from collections.abc import Sequence
from typing import NamedTuple

NOT_MEASURABLE = "not measurable"


class Table(NamedTuple):
    """A title, a header and rows of text. A header of empty cells is not displayed."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def format_number(value: float | None, missing_text: str = NOT_MEASURABLE) -> str:
    """Format a count or a metric as a cell.

    Args:
        value: The number, or None.
        missing_text: The text for None.

    Returns:
        An integer with thousands separators, or a float with three decimals.
    """
    if value is None:
        return missing_text
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def build_notes_tables(title: str, notes: Sequence[str]) -> list[Table]:
    """Build a table with one sentence in each row.

    Args:
        title: The table's title.
        notes: The sentences.

    Returns:
        A list of that table, or an empty list if there are no notes.
    """
    if not notes:
        return []
    return [Table(title, [""], [[note] for note in notes])]
