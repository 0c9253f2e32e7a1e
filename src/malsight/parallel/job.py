"""The description of the work that a pool's processes do on each item."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from malsight.errors import SampleError

type BatchFunction[Item, Outcome] = Callable[[Sequence[Item]], Iterable[tuple[int, Outcome]]]


@dataclass(frozen=True)
class Job[Item, Outcome]:
    """A function for worker processes to run, and what a pool must know about its items."""

    process_batch: BatchFunction[Item, Outcome]
    """Yields a batch's outcomes in order, each with its item's index. An item may be run again,
    and must then yield the same outcomes."""
    build_error_outcome: Callable[[Item, SampleError], Outcome]
    """Builds the last outcome of an item whose worker died or timed out."""
    estimate_size: Callable[[Item], int] = lambda _: 0
    """Estimates the bytes of memory that an item will need."""
    timeout: float | None = None
    """The maximum number of seconds until the next outcome or checkpoint."""
    fork: bool = True
    """Whether workers may be forked, which on Linux saves them from loading everything again."""
    resume: Callable[[Item, Any, SampleError], Item | None] | None = None
    """Called when a worker dies or times out after `report_checkpoint`, with the item, its last
    checkpoint and the error. Returns an item that yields the remaining outcomes, or None to end
    the item with an error outcome."""


def build_batch_function[Item, Outcome](
    function: Callable[[Item], Iterable[Outcome]],
) -> BatchFunction[Item, Outcome]:
    """Build the batch function of a `Job` from a function of one item.

    Args:
        function: Yields the outcomes of one item.

    Returns:
        A picklable function that calls `function` on each item of a batch.
    """
    return partial(_process_items, function)


def _process_items[Item, Outcome](
    function: Callable[[Item], Iterable[Outcome]], items: Sequence[Item]
) -> Iterator[tuple[int, Outcome]]:
    for index, item in enumerate(items):
        for outcome in function(item):
            yield index, outcome
