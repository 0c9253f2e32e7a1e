"""Image primitives that the views and the explanations share."""

import io
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFont
from PIL.PngImagePlugin import PngInfo

from malsight.arrays import Ints, Pixels
from malsight.errors import Parameter, SampleError
from malsight.samples import Sample

VIEW_WIDTH = 512

_GRID_WIDTH = 256
_SMALL_FILE_GRID_WIDTH = 64
_MAX_SMALL_FILE_SIZE = 16 << 10
_MAX_GRID_ROWS = 384


class ByteGrid(NamedTuple):
    """A row-major layout of a file. Each pixel covers `step` bytes, and shows the first."""

    width: int
    rows: int
    step: int

    @classmethod
    def from_file_size(cls, file_size: int) -> ByteGrid:
        """Choose the layout for a file.

        Args:
            file_size: The file's size in bytes.

        Returns:
            A grid of at least one row that covers the file.
        """
        width = _GRID_WIDTH if file_size > _MAX_SMALL_FILE_SIZE else _SMALL_FILE_GRID_WIDTH
        step = max(ceil(file_size / (width * _MAX_GRID_ROWS)), 1)
        row_count = max(ceil(file_size / (width * step)), 1)
        return cls(width, row_count, step)

    def compute_offsets(self) -> Ints:
        """Compute the file offset of each pixel.

        Returns:
            An array of shape `(rows, width)`.
        """
        return np.arange(self.rows * self.width).reshape(self.rows, self.width) * self.step


def has_bytes(sample: Sample) -> bool:
    """Test whether a sample's bytes can be drawn.

    Args:
        sample: The sample.

    Returns:
        False for an empty file, a record or an already rendered image.
    """
    return sample.image is None and len(sample.data) > 0


def gather_bytes(sample: Sample, offsets: Ints) -> Pixels:
    """Read a sample's bytes at an array of offsets.

    Args:
        sample: The sample.
        offsets: File offsets, in any shape.

    Returns:
        The byte at each offset, or zero past the end of the sample.

    Raises:
        SampleError: The sample is an already rendered image.
    """
    if sample.image is not None:
        raise SampleError(
            "a view needs a file's bytes, which ", Parameter("input", "picture"), " does not have"
        )
    data = np.frombuffer(sample.data, np.uint8)
    values = data.take(offsets, mode="clip")
    values[offsets >= len(data)] = 0
    return values


def scale_pixels(pixels: Pixels, width: int = VIEW_WIDTH) -> Image.Image:
    """Scale pixels with nearest-neighbor sampling, keeping the aspect ratio.

    Args:
        pixels: Grayscale or RGB pixels.
        width: The width of the result.

    Returns:
        An RGB image.
    """
    height = max(round(len(pixels) * width / pixels.shape[1]), 1)
    return Image.fromarray(pixels).convert("RGB").resize((width, height), Image.Resampling.NEAREST)


def encode_image(image: Image.Image, metadata: PngInfo | None = None) -> bytes:
    """Encode an image as PNG, with fast compression.

    Args:
        image: The image.
        metadata: Text chunks to include.

    Returns:
        The PNG file.
    """
    output = io.BytesIO()
    image.save(output, "PNG", compress_level=1, pnginfo=metadata)
    return output.getvalue()


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Load Pillow's built-in font.

    Args:
        size: The font size in pixels.

    Returns:
        The font.
    """
    return ImageFont.load_default(size)
