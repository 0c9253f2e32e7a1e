"""The `train` command."""

from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.cli.info import format_card
from malsight.progress import log_status


@click.command()
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@options.recipe
@options.accept_outliers
@options.training_options
@options.jobs
@options.dataset_options
def train(output: str, **arguments: Any) -> None:
    """Train a model on class directories or label files."""
    model = malsight.train(output=output, **arguments)
    print(format_card(model), flush=True)
    log_status(f"Saved {output}. {model.card.outcome}")
