"""Limits the cores that a training run uses, in its workers and in the libraries' threads."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from malsight.parallel import Workers, open_workers
from malsight.parallel.local import limit_core_count

_JOBLIB_LIMIT_VARIABLE = "LOKY_MAX_CPU_COUNT"  # bounds scikit-learn's `n_jobs=-1`


@contextmanager
def open_training_workers(ray: str | None, jobs: int | None, device: str) -> Iterator[Workers]:
    """Open the workers of a run. Within the context, `jobs` also bounds every thread pool.

    Args:
        ray: The address of a Ray cluster, or None for this machine.
        jobs: The number of cores to use, or None for all.
        device: The result of `select_device`, which has imported torch if the run needs it.

    Yields:
        The workers.

    Raises:
        MalsightError: `jobs` is below 1 or is given with `ray`, or Ray is not installed.
    """
    with ExitStack() as stack:
        workers = stack.enter_context(open_workers(ray, jobs, gpu=device.startswith("cuda")))
        if jobs is not None:
            _limit_threads(stack, jobs)
        yield workers


def _limit_threads(stack: ExitStack, jobs: int) -> None:
    """Apply each library's limit, and register its reversal on `stack`."""
    import sklearn  # noqa: F401 (threadpoolctl limits only the libraries that are loaded)
    from threadpoolctl import threadpool_limits

    thread_count = stack.enter_context(limit_core_count(jobs))
    if torch := sys.modules.get("torch"):
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(thread_count)
    stack.enter_context(threadpool_limits(thread_count))
    previous_limit = os.environ.get(_JOBLIB_LIMIT_VARIABLE)
    os.environ[_JOBLIB_LIMIT_VARIABLE] = str(thread_count)
    if previous_limit is None:
        stack.callback(os.environ.pop, _JOBLIB_LIMIT_VARIABLE)
    else:
        stack.callback(os.environ.update, {_JOBLIB_LIMIT_VARIABLE: previous_limit})
