"""Finds a recipe that cannot train, before hours are spent on the ones before it."""

from collections.abc import Mapping

from malsight.errors import MalsightError, RecipeError
from malsight.images import create_renderer
from malsight.recipes import Recipe


def require_trainable(recipes: Mapping[str, Recipe], device: str, row_count: int) -> None:
    """Load each network's weights, and check its input size and its memory.

    Args:
        recipes: The recipes, by the name to show in an error.
        device: The training device.
        row_count: The most rows that a fit trains on, which bounds the batch size.

    Raises:
        RecipeError: A network's weights are unavailable, or it cannot be built or trained here.
    """
    for name, recipe in recipes.items():
        if not recipe.has_network:
            continue
        try:
            _require_trainable_network(recipe, device, row_count)
        except MalsightError as error:
            raise RecipeError(f"{name}: ", error) from error


def _require_trainable_network(recipe: Recipe, device: str, row_count: int) -> None:
    import torch

    from malsight.training.networks.build import build_network, require_training_memory

    shape = create_renderer(recipe.renderer).shape
    batch_size = min(recipe.training.batch_size, row_count)
    require_training_memory(recipe, shape, batch_size, torch.device(device))
    build_network(recipe, shape, output_count=1, seed=0)
