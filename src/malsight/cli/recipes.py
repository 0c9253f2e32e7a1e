"""The `recipes` command."""

import click

from malsight.recipes import DEFAULT_RECIPE, list_builtin_recipes, load_recipe, read_recipe_text
from malsight.recipes.loading import DEFAULT_RECORD_RECIPE
from malsight.text import escape_unprintable

_DEFAULT_SUFFIXES = {DEFAULT_RECIPE: " (default)", DEFAULT_RECORD_RECIPE: " (default for records)"}


@click.command()
@click.argument("name", required=False)
def recipes(name: str | None) -> None:
    """List the built-in recipes, or check and print one to copy and edit."""
    if name:
        load_recipe(name)
        for line in read_recipe_text(name).expandtabs().splitlines():
            print(escape_unprintable(line))
        return
    for builtin_name in list_builtin_recipes():
        suffix = _DEFAULT_SUFFIXES.get(builtin_name, "")
        print(f"{builtin_name:<12} {load_recipe(builtin_name).description}{suffix}")
