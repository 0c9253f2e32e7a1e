"""Formats a table as CSV or LaTeX."""

import re
from collections.abc import Sequence

from malsight.io.csv_rows import format_csv_row
from malsight.reporting.tables import Table
from malsight.text import escape_unprintable

_NEGATIVE_DECIMAL = re.compile(r"-\d+\.\d+")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "<": "$<$",
        ">": "$>$",
        "|": "$|$",
        "[": "{[}",
        "*": "{*}",
    }
)


def format_csv_table(table: Table) -> str:
    """Format a table as CSV in which no cell is a spreadsheet formula.

    Args:
        table: The table. A header of empty cells is omitted.

    Returns:
        The rows, each terminated by CRLF.
    """
    rows = list(table.rows)
    if any(table.header):
        rows.insert(0, table.header)
    return "".join(format_csv_row(map(_parse_cell, row)) + "\r\n" for row in rows)


def format_latex_table(table: Table) -> str:
    """Format a table as a LaTeX `tabular`, which requires the package booktabs.

    Args:
        table: The table. Its title becomes a comment, and a header of empty cells is omitted.

    Returns:
        The LaTeX source.
    """
    alignments = "l" + "r" * (len(table.header) - 1)
    lines = [f"% {_escape_latex(table.title)}", rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]
    if any(table.header):
        lines += [_format_latex_row(table.header), r"\midrule"]
    lines += [_format_latex_row(row) for row in table.rows]
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "".join(f"{line}\n" for line in lines)


def _parse_cell(cell: str) -> str | float:
    """Convert a cell such as `-0.5` to a number, which is then not escaped as a formula."""
    return float(cell) if _NEGATIVE_DECIMAL.fullmatch(cell) else cell


def _format_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(_escape_latex(cell) for cell in cells) + r" \\"


def _escape_latex(text: str) -> str:
    """Escape special characters, and those outside Latin-1, for which pdfLaTeX has no glyphs."""
    latin_text = escape_unprintable(text).encode("latin-1", "backslashreplace").decode("latin-1")
    return latin_text.translate(_LATEX_ESCAPES)
