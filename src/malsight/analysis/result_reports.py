"""The pages of `scan --report` and `cluster --report`: a tree of results with thumbnails."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from malsight.errors import SampleError
from malsight.images import render_thumbnail
from malsight.io.files import PathLike
from malsight.parallel import Job, Workers, build_batch_function
from malsight.parsers.image_files import encode_png
from malsight.progress import track_progress
from malsight.reporting.pages import encode_base64, write_page
from malsight.result import Result
from malsight.samples import DEFAULT_TIMEOUT_SECONDS, Entry, SampleReader
from malsight.scanning.aggregation import ArchiveIdentity
from malsight.scanning.tree import ResultNode, build_result_tree

type _TableRow = dict[str, Any]

_MAX_THUMBNAIL_COUNT = 10_000
_THUMBNAIL_SIZE = 40
_SCAN_COLUMNS = (
    "verdict",
    "score",
    "path",
    "family",
    "file_format",
    "flags",
    "matches",
    "size",
    "reason",
    "sha256",
)
_CLUSTER_COLUMNS = ("path", "files", "reason", "sha256")
_SCRIPT_NAMES = ("common.js", "results.js", "exports.js", "results_table.js", "results_report.js")


def write_scan_report(
    results: Iterable[Result], path: PathLike, reader: SampleReader, summary: str
) -> None:
    """Write the page of a scan, with the worst file first.

    Args:
        results: The results in scan order, in which those of one file are consecutive.
        path: The output file.
        reader: Reads the files again, for the thumbnails.
        summary: The text above the table.

    Raises:
        MalsightError: `path` is not writable, or is a file other than a malsight report.
    """
    trees = [
        _build_result_tree(root_path, list(file_results))
        for root_path, file_results in groupby(results, lambda result: result.root_path)
    ]
    rows = [tree.to_dict() for tree in sorted(trees, key=ResultNode.get_severity_key)]
    _write_results_page(path, "Scan", summary, _SCAN_COLUMNS, rows, reader)


def write_cluster_report(
    rows: Iterable[_TableRow], path: PathLike, reader: SampleReader, summary: str
) -> None:
    """Write the page of clusters in descending size, then singletons, then skipped files.

    Args:
        rows: The value that `cluster` returned.
        path: The output file.
        reader: Reads the files again, for the thumbnails.
        summary: The text above the table.

    Raises:
        MalsightError: `path` is not writable, or is a file other than a malsight report.
    """
    clusters: dict[int, list[_TableRow]] = defaultdict(list)
    singletons = []
    skipped_rows = []
    for row in rows:
        if row["cluster"]:
            clusters[row["cluster"]].append(row)
        elif row["sha256"]:
            singletons.append(row)
        else:
            skipped_rows.append(row)
    groups = [
        _build_group_row(f"Cluster {cluster_number}", "in clusters", members)
        for cluster_number, members in sorted(clusters.items())
    ]
    if singletons:
        groups.append(_build_group_row("Loners", "loners", singletons))
    if skipped_rows:
        groups.append(_build_group_row("Left out", "left out", skipped_rows))
    _write_results_page(path, "Clusters", summary, _CLUSTER_COLUMNS, groups, reader)


def _build_result_tree(root_path: str, results: list[Result]) -> ResultNode:
    if results[0].path == root_path:
        return build_result_tree(root_path, results)
    # An archive has no result of its own, so its hash is taken from a member's.
    root_sha256 = next((result.root_sha256 for result in results if result.root_sha256), None)
    return build_result_tree(root_path, [*results, ArchiveIdentity(root_sha256, None, None, None)])


def _build_group_row(name: str, category: str, members: list[_TableRow]) -> _TableRow:
    """Return a group's row. The page's filter and its exports use `category` as `kind`."""
    return {
        "path": name,
        "files": len(members),
        "kind": category,
        "members": [member | {"kind": category} for member in members],
    }


def _write_results_page(
    path: PathLike,
    title: str,
    summary: str,
    columns: Sequence[str],
    rows: list[_TableRow],
    reader: SampleReader,
) -> None:
    if reader.input != "ember":  # a record has no bytes to draw
        _add_thumbnails(rows, reader)
    page_data = {"columns": ["thumbnail", *columns], "rows": rows}
    write_page(path, "results.html", title, _SCRIPT_NAMES, summary=summary, page_data=page_data)


def _add_thumbnails(rows: list[_TableRow], reader: SampleReader) -> None:
    """Set `thumbnail` in the first sample rows to base64 PNG, or to "" if a read fails."""

    def encode_thumbnail(path: str) -> Iterator[str]:
        try:
            yield encode_base64(
                encode_png(render_thumbnail(reader.read(Entry(path)), _THUMBNAIL_SIZE))
            )
        except SampleError:
            yield ""

    sample_rows = list(islice(_iterate_sample_rows(rows), _MAX_THUMBNAIL_COUNT))
    paths = sorted({row["path"] for row in sample_rows})  # keeps an archive's members together
    job = Job[str, str](
        build_batch_function(encode_thumbnail), lambda *_: "", timeout=DEFAULT_TIMEOUT_SECONDS
    )
    thumbnails = track_progress(Workers().run(job, paths), "Thumbnails", len(paths))
    thumbnails_by_path = dict(zip(paths, thumbnails, strict=True))
    for row in sample_rows:
        row["thumbnail"] = thumbnails_by_path[row["path"]]


def _iterate_sample_rows(rows: list[_TableRow]) -> Iterator[_TableRow]:
    for row in rows:
        if row.get("sha256") and row.get("type") != "archive":
            yield row
        yield from _iterate_sample_rows(row.get("members", []))
