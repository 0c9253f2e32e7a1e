"""Merges all `DATA` arguments into one `LabelSet`, with normalized classes and names."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict, Unpack

from malsight.datasets.labels.classes import resolve_classes
from malsight.datasets.labels.data_arguments import expand_data_argument
from malsight.datasets.labels.metadata import MetadataTable
from malsight.datasets.labels.names import describe_merged_spellings, normalize_column
from malsight.datasets.labels.row import RECORD_MALWARE_LABEL, LabelRow
from malsight.errors import DataError, Parameter
from malsight.io.files import PathLike, iterate_paths
from malsight.parsers.file_type import FILE_TYPES
from malsight.progress import log_warning
from malsight.samples import DEFAULT_MAX_SIZE, InputFormat, SampleReader, open_reports
from malsight.samples.reader import Passwords
from malsight.text import format_count, format_list


class DataOptions(TypedDict, total=False):
    """How to read `DATA`. Each key is the command-line option of the same name."""

    input: InputFormat | None
    benign: str | None
    types: Sequence[str]
    columns: Mapping[str, str]
    path_pattern: str
    max_size: int
    password: Passwords
    metadata: PathLike | None
    store: PathLike | None


@dataclass(frozen=True)
class LabelSet:
    """Labeled paths, and the options for reading them."""

    rows: list[LabelRow]
    benign: str | None
    """The benign class, if there is one."""
    types: tuple[str, ...] = ()
    """The file types to keep; all if empty."""
    max_size: int = DEFAULT_MAX_SIZE
    password: Passwords = None
    unlabeled_paths: list[str] = field(default_factory=list)
    """The paths of the rows that were dropped because they have no label."""
    notes: list[str] = field(default_factory=list)
    """Counts of what was dropped or merged."""
    metadata: MetadataTable | None = None
    store: PathLike | None = None
    """The directory of the store."""
    allow_truncated: bool = False
    """Whether severely truncated programs are samples, as they are for naming families only."""

    def get_label(self, row: LabelRow, record_label: int | None) -> str | None:
        """Return the class of a sample.

        Args:
            row: The row whose file contains the sample.
            record_label: The label in the sample's EMBER2024 record, if it has one.

        Returns:
            The row's label, or else the record's. None if neither has one.
        """
        if row.label:
            return row.label
        if record_label == 0:
            return self.benign or "benign"
        if record_label == 1:
            return RECORD_MALWARE_LABEL
        return None

    def create_reader(self, row: LabelRow, shard: tuple[int, int] = (0, 1)) -> SampleReader:
        """Create the reader of a row's file. Programs embedded in a sample are not samples.

        Args:
            row: The row, which determines the input format and the sandbox report.
            shard: The index and count of the subsets into which an archive is divided.

        Returns:
            The reader.

        Raises:
            SampleError: The row's sandbox report is missing.
        """
        reports = open_reports(row.sandbox)
        input_format = row.input or "file"
        return SampleReader(
            input_format, self.max_size, self.password, reports, embedded=False, shard=shard
        )


def load_label_set(data: PathLike | Iterable[PathLike], **options: Unpack[DataOptions]) -> LabelSet:
    """List the labeled paths of a data set, without reading any sample.

    Args:
        data: Parents of class directories, label files, `LABEL=PATH` strings, or records.
        **options: The keys of `DataOptions`.

    Returns:
        The rows of all arguments. Whatever was dropped or merged is logged.

    Raises:
        DataError: An argument, an option or a label is invalid.
        TypeError: An option is unknown.
    """
    _validate_options(options)
    input_format = options.get("input")
    columns = options.get("columns", {})
    path_pattern = options.get("path_pattern", "{}")
    notes: list[str] = []
    rows: list[LabelRow] = []
    for argument in iterate_paths(data):
        rows += expand_data_argument(argument, input_format, columns, path_pattern, notes)

    record_rows = [row for row in rows if not row.label]
    rows = [row for row in rows if row.label]
    classes, benign = _resolve_row_classes(rows, bool(record_rows), options.get("benign"))
    unlabeled_rows = [row for row in rows if row.label not in classes]
    rows = [row for row in rows if row.label in classes]
    if unlabeled_rows:
        has_samples = bool(rows or record_rows)
        notes.append(_report_unlabeled_rows(unlabeled_rows, benign, has_samples))
    rows = _normalize_rows(rows, classes, benign, input_format, notes)
    if not rows and not record_rows:
        raise DataError("no data was given: name a directory, a label file or LABEL=PATH")
    for message in notes:
        log_warning(message)

    metadata = None
    if metadata_path := options.get("metadata"):
        metadata = MetadataTable(os.fspath(metadata_path), columns)
        metadata.validate()
    return LabelSet(
        rows=record_rows + rows,
        benign=benign,
        types=tuple(options.get("types", ())),
        max_size=options.get("max_size", DEFAULT_MAX_SIZE),
        password=options.get("password"),
        unlabeled_paths=[row.path for row in unlabeled_rows],
        notes=notes,
        metadata=metadata,
        store=options.get("store"),
        allow_truncated=benign is None and not record_rows,
    )


def _validate_options(options: DataOptions) -> None:
    if unknown_keys := options.keys() - DataOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {format_list(sorted(unknown_keys))}")
    if unknown_types := set(options.get("types", ())) - set(FILE_TYPES):
        raise DataError(
            Parameter("types"),
            f" takes {format_list(FILE_TYPES)}, not {format_list(sorted(unknown_types))}",
        )


def _resolve_row_classes(
    rows: list[LabelRow], has_records: bool, benign_option: str | None
) -> tuple[dict[str, str], str | None]:
    """Resolve the classes of `rows`, together with the two classes that records contain."""
    record_classes = []
    if has_records:
        record_classes = [
            LabelRow("", benign_option or "benign"),
            LabelRow("", RECORD_MALWARE_LABEL),
        ]
    classes, benign = resolve_classes(rows + record_classes, benign_option)
    builtin_labels = {row.label for row in rows if row.is_builtin}
    if invalid_labels := [label for label in builtin_labels if classes.get(label) != benign]:
        raise DataError(f"{format_list(invalid_labels)}=builtin: the built-in programs are benign")
    return classes, benign


def _report_unlabeled_rows(rows: list[LabelRow], benign: str | None, has_samples: bool) -> str:
    """Return a note on unlabeled `rows`, or raise it as an error if no sample remains."""
    labels = dict.fromkeys(row.label for row in rows)
    message = f"{format_count(len(rows), 'row')} left out as not labelled: {format_list(labels)}"
    may_mean_benign = benign is None and any(label.startswith("-1") for label in labels)
    advice = "; if -1 means benign, give "
    if has_samples:
        return f"{message}{advice}--benign=-1" if may_mean_benign else message
    if may_mean_benign:
        raise DataError(message, advice, Parameter("benign", "-1"))
    raise DataError(message)


def _normalize_rows(
    rows: list[LabelRow],
    classes: Mapping[str, str],
    benign: str | None,
    input_format: InputFormat | None,
    notes: list[str],
) -> list[LabelRow]:
    """Replace labels with classes, normalize names, and apply the default input format."""
    notes += describe_merged_spellings("label", Counter(row.label for row in rows), classes)
    families = ["" if classes[row.label] == benign else row.family for row in rows]
    families = normalize_column("family", families, notes)
    groups = normalize_column("group", [row.group for row in rows], notes)
    sources = normalize_column("source", [row.source for row in rows], notes)
    return [
        replace(
            row,
            label=classes[row.label],
            family=family,
            group=group,
            source=source,
            input=None if row.is_builtin else row.input or input_format,
        )
        for row, family, group, source in zip(rows, families, groups, sources, strict=True)
    ]
