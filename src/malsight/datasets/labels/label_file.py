"""Parses a label file: a CSV table of paths and labels, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from malsight.datasets.labels.csv_records import (
    DELIMITERS,
    CsvParser,
    CsvRecord,
    NumberedLine,
    iter_lines,
    parse_line,
)
from malsight.datasets.labels.dates import parse_dates
from malsight.datasets.labels.names import is_placeholder
from malsight.datasets.labels.row import SPLIT_PARTS, LabelRow
from malsight.errors import DataError, Parameter
from malsight.io import storage
from malsight.io.decoding import NOT_TEXT, build_size_limit_error, decode_text, read_limited
from malsight.samples import INPUT_FORMATS, InputFormat
from malsight.text import format_count, format_list

COLUMNS = ("path", "label", "family", "group", "source", "date", "input", "sandbox", "part")
MAX_LABEL_FILE_SIZE = 256 << 20
_MANDATORY_COLUMNS = ("path", "label")
_HEADER_SEARCH_BYTES = 1 << 20
_HEADER_SEARCH_ROWS = 30  # a title may precede the header
_WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_COMMENT_START = re.compile(r'"?[ \t]*#')


class _HeaderRow(NamedTuple):
    delimiter: str
    names: list[str]
    """In lower case."""
    last_line_number: int


def read_label_file(
    path: str, columns: Mapping[str, str], path_pattern: str, notes: list[str]
) -> list[LabelRow]:
    """Read the rows of a label file.

    Args:
        path: The label file's path or URL.
        columns: The file's own name for any of `COLUMNS`. An empty name ignores the column.
        path_pattern: A sample's path, with `{}` for the `path` cell.
        notes: Receives a count of the rows that are commented out.

    Returns:
        The rows, in the file's order, with labels and names as they are written.

    Raises:
        DataError: An option or a row is invalid, or the file is not a readable table.
    """
    if unknown_columns := columns.keys() - {*COLUMNS, "hash"}:
        raise DataError(
            Parameter("columns"),
            f" takes {format_list(COLUMNS)} or hash, not {format_list(sorted(unknown_columns))}",
        )
    if "{}" not in path_pattern:
        raise DataError(
            Parameter("path_pattern"), " needs {} where the cell goes, as in 'train/{}.bytes'"
        )
    names = {column: columns.get(column, column).strip().casefold() for column in COLUMNS}
    required_names = [
        names[column] for column in COLUMNS if column in _MANDATORY_COLUMNS or columns.get(column)
    ]
    try:
        text = _read_text(path, required_names)
        header = _find_header(text, path, required_names)
        parser = _RowParser(path, path_pattern, header, names)
        rows = parser.parse_rows(islice(iter_lines(text), header.last_line_number, None))
    except (OSError, csv.Error) as error:
        raise DataError(f"cannot read {path}: ", error) from error

    last_line_number = rows[-1].line_number if rows else 0
    comments = [number for number in parser.comment_line_numbers if number < last_line_number]
    if comments:
        lines = format_count(len(comments), "line")
        notes.append(f"{path}: {lines} among its rows left out as comments (#)")
    return rows


class _RowParser:
    """Parses the lines after a label file's header."""

    def __init__(
        self, path: str, path_pattern: str, header: _HeaderRow, names: Mapping[str, str]
    ) -> None:
        self.comment_line_numbers: list[int] = []
        self._path = path
        self._path_pattern = path_pattern
        self._header = header
        self._line_numbers: list[int] = []
        self._column_indices: dict[str, int] = {}
        for column, name in names.items():
            if not name or name not in header.names:
                continue
            if header.names.count(name) > 1:
                raise DataError(f"{path} has more than one column called {name}")
            self._column_indices[column] = header.names.index(name)

    def parse_rows(self, lines: Iterator[NumberedLine]) -> list[LabelRow]:
        """Return the rows in `lines`, or raise `DataError` for the first invalid cell."""
        cells = self._read_cells(lines)
        for column in _MANDATORY_COLUMNS:
            if "" in cells[column]:
                location = self._format_location(cells[column].index(""))
                raise DataError(f"{location}: the {column} is empty")
        for column in ("date", "input", "sandbox", "part"):
            placeholders = set(filter(is_placeholder, set(cells[column])))
            cells[column] = ["" if cell in placeholders else cell for cell in cells[column]]

        dates = parse_dates(cells["date"], self._format_location)
        input_formats: dict[str, InputFormat] = {name: name for name in INPUT_FORMATS}
        inputs = self._parse_choices(
            "input", cells["input"], input_formats, format_list(INPUT_FORMATS)
        )
        parts = self._parse_choices("part", cells["part"], SPLIT_PARTS, "train, val, test")
        report_paths = [self._resolve_path(cell) if cell else "" for cell in cells["sandbox"]]
        return [
            LabelRow(
                path=self._resolve_sample_path(cells["path"][index]),
                label=cells["label"][index],
                family=cells["family"][index],
                group=cells["group"][index],
                source=cells["source"][index],
                date=dates[index],
                input=inputs[index],
                sandbox=report_paths[index],
                part=parts[index],
                origin=self._path,
                line_number=line_number,
            )
            for index, line_number in enumerate(self._line_numbers)
        ]

    def _read_cells(self, lines: Iterator[NumberedLine]) -> dict[str, list[str]]:
        """Return the cells of each of `COLUMNS`. A missing column has only empty cells."""
        cells: dict[str, list[str]] = {column: [] for column in self._column_indices}
        parser = CsvParser(self._header.delimiter, self._is_comment, self._is_data_row)
        for record in parser.iter_records(lines):
            record_cells = self._validate_record(record)
            if self._is_repeated_header(record_cells):
                continue
            self._line_numbers.append(record.first_line_number)
            for column, index in self._column_indices.items():
                cells[column].append(record_cells[index])
        return {column: cells.get(column) or [""] * len(self._line_numbers) for column in COLUMNS}

    def _validate_record(self, record: CsvRecord) -> list[str]:
        """Return a record's cells, padded to the header's width."""
        width = len(self._header.names)
        if record.has_stray_quote:
            problem = "a quote is not closed; is a quote left open, or not doubled?"
        elif any(record.cells[width:]):
            problem = "more cells than columns; quote the odd cell"
        else:
            return record.cells + [""] * (width - len(record.cells))
        raise DataError(f"{self._path}, row {record.first_line_number}: {problem}")

    def _is_repeated_header(self, cells: list[str]) -> bool:
        """Return whether `cells` repeat the header, as in concatenated files."""
        return all(
            cells[index].lstrip("\ufeff").casefold() == self._header.names[index]
            for index in self._column_indices.values()
        )

    def _is_comment(self, line: NumberedLine) -> bool:
        line_number, text = line
        if not _COMMENT_START.match(text):
            return False
        # A sample may be called #1.exe, and rows may be numbered #1, #2.
        cells = parse_line(text, self._header.delimiter)
        may_be_row = self._column_indices.get("path") == 0 or re.fullmatch(r"#\d+", cells[0])
        if may_be_row and self._has_existing_path(cells):
            return False
        self.comment_line_numbers.append(line_number)
        return True

    def _is_data_row(self, cells: list[str]) -> bool:
        return len(cells) > 1 and self._has_existing_path(cells)

    def _has_existing_path(self, cells: list[str]) -> bool:
        """Return whether the `path` cell names a file, or a member of one."""
        index = self._column_indices.get("path")
        if index is None or index >= len(cells):
            return False
        path = self._resolve_sample_path(cells[index])
        # Any `!` may separate an archive from its member, or be part of a name.
        archive_paths = [path[: match.start()] for match in re.finditer("!", path)]
        return any(storage.is_file(candidate) for candidate in (path, *archive_paths))

    def _parse_choices[Choice](
        self, column: str, cells: list[str], choices: Mapping[str, Choice], description: str
    ) -> list[Choice | None]:
        for index, cell in enumerate(cells):
            if cell and cell.lower() not in choices:
                location = self._format_location(index)
                raise DataError(f"{location}: {column} '{cell}' is not one of {description}")
        return [choices.get(cell.lower()) for cell in cells]

    def _resolve_sample_path(self, cell: str) -> str:
        return self._resolve_path(self._path_pattern.replace("{}", cell))

    def _resolve_path(self, path: str) -> str:
        return storage.resolve_relative_path(self._path, path.replace("\\", "/"))

    def _format_location(self, row_index: int) -> str:
        return f"{self._path}, row {self._line_numbers[row_index]}"


def _read_text(path: str, required_names: list[str]) -> str:
    with storage.open_file(path, wait=True) as (stream, size):
        if size and size > MAX_LABEL_FILE_SIZE:
            raise build_size_limit_error(MAX_LABEL_FILE_SIZE)
        prefix = stream.read(_HEADER_SEARCH_BYTES)
        if len(prefix) == _HEADER_SEARCH_BYTES:  # reject a large file without reading all of it
            letters = prefix.replace(b"\0", b"").lower()  # without its zeros, UTF-16 is ASCII
            if not all(name.encode() in letters for name in required_names if name.isascii()):
                raise _build_header_error(path, required_names, "they are not in its first MiB")
        data = read_limited(stream, MAX_LABEL_FILE_SIZE, prefix)
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise OSError("it is a workbook or an archive; save the table as CSV")
    text = decode_text(data)
    if text is None or "\0" in text:
        raise OSError(NOT_TEXT)
    return text


def _find_header(text: str, path: str, required_names: list[str]) -> _HeaderRow:
    """Find the first row that has `required_names`, or else the last such leading comment."""
    lines = list(iter_lines(text[:_HEADER_SEARCH_BYTES]))
    comments = _extract_leading_comments(lines)
    widest_row: list[str] = []
    for delimiter in DELIMITERS:
        parser = CsvParser(delimiter, _has_comment_marker)
        rows = islice(parser.iter_records(lines), _HEADER_SEARCH_ROWS)
        comment_rows = (
            CsvRecord(number, number, parse_line(comment, delimiter))
            for number, comment in reversed(comments)
        )
        for record in chain(rows, comment_rows):
            names = [cell.casefold() for cell in record.cells]
            if all(name in names for name in required_names):
                return _HeaderRow(delimiter, names, record.last_line_number)
            widest_row = max(widest_row, [cell[:40] for cell in record.cells if cell], key=len)
    raise _build_header_error(path, required_names, f"has {format_list(widest_row) or 'none'}")


def _extract_leading_comments(lines: list[NumberedLine]) -> list[NumberedLine]:
    """Return the comments before the first row, without their markers."""
    comments = []
    for line_number, text in lines:
        if _COMMENT_START.match(text):
            comments.append((line_number, re.sub(r"#+ ?", "", text, count=1)))
        elif text.strip():
            break
    return comments


def _has_comment_marker(line: NumberedLine) -> bool:
    return _COMMENT_START.match(line[1]) is not None


def _build_header_error(path: str, required_names: list[str], problem: str) -> DataError:
    return DataError(
        f"{path} needs the columns {format_list(required_names)}, but {problem}; name yours as in ",
        Parameter("columns", {"path": "Id", "label": "Class"}),
    )
