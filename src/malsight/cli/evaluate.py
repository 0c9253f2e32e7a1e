"""The `evaluate` command."""

from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.cli.documents import print_document


@click.command()
@click.option(
    "--model",
    metavar="FILE",
    multiple=True,
    help="Test a stored model, or 'builtin', not a recipe. Twice: also list what changes.",
)
@options.recipe
@options.evaluation_options
@click.option("--predictions", metavar="FILE.csv", help="Also write each sample's prediction.")
@options.training_options
@options.jobs
@options.dataset_options
@click.pass_obj
def evaluate(command: str, /, form: str, **arguments: Any) -> None:
    """Measure a stored model, or a recipe by cross-validation."""
    document = malsight.evaluate(command=command, **arguments)

    from malsight.evaluation.tables import build_evaluation_tables

    print_document(document, form, build_evaluation_tables(document))
