"""Export an encoder to ONNX."""

import logging
import warnings

import torch
from google.protobuf.message import Message
from torch import nn

from malsight.errors import ModelError
from malsight.models.encoders import OnnxEncoder


def export_graph(encoder: nn.Module, shape: tuple[int, ...]) -> OnnxEncoder:
    """Export an encoder, and load it in ONNX Runtime.

    Args:
        encoder: A module from `uint8` images to features.
        shape: The shape of one image.

    Returns:
        The encoder as a model runs it.

    Raises:
        ModelError: If the export fails.
    """
    return OnnxEncoder(to_onnx(encoder, torch.zeros(2, *shape, dtype=torch.uint8)))


def to_onnx(module: nn.Module, example: torch.Tensor) -> bytes:
    """Export a module with a dynamic batch size, and without source paths.

    Args:
        module: A module with one input and one output.
        example: A batch of inputs.

    Returns:
        The serialized graph.

    Raises:
        ModelError: If the export fails.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=["pictures"],
                output_names=["features"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                opset_version=18,
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        model = program.model_proto
        _strip_metadata(model)
        return bytes(model.SerializeToString())
    except Exception as error:  # the exporter's errors have no common base class
        root_error = error.__cause__ or error
        raise ModelError("the encoder cannot be exported to ONNX: ", root_error) from error


def _strip_metadata(message: Message) -> None:
    """Remove the record of each node's source, whose paths contain the user's name."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.name == "initializer":  # listing their fields would copy the weights
            for tensor in value:
                tensor.ClearField("metadata_props")
        elif field.message_type:
            children = [value] if isinstance(value, Message) else value
            for child in children:
                _strip_metadata(child)
