"""The `tune` command."""

from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.cli.documents import print_document
from malsight.progress import log_status


@click.command()
@click.option("-o", "--output", required=True, metavar="RECIPE.toml", help="The recipe to write.")
@options.recipe
@click.option(
    "--optimizer",
    metavar="NAME",
    help="genetic, igoa, goa, aro, random or tpe.  [default: the recipe's]",
)
@options.create_format_option("text", "json")
@options.report
@options.training_options
@options.jobs
@options.dataset_options
@click.pass_obj
def tune(command: str, /, output: str, form: str, **arguments: Any) -> None:
    """Run a recipe's search, and write a recipe with the best settings."""
    document = malsight.tune(output=output, command=command, **arguments)

    from malsight.evaluation.tables import build_tuning_tables

    print_document(document, form, build_tuning_tables(document))
    log_status(f"Saved {output}")
