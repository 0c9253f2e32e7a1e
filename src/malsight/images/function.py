"""Renders with a user-defined function that a recipe names."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from msgspec import structs

from malsight.arrays import Mask, Pixels
from malsight.errors import RecipeError
from malsight.images.grid import read_drawn_bytes
from malsight.images.renderer import Renderer
from malsight.recipes.functions import hash_function_source, import_function
from malsight.recipes.renderers import FunctionSettings
from malsight.samples import Sample


@dataclass(frozen=True)
class FunctionRenderer(Renderer):
    """Calls a function from a sample's bytes to a `uint8` array, whose shape must not vary."""

    settings: FunctionSettings

    @cached_property
    @override
    def shape(self) -> tuple[int, ...]:
        return self._call_function(Sample(bytes(range(256)) * 256)).shape

    @override
    def render(self, sample: Sample) -> Pixels:
        image = self._call_function(sample)
        if image.shape != self.shape:
            raise RecipeError(
                f"{self.settings.name} returned the shape {image.shape} for {sample.path}, "
                f"and {self.shape} for other samples"
            )
        return image

    @override
    def locate(self, sample: Sample, pixels: Mask) -> list[range]:
        """The function's mapping from bytes to pixels is unknown, so no range is returned."""
        return []

    @override
    def fit(self, samples: Iterable[Sample]) -> FunctionSettings:
        return structs.replace(self.settings, checksum=hash_function_source(self.settings.name))

    def _call_function(self, sample: Sample) -> Pixels:
        name = self.settings.name
        function = import_function(name)
        data = read_drawn_bytes(sample, 0, len(sample.unpadded)).tobytes()
        try:
            image = np.asarray(function(data))
        except Exception as error:  # the user's code can raise anything
            raise RecipeError(f"{name} failed on {sample.path}: ", error) from error
        if image.dtype != np.uint8 or not 2 <= image.ndim <= 4:
            raise RecipeError(
                f"{name} must give a uint8 array: rows and columns, after any channels"
            )
        return image[None] if image.ndim == 2 else image
