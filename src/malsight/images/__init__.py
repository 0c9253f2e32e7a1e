"""Renderers, which convert a sample to an array and map its elements back to byte ranges."""

from importlib import import_module

from malsight.arrays import Pixels
from malsight.errors import RecipeError
from malsight.images.preprocessing import PreprocessingRenderer, disarm_sample, remove_overlay
from malsight.images.renderer import Renderer
from malsight.recipes.renderers import ByteplotSettings, PrerenderedImageSettings, RendererSettings
from malsight.samples import Sample

RENDERERS: dict[tuple[str, int], str] = {
    ("atlas", 1): "legacy.atlas1:Atlas1Renderer",
    ("atlas", 2): "atlas:AtlasRenderer",
    ("atlas", 3): "atlas3:Atlas3Renderer",
    ("byteplot", 1): "byteplot:ByteplotRenderer",
    ("channels", 1): "channels:ChannelsRenderer",
    ("features", 1): "feature_vector:FeatureVectorRenderer",
    ("function", 1): "function:FunctionRenderer",
    ("pairs", 1): "pairs:PairsRenderer",
    ("picture", 1): "prerendered:PrerenderedImageRenderer",
    ("volume", 1): "volume:VolumeRenderer",
}
"""Maps a kind and a version to `module:class`. The module is relative to this package.

A released version never changes, because stored models depend on it.
"""


def create_renderer(settings: RendererSettings) -> Renderer:
    """Import and create a renderer.

    Args:
        settings: A `[renderer]` table.

    Returns:
        The renderer that it describes.

    Raises:
        RecipeError: This release lacks that version, or a setting is invalid.
    """
    kind = str(settings.__struct_config__.tag)
    if (kind, settings.version) not in RENDERERS:
        raise RecipeError(
            f"version {settings.version} of the renderer {kind} is newer than this release; "
            "upgrade malsight"
        )
    module_name, _, class_name = RENDERERS[kind, settings.version].partition(":")
    module = import_module(f"{__name__}.{module_name}")
    renderer: Renderer = getattr(module, class_name)(settings)
    if settings.disarmed and not renderer.handles_disarming:
        renderer = PreprocessingRenderer(renderer, disarm_sample)
    if settings.hides_overlay:
        renderer = PreprocessingRenderer(renderer, remove_overlay)
    return renderer


def render_thumbnail(sample: Sample, side: int) -> Pixels:
    """Render a small square image of a sample.

    Args:
        sample: A sample that has bytes or is a prerendered image.
        side: The height and width.

    Returns:
        Its byteplot or, if it is a prerendered image, that image resized.
    """
    settings = ByteplotSettings(side) if sample.image is None else PrerenderedImageSettings(side)
    return create_renderer(settings).render(sample)


__all__ = ["RENDERERS", "Renderer", "create_renderer", "render_thumbnail"]
