"""The `compare` command."""

import re
from pathlib import Path
from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.cli.documents import print_document
from malsight.recipes import list_builtin_recipes

_VALUE_SEPARATOR = re.compile(r"\s*,\s*(?![^\[]*\])")  # a comma outside brackets


@click.command()
@click.option("--recipe", "recipes", multiple=True, metavar="R...", help="The recipes to run.")
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B,C",
    callback=options.parse_key_value_pairs,
    help="Run each value of a setting. Several give every combination.",
)
@click.option("--per-type", is_flag=True, help="Also train one model for each file type.")
@options.evaluation_options
@options.training_options
@options.jobs
@options.dataset_options
@click.pass_obj
def compare(
    command: str,
    /,
    data: tuple[str, ...],
    recipes: tuple[str, ...],
    vary: dict[str, str],
    form: str,
    **arguments: Any,
) -> None:
    """Run recipes and cheap baselines on the same folds."""
    # In `--recipe a b`, click parses b as another DATA argument.
    extra_recipes = [argument for argument in data if recipes and _is_recipe(argument)]
    document = malsight.compare(
        [argument for argument in data if argument not in extra_recipes],
        recipes=[*recipes, *extra_recipes],
        vary={key: _VALUE_SEPARATOR.split(values) for key, values in vary.items()},
        command=command,
        **arguments,
    )

    from malsight.evaluation.tables import build_comparison_tables

    print_document(document, form, build_comparison_tables(document))


def _is_recipe(argument: str) -> bool:
    if argument.endswith(".toml"):
        return True
    return argument in list_builtin_recipes() and not Path(argument).exists()
