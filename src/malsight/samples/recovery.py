"""Continues the extraction of a file after one of its members has hung or crashed a worker.

While it extracts, a worker reports a `Checkpoint` each time that it turns to another file. If the
worker is lost, its last checkpoint identifies the member at fault. A new worker then reads the
file again with a `Recovery`: it reports that member as an error, and continues after it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from malsight.containers.container import Member
from malsight.errors import SampleError

type Route = tuple[int, ...]
"""The index of each member on the way from the root to a file. Routes sort in extraction order."""


class Checkpoint(NamedTuple):
    """The file that a worker is working on.

    Attributes:
        path: The path of the file.
        route: Its route or, with `member_name`, that member's.
        member_name: The member that is being decompressed from the file, if that is known.
    """

    path: str
    route: Route
    member_name: str | None = None


class WorkerFailure(NamedTuple):
    """A timeout or a crash, with the last checkpoint before it."""

    checkpoint: Checkpoint
    error: SampleError


class Recovery(NamedTuple):
    """The failures of the earlier attempts to read one entry.

    Attributes:
        failures: Each failure, in order.
        skips_completed: Whether everything before the last failure has been reported, and is
            skipped. Otherwise the attempt starts again, and reports every failure.
    """

    failures: tuple[WorkerFailure, ...]
    skips_completed: bool

    def is_reported(self, path: str) -> bool:
        """Test whether an earlier attempt has reported a file that is opened again.

        Args:
            path: The path of the file.

        Returns:
            True if the file contains the member that failed last.
        """
        if not self.skips_completed:
            return False
        checkpoint = self.failures[-1].checkpoint
        if path == checkpoint.path:
            return checkpoint.member_name is not None
        return checkpoint.path.startswith(f"{path}!")


class ProgressTracker:
    """Reports the checkpoints of one extraction, and applies the failures of earlier attempts."""

    def __init__(
        self, report_checkpoint: Callable[[Checkpoint], None], recovery: Recovery | None
    ) -> None:
        self._report_checkpoint = report_checkpoint
        self._route: list[int] = []
        self._resume_route: Route = ()
        self._file_errors: dict[str, SampleError] = {}
        self._failed_members: set[tuple[str, str]] = set()
        self._unreported_members: list[tuple[str, Member]] = []
        if recovery:
            self._apply_recovery(recovery)

    def get_file_error(self, path: str) -> SampleError | None:
        """Look up the failure of a file.

        Args:
            path: The path of the file.

        Returns:
            The error, if processing that file has hung or crashed a worker.
        """
        return self._file_errors.get(path)

    def has_failed_decompression(self, container_path: str, name: str) -> bool:
        """Test whether a member must not be decompressed again.

        Args:
            container_path: The path of its container.
            name: Its name.

        Returns:
            True if decompressing it has hung or crashed a worker.
        """
        return (container_path, name) in self._failed_members

    def report_decompression(self, container_path: str, name: str) -> None:
        """Report that a container starts to decompress a member.

        Args:
            container_path: The path of the container.
            name: The name of the member.
        """
        route = tuple(self._route)
        if route >= self._resume_route:
            self._report_checkpoint(Checkpoint(container_path, route, name))

    def track_members(self, container_path: str, members: Iterator[Member]) -> Iterator[Member]:
        """Report a checkpoint before and after the caller processes each member.

        Args:
            container_path: The path of the container.
            members: All of its members.

        Yields:
            The members that remain to be processed.
        """
        container_checkpoint = Checkpoint(container_path, tuple(self._route))
        if not self._route:  # a member's checkpoint has been reported by its own container
            self._report_checkpoint(container_checkpoint)
        for path, failed_member in self._unreported_members:
            if path == container_path:
                yield failed_member
        self._route.append(0)
        try:
            for member in members:
                # Not counted: a container may list an excluded member out of order.
                if (container_path, member.name) in self._failed_members:
                    continue
                route = tuple(self._route)
                if route >= self._resume_route[: len(route)]:
                    if not isinstance(member.content, SampleError):
                        path = f"{container_path}!{member.name}"
                        self._report_checkpoint(Checkpoint(path, route))
                    yield member
                self._route[-1] += 1
                self._report_checkpoint(container_checkpoint)
        finally:
            self._route.pop()

    def _apply_recovery(self, recovery: Recovery) -> None:
        for checkpoint, error in recovery.failures:
            name = checkpoint.member_name
            if name is None:
                self._file_errors[checkpoint.path] = error
                continue
            self._failed_members.add((checkpoint.path, name))
            if not recovery.skips_completed or checkpoint == recovery.failures[-1].checkpoint:
                self._unreported_members.append((checkpoint.path, Member(name, error)))
        if recovery.skips_completed:
            self._resume_route = recovery.failures[-1].checkpoint.route
