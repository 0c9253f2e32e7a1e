"""Keeps some items running ahead of the one whose outcome is needed next."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator


def map_with_lookahead[Item, Handle, Outcome](
    items: Iterable[Item],
    max_pending: int,
    start: Callable[[Item], Handle],
    get_outcome: Callable[[Handle], Outcome],
    cancel: Callable[[Handle], object],
) -> Iterator[Outcome]:
    """Run items concurrently, a bounded number at a time.

    Args:
        items: The items.
        max_pending: The maximum number of started items whose outcome has not been yielded.
        start: Starts one item.
        get_outcome: Waits for a started item.
        cancel: Cancels a started item. It is called for each when the iterator is closed.

    Yields:
        The outcome of each item, in order.
    """
    pending: deque[Handle] = deque()
    try:
        for item in items:
            pending.append(start(item))
            if len(pending) >= max_pending:
                yield get_outcome(pending.popleft())
        while pending:
            yield get_outcome(pending.popleft())
    finally:
        while pending:
            cancel(pending.pop())
