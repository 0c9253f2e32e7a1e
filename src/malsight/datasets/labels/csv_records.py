"""Splits CSV text into records, for label files and metadata tables.

A quoted cell may contain line breaks, but a stray quote must not absorb the rows after it, as it
does with `csv.reader` alone.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_QUOTED_TEXT = re.compile(r'(?:[^"]++|"")*+')

type NumberedLine = tuple[int, str]


class CsvRecord(NamedTuple):
    """One row of a table."""

    first_line_number: int
    last_line_number: int
    cells: list[str]
    """Without surrounding whitespace."""
    has_stray_quote: bool = False
    """Whether a quote is not closed, so that the rest of the line became one cell."""


def iter_lines(text: str) -> Iterator[NumberedLine]:
    """Yield each line of `text` with its number from 1, and with its terminator."""
    return enumerate((match[0] for match in _LINE.finditer(text)), 1)


def parse_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of one `line` that `delimiter` separates, without surrounding whitespace."""
    return [cell.strip() for cell in _split_cells(line, delimiter)]


@dataclass(frozen=True)
class CsvParser:
    """Parses lines into records, in linear time.

    Attributes:
        delimiter: The character between cells.
        is_comment: Returns whether a line outside a quoted cell is to be skipped.
        is_data_row: Returns whether some cells are certainly a row of the table. A quoted cell
            that would contain such a row is taken for a stray quote.
    """

    delimiter: str
    is_comment: Callable[[NumberedLine], bool]
    is_data_row: Callable[[list[str]], bool] = lambda cells: False

    def iter_records(self, lines: Iterable[NumberedLine]) -> Iterator[CsvRecord]:
        """Parse lines.

        Args:
            lines: Consecutive lines, from `iter_lines`.

        Yields:
            Each record that has a cell that is not empty.

        Raises:
            csv.Error: A cell is larger than the limit of the `csv` module.
        """
        return (record for record in self._iter_all_records(lines) if any(record.cells))

    def _iter_all_records(self, lines: Iterable[NumberedLine]) -> Iterator[CsvRecord]:
        pending: list[NumberedLine] = []  # the lines of a record whose quoted cell is still open
        for line in lines:
            if pending and self._is_continuation(line[1], pending[0][1]):
                pending.append(line)
                if not self._parse_single_line((line[0], f'"{line[1]}')).has_stray_quote:
                    cells = parse_line("".join(text for _, text in pending), self.delimiter)
                    yield CsvRecord(pending[0][0], line[0], cells)
                    pending = []
                continue
            if pending:
                yield from self._parse_separately(pending)
                pending = []
            if self.is_comment(line):
                continue
            record = self._parse_single_line(line)
            if record.has_stray_quote:
                pending.append(line)
            else:
                yield record
        yield from self._parse_separately(pending)

    def _parse_separately(self, lines: list[NumberedLine]) -> Iterator[CsvRecord]:
        """Parse the lines from a stray quote on as one record each."""
        for index, line in enumerate(lines):
            if index == 0 or not self.is_comment(line):
                yield self._parse_single_line(line)

    def _parse_single_line(self, line: NumberedLine) -> CsvRecord:
        line_number, text = line
        cells = _split_cells(text.rstrip("\r\n") + "\n", self.delimiter)
        # The terminator becomes part of a cell only inside quotes.
        has_stray_quote = bool(cells) and cells[-1].endswith("\n")
        stripped_cells = [cell.strip() for cell in cells]
        return CsvRecord(line_number, line_number, stripped_cells, has_stray_quote)

    def _is_continuation(self, line: str, first_line: str) -> bool:
        """Return whether `line` continues a quoted cell of the record that `first_line` starts."""
        after_quoted_text = _QUOTED_TEXT.sub("", line, count=1)
        if not after_quoted_text:
            return not self._resembles_data_row(line)
        after_closing_quote = after_quoted_text[1:].lstrip(" ")
        if after_closing_quote.strip() and not after_closing_quote.startswith(self.delimiter):
            return False
        return not (self._resembles_data_row(line) and self._resembles_data_row(first_line))

    def _resembles_data_row(self, line: str) -> bool:
        return self.is_data_row(parse_line(line.replace('"', ""), self.delimiter))


def _split_cells(text: str, delimiter: str) -> list[str]:
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
