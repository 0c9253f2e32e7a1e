"""Lays bytes out on a grid, resizes the grid, and maps pixels back to its cells."""

import numpy as np

from malsight.arrays import Ints, Mask, Pixels
from malsight.recipes.renderers import Resample
from malsight.samples import Sample


def divide_rounding_up[T: (int, Ints)](dividend: T, divisor: int) -> T:
    """Divide in integer arithmetic.

    Args:
        dividend: An integer or an array of integers.
        divisor: A positive integer.

    Returns:
        The ceiling of the quotient.
    """
    return -(-dividend // divisor)


def read_drawn_bytes(sample: Sample, start: int, stop: int) -> Pixels:
    """Copy some of a sample's bytes, with the entry point field zeroed.

    Some collections overwrite the entry point to disarm their samples, and a model that saw it
    would learn to recognize the collection.

    Args:
        sample: The sample.
        start: The first offset.
        stop: The offset after the last.

    Returns:
        `stop - start` bytes, padded with zeros.
    """
    output = np.zeros(stop - start, np.uint8)
    data = sample.unpadded[start:stop]
    output[: len(data)] = np.frombuffer(data, np.uint8)
    output[get_relative_slice(sample.metadata.layout.entry_point_span, start)] = 0
    return output


def get_relative_slice(span: range, origin: int) -> slice:
    """Convert file offsets to indices into an array that holds part of the file.

    Args:
        span: File offsets.
        origin: The file offset of the array's first element.

    Returns:
        The indices, without those before the array's start.
    """
    return slice(max(span.start - origin, 0), max(span.stop - origin, 0))


def resize_plane(plane: Pixels, size: int | tuple[int, int], resample: Resample) -> Pixels:
    """Resize an image plane, with the same result on every machine.

    Pillow filters in integer arithmetic and rounds after each axis. Its versions differ in which
    axis they take first, so the order is fixed here.

    Args:
        plane: A two-dimensional array.
        size: The side of a square, or a height and a width.
        resample: The filter.

    Returns:
        The resized plane.
    """
    from PIL import Image

    height, width = (size, size) if isinstance(size, int) else size
    method = Image.Resampling[resample.upper()]
    row_count, column_count = plane.shape
    is_vertical_first = row_count - height > max(2 * (column_count - width), 0)
    intermediate_size = (column_count, height) if is_vertical_first else (width, row_count)
    intermediate = Image.fromarray(plane).resize(intermediate_size, method)
    return np.asarray(intermediate.resize((width, height), method))


def find_source_cells(pixels: Mask, grid_shape: tuple[int, ...]) -> Mask:
    """Map the pixels of a resized grid back to its cells.

    Args:
        pixels: A mask of the resized grid.
        grid_shape: The grid's shape before resizing.

    Returns:
        A mask of `grid_shape` that is true for each cell that a selected pixel overlaps.
    """
    mask = pixels
    for axis, (pixel_count, cell_count) in enumerate(zip(pixels.shape, grid_shape, strict=True)):
        edges = np.arange(cell_count + 1) * pixel_count
        first_pixels = edges[:-1] // cell_count
        stop_pixels = divide_rounding_up(edges[1:], cell_count)
        prefix_sums = np.insert(np.cumsum(mask, axis, np.int16), 0, 0, axis)
        mask = prefix_sums.take(stop_pixels, axis) > prefix_sums.take(first_pixels, axis)
    return mask


def find_runs(mask: Mask) -> list[range]:
    """Find the runs of true values.

    Args:
        mask: A one-dimensional mask.

    Returns:
        The indices of each run, in order.
    """
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
