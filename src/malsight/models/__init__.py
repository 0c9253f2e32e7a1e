"""Stored models: their file format, inference, download and routing by file type."""

from malsight.models.loading import (
    BUILTIN_MODEL_PATH,
    ModelSource,
    ModelSources,
    load_predictor,
    load_router,
)
from malsight.models.model import Predictor
from malsight.models.routing import ModelRouter

__all__ = [
    "BUILTIN_MODEL_PATH",
    "ModelRouter",
    "ModelSource",
    "ModelSources",
    "Predictor",
    "load_predictor",
    "load_router",
]
