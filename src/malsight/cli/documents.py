"""Prints the result of an experiment, as JSON or as tables."""

import json
import shutil
import sys
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from malsight.reporting.tables import Table
from malsight.text import escape_unprintable

_UNWRAPPED_WIDTH = 1000


def print_document(document: dict[str, Any], output_format: str, tables: Iterable[Table]) -> None:
    """Print a result to standard output.

    Args:
        document: The result.
        output_format: `json` to print `document`, or `text` to print `tables`.
        tables: The result as tables.
    """
    if output_format == "json":
        print(json.dumps(document, indent=2, allow_nan=False))
        return
    # Redirected output is not wrapped, so that each row stays on one line.
    columns, line_count = shutil.get_terminal_size()
    width = columns if sys.stdout.isatty() else _UNWRAPPED_WIDTH
    # Without a height, rich ignores the width if TERM is `dumb`.
    console = Console(width=width, height=line_count)
    with console.capture() as capture:
        for table in tables:
            console.print(Text(escape_unprintable(table.title), style="bold"))
            console.print(_convert_table(table), "")
    for line in capture.get().rstrip().splitlines():
        print(line.rstrip())


def _convert_table(table: Table) -> RichTable:
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_header=any(table.header), show_edge=False)
    for heading in table.header:
        rich_table.add_column(Text(escape_unprintable(heading)), overflow="fold")
    for row in table.rows:
        rich_table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    return rich_table
