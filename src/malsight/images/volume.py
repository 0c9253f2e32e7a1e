"""The 3-D volume: the bytes fill the slices of a cube in order, and the cube is resized."""

from dataclasses import dataclass
from typing import override

import numpy as np

from malsight.arrays import Mask, Pixels
from malsight.images.grid import (
    divide_rounding_up,
    find_runs,
    find_source_cells,
    get_relative_slice,
    read_drawn_bytes,
    resize_plane,
)
from malsight.images.renderer import Renderer
from malsight.recipes.renderers import VolumeSettings
from malsight.samples import Sample

_RED, _GREEN, _BLUE = range(3)


@dataclass(frozen=True)
class VolumeRenderer(Renderer):
    """Draws the bytes as a cube: in gray, or with red headers, green code and blue data."""

    settings: VolumeSettings

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        settings = self.settings
        channel_count = 3 if settings.colour else 1
        return channel_count, settings.depth, settings.size, settings.size

    @override
    def render(self, sample: Sample) -> Pixels:
        channel_count, depth, size, _ = self.shape
        side = _compute_cube_side(sample)
        slice_size = side**2
        # One slice is read at a time, so that a large file is never copied whole.
        slices = np.zeros((channel_count, side, size * size), np.uint8)
        for z in range(divide_rounding_up(len(sample.unpadded), slice_size)):
            span = range(z * slice_size, (z + 1) * slice_size)
            data = read_drawn_bytes(sample, span.start, span.stop)
            byte_channels = self._assign_channels(sample, span)
            for channel in range(channel_count):
                mask = byte_channels == channel
                if mask.any():
                    plane = (data * mask).reshape(side, side)
                    slices[channel, z] = resize_plane(plane, size, "bilinear").ravel()
        stacks = [resize_plane(stack, (depth, size * size), "bilinear") for stack in slices]
        return np.stack(stacks).reshape(self.shape)

    @override
    def locate(self, sample: Sample, pixels: Mask) -> list[range]:
        side = _compute_cube_side(sample)
        length = len(sample.unpadded)
        byte_channels = self._assign_channels(sample, range(length))
        byte_mask = np.zeros(length, bool)
        for channel, voxels in enumerate(pixels):
            cells = find_source_cells(voxels, (side, side, side))
            byte_mask |= cells.ravel()[:length] & (byte_channels == channel)
        return find_runs(byte_mask)

    def _assign_channels(self, sample: Sample, span: range) -> Pixels:
        """Return the channel of each byte in `span`."""
        if not self.settings.colour:
            return np.zeros(len(span), np.uint8)
        layout = sample.metadata.layout
        channels = np.full(len(span), _BLUE, np.uint8)
        for executable_span in layout.executable_spans:
            channels[get_relative_slice(executable_span, span.start)] = _GREEN
        channels[get_relative_slice(layout.header_span, span.start)] = _RED
        return channels


def _compute_cube_side(sample: Sample) -> int:
    """Return the cube root of the sample's length, rounded up."""
    length = len(sample.unpadded)
    side = round(float(length) ** (1 / 3))
    if side**3 < length:
        side += 1
    return max(side, 1)
