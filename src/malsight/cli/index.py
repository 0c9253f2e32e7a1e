"""The `index` command."""

from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.progress import log_status
from malsight.text import format_count


@click.command()
@click.argument("paths", nargs=-1, callback=options.expand_wildcards)
@click.option(
    "-o", "--output", required=True, metavar="INDEX", help="The index to create or add to."
)
@click.option("--labels", multiple=True, metavar="DATA", help="Class directories or a label file.")
@options.model
@options.sandbox
@options.jobs
@options.label_options
def index(output: str, **arguments: Any) -> None:
    """Add files to an index, for `similar` to search."""
    if not arguments["paths"] and not arguments["labels"]:
        raise click.UsageError("give PATH... or --labels DATA")
    sample_index = malsight.index(output=output, **arguments)
    log_status(f"{output} holds {format_count(len(sample_index), 'sample')}")
