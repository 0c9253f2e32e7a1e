"""The `audit` command."""

from typing import Any

import click

import malsight
from malsight.cli import options
from malsight.cli.documents import print_document


@click.command()
@options.create_format_option("text", "json")
@options.dataset_options
def audit(form: str, **arguments: Any) -> None:
    """Find the problems of a data set before you train on it."""
    document = malsight.audit(**arguments)

    from malsight.evaluation.tables import build_audit_tables

    print_document(document, form, build_audit_tables(document))
