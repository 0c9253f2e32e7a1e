"""What a scanner's worker process does with each request, and how a request is resumed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from malsight.errors import SampleError
from malsight.models import ModelRouter
from malsight.models.routing import Thresholds
from malsight.parallel import report_checkpoint
from malsight.samples import Entry, Sample, SampleReader
from malsight.samples.recovery import Checkpoint, Recovery, WorkerFailure
from malsight.scanning.classification import classify_samples
from malsight.scanning.entry_reading import EntryReader, ScanOutcome
from malsight.scanning.policy import Policy

MAX_FAILED_MEMBERS = 100
"""Each costs a new worker, which decompresses the members before it again."""

_MAX_BATCH_SAMPLES = 64
_MAX_BATCH_BYTES = 24 << 20


class ScanSettings(NamedTuple):
    """How a request is read and classified."""

    reader: SampleReader
    thresholds: Thresholds


type Action = Callable[[ScanWorker, ScanSettings, Entry], Any]
"""Something other than a scan for a worker to do with an entry, such as explaining it."""


class ScanRequest(NamedTuple):
    """An entry for a worker.

    Attributes:
        entry: The entry.
        settings: Its own settings, or None for the scanner's.
        action: What to do with it instead of a scan.
        includes_content: Whether the bytes of each member precede its result.
    """

    entry: Entry
    settings: ScanSettings | None = None
    action: Action | None = None
    includes_content: bool = False


@dataclass(frozen=True)
class ScanWorker:
    """A scanner's model, settings and policy, as each worker process holds them."""

    model: ModelRouter
    settings: ScanSettings
    policy: Policy

    def __call__(self, requests: Sequence[ScanRequest]) -> Iterator[tuple[int, Any]]:
        """Process a batch of requests that have the same settings.

        Args:
            requests: The batch. A request with an action is alone in its batch.

        Yields:
            Each outcome, with the index of its request.
        """
        settings = requests[0].settings or self.settings
        if action := requests[0].action:
            yield 0, action(self, settings, requests[0].entry)
            return
        # A request that runs alone may be about to crash, and must lose no earlier result.
        # A network gains nothing from a batch.
        is_unbatched = len(requests) == 1 or self.model.has_network
        max_count = 1 if is_unbatched else _MAX_BATCH_SAMPLES
        pending: list[tuple[int, Sample | ScanOutcome]] = []
        pending_bytes = 0
        for index, request in enumerate(requests):
            for item in self.read_entry(settings.reader, request.entry, request.includes_content):
                pending.append((index, item))
                if isinstance(item, Sample):
                    pending_bytes += len(item.data)
                if len(pending) >= max_count or pending_bytes >= _MAX_BATCH_BYTES:
                    yield from self._classify_pending(pending, settings.thresholds)
                    pending = []
                    pending_bytes = 0
        yield from self._classify_pending(pending, settings.thresholds)

    def read_entry(
        self, reader: SampleReader, entry: Entry, includes_content: bool = False
    ) -> Iterator[Sample | ScanOutcome]:
        """Read an entry under the scanner's policy.

        Args:
            reader: How to read it.
            entry: The entry.
            includes_content: Whether to yield a `MemberContent` before each member.

        Yields:
            Each sample, ready to be classified, and each outcome that needs no model.
        """
        try:
            entry_reader = EntryReader(
                reader, entry, self.policy, self.model.name, includes_content
            )
            yield from entry_reader.read_samples()
        finally:
            report_checkpoint(None)  # no member is at fault for what an action does afterwards

    def _classify_pending(
        self, pending: list[tuple[int, Sample | ScanOutcome]], thresholds: Thresholds
    ) -> Iterator[tuple[int, ScanOutcome]]:
        samples = [item for _, item in pending if isinstance(item, Sample)]
        results = iter(classify_samples(self.model, samples, thresholds))
        for index, item in pending:
            yield index, next(results) if isinstance(item, Sample) else item


def resume_request(
    request: ScanRequest, checkpoint: Checkpoint, error: SampleError
) -> ScanRequest | None:
    """Build the request that continues after a timeout or a crash.

    Args:
        request: The request whose worker was lost.
        checkpoint: The last checkpoint of that worker.
        error: The timeout or the crash.

    Returns:
        A request that reports the error for the file at the checkpoint and continues after it, or
        None if the request must end with the error.
    """
    entry = request.entry
    failures = entry.recovery.failures if entry.recovery else ()
    root_checkpoint = Checkpoint(entry.path, ())
    if len(failures) >= MAX_FAILED_MEMBERS:
        checkpoint = root_checkpoint
        error = SampleError(
            f"more than the limit of {MAX_FAILED_MEMBERS} members timed out or crashed a worker, "
            "so the rest were not scanned"
        )
    if any(failure.checkpoint == checkpoint for failure in failures):
        return None
    is_scan = request.action is None  # an action has one outcome, so it starts again
    if checkpoint == root_checkpoint and not is_scan:
        return None
    recovery = Recovery((*failures, WorkerFailure(checkpoint, error)), skips_completed=is_scan)
    return request._replace(entry=entry._replace(recovery=recovery))
