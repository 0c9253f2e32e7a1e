"""Write a recipe as TOML that `load_recipe` reads back."""

from collections.abc import Mapping

import msgspec
import tomli_w

from malsight.io.files import PathLike
from malsight.io.outputs import RECIPE, write_output
from malsight.recipes.overrides import TomlTable
from malsight.recipes.schema import Recipe


def save_recipe(recipe: Recipe, quick: Mapping[str, object], path: PathLike, seed: int) -> None:
    """Write a tuned recipe. Its first line marks it as one that a later run may replace.

    Args:
        recipe: The tuned recipe.
        quick: Its `[quick]` table.
        path: The file to write.
        seed: The search's seed, for the first line.
    """
    table: TomlTable = msgspec.json.decode(msgspec.json.encode(recipe))
    for subtable in (table["renderer"], table["head"], *table["search"]["ranges"]):
        null_keys = [key for key, value in subtable.items() if value is None]
        for key in null_keys:  # TOML has no null
            del subtable[key]
    table["quick"] = dict(quick)
    comment = f"# Tuned with {recipe.search.optimizer} and seed {seed}."
    write_output(path, RECIPE, f"{comment}\n{tomli_w.dumps(table)}".encode())
