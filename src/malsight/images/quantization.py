"""Converts feature values to pixels, and back. Stored models depend on the first direction."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from malsight.arrays import Floats, Pixels
from malsight.features import Feature, Scale

# Keeps a value that lies exactly on a step there, whatever the rounding of its last digit.
_TOLERANCE = 1e-6
_MAX_EXACT_VALUE = 20


class PixelMapping(NamedTuple):
    """A pixel is `curve(value) * factor`, rounded down and clipped to 255."""

    curve: Literal["linear", "log2", "sqrt"]
    factor: float


PIXEL_MAPPINGS = {
    Scale.FLAG: PixelMapping("linear", 255.0),
    Scale.FRACTION: PixelMapping("linear", 255.5),
    Scale.SMALL_FRACTION: PixelMapping("sqrt", 255.5),
    Scale.BYTE: PixelMapping("linear", 1.0),
    Scale.ENTROPY: PixelMapping("linear", 32.0),
    Scale.COUNT: PixelMapping("log2", 16.0),
    Scale.SIZE: PixelMapping("log2", 8.0),
    Scale.ADDRESS: PixelMapping("log2", 8.0),
}


class FeatureQuantizer:
    """Converts feature vectors to pixels."""

    def __init__(self, features: Sequence[Feature]) -> None:
        mappings = [PIXEL_MAPPINGS[feature.scale] for feature in features]
        self._factors = np.array([mapping.factor for mapping in mappings])
        self._log2_columns = np.flatnonzero([mapping.curve == "log2" for mapping in mappings])
        self._sqrt_columns = np.flatnonzero([mapping.curve == "sqrt" for mapping in mappings])

    def quantize(self, values: Floats) -> Pixels:
        """Convert values to pixels. A missing value is black.

        Args:
            values: A `float64` array with a column for each feature. Rounding it to `float32`
                would move some values across a step.

        Returns:
            A `uint8` array of the same shape.
        """
        values = np.fmax(values, 0)
        values[:, self._log2_columns] = np.log2(1 + values[:, self._log2_columns])
        values[:, self._sqrt_columns] = np.sqrt(values[:, self._sqrt_columns])
        return np.minimum(values * self._factors + _TOLERANCE, 255).astype(np.uint8)


def dequantize_pixel(scale: Scale, pixel: int) -> float:
    """Estimate the value that produced a pixel.

    Args:
        scale: The feature's scale.
        pixel: From 0 to 255.

    Returns:
        The midpoint of the values that produce the pixel, or 0 for black.
    """
    curve, factor = PIXEL_MAPPINGS[scale]
    low = pixel / factor
    high = (pixel + 1) / factor
    if curve == "log2":
        min_value = math.ceil(2**low - 1 - 1e-9)
        max_value = 2**high - 1
        return min_value if max_value - min_value <= 1 else round((min_value + max_value) / 2)
    if not pixel or scale in (Scale.FLAG, Scale.BYTE):
        return low
    upper_bound = 8 if scale is Scale.ENTROPY else 1
    midpoint = min((low + high) / 2, upper_bound)
    return midpoint**2 if curve == "sqrt" else midpoint


def format_pixel(feature: Feature, pixel: int) -> str:
    """Format the value that produced a pixel, with no more digits than the pixel determines.

    Args:
        feature: The pixel's feature.
        pixel: From 0 to 255.

    Returns:
        Text such as `3` or `about 1,200`.
    """
    value = dequantize_pixel(feature.scale, pixel)
    if feature.scale is Scale.ADDRESS:
        unknown_bit_count = max(int(value).bit_length() - 4, 0)
        rounded_address = int(value) >> unknown_bit_count << unknown_bit_count
        return f"about {feature.format_value(rounded_address)}"
    if value > _MAX_EXACT_VALUE and feature.scale is not Scale.BYTE:
        rounded_value = float(f"{value:.2g}")
        return f"about {feature.format_value(rounded_value)}"
    return feature.format_value(value)
