"""The service's Prometheus metrics."""

import time
from concurrent.futures import Future

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from malsight.result import Result
from malsight.scanning.tree import ResultNode
from malsight.server.capacity import UploadCapacity

_DURATION_BUCKETS = (0.002, 0.005, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)


class ServiceMetrics:
    """The metrics of one service.

    Attributes:
        registry: The registry that `/metrics` exports.
        refusals: Counts the uploads that exceeded a limit, by interface.
        reloads: Counts the reloads, by outcome.
    """

    def __init__(self, capacity: UploadCapacity) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        self.refusals = Counter(
            "malsight_refusals", "Uploads that exceeded a limit", ["interface"], registry=registry
        )
        self.reloads = Counter("malsight_reloads", "Reloads", ["outcome"], registry=registry)
        self._scans = Counter(
            "malsight_scans", "Files scanned", ["interface", "verdict"], registry=registry
        )
        self._durations = Histogram(
            "malsight_scan_seconds", "Scan duration", registry=registry, buckets=_DURATION_BUCKETS
        )
        self._model = Gauge("malsight_model", "The model in use", ["name"], registry=registry)
        uploads = Gauge("malsight_uploads", "Active uploads", registry=registry)
        uploads.set_function(lambda: capacity.upload_count)
        ProcessCollector(registry=registry)

    def set_model_name(self, name: str) -> None:
        """Replace the exported model name.

        Args:
            name: The name of the model in use.
        """
        self._model.clear()
        self._model.labels(name).set(1)

    def record_scan[Output: (Result, ResultNode)](
        self, interface: str, future: Future[Output]
    ) -> None:
        """Record a scan's verdict and duration when it completes.

        Args:
            interface: `http` or `clamd`.
            future: The scan, which has just been submitted.
        """
        start_time = time.monotonic()

        def record_completion(_: Future[Output]) -> None:
            if future.cancelled() or future.exception():
                return
            output = future.result()
            result = output.result if isinstance(output, ResultNode) else output
            self._scans.labels(interface, result.verdict).inc()
            self._durations.observe(time.monotonic() - start_time)

        future.add_done_callback(record_completion)

    def get_resident_size(self) -> float | None:
        """Read the main process's resident memory.

        Returns:
            The size in bytes, or None on a platform without `/proc`.
        """
        return self.registry.get_sample_value("process_resident_memory_bytes")
