"""The manifest of a model file. `docs/formats.md` is its specification."""

from typing import Any

from msgspec import Struct, structs

from malsight.models.classes import Classes
from malsight.recipes.renderers import RendererSettings
from malsight.recipes.settings import Proportion, Rate

DEFAULT_FORMAT = 2
NEWEST_FORMAT = 3
"""Written only for what format 2 lacks: floors, presets, missing values or several models."""


class Manifest(Struct, frozen=True, kw_only=True):
    """How a model renders samples, and what its outputs mean.

    The field names are keys in the model file.

    Attributes:
        recipe: The recipe as plain data, so that a schema change cannot break a stored model.
        pe_kinds: The kinds of PE among the malware that the model was trained on.
    """

    format: int = DEFAULT_FORMAT
    name: str
    recipe: dict[str, Any]
    renderer: RendererSettings
    renderer_version: int
    head: str
    classes: Classes
    types: tuple[str, ...]
    pe_kinds: tuple[str, ...]
    fpr: Rate
    family_confidence: Proportion

    def __post_init__(self) -> None:
        # The settings alone must select the renderer's version, wherever they are passed.
        versioned = structs.replace(self.renderer, version=self.renderer_version)
        structs.force_setattr(self, "renderer", versioned)
