"""Workers on a Ray cluster. Ray runs a lost node's tasks again, and each is read back once."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from malsight.errors import MalsightError
from malsight.parallel.batching import split_into_growing_batches
from malsight.parallel.job import Job
from malsight.parallel.local import Workers
from malsight.parallel.lookahead import map_with_lookahead
from malsight.version import __version__

_MAX_RETRIES = 5
_PENDING_TASKS_PER_CORE = 4
_CONNECT_TIMEOUT_SECONDS = 10
_NODE_CALL_TIMEOUT_SECONDS = 60


class ClusterWorkers(Workers):
    """Runs work on the nodes of a Ray cluster."""

    def __init__(self, gpu: bool) -> None:
        super().__init__()
        self._gpus_per_task = 1 if gpu else 0
        self._cores_per_task = _count_cores_per_large_task(gpu)

    def run[Item, Outcome](
        self, job: Job[Item, Outcome], items: Iterable[Item]
    ) -> Iterator[Outcome]:
        """Run a job in a worker process on each core of the cluster."""
        return self._map_batches(
            lambda batch: list(Workers(1).run(job, batch)), items, job.estimate_size
        )

    def map[Item, Outcome](
        self, function: Callable[[Item], Outcome], items: Iterable[Item]
    ) -> Iterator[Outcome]:
        """Call a function on many small items, in batches."""
        return self._map_batches(lambda batch: [function(item) for item in batch], items)

    def map_large[Item, Outcome](
        self, function: Callable[[Item], Outcome], items: Iterable[Item]
    ) -> Iterator[Outcome]:
        """Call a function on each item, with a node or a GPU to itself."""
        return self._map_tasks(function, items, self._cores_per_task, self._gpus_per_task)

    def run_on_other_nodes(self, function: Callable[[], None]) -> None:
        """Call a function once on each node."""
        remote_function = ray.remote(function)
        references = []
        for node in _list_live_nodes():
            strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            task = remote_function.options(num_cpus=0, scheduling_strategy=strategy)
            references.append(task.remote())
        for reference in references:
            with suppress(RayError):  # the node has just been lost
                ray.get(reference, timeout=_NODE_CALL_TIMEOUT_SECONDS)

    def _map_batches[Item, Outcome](
        self,
        function: Callable[[list[Item]], list[Outcome]],
        items: Iterable[Item],
        get_size: Callable[[Item], int] = lambda _: 0,
    ) -> Iterator[Outcome]:
        batches = split_into_growing_batches(items, get_size)
        return chain.from_iterable(self._map_tasks(function, batches, cpus=1, gpus=0))

    def _map_tasks(
        self, function: Callable[[Any], Any], items: Iterable[Any], cpus: int, gpus: int
    ) -> Iterator[Any]:
        # In a list, so that Ray does not fetch it for each task: `_run_task` does, once a process.
        references = [ray.put(cloudpickle.dumps(function))]
        task = _run_task.options(num_cpus=cpus, num_gpus=gpus, max_retries=_MAX_RETRIES)
        start = partial(task.remote, __version__, self._cores_per_task, str(Path.cwd()), references)
        core_count = sum(node["Resources"].get("CPU", 0) for node in _list_live_nodes())
        max_pending = _PENDING_TASKS_PER_CORE * core_count
        yield from map_with_lookahead(items, max_pending, start, _get_outcome, _cancel_task)


@contextmanager
def connect_to_cluster(address: str, gpu: bool) -> Iterator[ClusterWorkers]:
    """Join a running cluster. A program that has called `ray.init` stays in that cluster.

    Args:
        address: `HOST:PORT`, `ray://HOST:PORT` or `auto`.
        gpu: Whether each large task needs a GPU.

    Yields:
        The workers of the cluster.

    Raises:
        MalsightError: The cluster cannot be reached, or has no suitable node.
    """
    if ray.is_initialized():
        yield ClusterWorkers(gpu)
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if address != "auto":
            _check_reachable(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RayError, RuntimeError, ValueError) as error:
        raise MalsightError(f"cannot join the Ray cluster at {address}: ", error) from error
    try:
        yield ClusterWorkers(gpu)
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Fail quickly on a wrong address, which Ray would retry for minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if not (url.hostname and url.port):
        raise ValueError("give HOST:PORT, ray://HOST:PORT or auto")
    socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_SECONDS).close()


def _count_cores_per_large_task(gpu: bool) -> int:
    """Return the cores that every node can give a task that has the node, or a GPU, to itself."""
    resource_name = "GPU" if gpu else "CPU"
    core_counts = []
    for node in _list_live_nodes():
        resources = node["Resources"]
        if resource_name in resources and "CPU" in resources:
            task_count = resources["GPU"] if gpu else 1
            core_counts.append(int(resources["CPU"] // task_count))
    if not core_counts:
        raise MalsightError(f"no node of the Ray cluster has a {resource_name}")
    return max(1, min(core_counts))


def _list_live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _cancel_task(reference: Any) -> None:
    if ray.is_initialized():
        ray.cancel(reference)


def _get_outcome(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, MalsightError):
            raise error.cause from None
        raise MalsightError("a node failed: ", error.cause) from error
    except RayError as error:
        raise MalsightError("the Ray cluster failed: ", error) from error


@ray.remote
def _run_task(
    version: str, thread_count: int, directory: str, references: list[Any], item: Any
) -> Any:
    if version != __version__:
        raise MalsightError(f"a node has malsight {__version__}, and this machine {version}")
    os.environ["OMP_NUM_THREADS"] = str(thread_count)  # before the function's imports load torch
    # A relative path resolves as it does where the command runs, or else to no file.
    with tempfile.TemporaryDirectory() as empty_directory:
        if not Path(directory).is_dir():
            directory = empty_directory
        with chdir(directory):
            return _fetch_function(references[0])(item)


@lru_cache(maxsize=1)
def _fetch_function(reference: Any) -> Callable[[Any], Any]:
    function: Callable[[Any], Any] = cloudpickle.loads(ray.get(reference))
    return function
