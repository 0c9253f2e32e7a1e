"""One trainer for each kind of head."""

from importlib import import_module

from malsight.recipes import Recipe
from malsight.recipes.renderers import get_atlas_version
from malsight.training.heads.trainer import FittedHead, Trainer

_TRAINERS = {
    "dense": ("dense", "DenseTrainer"),
    "classifier": ("classifiers", "ClassifierTrainer"),
    "boosted": ("boosting", "BoostedTrainer"),
    "content": ("content", "ContentTrainer"),  # `boosted` on the pixels of atlas version 3
    "lightgbm": ("lightgbm_head", "LightGBMTrainer"),
}
"""The module and the class for each `head.kind`. They are imported on use, as one loads torch."""


def get_trainer(recipe: Recipe) -> Trainer:
    """Create the trainer of a recipe's head.

    Args:
        recipe: The recipe.

    Returns:
        The trainer for its `head.kind`.
    """
    kind = str(recipe.head.__struct_config__.tag)
    if kind == "boosted" and get_atlas_version(recipe.renderer) > 2 and not recipe.has_network:
        kind = "content"
    module_name, class_name = _TRAINERS[kind]
    trainer_class: type[Trainer] = getattr(import_module(f"{__name__}.{module_name}"), class_name)
    return trainer_class()


__all__ = ["FittedHead", "Trainer", "get_trainer"]
