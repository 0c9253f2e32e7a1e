"""Hides part of a sample from a renderer: its disarmed header fields, or its overlay."""

from collections.abc import Callable, Iterable, Sequence
from typing import override

from malsight.arrays import Mask, Pixels
from malsight.images.renderer import PixelGroup, Renderer
from malsight.recipes.renderers import RendererSettings
from malsight.samples import Sample


def disarm_sample(sample: Sample) -> Sample:
    """Normalize the header fields that disarming overwrites.

    Args:
        sample: A sample of any type.

    Returns:
        A copy that is the same for the original and the disarmed file, or `sample` itself if its
        type has no such fields.
    """
    data = sample.metadata.layout.disarm()
    return sample if data is None else sample.create_variant(data)


def remove_overlay(sample: Sample) -> Sample:
    """Remove whatever follows a program's last section.

    Args:
        sample: A sample of any type.

    Returns:
        A shorter copy, or `sample` itself if it has no overlay.
    """
    overlay_offset = sample.metadata.layout.overlay_offset
    if overlay_offset >= len(sample.unpadded):
        return sample
    return sample.create_variant(sample.data[:overlay_offset])


class PreprocessingRenderer(Renderer):
    """Passes the result of a function of the sample to another renderer."""

    def __init__(self, renderer: Renderer, preprocess: Callable[[Sample], Sample]) -> None:
        self._preprocess = preprocess
        self._renderer = renderer
        self.settings = renderer.settings

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return self._renderer.shape

    @override
    def render(self, sample: Sample) -> Pixels:
        return self._renderer.render(self._preprocess(sample))

    @override
    def render_batch(self, samples: Sequence[Sample]) -> Pixels:
        return self._renderer.render_batch([self._preprocess(sample) for sample in samples])

    @override
    def locate(self, sample: Sample, pixels: Mask) -> list[range]:
        return self._renderer.locate(self._preprocess(sample), pixels)

    @override
    def get_pixel_groups(self, sample: Sample) -> list[PixelGroup]:
        return self._renderer.get_pixel_groups(self._preprocess(sample))

    @override
    def get_tile_rows(self, sample: Sample) -> dict[str, range]:
        return self._renderer.get_tile_rows(sample)

    @override
    def fit(self, samples: Iterable[Sample]) -> RendererSettings:
        return self._renderer.fit(map(self._preprocess, samples))
