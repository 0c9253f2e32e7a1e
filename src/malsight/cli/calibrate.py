"""The `calibrate` command."""

from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.cli.info import format_card
from malsight.progress import log_status


@click.command()
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@options.routed_models
@options.fpr
@click.option(
    "--allow-lower",
    is_flag=True,
    help="Let the threshold fall below the model's own for that rate.",
)
@options.accept_outliers
@options.file_options
def calibrate(output: str, **arguments: Any) -> None:
    """Raise a model's threshold to suit your own benign files."""
    model = malsight.calibrate(output=output, **arguments)
    print(format_card(model), flush=True)
    log_status(f"Saved {output}")
