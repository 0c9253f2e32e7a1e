"""Expands one `DATA` argument: class directories, a label file, records, or `LABEL=PATH`."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from malsight.datasets.labels.class_directories import list_files, read_class_directories
from malsight.datasets.labels.label_file import read_label_file
from malsight.datasets.labels.row import BUILTIN_PATH, SPLIT_PARTS, LabelRow, SplitPart
from malsight.errors import DataError, Parameter
from malsight.io import storage
from malsight.samples import InputFormat
from malsight.text import format_count, format_list

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
_RECORD_SUFFIXES = (".jsonl", ".json", ".ndjson", ".zip")
_LABEL_FILE_SUFFIXES = (".csv", ".tsv", ".txt")
_UNLABELED_SUFFIXES = (".zip", ".7z", ".tar", ".gz", ".tgz", ".jsonl")


def expand_data_argument(
    argument: str,
    input_format: InputFormat | None,
    columns: Mapping[str, str],
    path_pattern: str,
    notes: list[str],
) -> list[LabelRow]:
    """List the labeled paths that one argument denotes.

    Args:
        argument: A path or URL, optionally preceded by `LABEL=`.
        input_format: The value of the `input` option.
        columns: A label file's own column names.
        path_pattern: A sample's path, with `{}` for a label file's `path` cell.
        notes: Receives a count of the entries that are skipped.

    Returns:
        At least one row.

    Raises:
        DataError: The argument is unreadable, has no labels or samples, or needs `input`.
    """
    label, path = _split_label(argument)
    is_directory = storage.is_directory(path)
    if label and path == BUILTIN_PATH and not is_directory:
        return [LabelRow(BUILTIN_PATH, label, is_builtin=True, origin=argument)]
    if label and not _exists(path):
        raise DataError(f"{argument}: there is no file or directory {path}")

    if input_format == "ember" and not path.lower().endswith(_LABEL_FILE_SUFFIXES):
        rows = _list_record_files(path, label, is_directory, notes)
    elif label:
        paths = list_files(path, notes) if is_directory else [path]
        rows = [LabelRow(file_path, label, origin=argument) for file_path in paths]
    elif is_directory:
        rows = read_class_directories(path, notes)
    elif path.lower().endswith(_UNLABELED_SUFFIXES):
        raise DataError(
            f"{path} has no labels: give it as LABEL={path}, or with ",
            Parameter("input", "ember"),
            " if it holds EMBER2024's records",
        )
    else:
        rows = read_label_file(path, columns, path_pattern, notes)

    if not rows:
        raise DataError(f"{argument} has no samples")
    if not input_format:
        _reject_encoded_samples(argument, rows)
    return rows


def _split_label(argument: str) -> tuple[str, str]:
    """Split `LABEL=PATH`. The label is empty if the argument is only a path."""
    label, separator, path = argument.partition("=")
    if not separator or not label.strip() or re.search(r"[/\\]", label) or _exists(argument):
        return "", argument
    return label.strip(), path


def _exists(path: str) -> bool:
    return storage.is_directory(path) or storage.is_file(path)


def _list_record_files(
    root: str, label: str, is_directory: bool, notes: list[str]
) -> list[LabelRow]:
    if not is_directory:
        return [
            LabelRow(root, label, input="ember", part=_infer_part(PurePath(root).name), origin=root)
        ]
    rows = []
    skipped_names = []
    for path in list_files(root, notes):
        name = path.removeprefix(root).lstrip("/\\")
        if path.lower().endswith(_RECORD_SUFFIXES):
            rows.append(LabelRow(path, label, input="ember", part=_infer_part(name), origin=root))
        else:
            skipped_names.append(name)
    if skipped_names:
        files = format_count(len(skipped_names), "file")
        examples = format_list(skipped_names, 3)
        notes.append(f"{root}: {files} left out, neither zips nor JSON Lines: {examples}")
    return rows


def _infer_part(name: str) -> SplitPart | None:
    """Return the last part that `name` mentions, as in `Win32_train.zip` or `test/a`."""
    for word in reversed(re.findall("[a-z]+", name.lower())):
        if word in SPLIT_PARTS:
            return SPLIT_PARTS[word]
    return None


def _reject_encoded_samples(argument: str, rows: list[LabelRow]) -> None:
    """Require `input` for encoded samples. Training on PNG bytes would succeed and be useless."""
    paths = [row.path.lower() for row in rows if not row.input]

    def compute_fraction(suffixes: str | tuple[str, ...]) -> float:
        return len([path for path in paths if path.endswith(suffixes)]) / len(rows)

    if compute_fraction(_IMAGE_SUFFIXES) > 1 / 2:
        raise DataError(
            f"{argument} holds images: give ",
            Parameter("input", "byteplot"),
            " if their pixels are a file's bytes, or ",
            Parameter("input", "picture"),
            " if they are resized or coloured",
        )
    if compute_fraction(".bytes") > 1 / 3:
        raise _build_input_error(argument, ".bytes files", "hexdump")
    if compute_fraction(".jsonl") > 1 / 2:
        raise _build_input_error(argument, "JSON Lines", "ember")


def _build_input_error(argument: str, description: str, input_format: InputFormat) -> DataError:
    return DataError(
        f"{argument} holds {description}: give ",
        Parameter("input", input_format),
        ", or ",
        Parameter("input", "file"),
    )
