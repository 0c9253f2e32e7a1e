"""Finds the sandbox report of a sample, and checks that it describes that sample."""

import hashlib
import os
import re
from pathlib import Path

from malsight.errors import ReportError, format_error
from malsight.io import storage
from malsight.io.directory_walk import walk_directory
from malsight.io.files import PathLike
from malsight.parsers.sandbox import SandboxReport, parse_sandbox_report
from malsight.progress import log_warning
from malsight.samples.sample import Sample

MAX_REPORT_SIZE = 1 << 30
_AUXILIARY_FILES = {"files.json", "reboot.json", "task.json"}  # which lie beside a report


class SandboxReports:
    """One report, or a directory of reports that are matched by SHA-256."""

    def __init__(self, path: PathLike) -> None:
        self._path = os.fspath(path)
        if not (storage.is_url(self._path) or Path(path).exists()):
            raise ReportError(f"sandbox report {path}: no such file or directory")
        self._paths_by_hash = (
            _index_reports(self._path) if storage.is_directory(self._path) else None
        )

    def read_calls(self, sample: Sample) -> bytes | None:
        """Read the API calls of a sample.

        Args:
            sample: The sample.

        Returns:
            The code of each call, or None if the directory has no report for the sample.

        Raises:
            ReportError: The report is unreadable, or describes another file.
        """
        path: str | None = self._path
        if self._paths_by_hash is not None:
            path = self._paths_by_hash.get(sample.compute_sha256())
        if path is None:
            return None
        report = _read_report_file(path)
        if report.sha256 not in (None, _hash_original_file(sample, report.size)):
            raise ReportError(
                f"sandbox report {path} is for the file {report.sha256}, not for "
                f"{sample.compute_sha256()}"
            )
        return report.calls


def open_reports(path: PathLike | None) -> SandboxReports | None:
    """Open the sandbox reports that the `sandbox` parameter names.

    Args:
        path: A report, a directory of reports, or None.

    Returns:
        The reports, or None if there is no path.

    Raises:
        ReportError: The path does not exist.
    """
    return SandboxReports(path) if path else None


def _hash_original_file(sample: Sample, size: int | None) -> str:
    """Hash the first `size` bytes of a byteplot, whose padding hides the file's length."""
    if sample.shape and size and len(sample.unpadded) <= size <= len(sample.data):
        return hashlib.sha256(memoryview(sample.data)[:size]).hexdigest()
    return sample.compute_sha256()


def _index_reports(directory: str) -> dict[str, str]:
    """Map the SHA-256 of each sample to the path of its report."""
    paths = [file.path for file in walk_directory(directory) if file.path.lower().endswith(".json")]
    # CAPE's lite.json has the same hash as the report.json beside it, and none of its calls.
    paths.sort(key=lambda path: Path(path).name.lower() != "report.json")
    paths_by_hash: dict[str, str] = {}
    for path in paths:
        if Path(path).name.lower() in _AUXILIARY_FILES:
            continue
        if sha256 := _find_target_hash(path):
            paths_by_hash.setdefault(sha256, path)
    return paths_by_hash


def _find_target_hash(path: str) -> str | None:
    """Return the SHA-256 that a report states, or else the one in its file name."""
    match = re.search(r"[0-9a-f]{64}", Path(path).name.lower())
    hash_in_name = match[0] if match else None
    try:
        return _read_report_file(path, hash_only=True).sha256 or hash_in_name
    except ReportError as error:
        if hash_in_name is None:  # otherwise the result of its sample reports the error
            log_warning(format_error(error))
        return hash_in_name


def _read_report_file(path: str, hash_only: bool = False) -> SandboxReport:
    try:
        with storage.open_file(path) as (file, size):
            if size is None:
                raise ReportError(f"sandbox report {path} is not a regular file")
            if size > MAX_REPORT_SIZE:
                raise ReportError(f"sandbox report {path} is larger than the limit of 1 GiB")
            return parse_sandbox_report(file, path, hash_only)
    except OSError as error:
        raise ReportError(f"sandbox report {path}: ", error) from error
