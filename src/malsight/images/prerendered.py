"""Prerendered images, which are only resized."""

from dataclasses import dataclass
from typing import override

import numpy as np

from malsight.arrays import Mask, Pixels
from malsight.errors import Parameter, SampleError
from malsight.images.grid import resize_plane
from malsight.images.renderer import Renderer
from malsight.recipes.renderers import PrerenderedImageSettings
from malsight.samples import Sample


@dataclass(frozen=True)
class PrerenderedImageRenderer(Renderer):
    """Resizes a prerendered image."""

    settings: PrerenderedImageSettings

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return 3, self.settings.size, self.settings.size

    @override
    def render(self, sample: Sample) -> Pixels:
        if sample.image is None:
            raise SampleError(
                "this renderer takes only prerendered images (", Parameter("input", "picture"), ")"
            )
        settings = self.settings
        return np.stack(
            [resize_plane(plane, settings.size, settings.resample) for plane in sample.image]
        )

    @override
    def locate(self, sample: Sample, pixels: Mask) -> list[range]:
        """The bytes that the image was rendered from are unavailable, so no range is returned."""
        return []
