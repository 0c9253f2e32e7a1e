"""The interface of a renderer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Mask
from malsight.features import Feature, FeatureValue
from malsight.recipes.renderers import RendererSettings
from malsight.samples import Sample

_BANDS_PER_CHANNEL = 64


class PixelGroup(NamedTuple):
    """Adjacent pixels that an explanation treats as one unit.

    Attributes:
        pixels: Their indices in the flattened image.
        spans: The byte ranges that they show.
    """

    pixels: slice
    spans: Sequence[range]


class Renderer(ABC):
    """Converts samples to arrays. Stored models depend on them, so a change needs a new version.

    Attributes:
        settings: The `[renderer]` table that it was created from.
        dtype: The type of its arrays: `uint8` for images, `float32` for feature vectors.
        takes_records: Whether it can render an EMBER2024 record.
        handles_disarming: Whether it applies `settings.disarmed` itself, by hiding features.
            Otherwise it is given a disarmed copy of each sample.
    """

    settings: RendererSettings
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    supports_records = False
    handles_disarming = False

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """(channels, height, width), or (channels, depth, height, width) for a volume."""

    @property
    def feature_names(self) -> Mapping[int, str]:
        """The name of each element that is a feature, by its index in the flattened array."""
        return {}

    @abstractmethod
    def render(self, sample: Sample) -> NDArray[Any]:
        """Render one sample. Trailing zero bytes and a program's entry point have no effect.

        Args:
            sample: The sample to render.

        Returns:
            An array of `shape` and `dtype`.
        """

    def render_batch(self, samples: Sequence[Sample]) -> NDArray[Any]:
        """Render several samples.

        Args:
            samples: The samples to render.

        Returns:
            Their arrays, stacked on a new first axis.
        """
        return np.stack([self.render(sample) for sample in samples])

    def apply_mask(self, arrays: NDArray[Any]) -> NDArray[Any]:
        """Hide the features that this renderer does not show, without rendering again.

        Args:
            arrays: The output of the same kind of renderer with `disarmed=False` and, for the
                atlas, with at least this renderer's tiles. It is modified in place.

        Returns:
            `arrays`, equal to this renderer's own output.

        Raises:
            NotImplementedError: The renderer's elements are not named features.
        """
        raise NotImplementedError

    def locate(self, sample: Sample, pixels: Mask) -> list[range]:
        """Map pixels back to the bytes that they show.

        A subclass overrides this method or `get_pixel_groups`, and inherits the other.

        Args:
            sample: The rendered sample.
            pixels: A mask of `shape`.

        Returns:
            Sorted, disjoint byte ranges.
        """
        flat_mask = pixels.ravel()
        groups = [group for group in self.get_pixel_groups(sample) if flat_mask[group.pixels].any()]
        return _merge_spans(span for group in groups for span in group.spans)

    def get_pixel_groups(self, sample: Sample) -> list[PixelGroup]:
        """Divide the image into the units of an explanation.

        Args:
            sample: The rendered sample.

        Returns:
            By default, bands of rows, each with the one byte range that covers what it shows.
        """
        width = self.shape[-1]
        row_count = math.prod(self.shape[:-1])
        band_count = min(row_count, _BANDS_PER_CHANNEL * self.shape[0])
        groups = []
        for rows in np.array_split(np.arange(row_count), band_count):
            mask = np.zeros((row_count, width), bool)
            mask[rows] = True
            spans = self.locate(sample, mask.reshape(self.shape))
            covering_spans = [range(spans[0].start, spans[-1].stop)] if spans else []
            groups.append(
                PixelGroup(slice(rows[0] * width, (rows[-1] + 1) * width), covering_spans)
            )
        return groups

    def list_features(self, sample: Sample) -> list[FeatureValue]:
        """Compute the named features that a sample's array holds.

        Args:
            sample: The rendered sample.

        Returns:
            The features with their evidence. The list is empty if the elements have no names.
        """
        return []

    def decode_element(self, feature: Feature, element: float) -> float:
        """Convert an element of a rendered array back to a feature's value.

        Args:
            feature: The feature that the element holds.
            element: The element.

        Returns:
            The value, which is approximate if the renderer quantizes it.
        """
        return float(element)

    def format_element(self, feature: Feature, element: float) -> str:
        """Format the value of `decode_element`, with no more digits than the element determines.

        Args:
            feature: The feature that the element holds.
            element: The element.

        Returns:
            Text such as `about 1,200`.
        """
        return feature.format_value(self.decode_element(feature, element))

    def get_tile_rows(self, sample: Sample) -> dict[str, range]:
        """Find the named tiles of a sample's image.

        Args:
            sample: The rendered sample.

        Returns:
            The rows of each tile, by name. The mapping is empty if the image has no tiles.
        """
        return {}

    def fit(self, samples: Iterable[Sample]) -> RendererSettings:
        """Learn the settings that depend on the training data.

        Args:
            samples: The training samples.

        Returns:
            `settings`, with the learned values filled in.
        """
        return self.settings


class FeatureRenderer(Renderer):
    """A renderer whose elements are named features. Each is its own unit of an explanation."""

    handles_disarming = True

    @override
    def get_pixel_groups(self, sample: Sample) -> list[PixelGroup]:
        return [
            PixelGroup(slice(item.index, item.index + 1), item.evidence.spans)
            for item in self.list_features(sample)
        ]


def _merge_spans(spans: Iterable[range]) -> list[range]:
    """Sort byte ranges, and join those that overlap or touch."""
    merged_spans: list[range] = []
    for start, stop in sorted({(span.start, span.stop) for span in spans}):
        if merged_spans and start <= merged_spans[-1].stop:
            previous = merged_spans[-1]
            merged_spans[-1] = range(previous.start, max(stop, previous.stop))
        else:
            merged_spans.append(range(start, stop))
    return merged_spans
