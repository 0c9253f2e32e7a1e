"""Decodes image files, and encodes PNG."""

import io
import math
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from malsight.arrays import Pixels
from malsight.errors import Parameter, SampleError, build_oversize_error

# Pillow also supports formats that it decodes by running other programs, so these are listed.
_LOSSLESS_FORMATS = ("PNG", "BMP", "GIF", "PPM", "TIFF")
_FORMATS = (*_LOSSLESS_FORMATS, "JPEG", "WEBP")
_SINGLE_BYTE_MODES = ("1", "L", "P")
_EIGHT_BIT_MODES = (*_SINGLE_BYTE_MODES, "LA", "PA", "RGB", "RGBA", "CMYK")
_MAX_TILE_PIXELS = 1 << 20
_PRERENDERED_INPUT = Parameter("input", "picture")


def decode_byteplot(data: bytes, max_size: int) -> tuple[bytes, tuple[int, int]]:
    """Recover a file from its byteplot.

    Args:
        data: A lossless grayscale image file.
        max_size: The limit on the decoded image's size, in bytes.

    Returns:
        The pixels row by row, and the image's height and width.

    Raises:
        SampleError: The image is invalid, too large, lossy or in color.
    """
    image = _decode_image(data, max_size, output_channels=1)
    if image.format not in _LOSSLESS_FORMATS or "jpeg" in str(image.info.get("compression")):
        raise SampleError("a lossy image does not hold a file's bytes; use ", _PRERENDERED_INPUT)
    output = io.BytesIO()
    for _, tile in _iter_tiles(image):
        output.write(_get_gray_bytes(tile))
    return output.getvalue(), (image.height, image.width)


def _get_gray_bytes(tile: Image.Image) -> bytes:
    if tile.mode == "L":
        return tile.tobytes()
    red, green, blue, _alpha = (band.tobytes() for band in tile.convert("RGBA").split())
    if not red == green == blue:
        raise SampleError("a coloured image does not hold a file's bytes; use ", _PRERENDERED_INPUT)
    return red


def decode_rgb_image(data: bytes, max_size: int) -> Pixels:
    """Decode an image file.

    Args:
        data: The image file.
        max_size: The limit on the decoded image's size, in bytes.

    Returns:
        The red, green and blue planes.

    Raises:
        SampleError: The image is invalid or too large.
    """
    image = _decode_image(data, max_size, output_channels=3)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for (x, y), tile in _iter_tiles(image):
        pixels[y : y + tile.height, x : x + tile.width] = np.asarray(tile.convert("RGBA"))[..., :3]
    return np.moveaxis(pixels, -1, 0)


def encode_png(planes: Pixels) -> bytes:
    """Encode an image as a PNG file.

    Args:
        planes: One gray plane or three color planes. A volume is flattened with `tile_slices`.

    Returns:
        The PNG file.
    """
    if planes.ndim == 4:
        planes = tile_slices(planes)
    pixels = planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1)
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, "PNG", compress_level=1)
    return output.getvalue()


def tile_slices(volume: Pixels) -> Pixels:
    """Arrange the slices of a volume in a grid, row by row, with white lines between them.

    Args:
        volume: An array of (channels, depth, height, width).

    Returns:
        An array of (channels, height, width).
    """
    channel_count, depth, height, width = volume.shape
    column_count = 2 ** math.ceil((depth - 1).bit_length() / 2)
    padding = ((0, 0), (0, -depth % column_count), (0, 1), (0, 1))
    tiles = np.pad(volume, padding, constant_values=255)
    tiles = tiles.reshape(channel_count, -1, column_count, height + 1, width + 1).swapaxes(2, 3)
    return tiles.reshape(channel_count, -1, column_count * (width + 1))[:, :-1, :-1]


def _decode_image(data: bytes, max_size: int, output_channels: int) -> Image.Image:
    """Decode an image, unless it or the caller's `output_channels` planes exceed `max_size`."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        # Pillow stores four bytes for a pixel of several channels, and a pointer for each row.
        pixel_size = 1 if image.mode in _SINGLE_BYTE_MODES else 4
        size = image.height * max(image.width * max(pixel_size, output_channels), 8)
        if size <= max_size and image.mode in _EIGHT_BIT_MODES:
            image.load()
    except UnidentifiedImageError as error:
        raise SampleError(
            "not an image; leave out ", Parameter("input"), " to read the file itself"
        ) from error
    except Image.DecompressionBombError as error:
        max_pixel_count = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        message = f"the image has more pixels than the limit of {max_pixel_count:,}"
        raise SampleError(message) from error
    except Exception as error:  # each of Pillow's decoders raises its own errors
        raise SampleError("the image cannot be decoded: ", error) from error
    if image.mode not in _EIGHT_BIT_MODES:
        raise SampleError("the image has more than 8 bits a channel")
    if size > max_size:
        raise SampleError("decoded, it is ", build_oversize_error(max_size))
    return image


def _iter_tiles(image: Image.Image) -> Iterator[tuple[tuple[int, int], Image.Image]]:
    """Yield the position and content of tiles that are cheap to convert, in pixel order."""
    tile_height = max(_MAX_TILE_PIXELS // image.width, 1)
    for y in range(0, image.height, tile_height):
        for x in range(0, image.width, _MAX_TILE_PIXELS):
            right = min(x + _MAX_TILE_PIXELS, image.width)
            bottom = min(y + tile_height, image.height)
            yield (x, y), image.crop((x, y, right, bottom))
