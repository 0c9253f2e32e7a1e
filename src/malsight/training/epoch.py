"""The metrics of one epoch, which can be read without torch."""

from typing import TypedDict


class EpochMetrics(TypedDict):
    """The losses, accuracies and duration of one epoch."""

    loss: float
    accuracy: float
    validation_loss: float
    validation_accuracy: float
    seconds: float
    waiting_seconds: float
    """The portion of `seconds` that was spent waiting for images."""
