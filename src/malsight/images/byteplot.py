"""The grayscale byteplot: one pixel for each byte, row by row, resized to a square."""

from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from malsight.arrays import Mask, Pixels
from malsight.images.grid import (
    divide_rounding_up,
    find_runs,
    find_source_cells,
    read_drawn_bytes,
    resize_plane,
)
from malsight.images.renderer import Renderer
from malsight.recipes.renderers import ByteplotSettings
from malsight.samples import Sample

_MAX_HEIGHT = 4096  # a taller plot is downsampled as it is read, so that it is never copied whole


class _PlotShape(NamedTuple):
    """The plot before resizing. Each of its rows represents `band_height` rows of bytes."""

    height: int
    width: int
    band_height: int


@dataclass(frozen=True)
class ByteplotRenderer(Renderer):
    """Draws the bytes row by row, at a width that grows with the file."""

    settings: ByteplotSettings

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return 1, self.settings.size, self.settings.size

    @override
    def render(self, sample: Sample) -> Pixels:
        height, width, band_height = self._compute_plot_shape(sample)
        if band_height == 1:
            plot = read_drawn_bytes(sample, 0, height * width).reshape(height, width)
        else:
            plot = np.empty((height, width), np.uint8)
            band_size = band_height * width
            for row in range(height):
                band = read_drawn_bytes(sample, row * band_size, (row + 1) * band_size)
                plot[row] = self._reduce_band(band.reshape(band_height, width))
        return resize_plane(plot, self.settings.size, self.settings.resample)[None]

    @override
    def locate(self, sample: Sample, pixels: Mask) -> list[range]:
        height, width, band_height = self._compute_plot_shape(sample)
        cells = find_source_cells(pixels[0], (height, width)).repeat(band_height, axis=0)
        return find_runs(cells.ravel()[: len(sample.unpadded)])

    def _compute_plot_shape(self, sample: Sample) -> _PlotShape:
        length = max(len(sample.unpadded), 1)
        widths = (width for max_kib, width in self.settings.widths if length < max_kib * 1024)
        width = next(widths, self.settings.widest)
        band_height = divide_rounding_up(length, width * _MAX_HEIGHT)
        return _PlotShape(divide_rounding_up(length, width * band_height), width, band_height)

    def _reduce_band(self, band: Pixels) -> Pixels:
        """Return the middle row for `nearest`, and otherwise the rounded mean of the rows."""
        if self.settings.resample == "nearest":
            return np.asarray(band[len(band) // 2])
        sums = band.sum(axis=0, dtype=np.uint32) + len(band) // 2
        return np.asarray(sums // len(band), np.uint8)
