"""Quantize an encoder to 8-bit integers, if that leaves the model's verdicts unchanged."""

import logging
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from malsight.arrays import Floats, Pixels, Texts
from malsight.datasets.splits import Split
from malsight.errors import format_error
from malsight.models.classes import Classes
from malsight.models.encoders import Encoder, OnnxEncoder
from malsight.models.thresholds import compute_threshold
from malsight.progress import log_status
from malsight.training.heads.trainer import FittedHead

SCORE_TOLERANCE = 0.05
_MIN_VALIDATION_ROWS = 100  # fewer could agree by chance
_CALIBRATION_ROWS = 64
_FLOAT_CONVOLUTIONS = 1  # the first, whose error every later layer would amplify


def try_int8(fitted: FittedHead, split: Split, fpr: float) -> FittedHead:
    """Quantize an encoder, and compare it with the original on the validation rows.

    Args:
        fitted: The encoder and the head.
        split: The rows that calibrate the activations' ranges, and the validation rows.
        fpr: The false-positive rate at which verdicts are compared.

    Returns:
        The quantized model if no verdict changes and no score moves by over `SCORE_TOLERANCE`,
        and otherwise `fitted`.
    """
    if len(split.validation) < _MIN_VALIDATION_ROWS:
        log_status(f"int8 is not tried: verifying it needs {_MIN_VALIDATION_ROWS} validation rows")
        return fitted
    calibration_rows = np.random.default_rng(0).permutation(split.train)[:_CALIBRATION_ROWS]
    try:
        encoder = quantize_encoder(
            fitted.encoder, fitted.trained_encoder.images.read_batch(calibration_rows)
        )
    except Exception as error:  # the quantizer's errors have no common base class
        log_status(f"int8 is not kept: {format_error(error)}")
        return fitted
    quantized = replace(fitted, encoder=encoder, is_int8=True)

    classes = fitted.trained_encoder.targets.classes
    labels = fitted.trained_encoder.targets.corpus.labels[split.validation]
    expected = fitted.predict_rows(split.validation)
    actual = quantized.predict_rows(split.validation)
    if classes.benign is None:
        max_difference = float(np.abs(expected - actual).max())
    else:
        max_difference = float(
            np.abs(classes.compute_scores(expected) - classes.compute_scores(actual)).max()
        )
    expected_verdicts = _decide_verdicts(classes, expected, labels, fpr)
    actual_verdicts = _decide_verdicts(classes, actual, labels, fpr)
    changed_count = int(np.count_nonzero(expected_verdicts != actual_verdicts))
    is_accepted = max_difference <= SCORE_TOLERANCE and not changed_count
    log_status(
        f"int8 is {'kept' if is_accepted else 'not kept'}: it moves scores by up to "
        f"{max_difference:.2g}, and changes {changed_count} of {len(labels)} verdicts"
    )
    return quantized if is_accepted else fitted


def quantize_encoder(encoder: Encoder, images: Pixels) -> OnnxEncoder:
    """Quantize an encoder's convolutions.

    Args:
        encoder: An encoder with an ONNX graph.
        images: The inputs from which the activations' ranges are measured.

    Returns:
        The quantized encoder.
    """
    from onnxruntime import quantization

    model = onnx.load_from_string(encoder.onnx)
    convolutions = [node.name for node in model.graph.node if node.op_type == "Conv"]
    float_convolutions = convolutions[: min(_FLOAT_CONVOLUTIONS, len(convolutions) // 3)]
    feeds = ({"pictures": image[None]} for image in images)
    # The quantizer logs through the root logger, and would give it a handler if it had none.
    null_handler = logging.NullHandler()
    logging.root.addHandler(null_handler)
    try:
        with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
            path = Path(directory, "int8.onnx")
            quantization.quantize_static(
                model,
                path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=["Conv", "Relu", "Clip", "MaxPool"],
                nodes_to_exclude=float_convolutions,
                per_channel=True,
                # Weights of 7 bits cannot overflow, so processors with and without VNNI agree.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
            return OnnxEncoder(path.read_bytes())
    finally:
        logging.root.removeHandler(null_handler)


def _decide_verdicts(
    classes: Classes, probabilities: Floats, labels: Texts, fpr: float
) -> NDArray[Any]:
    """Return whether each row is malicious or, without a benign class, its predicted label."""
    if classes.benign is None:
        return classes.predict_labels(probabilities)
    scores = classes.compute_scores(probabilities)
    return scores > compute_threshold(np.sort(scores[labels == classes.benign]), fpr)
