"""Tracks which requests occupy the scanner's workers, and which wait for one."""

import asyncio
import time
from collections.abc import Collection
from concurrent.futures import Future
from itertools import islice
from typing import Any

_MAX_WAIT_SECONDS = 2.0


class RequestQueue:
    """The unfinished requests, in the order in which the workers take them.

    Attributes:
        worker_count: The number of worker processes.
    """

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self._submit_times: dict[asyncio.Future[Any], float] = {}
        self._preemptible: set[asyncio.Future[Any]] = set()

    def __len__(self) -> int:
        return len(self._submit_times)

    def track_request[Output](self, future: Future[Output]) -> asyncio.Future[Output]:
        """Track a request until it completes.

        Args:
            future: The scanner's future.

        Returns:
            An awaitable future. Cancelling it stops the work.
        """
        request = asyncio.wrap_future(future)
        self._submit_times[request] = time.monotonic()
        request.add_done_callback(self._remove_request)
        return request

    def mark_preemptible(self, requests: Collection[asyncio.Future[Any]]) -> None:
        """Lower the priority of requests whose client may have disconnected.

        Args:
            requests: Futures from `track_request`.
        """
        self._preemptible.update(request for request in requests if not request.done())

    def is_blocking_others(self, requests: Collection[asyncio.Future[Any]]) -> bool:
        """Check whether some requests should give up their workers.

        Args:
            requests: Preemptible futures.

        Returns:
            True if one of them is running, while a request that is not preemptible has waited
            for a worker for more than `_MAX_WAIT_SECONDS`.
        """
        running_requests = islice(self._submit_times, self.worker_count)
        if not any(request in requests for request in running_requests):
            return False
        for request, submit_time in islice(self._submit_times.items(), self.worker_count, None):
            if request not in self._preemptible:
                return time.monotonic() - submit_time > _MAX_WAIT_SECONDS
        return False

    def _remove_request(self, request: asyncio.Future[Any]) -> None:
        del self._submit_times[request]
        self._preemptible.discard(request)
