"""Groups items into the tasks of a cluster."""

from collections.abc import Callable, Iterable, Iterator

_MAX_BATCH_ITEMS = 128
_MAX_BATCH_BYTES = 64 << 20


def split_into_growing_batches[Item](
    items: Iterable[Item], get_size: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Group items, in small batches first, so that a short job still reaches every node.

    Args:
        items: The items, in order.
        get_size: Estimates the bytes of an item.

    Yields:
        Consecutive items. A batch of more than 64 MiB has only one.
    """
    batch: list[Item] = []
    batch_bytes = 0
    yielded_count = 0
    for item in items:
        size = get_size(item)
        max_count = min(1 + yielded_count // 8, _MAX_BATCH_ITEMS)
        if batch and (len(batch) >= max_count or batch_bytes + size > _MAX_BATCH_BYTES):
            yield batch
            yielded_count += len(batch)
            batch = []
            batch_bytes = 0
        batch.append(item)
        batch_bytes += size
    if batch:
        yield batch
