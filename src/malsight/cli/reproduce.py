"""The `reproduce` command."""

from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.cli.documents import print_document


@click.command()
@click.argument("paper")
@click.option("-o", "--output", required=True, metavar="DIR", help="The directory for the exports.")
@click.option("--estimate", is_flag=True, help="Only estimate the time.")
@options.create_format_option("text", "json")
@options.recipe_setting_options
@options.seed
@options.training_device
@options.ray
@options.jobs
@options.dataset_options
def reproduce(form: str, **arguments: Any) -> None:
    """Run a paper's protocol: grayscale, volume, hrt-igoa, vgg-aro or fbam."""
    document = malsight.reproduce(**arguments)

    from malsight.papers.documents import build_reproduction_tables

    print_document(document, form, build_reproduction_tables(document))
