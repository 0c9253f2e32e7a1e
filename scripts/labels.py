"""Joins the collections and the benign set into the label files of the built-in model.

Usage: python scripts/labels.py DIRECTORY, which holds the outputs of byteplots.py and benign.py.

development.csv  the rows for model selection: all but the held-out ones
set-aside.csv    all rows, with the held-out ones as the test part
small.csv        set-aside.csv with fewer benign training files, so that networks can train on it
builtin.csv      all rows
shipped.csv      the benign programs that are distributed for users' own training
"""

import csv
import hashlib
import sys
from collections import Counter
from pathlib import Path

type LabelRow = dict[str, str]

_COLUMNS = ("path", "label", "family", "group", "source", "input", "part")
_COLLECTIONS = ("backdoors", "maldeb", "markov")
_NOISY_SOURCE = "maldeb-named"  # its malware includes the harmless parts of prank programs
_INTERPRETER_FAMILIES = ("Autorun.K", "Yuner.A")  # both are the harmless AutoIt interpreter
_MALIMG_ROWS_PER_FAMILY = 25
_HELD_OUT_BUCKET_COUNT = 6
_SMALL_MAX_ROWS_PER_SOURCE = 4


def hash_to_bucket(key: str, bucket_count: int) -> int:
    """Assign a key to a bucket, the same in every run.

    Args:
        key: Any text.
        bucket_count: The number of buckets.

    Returns:
        The bucket's index.
    """
    return int(hashlib.sha256(key.encode()).hexdigest(), 16) % bucket_count


def write_label_file(path: Path, rows: list[LabelRow]) -> None:
    """Write rows as CSV.

    Args:
        path: The label file.
        rows: The cells by column. A missing cell is left empty.
    """
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def _read_rows(directory: Path, dataset_name: str) -> list[LabelRow]:
    """Read a data set's rows, with every column, and with paths relative to `directory`."""
    empty_row = dict.fromkeys(_COLUMNS, "")
    rows = csv.DictReader((directory / dataset_name / "labels.csv").read_text().splitlines())
    return [empty_row | row | {"path": f"{dataset_name}/{row['path']}"} for row in rows]


def _is_held_out(row: LabelRow) -> bool:
    """Select a sixth of the benign set's sources, and a sixth of each collection's groups."""
    return hash_to_bucket(f"aside{row['unit']}", _HELD_OUT_BUCKET_COUNT) == 0


def _read_collection(directory: Path, name: str) -> list[LabelRow]:
    """Read a collection's rows. Its few sources stand for no new ones, so it is split by group."""
    rows = _read_rows(directory, name)
    for index, row in enumerate(rows):
        row["unit"] = name + (row["group"] or f"{name}{index}")
        row["group"] = row["group"] and row["unit"]
        has_noisy_label = row["label"] == "malware" and row["source"] == _NOISY_SOURCE
        row["source"] = _NOISY_SOURCE if has_noisy_label else ""  # a source gets less weight
    return rows


def _list_malimg_rows(directory: Path) -> list[LabelRow]:
    """Select a few images of each Malimg family. Nearly half of the collection is one worm."""
    rows = []
    for family_directory in sorted(filter(Path.is_dir, (directory / "malimg").iterdir())):
        family = family_directory.name
        if family in _INTERPRETER_FAMILIES:
            continue
        paths = sorted(family_directory.glob("*.png"))[:_MALIMG_ROWS_PER_FAMILY]
        for path in paths:
            row = dict.fromkeys(_COLUMNS, "")
            row.update(path=path.relative_to(directory).as_posix(), unit=f"malimg{path.name}")
            row.update(label="malware", family=family, input="byteplot")
            rows.append(row)
    return rows


def _subsample_sources(rows: list[LabelRow]) -> list[LabelRow]:
    """Keep a few training rows of each source, and all other rows."""
    row_counts: Counter[str] = Counter()
    selected_rows = []
    for row in sorted(rows, key=lambda row: hash_to_bucket(row["path"], 1 << 32)):
        row_counts[row["source"]] += 1
        is_exempt = not row["source"] or row["part"] == "test"
        if is_exempt or row_counts[row["source"]] <= _SMALL_MAX_ROWS_PER_SOURCE:
            selected_rows.append(row)
    return selected_rows


def main(directory: Path) -> None:
    rows = [row for name in _COLLECTIONS for row in _read_collection(directory, name)]
    rows += _list_malimg_rows(directory)
    rows += [row | {"unit": row["source"]} for row in _read_rows(directory, "benign")]
    partitioned_rows = [row | {"part": "test" if _is_held_out(row) else "train"} for row in rows]
    write_label_file(directory / "development.csv", [row for row in rows if not _is_held_out(row)])
    write_label_file(directory / "set-aside.csv", partitioned_rows)
    write_label_file(directory / "small.csv", _subsample_sources(partitioned_rows))
    write_label_file(directory / "builtin.csv", rows)
    shipped_rows = [
        row | {"source": row["source"] or Path(row["path"]).parts[0]}
        for row in rows
        if row["label"] == "benign" and not row["path"].startswith("backdoors/")
    ]
    write_label_file(directory / "shipped.csv", shipped_rows)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
