"""The frequency of each pair of adjacent bytes, which does not depend on where the bytes lie."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import override

import numpy as np

from malsight.arrays import Ints, Mask, Pixels
from malsight.images.grid import find_runs, read_drawn_bytes
from malsight.images.renderer import PixelGroup, Renderer
from malsight.recipes.renderers import PairsSettings
from malsight.samples import Sample

_CHUNK_SIZE = 1 << 20
_FREQUENCY_BITS = 24
# The lowest frequency of each pixel value from 1 to 255, in units of 2**-24.
_LEVEL_THRESHOLDS = np.array([round(2 ** (_FREQUENCY_BITS * level / 254)) for level in range(255)])


@dataclass(frozen=True)
class PairsRenderer(Renderer):
    """Draws the logarithm of each pair's frequency. The row is the first byte of the pair."""

    settings: PairsSettings

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return 1, self.settings.size, self.settings.size

    @override
    def render(self, sample: Sample) -> Pixels:
        counts = np.zeros(self.settings.size**2, np.int64)
        for _, pixel_indices in self._iter_pixel_indices(sample):
            counts += np.bincount(pixel_indices, minlength=len(counts))
        frequencies = (counts << _FREQUENCY_BITS) // max(int(counts.sum()), 1)
        levels = _LEVEL_THRESHOLDS.searchsorted(frequencies, side="right")
        return levels.astype(np.uint8).reshape(self.shape)

    @override
    def locate(self, sample: Sample, pixels: Mask) -> list[range]:
        is_shown = np.zeros(len(sample.unpadded), bool)
        for start, pixel_indices in self._iter_pixel_indices(sample):
            offsets = start + np.flatnonzero(pixels.ravel()[pixel_indices])
            is_shown[offsets] = True
            is_shown[offsets + 1] = True
        return find_runs(is_shown)

    @override
    def get_pixel_groups(self, sample: Sample) -> list[PixelGroup]:
        """Return the rows. Each shows the whole file, since its pairs may lie anywhere."""
        size = self.settings.size
        spans = [range(len(sample.unpadded))] if len(sample.unpadded) else []
        return [PixelGroup(slice(row * size, (row + 1) * size), spans) for row in range(size)]

    def _iter_pixel_indices(self, sample: Sample) -> Iterator[tuple[int, Ints]]:
        """Yield each chunk's offset, and the flat pixel index of each pair that starts in it."""
        size = self.settings.size
        length = len(sample.unpadded)
        for start in range(0, length - 1, _CHUNK_SIZE):
            data = read_drawn_bytes(sample, start, min(start + _CHUNK_SIZE + 1, length))
            bins = (data // (256 // size)).astype(np.intp)
            yield start, bins[:-1] * size + bins[1:]
