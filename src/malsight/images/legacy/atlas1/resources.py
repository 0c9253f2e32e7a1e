"""The tile of resources: their bytes, their types, and the largest."""

import struct
from collections.abc import Iterator

import numpy as np

from malsight.images.legacy.atlas1.content import draw_texture
from malsight.images.legacy.atlas1.view import (
    Patch,
    SampleView,
    compute_pixel_entropies,
    encode_magnitude,
)

_NAMED, _BITMAP, _RAW, _VERSION, _HTML, _MANIFEST = 0, 2, 10, 16, 23, 24
_TYPES = (_NAMED, 1, _BITMAP, 3, 4, 5, 6, _RAW, 11, 14, _VERSION, _HTML, _MANIFEST)
_DATA_TYPES = (_NAMED, _BITMAP, _RAW, _VERSION, _HTML, _MANIFEST)
_MAX_TYPES, _MAX_ITEMS_PER_TYPE, _MAX_ITEMS, _MAX_HEAD_SIZE = 32, 12, 40, 2048
_HIGH_BIT = 1 << 31


def draw_resources(view: SampleView) -> Iterator[Patch]:
    """Draw the resource section's texture, its items by type, and its largest item."""
    if view.headers is None or view.resources is None:
        return
    region = view.regions[view.resources]
    yield draw_texture(region, view.total_size), region.spans
    root = view.convert_address(view.headers.directories["resource"].address)
    if root is None:
        return
    spans: list[range] = []

    def read(offset: int, size: int) -> bytes:
        """Read a part of the resource tree. A link that leaves the section leads to zeros."""
        if offset + size > region.size:
            return bytes(size)
        spans.append(range(root + offset, root + offset + size))
        return view.read(root + offset, size)

    def read_directory(offset: int, max_count: int) -> tuple[int, list[int]]:
        """Return a directory's entry count, and the name and link of its first entries."""
        number = sum(struct.unpack("<HH", read(offset + 12, 4)))
        words = 2 * min(number, max_count)
        return number, list(struct.unpack(f"<{words}I", read(offset + 16, 4 * words)))

    types, entries = read_directory(0, _MAX_TYPES)
    counts = dict.fromkeys(_TYPES, 0)
    items: list[tuple[int, int, int]] = []
    for name, link in zip(entries[::2], entries[1::2], strict=True):
        resource_type = _NAMED if name >= _HIGH_BIT else name
        if link >= _HIGH_BIT and resource_type in counts:
            max_count = (
                min(_MAX_ITEMS_PER_TYPE, _MAX_ITEMS - len(items))
                if resource_type in _DATA_TYPES
                else 0
            )
            number, children = read_directory(link - _HIGH_BIT, max_count)
            counts[resource_type] += number
            for languages in (child - _HIGH_BIT for child in children[1::2] if child >= _HIGH_BIT):
                (first,) = struct.unpack("<I", read(languages + 20, 4))
                address, size = struct.unpack("<II", read(first, 8))
                items.append((size, address, resource_type))

    sizes = {resource_type: size for size, _, resource_type in items}
    data_items = [item for item in items if item[2] not in (_VERSION, _MANIFEST)]
    size, address, _ = max(data_items, default=(0, 0, 0))
    numbers = types, *counts.values(), sizes.get(_VERSION, 0), sizes.get(_MANIFEST, 0), size
    yield [*map(encode_magnitude, numbers), 255 * size // view.total_size], spans
    offset = view.convert_address(address)
    if offset is not None:
        start = view.read(offset, min(size, _MAX_HEAD_SIZE, region.size))
        counted = np.bincount(np.frombuffer(start, np.uint8), minlength=256)
        pixels = (
            int(compute_pixel_entropies(counted[None])[0]),
            255 if start.startswith(b"MZ") else 0,
        )
        yield pixels, (range(offset, offset + len(start)),)
