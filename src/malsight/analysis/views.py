"""Images of a file for human inspection, in colors that color-blind readers can distinguish."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from malsight.analysis.drawing import ByteGrid, encode_image, gather_bytes, load_font, scale_pixels
from malsight.arrays import Floats, Ints, Pixels
from malsight.errors import MalsightError
from malsight.parsers.entropy import compute_entropies, compute_row_histograms
from malsight.samples import Sample
from malsight.text import escape_unprintable, format_count, format_list

type Color = tuple[int, int, int]
type _Legend = Sequence[tuple[str, Sequence[int]]]

# Okabe and Ito's palette.
PALETTE: tuple[Color, ...] = (
    (230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66),
    (0, 114, 178), (213, 94, 0), (204, 121, 167),
)  # fmt: skip
_BLACK = (0, 0, 0)
# From dark blue to yellow. Lightness increases monotonically, so it also works in grayscale.
_COLORMAP = np.array([(0, 10, 50), (45, 65, 110), (120, 120, 120), (190, 175, 105), (255, 235, 60)])
_BYTE_CLASS_COLORS = {
    "0x00": _BLACK,
    "control": PALETTE[2],
    "printable": PALETTE[1],
    "high": PALETTE[5],
    "0xFF": (255, 255, 255),
}
_BYTE_CLASS_BOUNDARIES = (1, 32, 127, 255)

_ENTROPY_BLOCK_SIZE = 256
_MAX_ENTROPY_BLOCK_COUNT = 8192  # the blocks of a larger file are sampled
_HILBERT_ORDER = 8
_PAIR_CHUNK_SIZE = 1 << 20
_MAX_LEGEND_ENTRIES = 24
_LEGEND_WIDTH = 250
_LEGEND_LINE_HEIGHT = 22
_LEGEND_MARGIN = 12
_SWATCH_SIZE = 14


def compute_hilbert_indices(order: int) -> Ints:
    """Compute the position of each cell of a square along the Hilbert curve.

    Args:
        order: The curve's order.

    Returns:
        An array of shape `(2**order, 2**order)`.
    """
    indices = np.zeros((1, 1), np.intp)
    for _ in range(order):
        quadrant_size = indices.size
        top_half = np.hstack([indices.T, 3 * quadrant_size + indices[::-1, ::-1].T])
        bottom_half = np.hstack([quadrant_size + indices, 2 * quadrant_size + indices])
        indices = np.vstack([top_half, bottom_half])
    return indices


def _apply_colormap(values: Floats) -> Pixels:
    """Map values from 0 to 1 to RGB colors."""
    stops = np.linspace(0, 1, len(_COLORMAP))
    channels = [np.interp(values, stops, channel) for channel in _COLORMAP.T]
    return np.stack(channels, -1).astype(np.uint8)


def _draw_with_legend(pixels: Pixels, legend: _Legend) -> Image.Image:
    plot = scale_pixels(pixels)
    height = max(plot.height, _LEGEND_LINE_HEIGHT * len(legend) + _LEGEND_MARGIN)
    canvas = Image.new("RGB", (plot.width + _LEGEND_WIDTH, height), "white")
    canvas.paste(plot)
    draw = ImageDraw.Draw(canvas)
    left = plot.width + _LEGEND_MARGIN
    for index, (label, color) in enumerate(legend):
        top = 10 + _LEGEND_LINE_HEIGHT * index
        draw.rectangle((left, top, left + _SWATCH_SIZE, top + _SWATCH_SIZE), tuple(color), "black")
        draw.text(
            (left + _SWATCH_SIZE + 8, top - 1), escape_unprintable(label), "black", load_font(14)
        )
    return canvas


def _draw_byteplot(sample: Sample) -> Image.Image:
    """Draw the bytes in grayscale, row by row."""
    offsets = ByteGrid.from_file_size(len(sample.data)).compute_offsets()
    return scale_pixels(gather_bytes(sample, offsets))


def _draw_entropy(sample: Sample) -> Image.Image:
    """Draw the entropy of 256-byte blocks, row by row."""
    file_size = len(sample.data)
    stride = max(_ENTROPY_BLOCK_SIZE, file_size // _MAX_ENTROPY_BLOCK_COUNT)
    block_offsets = np.arange(0, file_size, stride)[:, None] + np.arange(_ENTROPY_BLOCK_SIZE)
    block_entropies = compute_entropies(compute_row_histograms(gather_bytes(sample, block_offsets)))
    offsets = ByteGrid.from_file_size(file_size).compute_offsets()
    pixel_entropies = block_entropies.take(offsets // stride, mode="clip")
    pixel_entropies[offsets >= file_size] = 0
    legend = [
        (f"{bits} bits per byte", _apply_colormap(np.array(bits / 8)).tolist())
        for bits in (8, 6, 4, 2, 0)
    ]
    return _draw_with_legend(_apply_colormap(pixel_entropies / 8), legend)


def _draw_hilbert_curve(sample: Sample) -> Image.Image:
    """Draw byte classes along a Hilbert curve, which keeps adjacent bytes close together."""
    indices = compute_hilbert_indices(_HILBERT_ORDER)
    values = gather_bytes(sample, indices * len(sample.data) // indices.size)
    colors = np.array(list(_BYTE_CLASS_COLORS.values()), np.uint8)
    byte_classes = np.digitize(values, _BYTE_CLASS_BOUNDARIES)
    return _draw_with_legend(colors[byte_classes], list(_BYTE_CLASS_COLORS.items()))


def _draw_byte_pairs(sample: Sample) -> Image.Image:
    """Draw the counts of adjacent bytes: the first byte is the row, and the second the column."""
    file_size = len(sample.data)
    counts = np.zeros(1 << 16)
    for start in range(0, file_size - 1, _PAIR_CHUNK_SIZE):
        stop = min(start + _PAIR_CHUNK_SIZE + 1, file_size)
        chunk = gather_bytes(sample, np.arange(start, stop))
        counts += np.bincount(chunk[:-1].astype(np.intp) << 8 | chunk[1:], minlength=1 << 16)
    max_log_count = max(np.log1p(counts.max()), 1e-9)
    legend = []
    for level in (1, 0.5, 0):
        label = format_count(round(np.expm1(level * max_log_count)), "time")
        legend.append((label, _apply_colormap(np.array(level)).tolist()))
    levels = np.log1p(counts.reshape(256, 256)) / max_log_count
    return _draw_with_legend(_apply_colormap(levels), legend)


def _draw_regions(sample: Sample) -> Image.Image:
    """Draw the bytes in the color of the section or other region that contains them."""
    regions = sample.metadata.layout.list_regions()
    offsets = ByteGrid.from_file_size(len(sample.data)).compute_offsets()
    region_colors = [PALETTE[index % len(PALETTE)] for index in range(len(regions))]
    region_indices = np.searchsorted([region.stop for region in regions], offsets, "right")
    pixel_colors = np.array([*region_colors, _BLACK])[region_indices]
    brightness = 0.6 + 0.4 * gather_bytes(sample, offsets)[..., None] / 255
    legend = [
        (f"{region.name}  0x{region.start:X}, {region.stop - region.start:,} B", color)
        for region, color in zip(regions[:_MAX_LEGEND_ENTRIES], region_colors, strict=False)
    ]
    return _draw_with_legend((pixel_colors * brightness).astype(np.uint8), legend)


VIEWS: dict[str, Callable[[Sample], Image.Image]] = {
    "byteplot": _draw_byteplot,
    "entropy": _draw_entropy,
    "hilbert": _draw_hilbert_curve,
    "pairs": _draw_byte_pairs,
    "sections": _draw_regions,
}


def view(name: str) -> Callable[[Sample], bytes]:
    """Return a view for human inspection, as a renderer for `render_files`.

    Args:
        name: `byteplot`, `entropy`, `hilbert`, `pairs` or `sections`.

    Returns:
        A function from a sample to a PNG file.

    Raises:
        MalsightError: No view has that name.

    Example:
        >>> [r.error for r in malsight.render_files("setup.exe", "views", malsight.view("entropy"))]
        [None]
    """
    if name not in VIEWS:
        raise MalsightError(f"view '{name}' is not one of {format_list(VIEWS)}")
    return lambda sample: encode_image(VIEWS[name](sample))
