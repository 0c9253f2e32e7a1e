"""Version 3 of the atlas: the tiles of version 2, and more rows below them."""

from collections.abc import Iterable
from typing import override

from malsight.arrays import Pixels
from malsight.features import FeatureExtractor
from malsight.features.pe.content import TokenHashes, TokensExtractor
from malsight.images.atlas import TILES, WIDTH, AtlasRenderer, AtlasTile
from malsight.recipes.renderers import AtlasSettings

VERSION_3_TILES = TILES | {
    "toolchain": TILES["toolchain"]._replace(is_file_default=True),
    "entropies": TILES["entropies"]._replace(extractor_version=2, is_file_default=True),
    "instructions": AtlasTile(1, range(46, 47), is_file_default=True),
    "managed": AtlasTile(1, range(47, 48), is_file_default=True),
    "provenance": AtlasTile(1, range(48, 50), is_file_default=True),
    "payloads": AtlasTile(1, range(50, 51), is_file_default=True),
    "stub": AtlasTile(1, range(51, 52)),
    "signature": AtlasTile(1, range(52, 53), is_file_default=True),
    "tokens": AtlasTile(1, range(53, 54), is_file_default=True),
}
_CONTENT_TILES = ("signature", "tokens")


def get_first_pixel(tile_name: str) -> int:
    """Return the index in the flattened image of the first feature of the tile `tile_name`."""
    return WIDTH * VERSION_3_TILES[tile_name].rows.start


class Atlas3Renderer(AtlasRenderer):
    """The tiles `signature` and `tokens` need a model's parameters, and are black without them."""

    tiles = VERSION_3_TILES
    shape = (1, 54, WIDTH)

    def __init__(
        self, settings: AtlasSettings, content_extractors: Iterable[FeatureExtractor] = ()
    ) -> None:
        """Load the extractors of the tiles that are drawn.

        Args:
            settings: The `[renderer]` table.
            content_extractors: The extractors of `signature` and `tokens`, if there are any.

        Raises:
            RecipeError: `settings` names a tile that does not exist.
        """
        self._content_extractors = {extractor.name: extractor for extractor in content_extractors}
        super().__init__(settings)

    def is_tile_selected(self, tile_name: str) -> bool:
        """Return whether the settings draw the tile `tile_name`, given its extractor."""
        return tile_name in self._select_tiles()

    def draw_tokens(self, images: Pixels, token_sets: Iterable[TokenHashes]) -> None:
        """Draw the tile `tokens`, if this renderer has token weights.

        Args:
            images: Atlases of this version, which are modified in place.
            token_sets: The token hashes of each.
        """
        extractor = self._content_extractors.get("tokens")
        if isinstance(extractor, TokensExtractor):
            points = list(map(extractor.token_weights.compute_points, token_sets))
            images[:, 0, self.tiles["tokens"].rows.start, 0] = points

    @override
    def _list_extractors(self, tiles: dict[str, AtlasTile]) -> list[str | FeatureExtractor]:
        plain_tiles = {name: tile for name, tile in tiles.items() if name not in _CONTENT_TILES}
        content_extractors = [
            extractor for name, extractor in self._content_extractors.items() if name in tiles
        ]
        return [*super()._list_extractors(plain_tiles), *content_extractors]
