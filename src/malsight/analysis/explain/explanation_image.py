"""Draws an explanation as one PNG image."""

from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from malsight.analysis.drawing import VIEW_WIDTH, encode_image, has_bytes, load_font, scale_pixels
from malsight.analysis.explain.explanation import Explanation
from malsight.analysis.explain.explanation_tables import build_range_table
from malsight.analysis.explain.heat_maps import draw_byte_heat_map, draw_image_heat_map
from malsight.analysis.explain.triage_tables import format_result_rows
from malsight.scanning.output import format_text_line
from malsight.text import escape_unprintable

_IMAGE_CAPTION = "What the model sees. Orange raised the score, and blue lowered it."
_BYTEPLOT_CAPTION = "The file, row by row. Orange ranges raised the score."
_UNSCORED_CAPTION = "The file, row by row."

# The layout, in pixels.
_MARGIN = 16
_PANEL_STRIDE = VIEW_WIDTH + _MARGIN
_TITLE_TOP = 14
_CAPTION_TOP = 54
_PANEL_TOP = 76
_LINE_HEIGHT = 20
_TILE_WIDTH = 416
_TILE_GAP = 4
_TILE_LABEL_LEFT = 424
_COLUMN_OFFSETS = (0, 95, 150, 205, 450)
_TITLE_FONT_SIZE = 18
_FONT_SIZE = 13

_MAX_LINE_LENGTH = 80
_MAX_CELL_LENGTH = 38


def render_explanation_png(explanation: Explanation) -> bytes:
    """Draw the heat maps side by side, with the features and ranges under the last one.

    A file with no score gets its byteplot, above its format, flags and hashes.

    Args:
        explanation: The explanation.

    Returns:
        A PNG file, whose `Software` field marks it as an output that may be overwritten.
    """
    panels = _draw_panels(explanation)
    text_rows = _format_text_rows(explanation)
    last_panel = list(panels.values())[-1]
    text_left = _MARGIN + _PANEL_STRIDE * (len(panels) - 1)
    text_top = _PANEL_TOP + last_panel.height + _MARGIN
    text_bottom = text_top + _LINE_HEIGHT * len(text_rows)
    panel_bottom = _PANEL_TOP + max(panel.height for panel in panels.values())
    size = (text_left + _PANEL_STRIDE, max(text_bottom, panel_bottom) + _MARGIN)

    canvas = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(canvas)
    font = load_font(_FONT_SIZE)
    title = " ".join(format_text_line(explanation.result).split())
    draw.text((_MARGIN, _TITLE_TOP), title, "black", load_font(_TITLE_FONT_SIZE))
    for index, (caption, panel) in enumerate(panels.items()):
        left = _MARGIN + _PANEL_STRIDE * index
        draw.text((left, _CAPTION_TOP), caption, "black", font)
        canvas.paste(panel, (left, _PANEL_TOP))
    for index, cells in enumerate(text_rows):
        top = text_top + _LINE_HEIGHT * index
        for column_offset, cell in zip(_COLUMN_OFFSETS, cells, strict=False):
            draw.text((text_left + column_offset, top), cell, "black", font)

    metadata = PngInfo()
    metadata.add_text("Software", "malsight")
    return encode_image(canvas, metadata)


def _format_text_rows(explanation: Explanation) -> list[list[str]]:
    """Return a row of one cell for each feature, and then the table of ranges."""
    if not explanation.method:
        identity_rows = format_result_rows(explanation.result) + explanation.identity.format_rows()
        lines = [escape_unprintable(f"{heading}: {value}") for heading, value in identity_rows]
        return [[line[:_MAX_LINE_LENGTH]] for line in lines]
    rows = [
        [escape_unprintable(f"{feature.effect:+.2f}  {feature.text}")[:_MAX_LINE_LENGTH]]
        for feature in explanation.features
    ]
    if rows:
        rows.append([])
    table = build_range_table(explanation.ranges)
    for cells in (table.header, *table.rows):
        rows.append([escape_unprintable(cell)[:_MAX_CELL_LENGTH] for cell in cells])
    return rows


def _draw_panels(explanation: Explanation) -> dict[str, Image.Image]:
    """Return the heat maps by caption, from left to right."""
    if not explanation.method:
        if not has_bytes(explanation.sample):
            return {"": Image.new("RGB", (VIEW_WIDTH, 1), "white")}
        byteplot = draw_byte_heat_map(explanation.sample, [])
        return {_UNSCORED_CAPTION: scale_pixels(byteplot)}
    panels = {}
    if has_bytes(explanation.sample):
        byte_heat_map = draw_byte_heat_map(explanation.sample, explanation.ranges)
        panels[_BYTEPLOT_CAPTION] = scale_pixels(byte_heat_map)
    panels[_IMAGE_CAPTION] = _draw_image_panel(explanation)
    return panels


def _draw_image_panel(explanation: Explanation) -> Image.Image:
    """Scale the heat map of the model's image, and label its tiles if it has any."""
    heat_map = draw_image_heat_map(explanation)
    if not explanation.tile_rows:
        return scale_pixels(heat_map)
    tiles = {
        name: scale_pixels(heat_map[rows.start : rows.stop], _TILE_WIDTH)
        for name, rows in explanation.tile_rows.items()
    }
    height = sum(tile.height + _TILE_GAP for tile in tiles.values())
    panel = Image.new("RGB", (VIEW_WIDTH, height), "white")
    draw = ImageDraw.Draw(panel)
    top = 0
    for name, tile in tiles.items():
        panel.paste(tile, (0, top))
        draw.text((_TILE_LABEL_LEFT, top - 1), name, "black", load_font(_FONT_SIZE))
        top += tile.height + _TILE_GAP
    return panel
