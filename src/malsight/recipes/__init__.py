"""Recipes: the settings that configure the training pipeline as one method."""

from malsight.recipes.loading import (
    DEFAULT_RECIPE,
    RecipeSource,
    list_builtin_recipes,
    load_recipe,
    read_recipe_text,
)
from malsight.recipes.schema import Recipe

__all__ = [
    "DEFAULT_RECIPE",
    "Recipe",
    "RecipeSource",
    "list_builtin_recipes",
    "load_recipe",
    "read_recipe_text",
]
