"""The workers of this machine. A cluster's workers have the same interface."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from malsight.parallel.job import Job
from malsight.parallel.lookahead import map_with_lookahead
from malsight.parallel.pool import Pool

_PENDING_ITEMS_PER_THREAD = 8  # so that one slow item does not leave the other threads idle
_core_limits: list[int] = []  # one for each open `limit_core_count`


class Workers:
    """Runs work on this machine's cores. Every method yields outcomes in the order of the items."""

    def __init__(self, jobs: int | None = None) -> None:
        self._worker_count = jobs or count_cores()

    def run[Item, Outcome](
        self, job: Job[Item, Outcome], items: Iterable[Item]
    ) -> Iterator[Outcome]:
        """Run a job in worker processes, which isolate the parsing of untrusted files.

        Args:
            job: The work.
            items: The items to do it on.

        Yields:
            The outcomes of each item.
        """
        with Pool(job, self._worker_count) as pool:
            yield from pool.map(items)

    def map[Item, Outcome](
        self, function: Callable[[Item], Outcome], items: Iterable[Item]
    ) -> Iterator[Outcome]:
        """Call a function on many small items, on threads.

        Args:
            function: The function.
            items: Its arguments.

        Returns:
            An iterator over its return values.
        """
        return map_in_threads(function, items, self._worker_count)

    def map_large[Item, Outcome](
        self, function: Callable[[Item], Outcome], items: Iterable[Item]
    ) -> Iterator[Outcome]:
        """Call a function on items that each occupy a machine, such as folds.

        Args:
            function: The function.
            items: Its arguments.

        Returns:
            An iterator over its return values.
        """
        return map(function, items)

    def run_on_other_nodes(self, function: Callable[[], None]) -> None:
        """Call a function once on each other machine. Local workers have none.

        Args:
            function: The function.
        """


def count_cores() -> int:
    """Count the processors that this process may use.

    Returns:
        At least 1, and at most the value of any open `limit_core_count`.
    """
    if _core_limits:
        return min(_core_limits)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def limit_core_count(max_count: int) -> Iterator[int]:
    """Bound `count_cores` in the whole process, within the context.

    Args:
        max_count: The most cores to use.

    Yields:
        The bounded number of cores.
    """
    core_count = min(max_count, count_cores())
    _core_limits.append(core_count)
    try:
        yield core_count
    finally:
        _core_limits.remove(core_count)


def map_in_threads[Item, Outcome](
    function: Callable[[Item], Outcome], items: Iterable[Item], jobs: int | None = None
) -> Iterator[Outcome]:
    """Call a function on threads: reading, hashing, resizing and inference release the GIL.

    Args:
        function: The function.
        items: Its arguments.
        jobs: The number of threads. By default, one for each core.

    Yields:
        Its return values, in the order of `items`.
    """
    thread_count = jobs or count_cores()
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as executor:

        def submit_item(item: Item) -> Future[Outcome]:
            return executor.submit(function, item)

        max_pending = _PENDING_ITEMS_PER_THREAD * thread_count
        yield from map_with_lookahead(items, max_pending, submit_item, Future.result, Future.cancel)
