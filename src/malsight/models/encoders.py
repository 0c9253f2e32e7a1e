"""Encoders convert a renderer's output to the features that a head reads."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Features
from malsight.errors import ModelError, Parameter
from malsight.models.onnx_runtime import create_session

_PIXEL_SCALE = np.float32(1) / np.float32(255)


class Encoder(ABC):
    """The part of a model between its renderer and its head.

    Attributes:
        batch_size: The most images that are worth encoding in one call.
        shape: The shape of one image.
        width: The number of features.
        onnx: The graph that the model file stores, or no bytes.
        device: Where it runs.
    """

    batch_size: ClassVar[int]
    shape: tuple[int, ...]
    width: int
    onnx = b""
    device = "cpu"

    @abstractmethod
    def encode(self, images: NDArray[Any]) -> Features:
        """Encode a batch of images.

        Args:
            images: The renderer's outputs, stacked.

        Returns:
            A row of `width` features for each image.
        """

    @abstractmethod
    def to_device(self, device: str) -> Encoder:
        """Move the encoder to a device.

        Args:
            device: `cpu`, `cuda` or `cuda:N`.

        Returns:
            An equivalent encoder that runs on `device`.

        Raises:
            ModelError: If it cannot run there.
        """


class PixelEncoder(Encoder):
    """The identity: each pixel, or each float of the `features` renderer, is a feature."""

    batch_size = 256

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.width = math.prod(shape)

    def encode(self, images: NDArray[Any]) -> Features:
        """Flatten each image, and keep its dtype."""
        return images.reshape(len(images), self.width)

    def to_device(self, device: str) -> Encoder:
        """Return this encoder, which runs only on the CPU."""
        if device != "cpu":
            raise ModelError(
                Parameter("device", device), ": this model has no network, and runs on the cpu"
            )
        return self


class ScaledPixelEncoder(PixelEncoder):
    """The graph of a `pixels` encoder, evaluated bit for bit without ONNX Runtime.

    Format 1 stores such a graph for every head, and later formats for a dense head. It multiplies
    each pixel by 1/255 in `float32`. Its bytes are kept, because the model's name depends on them.
    """

    def __init__(self, shape: tuple[int, ...], onnx: bytes) -> None:
        super().__init__(shape)
        self.onnx = onnx

    def encode(self, images: NDArray[Any]) -> Features:
        """Flatten each image, and scale it to the range 0 to 1."""
        return super().encode(images).astype(np.float32) * _PIXEL_SCALE

    def to_device(self, device: str) -> Encoder:
        """Return this encoder for the CPU, and its graph for any other device."""
        return self if device == "cpu" else OnnxEncoder(self.onnx, device)


class OnnxEncoder(Encoder):
    """A network, as an ONNX graph from `uint8` images to features."""

    batch_size = 1

    def __init__(self, onnx: bytes, device: str = "cpu") -> None:
        self.onnx = onnx
        self.device = device
        self._session = create_session(onnx, device)
        try:
            (graph_input,) = self._session.get_inputs()
            (graph_output,) = self._session.get_outputs()
            (self.width,) = map(int, graph_output.shape[1:])
        except (TypeError, ValueError) as error:
            raise ModelError(
                "the ONNX graph must have one input, and one output of a fixed width"
            ) from error
        self._input_name = graph_input.name
        self.shape = tuple(graph_input.shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxEncoder, (self.onnx, self.device)  # a session cannot be pickled

    def encode(self, images: NDArray[Any]) -> Features:
        """Run the graph on one image at a time, so that a score cannot depend on its batch."""
        try:
            rows = [self._session.run(None, {self._input_name: image[None]})[0] for image in images]
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise ModelError("the ONNX graph failed: ", error) from error
        return np.concatenate(rows)

    def to_device(self, device: str) -> OnnxEncoder:
        """Create a session on `device`."""
        return OnnxEncoder(self.onnx, device)
