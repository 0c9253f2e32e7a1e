"""Distributes work over this machine's cores or a cluster's nodes, in order, in bounded memory."""

from contextlib import AbstractContextManager, nullcontext

from malsight.errors import MalsightError, Parameter, build_missing_extra_error
from malsight.parallel.child import report_checkpoint
from malsight.parallel.job import Job, build_batch_function
from malsight.parallel.local import Workers, count_cores, map_in_threads
from malsight.parallel.pool import Pool

__all__ = [
    "Job",
    "Pool",
    "Workers",
    "build_batch_function",
    "check_jobs",
    "count_cores",
    "map_in_threads",
    "open_workers",
    "report_checkpoint",
]


def open_workers(
    ray: str | None, jobs: int | None = None, gpu: bool = False
) -> AbstractContextManager[Workers]:
    """Open the workers of a Ray cluster, or of this machine.

    Args:
        ray: The address of the cluster, or None for this machine.
        jobs: The number of local workers. By default, one for each core.
        gpu: Whether each large task on the cluster needs a GPU.

    Returns:
        A context manager for the workers.

    Raises:
        MalsightError: `jobs` is invalid, or Ray is not installed.
    """
    check_jobs(jobs, ray)
    if ray is None:
        return nullcontext(Workers(jobs))
    try:
        from malsight.parallel.ray_cluster import connect_to_cluster
    except ModuleNotFoundError as error:
        raise build_missing_extra_error(Parameter("ray"), "ray", error) from error
    return connect_to_cluster(ray, gpu)


def check_jobs(jobs: int | None, ray: str | None) -> None:
    """Validate a number of workers.

    Args:
        jobs: The number of local workers, or None for the default.
        ray: The address of a Ray cluster, or None.

    Raises:
        MalsightError: `jobs` is below 1, or is given together with `ray`.
    """
    if jobs is None:
        return
    if ray is not None:
        raise MalsightError(
            Parameter("jobs"),
            " is for one machine: with ",
            Parameter("ray"),
            ", every core of each node works",
        )
    if jobs < 1:
        raise MalsightError(Parameter("jobs"), f" must be at least 1, not {jobs}")
