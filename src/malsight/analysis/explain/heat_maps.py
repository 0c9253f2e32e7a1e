"""Draws attributions over the model's image and over the file's byteplot."""

from collections.abc import Sequence

import numpy as np

from malsight.analysis.drawing import ByteGrid, gather_bytes
from malsight.analysis.explain.explanation import Explanation
from malsight.analysis.explain.range_effects import RangeEffect
from malsight.arrays import Floats, Pixels
from malsight.parsers.image_files import tile_slices
from malsight.samples import Sample

_POSITIVE_COLOR = np.array((255, 140, 0))
_NEGATIVE_COLOR = np.array((40, 150, 255))
_MAX_OPACITY = 0.9
_BACKGROUND_BRIGHTNESS = 0.55
_FEATURE_BACKGROUND = 64
_VECTOR_ROW_LENGTH = 32
_MIN_RANGE_PIXEL_COUNT = 4


def draw_image_heat_map(explanation: Explanation) -> Pixels:
    """Draw the heat map over the model's image. The slices of a volume are tiled.

    Args:
        explanation: The explanation.

    Returns:
        RGB pixels of shape `(height, width, 3)`.
    """
    if explanation.image.dtype != np.uint8:
        return _draw_vector_heat_map(explanation.heat_map.ravel())
    blended = _blend_heat_map(explanation.image.max(axis=0), explanation.heat_map.sum(axis=0))
    channels = np.moveaxis(blended, -1, 0)
    if channels.ndim == 4:
        channels = tile_slices(channels)
    return np.moveaxis(channels, 0, -1)


def draw_byte_heat_map(sample: Sample, ranges: Sequence[RangeEffect]) -> Pixels:
    """Draw byte ranges over a sample's byteplot. A short range is widened to stay visible.

    Args:
        sample: A sample that has bytes.
        ranges: The ranges, strongest first.

    Returns:
        RGB pixels of shape `(height, width, 3)`.
    """
    grid = ByteGrid.from_file_size(len(sample.data))
    heat_map = np.zeros(grid.rows * grid.width)
    for byte_range in reversed(ranges):
        start = byte_range.offset // grid.step
        pixel_count = max(byte_range.length // grid.step, _MIN_RANGE_PIXEL_COUNT)
        heat_map[start : start + pixel_count] = byte_range.effect
    byteplot = gather_bytes(sample, grid.compute_offsets())
    return _blend_heat_map(byteplot, heat_map.reshape(grid.rows, grid.width))


def _draw_vector_heat_map(effects: Floats) -> Pixels:
    """Wrap the effects of float features into rows. Their values have no common scale to draw."""
    padding = (0, -len(effects) % _VECTOR_ROW_LENGTH)
    background = np.pad(np.full(len(effects), _FEATURE_BACKGROUND, np.uint8), padding)
    shape = (-1, _VECTOR_ROW_LENGTH)
    return _blend_heat_map(background.reshape(shape), np.pad(effects, padding).reshape(shape))


def _blend_heat_map(grayscale: Pixels, heat_map: Floats) -> Pixels:
    max_magnitude = np.abs(heat_map).max() or 1
    opacity = _MAX_OPACITY * np.sqrt(np.abs(heat_map) / max_magnitude)[..., None]
    colors = np.where(heat_map[..., None] > 0, _POSITIVE_COLOR, _NEGATIVE_COLOR)
    background = (1 - opacity) * _BACKGROUND_BRIGHTNESS * grayscale[..., None]
    return np.asarray(background + opacity * colors, np.uint8)
