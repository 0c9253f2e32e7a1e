"""Read a recipe, and apply its `[quick]` table and the user's settings."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from malsight.errors import Parameter, RecipeError
from malsight.io.decoding import NOT_TEXT, decode_text, read_limited
from malsight.io.files import PathLike
from malsight.recipes.overrides import (
    TomlTable,
    convert_table,
    flatten_table,
    get_setting_types,
    override_settings,
    resolve_key,
)
from malsight.recipes.schema import Recipe
from malsight.text import format_list, parse_pairs

DEFAULT_RECIPE = "atlas"
DEFAULT_RECORD_RECIPE = "ember"
MAX_RECIPE_SIZE = 256 << 10
_BUILTIN_DIRECTORY = Path(__file__).with_name("builtin")
# tomllib's memory grows with the square of a dotted key's length.
_DEEP_KEY_PATTERN = re.compile(
    r"""^[\[ \t]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){32}""", re.M
)
_TOO_DEEP_MESSAGE = "its settings nest too deeply"

RecipeSource = Recipe | PathLike | None
"""A recipe, a built-in one's name, the path of a TOML file, or None for the default."""


def list_builtin_recipes() -> list[str]:
    """List the recipes that ship with malsight.

    Returns:
        Their names, sorted.
    """
    return sorted(path.stem for path in _BUILTIN_DIRECTORY.glob("*.toml"))


def read_recipe_text(recipe: PathLike) -> str:
    """Read a recipe's TOML.

    Args:
        recipe: A built-in recipe's name, or the path of a file.

    Returns:
        The text, with newlines normalized.

    Raises:
        RecipeError: If the file is missing, unreadable, too large or not text.
    """
    names = list_builtin_recipes()
    if recipe in names:
        return (_BUILTIN_DIRECTORY / f"{recipe}.toml").read_text("utf-8")
    try:
        with Path(recipe).open("rb") as file:
            text = decode_text(read_limited(file, MAX_RECIPE_SIZE))
    except FileNotFoundError as error:
        message = f"no recipe '{recipe}': it is neither a file nor one of {format_list(names)}"
        raise RecipeError(message) from error
    except OSError as error:
        raise RecipeError(f"recipe {recipe}: ", error) from error
    if text is None or "\0" in text:
        raise RecipeError(f"recipe {recipe}: {NOT_TEXT}")
    if _DEEP_KEY_PATTERN.search(text):
        raise RecipeError(f"recipe {recipe}: {_TOO_DEEP_MESSAGE}")
    return re.sub(r"\r\n?", "\n", text)


def load_recipe(
    recipe: RecipeSource = None,
    settings: Mapping[str, object] | None = None,
    *,
    quick: bool = False,
) -> Recipe:
    """Read and validate a recipe.

    Args:
        recipe: A recipe, a built-in one's name, or a TOML file. By default, `atlas`.
        settings: Values, or their TOML text, for keys such as `training.epochs` or `epochs`.
        quick: Whether to apply the recipe's `[quick]` table first.

    Returns:
        The recipe, with `settings` applied.

    Raises:
        RecipeError: If the recipe cannot be read, or a setting is invalid.

    Example:
        >>> malsight.load_recipe("grayscale", {"epochs": 5}).training.epochs
        5
    """
    if isinstance(recipe, Recipe):
        if quick:
            raise RecipeError(
                Parameter("quick", True), " needs a recipe's name or file: give it to load_recipe"
            )
        return with_settings(recipe, settings or {})
    source = recipe or DEFAULT_RECIPE
    text = read_recipe_text(source)
    try:
        return _parse_recipe(text, Path(source).stem, settings or {}, quick)
    except (tomllib.TOMLDecodeError, RecipeError) as error:
        raise RecipeError(f"recipe {source}: ", error) from error
    except RecursionError as error:
        raise RecipeError(f"recipe {source}: {_TOO_DEEP_MESSAGE}") from error


def with_settings(recipe: Recipe, settings: Mapping[str, object]) -> Recipe:
    """Override settings of a recipe.

    Args:
        recipe: The recipe.
        settings: Values, or their TOML text, by full or abbreviated key.

    Returns:
        A validated copy.

    Raises:
        RecipeError: If a setting is invalid.
    """
    if not settings:
        return recipe
    return convert_table(override_settings(msgspec.to_builtins(recipe), settings))


def read_quick_settings(
    source: RecipeSource, recipe: Recipe, fixed_settings: Mapping[str, object]
) -> TomlTable:
    """Read the `[quick]` settings that a tuned recipe inherits.

    Args:
        source: What `recipe` was loaded from.
        recipe: The loaded recipe. Settings that its kinds lack are omitted.
        fixed_settings: The settings that `[quick]` must not override.

    Returns:
        The values, by full key.
    """
    if isinstance(source, Recipe):
        return {}
    setting_types = get_setting_types(msgspec.to_builtins(recipe))
    fixed_keys = {resolve_key(key, setting_types) for key in fixed_settings}
    quick_table = tomllib.loads(read_recipe_text(source or DEFAULT_RECIPE)).get("quick", {})
    return {
        key: value
        for key, value in flatten_table(quick_table)
        if key in setting_types and key not in fixed_keys
    }


def validate_search(recipe: Recipe) -> None:
    """Validate the settings that a recipe's search would make, before it starts.

    Args:
        recipe: The recipe.

    Raises:
        RecipeError: If a search setting, an end of a range or an architecture is invalid.
    """
    search = recipe.search
    try:
        with_settings(recipe, parse_pairs(search.settings + search.architecture_settings))
        for coordinate in (0, 1):
            with_settings(recipe, search.decode_point([coordinate] * len(search.ranges)))
        for architecture in search.architectures:
            with_settings(recipe, {"encoder.channels": architecture.channels})
    except RecipeError as error:
        raise RecipeError("search: ", error) from error


def _parse_recipe(
    text: str, default_name: str, settings: Mapping[str, object], quick: bool
) -> Recipe:
    table = {"name": default_name} | tomllib.loads(text)
    if quick and "quick" not in table:
        raise RecipeError(Parameter("quick", True), " needs a [quick] table of reduced settings")
    quick_table = table.pop("quick", {})
    if not isinstance(quick_table, dict):
        raise RecipeError("quick must be a table of settings")
    reduced_table = override_settings(table, dict(flatten_table(quick_table)))
    convert_table(reduced_table)  # reports a mistake in [quick] even when it is not applied
    recipe = convert_table(override_settings(reduced_table if quick else table, settings))
    if recipe.search.runs_in_training:
        validate_search(recipe)
    return recipe
