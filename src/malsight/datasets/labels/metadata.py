"""Looks up samples' families and dates in a publisher's table, by hash."""

import csv
import re
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from malsight.datasets.labels.csv_records import DELIMITERS, CsvParser, NumberedLine, iter_lines
from malsight.datasets.labels.dates import parse_dates
from malsight.datasets.labels.names import is_placeholder
from malsight.errors import DataError, Parameter
from malsight.io import storage
from malsight.io.decoding import decode_text
from malsight.text import format_list

# The names of each column in MalwareBazaar, SOREL-20M, BODMAS, MOTIF and EMBER.
_KNOWN_NAMES = {
    "hash": ("sha256", "sha256_hash", "sha", "sha1", "sha1_hash", "md5", "md5_hash", "hash"),
    "family": ("family", "reported_family", "signature"),
    "date": (
        "date", "first_seen_utc", "first_seen", "first_submission_date", "appeared", "rl_fs_t",
        "timestamp",
    ),
}  # fmt: skip
_HASH = re.compile(r"(?<![0-9a-f])(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})(?![0-9a-f])")
_UTF8_BOM = b"\xef\xbb\xbf"
_MAX_CSV_SIZE = 2 << 30
_MAX_FULLY_VALIDATED_SIZE = 16 << 20
_PREFIX_SIZE = 1 << 16
_HEADER_SEARCH_ROWS = 50
_KEY_SEARCH_OBJECTS = 100

type _HeaderAndRows = tuple[Sequence[str], Iterator[Sequence[object]]]


class MetadataRow(NamedTuple):
    """The table's values for one sample."""

    family: str
    date: date | None


class _ColumnIndices(NamedTuple):
    hashes: list[int]
    family: int | None
    date: int | None


def find_hashes_in_path(path: str) -> list[str]:
    """Return the MD5, SHA-1 and SHA-256 digests in the names of `path`, innermost first."""
    return _HASH.findall(path.lower())[::-1]


@dataclass(frozen=True)
class MetadataTable:
    """A CSV file, a JSON Lines file or an SQLite database with one row for each hash.

    Attributes:
        path: The table's path or URL.
        columns: The user's own names for `hash`, `family` and `date`.
    """

    path: str
    columns: Mapping[str, str]

    def validate(self) -> None:
        """Check the header, so that a wrong file fails before any sample is read.

        Raises:
            DataError: The file is unreadable, or lacks a required column.
        """
        with self._open_table(header_only=True) as (header, _):
            self._find_columns(header)

    def look_up_samples(self, sample_hashes: Sequence[Collection[str]]) -> list[MetadataRow | None]:
        """Look up samples in one pass over the table.

        Args:
            sample_hashes: Each sample's hashes in lower case, in order of preference.

        Returns:
            For each sample, the row of its first hash that has one, or None.

        Raises:
            DataError: The file is unreadable, or a matching row's date is invalid.
        """
        requested_hashes = set(chain.from_iterable(sample_hashes))
        index_by_hash: dict[str, int] = {}
        matched_hashes: list[str] = []
        families: list[str] = []
        date_cells: list[str] = []
        with self._open_table() as (header, rows):
            columns = self._find_columns(header)
            for row in rows:
                row_hashes = [str(row[index]).strip().lower() for index in columns.hashes]
                matches = [digest for digest in row_hashes if digest in requested_hashes]
                if not matches or matches[0] in index_by_hash:
                    continue
                index_by_hash |= dict.fromkeys(matches, len(families))
                matched_hashes.append(matches[-1])
                families.append(_get_cell(row, columns.family))
                date_cells.append(_get_cell(row, columns.date))
        dates = parse_dates(date_cells, lambda index: f"{self.path}, {matched_hashes[index]}")

        def get_metadata(hashes: Collection[str]) -> MetadataRow | None:
            for digest in hashes:
                if digest in index_by_hash:
                    index = index_by_hash[digest]
                    return MetadataRow(families[index], dates[index])
            return None

        return [get_metadata(hashes) for hashes in sample_hashes]

    def _get_accepted_names(self, column: str) -> Sequence[str]:
        custom_name = self.columns.get(column)
        return _KNOWN_NAMES[column] if custom_name is None else [_normalize_name(custom_name)]

    def _find_column_indices(self, header: Sequence[str], column: str) -> list[int]:
        names = [_normalize_name(name) for name in header]
        return [names.index(name) for name in self._get_accepted_names(column) if name in names]

    def _find_columns(self, header: Sequence[str]) -> _ColumnIndices:
        hashes = self._find_column_indices(header, "hash")
        families = self._find_column_indices(header, "family")
        dates = self._find_column_indices(header, "date")
        if not hashes or not (families or dates):
            raise DataError(
                f"{self.path} needs a column of hashes, and one of families or dates, but has "
                f"{format_list(name[:40] for name in header) or 'none'}; name yours as in ",
                Parameter("columns", {"hash": "Id", "family": "Name"}),
            )
        return _ColumnIndices(hashes, next(iter(families), None), next(iter(dates), None))

    @contextmanager
    def _open_table(self, header_only: bool = False) -> Iterator[_HeaderAndRows]:
        try:
            with storage.open_file(self.path) as (file, size):
                if size is None:
                    raise OSError("not a regular file")
                prefix = file.read(_PREFIX_SIZE)
                file.seek(0)
                if prefix.startswith(b"SQLite format 3"):
                    uri = f"{Path(self.path).resolve().as_uri()}?mode=ro"
                    with closing(sqlite3.connect(uri, uri=True)) as database:
                        yield self._read_database(database)
                elif prefix.startswith(b"PK"):
                    raise OSError("it is a workbook or an archive; give the table in it as CSV")
                elif prefix.removeprefix(_UTF8_BOM).lstrip().startswith(b"{"):
                    yield self._read_json_lines(iter(BufferedReader(file)))  # type: ignore[type-var]
                elif size > _MAX_CSV_SIZE:
                    raise OSError(f"larger than the limit of {_MAX_CSV_SIZE:,} bytes")
                elif header_only and size >= _MAX_FULLY_VALIDATED_SIZE:
                    yield self._read_csv(prefix.rpartition(b"\n")[0])
                else:
                    yield self._read_csv(file.read())
        except (OSError, csv.Error, sqlite3.Error, msgspec.DecodeError) as error:
            raise DataError(f"cannot read {self.path}: ", error) from error

    def _read_database(self, database: sqlite3.Connection) -> _HeaderAndRows:
        """Read the first table that has a column of hashes."""
        header: list[str] = []
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            escaped_name = table.replace('"', '""')
            cursor = database.execute(f'SELECT * FROM "{escaped_name}"')
            header = [column[0].casefold() for column in cursor.description]
            if self._find_column_indices(header, "hash"):
                return header, cursor
        return header, iter(())

    def _read_json_lines(self, lines: Iterator[bytes]) -> _HeaderAndRows:
        decoder = msgspec.json.Decoder(dict[str, msgspec.Raw])
        objects = (decoder.decode(line.removeprefix(_UTF8_BOM)) for line in lines if line.strip())
        first_objects = list(islice(objects, _KEY_SEARCH_OBJECTS))
        header = list(dict.fromkeys(chain.from_iterable(first_objects)))
        used_names = set(chain.from_iterable(map(self._get_accepted_names, _KNOWN_NAMES)))
        # Other values, such as a record's features, are large and stay undecoded.
        keys = [key if _normalize_name(key) in used_names else None for key in header]

        def decode_row(values: dict[str, msgspec.Raw]) -> Sequence[object]:
            return [msgspec.json.decode(values[key]) if key in values else None for key in keys]

        return header, map(decode_row, chain(first_objects, objects))

    def _read_csv(self, data: bytes) -> _HeaderAndRows:
        # File names in a feed may contain any bytes, which must not make the table unreadable.
        text = decode_text(data) or data.decode(errors="replace")
        # The header may be in a comment.
        first_lines = [
            (number, line.lstrip("# ")) for number, line in iter_lines(text[:_PREFIX_SIZE])
        ]
        widest_row: list[str] = []
        for delimiter in DELIMITERS:
            parser = CsvParser(delimiter, is_comment=lambda line: False)
            for record in islice(parser.iter_records(first_lines), _HEADER_SEARCH_ROWS):
                if self._find_column_indices(record.cells, "hash"):
                    lines = islice(iter_lines(text), record.last_line_number, None)
                    return record.cells, self._iter_csv_rows(lines, delimiter, record.cells)
                widest_row = max(widest_row, record.cells, key=len)
        return widest_row, iter(())

    def _iter_csv_rows(
        self, lines: Iterator[NumberedLine], delimiter: str, header: list[str]
    ) -> Iterator[Sequence[object]]:
        width = len(header)
        hash_index = self._find_column_indices(header, "hash")[0]

        def is_data_row(cells: list[str]) -> bool:
            return len(cells) >= width and _HASH.fullmatch(cells[hash_index].lower()) is not None

        parser = CsvParser(delimiter, lambda line: line[1].startswith("#"), is_data_row)
        for record in parser.iter_records(lines):
            cells = record.cells
            if record.has_stray_quote:  # its last cell is the unparsed rest of the line
                cells = cells[:-1] + [cell.strip(' "') for cell in cells[-1].split(delimiter)]
            # Surplus cells make the columns ambiguous, so the sample is reported as having no row.
            if not any(cells[width:]):
                yield cells + [""] * (width - len(cells))


def _normalize_name(name: str) -> str:
    """Convert a column name such as `First Seen` to `first_seen`."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def _get_cell(row: Sequence[object], index: int | None) -> str:
    if index is None or row[index] is None:
        return ""
    text = str(row[index]).strip()
    return "" if is_placeholder(text) else text
