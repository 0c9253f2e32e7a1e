"""CSV rows in which untrusted text stays text, whether a spreadsheet splits at `,` or at `;`."""

import re
from collections.abc import Iterable

_FORMULA_START = re.compile(r" *[=+\-@\t\r\n]")
# To a reader that splits at `;` or at tabs, only the first column's quotes open a field. In any
# other column, a separator or a line break starts a new cell, which must begin with neither a
# formula nor a quote.
_EXPOSED_CELL_START = re.compile(r'(?<=[;\t\r\n])(?= *(?:[=+\-@"]|\Z))')
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')


def format_csv_row(cells: Iterable[object]) -> str:
    """Format one row of comma-separated values.

    Floats are written as plain decimals, a list as its words with spaces between them, and None as
    an empty cell. An apostrophe is inserted wherever a spreadsheet could read text as a formula.

    Args:
        cells: The value of each column.

    Returns:
        The row, without a line terminator.
    """
    return ",".join(_format_cell(value, column) for column, value in enumerate(cells))


def _format_cell(value: object, column: int) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        from decimal import Decimal

        return format(Decimal(str(value)), "f")
    if isinstance(value, list):
        value = " ".join(value)
    text = _escape_formulas(value, column) if isinstance(value, str) else str(value)
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text


def _escape_formulas(text: str, column: int) -> str:
    if _FORMULA_START.match(text):
        text = f"'{text}"
    if column > 0:
        text = _EXPOSED_CELL_START.sub("'", text)
    return text
