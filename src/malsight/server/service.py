"""The state that the HTTP routes and the clamd socket share."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from malsight.errors import MalsightError, format_message
from malsight.io.directory_walk import walk_directory
from malsight.progress import log_status, log_warning
from malsight.scanning.scanner import Scanner
from malsight.server.capacity import MAX_UPLOAD_COUNT, UploadCapacity
from malsight.server.connections import ConnectionLimiter, compute_connection_limit
from malsight.server.metrics import ServiceMetrics
from malsight.server.request_queue import RequestQueue


class FileVersion(NamedTuple):
    """The metadata that changes when a file is rewritten or replaced."""

    modification_time: float
    size: int
    inode: int


class Service:
    """The scanner, the limits and the metrics.

    Attributes:
        scanner: The current scanner. A replaced one closes after its last request.
        file_versions: The versions of the model and list files that `scanner` was loaded from.
        capacity: The limits on uploads.
        connection_limiter: The limit on connections.
        request_queue: The unfinished requests.
        metrics: The Prometheus metrics.
    """

    def __init__(
        self,
        create_scanner: Callable[[], Scanner],
        *,
        watched_paths: Sequence[str],
        worker_count: int,
        max_upload_size: int,
    ) -> None:
        """Load the scanner, without starting its workers.

        Args:
            create_scanner: Loads the model and the hash lists, now and at each reload.
            watched_paths: The files and directories that `create_scanner` reads.
            worker_count: The number of the scanner's workers.
            max_upload_size: The size limit of one upload, in bytes.

        Raises:
            MalsightError: `create_scanner` failed.
        """
        self._create_scanner = create_scanner
        self._watched_paths = watched_paths
        self._reload_task: asyncio.Task[None] | None = None
        self._is_reload_requested = False
        self.file_versions = self._read_file_versions()
        self.scanner = create_scanner()

        connection_limit = compute_connection_limit(worker_count)
        self.connection_limiter = ConnectionLimiter(connection_limit)
        # Uploads must leave some connections for health checks.
        max_upload_count = min(MAX_UPLOAD_COUNT, connection_limit * 3 // 4)
        self.capacity = UploadCapacity(max_upload_size, max_upload_count, self.scanner.timeout)
        self.request_queue = RequestQueue(worker_count)
        self.metrics = ServiceMetrics(self.capacity)
        self.metrics.set_model_name(self.scanner.model.name)

    @property
    def is_reloading(self) -> bool:
        """Whether a reload is in progress."""
        return self._reload_task is not None and not self._reload_task.done()

    def has_changed_files(self) -> bool:
        """Check whether a reload could change the results.

        Returns:
            True if the model, a list or a rule has changed since it was loaded, or is at a URL.
        """
        return self._read_file_versions() != self.file_versions

    def request_reload(self) -> None:
        """Start to load the model, lists and rules again. On failure, the old ones stay."""
        self._is_reload_requested = True
        if not self.is_reloading:
            self._reload_task = asyncio.create_task(self._run_reloads())

    async def _run_reloads(self) -> None:
        while self._is_reload_requested:
            self._is_reload_requested = False
            file_versions = self._read_file_versions()
            try:
                self.scanner = await asyncio.to_thread(self._start_next_scanner)
            except MalsightError as error:
                self.metrics.reloads.labels("failed").inc()
                log_warning(format_message("The reload failed, so nothing has changed: ", error))
                continue
            self.file_versions = file_versions
            self.metrics.reloads.labels("done").inc()
            self.metrics.set_model_name(self.scanner.model.name)
            log_status(f"Reloaded: {self.scanner.model.name}")

    def _start_next_scanner(self) -> Scanner:
        scanner = self._create_scanner()
        # A failed download or an unfinished write leaves an empty list, which would deny nothing.
        for path, previous_count in self.scanner.deny_counts.items():
            if previous_count and not scanner.deny_counts[path]:
                raise MalsightError(
                    f"the deny list {path} is now empty; restart the service if that is intended"
                )
        scanner.start()
        return scanner

    def _read_file_versions(self) -> list[FileVersion]:
        versions = []
        for path in self._watched_paths:
            versions.append(_read_file_version(path))
            if Path(path).is_dir():
                versions += [_read_file_version(file.path) for file in walk_directory(path)]
        return versions


def _read_file_version(path: str) -> FileVersion:
    """Return a file's version. That of a URL or a missing file differs on each call."""
    try:
        metadata = Path(path).stat()
    except OSError:
        return FileVersion(time.time(), size=0, inode=0)
    return FileVersion(metadata.st_mtime, metadata.st_size, metadata.st_ino)
