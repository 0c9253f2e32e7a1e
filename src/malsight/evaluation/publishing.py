"""Writes an experiment's tables and charts as an HTML report, or as files for a paper."""

import json
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

from malsight.datasets.corpus import Corpus
from malsight.errors import MalsightError, Parameter
from malsight.evaluation.metrics import compute_curves
from malsight.evaluation.predictions import FoldResult, encode_predictions_csv
from malsight.io.files import PathLike, remove_abandoned_files, write_file
from malsight.reporting.exports import format_csv_table, format_latex_table
from malsight.reporting.images import ImageGroup
from malsight.reporting.pages import ReportSection, write_report_page
from malsight.reporting.tables import Table

RESULTS_FILE_NAME = "results.json"
_MANIFEST_FILE_NAME = "contents.json"
_MANIFEST_KEY = "malsight export"
_MAX_STEM_LENGTH = 70
_REPORTED_PACKAGES = (
    "malsight", "lightgbm", "numpy", "onnxruntime", "pillow", "scikit-learn", "timm", "torch",
)  # fmt: skip


class Publication(NamedTuple):
    """The contents of an experiment's report and export."""

    title: str
    sections: Sequence[ReportSection]
    document: Mapping[str, Any]
    corpus: Corpus
    results: Mapping[str, list[FoldResult]]
    """Each method's results, by its name."""
    command: str


def publish(publication: Publication, report: PathLike | None, export: PathLike | None) -> None:
    """Write the requested outputs.

    Args:
        publication: The contents.
        report: The HTML file to write, if any.
        export: The directory to write, if any.

    Raises:
        MalsightError: An output is not writable, or would overwrite other files.
    """
    if report is not None:
        seed = publication.document["seed"]
        write_report(report, publication.title, publication.sections, publication.command, seed)
    if export is not None:
        write_export(Path(export), dict(_encode_export_files(publication)))


def write_report(
    path: PathLike, title: str, sections: Sequence[ReportSection], command: str, seed: int
) -> None:
    """Write an HTML report that ends with what is needed to reproduce it.

    Args:
        path: The output file.
        title: The page's title.
        sections: The tables and charts.
        command: The command that produced them.
        seed: Its random seed.

    Raises:
        MalsightError: `path` is not writable, or is a file other than a report.
    """
    versions = ", ".join(f"{name} {number}" for name, number in _get_versions().items())
    rows = [["Command", command], ["Seed", str(seed)], ["Versions", versions]]
    write_report_page(path, title, [*sections, Table("How this was made", ["", ""], rows)])


def check_export_directory(directory: PathLike | None) -> set[str]:
    """Check that an export can be written without overwriting anything but an earlier one.

    Args:
        directory: The export's directory, or None if there is no export.

    Returns:
        The names of the earlier export's files.

    Raises:
        MalsightError: `directory` is a file, or contains other files.
    """
    if directory is None or not Path(directory).exists():
        return set()
    directory = Path(directory)
    parameter = Parameter("export", str(directory))
    if not directory.is_dir():
        raise MalsightError(parameter, " is not a directory")
    remove_abandoned_files(directory)
    existing_names = {path.name for path in directory.iterdir()}
    exported_names: set[str] = set()
    with suppress(OSError, ValueError, LookupError, TypeError):  # it has no valid manifest
        manifest = json.loads((directory / _MANIFEST_FILE_NAME).read_bytes())
        exported_names = {*manifest[_MANIFEST_KEY], _MANIFEST_FILE_NAME}
    if other_names := existing_names - exported_names:
        raise MalsightError(parameter, f" holds {min(other_names)}; name a new or empty directory")
    return existing_names


def write_export(directory: Path, files: Mapping[str, bytes]) -> None:
    """Replace an export. The manifest is written first, so a killed run leaves a valid export.

    Args:
        directory: A new or empty directory, or an earlier export.
        files: The contents of each file, by its name.

    Raises:
        MalsightError: `directory` contains other files, or is not writable.
    """
    old_names = check_export_directory(directory) - {_MANIFEST_FILE_NAME}
    manifest = {_MANIFEST_KEY: sorted({*old_names, *files})}
    write_file(directory / _MANIFEST_FILE_NAME, json.dumps(manifest).encode())
    for name in old_names:
        (directory / name).unlink()
    for name, data in files.items():
        write_file(directory / name, data)


def encode_table_files(stem: str, table: Table) -> dict[str, bytes]:
    """Return the contents of the files `stem`.csv and `stem`.tex for `table`, by their names."""
    return {
        f"{stem}.csv": format_csv_table(table).encode(errors="backslashreplace"),
        f"{stem}.tex": format_latex_table(table).encode(errors="backslashreplace"),
    }


def _get_versions() -> dict[str, str]:
    """Return the versions of Python, and of the installed packages that affect results."""
    versions = {}
    for package in _REPORTED_PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions | {"Python": platform.python_version()}


def _encode_export_files(publication: Publication) -> Iterator[tuple[str, bytes]]:
    tables = [section for section in publication.sections if isinstance(section, Table)]
    for number, table in enumerate(tables, 1):
        yield from encode_table_files(_format_stem("table", number, table.title), table).items()
    for number, (title, pdf) in enumerate(_iter_vector_charts(publication.sections), 1):
        yield f"{_format_stem('figure', number, title)}.pdf", pdf

    corpus = publication.corpus
    curves = {}
    for number, (name, results) in enumerate(publication.results.items(), 1):
        stem = _format_stem("predictions", number, name)
        yield f"{stem}.csv", encode_predictions_csv(corpus, results)
        curves[name] = [compute_curves(result.predictions, corpus.benign) for result in results]
    document = {
        **publication.document,
        "curves": curves,
        "command": publication.command,
        "versions": _get_versions(),
    }
    yield RESULTS_FILE_NAME, json.dumps(document, indent=1).encode()


def _iter_vector_charts(sections: Sequence[ReportSection]) -> Iterator[tuple[str, bytes]]:
    """Yield the title and the PDF of each chart. The title starts with the method's name."""
    for section in sections:
        if not isinstance(section, ImageGroup):
            continue
        method_name = section.title.rpartition(": ")[0]
        for image in section.images:
            if image.pdf:
                yield f"{method_name} {image.description}", image.pdf


def _format_stem(prefix: str, number: int, title: str) -> str:
    words = re.findall("[a-z0-9]+", title.lower().partition(" over folds")[0])
    return "-".join([prefix, f"{number:02}", *words])[:_MAX_STEM_LENGTH]
