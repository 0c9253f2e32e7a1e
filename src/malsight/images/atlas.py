"""The atlas: an image in which each pixel is one feature, and each tile is one extractor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Mask, Pixels
from malsight.errors import RecipeError
from malsight.features import Feature, FeatureExtractor, FeatureSet, FeatureValue
from malsight.images.quantization import FeatureQuantizer, dequantize_pixel, format_pixel
from malsight.images.renderer import FeatureRenderer
from malsight.recipes.renderers import AtlasSettings
from malsight.samples import Sample

WIDTH = 32


class AtlasTile(NamedTuple):
    """The rows that show one extractor. They are reserved even if the tile is not drawn.

    Attributes:
        extractor_version: The version of the extractor that has the tile's name.
        rows: The tile's rows.
        is_file_default: Whether it is drawn for a model that is trained on files. The others are
            slow to compute, change with appended bytes, or reveal the age of a small corpus.
        is_record_default: Whether it is drawn for a model that is trained on records.
    """

    extractor_version: int
    rows: range
    is_file_default: bool = False
    is_record_default: bool = False


TILES = {
    "header": AtlasTile(1, range(2), is_file_default=True, is_record_default=True),
    "toolchain": AtlasTile(1, range(2, 3), is_record_default=True),
    "sections": AtlasTile(1, range(3, 4), is_file_default=True, is_record_default=True),
    "imports": AtlasTile(1, range(4, 7), is_file_default=True, is_record_default=True),
    "layout": AtlasTile(1, range(7, 8), is_file_default=True),
    "all_imports": AtlasTile(1, range(8, 10), is_file_default=True),
    "texture": AtlasTile(1, range(10, 14), is_file_default=True),
    "resources": AtlasTile(1, range(14, 15), is_file_default=True),
    "dotnet": AtlasTile(1, range(15, 16), is_file_default=True),
    "strings": AtlasTile(1, range(16, 17), is_file_default=True),
    "entropies": AtlasTile(1, range(17, 18), is_record_default=True),
    "hashed_imports": AtlasTile(1, range(18, 26), is_record_default=True),
    "generic": AtlasTile(1, range(26, 27), is_file_default=True),
    "bytes": AtlasTile(1, range(27, 35), is_file_default=True, is_record_default=True),
    "byte_entropy": AtlasTile(1, range(35, 43), is_record_default=True),
    "text": AtlasTile(1, range(43, 46), is_record_default=True),
}
"""The tiles of version 2, by name."""
RECORD_TILES = tuple(name for name, tile in TILES.items() if tile.is_record_default)
"""The tiles that an EMBER2024 record and its file both provide."""


class AtlasRenderer(FeatureRenderer):
    """Draws the tiles one below the other. A later version is a subclass with other `tiles`.

    Attributes:
        feature_set: The extractors of the tiles that are drawn.
        shown: A mask of `shape` that is false for each omitted tile and each hidden feature.
    """

    tiles: Mapping[str, AtlasTile] = TILES
    shape = (1, 46, WIDTH)

    def __init__(self, settings: AtlasSettings) -> None:
        """Load the extractors of the tiles that are drawn.

        Args:
            settings: The `[renderer]` table.

        Raises:
            RecipeError: `settings` names a tile that does not exist.
        """
        self.settings: AtlasSettings = settings
        self.feature_set = FeatureSet(
            self._list_extractors(self._select_tiles()),
            disarmed=settings.disarmed,
        )
        self.supports_records = self.feature_set.supports_records
        self.pixel_mask: Mask = np.zeros(self.shape, bool)
        pixel_indices: list[int] = []
        for extractor in self.feature_set.extractors:
            rows = self.tiles[extractor.name].rows
            self.pixel_mask[0, rows] = True
            first_pixel = WIDTH * rows.start
            pixel_indices += range(first_pixel, first_pixel + len(extractor.features))
        self._pixel_indices = np.array(pixel_indices, np.intp)
        self.pixel_mask.flat[self._pixel_indices] = self.feature_set.visible_mask
        self._quantizer = FeatureQuantizer(self.feature_set.features)

    @property
    @override
    def feature_names(self) -> Mapping[int, str]:
        return dict(zip(self._pixel_indices.tolist(), self.feature_set.names, strict=True))

    @override
    def render(self, sample: Sample) -> Pixels:
        return np.asarray(self.render_batch([sample])[0])

    @override
    def render_batch(self, samples: Sequence[Sample]) -> Pixels:
        values = self.feature_set.extract_batch(samples, np.float64)
        images = np.zeros((len(samples), math.prod(self.shape)), np.uint8)
        images[:, self._pixel_indices] = self._quantizer.quantize(values)
        return images.reshape(len(samples), *self.shape)

    @override
    def apply_mask(self, arrays: NDArray[Any]) -> NDArray[Any]:
        arrays *= self.pixel_mask
        return arrays

    @override
    def list_features(self, sample: Sample) -> list[FeatureValue]:
        """A missing value is listed as 0, since its pixel is the same."""
        features = []
        for item in self.feature_set.iter_values(sample):
            value = 0.0 if math.isnan(item.value) else item.value
            features.append(replace(item, index=int(self._pixel_indices[item.index]), value=value))
        return features

    @override
    def decode_element(self, feature: Feature, element: float) -> float:
        return float(dequantize_pixel(feature.scale, int(element)))

    @override
    def format_element(self, feature: Feature, element: float) -> str:
        return format_pixel(feature, int(element))

    @override
    def get_tile_rows(self, sample: Sample) -> dict[str, range]:
        extractors = self.feature_set.select_extractors(sample)
        return {extractor.name: self.tiles[extractor.name].rows for extractor in extractors}

    def _list_extractors(self, tiles: dict[str, AtlasTile]) -> list[str | FeatureExtractor]:
        return [f"{name}:{tile.extractor_version}" for name, tile in tiles.items()]

    def _select_tiles(self) -> dict[str, AtlasTile]:
        """Return the tiles that the settings draw, in the order of their rows."""
        names = self.settings.tiles
        if names is None:
            names = tuple(name for name, tile in self.tiles.items() if tile.is_file_default)
        unknown_names = {*names, *self.settings.omit} - self.tiles.keys()
        if unknown_names:
            raise RecipeError(
                f"atlas has no tile {', '.join(sorted(unknown_names))}, but {', '.join(self.tiles)}"
            )
        drawn_names = set(names) - set(self.settings.omit)
        return {name: tile for name, tile in self.tiles.items() if name in drawn_names}
