"""Aliases for the array types that modules exchange, and the `.npy` encoding."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]
type Mask = NDArray[np.bool_]
type Ints = NDArray[np.intp]
type Floats = NDArray[np.floating[Any]]
type Features = NDArray[Any]
"""One row for each sample: floats, or pixels."""
type Texts = NDArray[np.object_]


def encode_npy(array: NDArray[Any]) -> bytes:
    """Encode an array in the `.npy` format.

    Args:
        array: An array that holds no Python objects.

    Returns:
        The content of the file.
    """
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()
