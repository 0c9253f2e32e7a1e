"""Version 1 of the atlas, which stored models use: a map of a file's structure.

Tiles stand at fixed rows. None of a PE's tiles reads past the last section, so nothing that is
appended can dilute them, and each reads a bounded part, so their cost barely grows with the file.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from malsight.arrays import Pixels
from malsight.errors import RecipeError
from malsight.images.legacy.atlas1 import content, header, imports, resources, strings
from malsight.images.legacy.atlas1.view import Patch, SampleView
from malsight.images.renderer import PixelGroup, Renderer
from malsight.recipes.renderers import AtlasSettings
from malsight.samples import Sample

_WIDTH = 32


class Atlas1Tile(NamedTuple):
    """Some rows of the atlas, and the function that draws them."""

    rows: int
    draw: Callable[[SampleView], Iterator[Patch]]


TILES = {
    "header": Atlas1Tile(2, header.draw_header),
    "sections": Atlas1Tile(2, content.draw_sections),
    "code": Atlas1Tile(2, content.draw_code),
    "data": Atlas1Tile(1, content.draw_data),
    "resources": Atlas1Tile(1, resources.draw_resources),
    "imports": Atlas1Tile(2, imports.draw_imports),
    "strings": Atlas1Tile(1, strings.draw_strings),
    "generic": Atlas1Tile(9, content.draw_generic),
}


@dataclass(frozen=True)
class Atlas1Renderer(Renderer):
    """Draws the tiles one below the other."""

    settings: AtlasSettings

    def __post_init__(self) -> None:
        if self.settings.tiles is not None:
            raise RecipeError("renderer.tiles needs version 2 of atlas; version 1 takes omit")

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, sum(tile.rows for tile in TILES.values()), _WIDTH

    def render(self, sample: Sample) -> Pixels:
        pixels = [0] * (self.shape[1] * _WIDTH)
        for first_index, (values, _) in self._iter_patches(sample):
            pixels[first_index : first_index + len(values)] = values
        return np.minimum(np.fromiter(pixels, np.int64), 255).astype(np.uint8).reshape(self.shape)

    def get_tile_rows(self, sample: Sample) -> dict[str, range]:
        rows = {}
        first_row = 0
        for name, tile in TILES.items():
            rows[name] = range(first_row, first_row + tile.rows)
            first_row += tile.rows
        return rows

    def get_pixel_groups(self, sample: Sample) -> list[PixelGroup]:
        file_span = range(len(sample.unpadded))
        return [
            PixelGroup(
                slice(first_index, first_index + len(values)),
                [*filter(None, (file_span[span.start : span.stop] for span in spans))],
            )
            for first_index, (values, spans) in self._iter_patches(sample)
        ]

    def _iter_patches(self, sample: Sample) -> Iterator[tuple[int, Patch]]:
        """Yield each patch with the index of its first pixel."""
        view = SampleView(sample)
        row = 0
        for name, tile in TILES.items():
            if name not in self.settings.omit:
                index = row * _WIDTH
                for patch in tile.draw(view):
                    yield index, patch
                    index += len(patch[0])
            row += tile.rows
