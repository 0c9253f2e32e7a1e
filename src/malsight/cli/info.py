"""The `info` command."""

import json
import textwrap

import click

from malsight.cli import options
from malsight.models import ModelSource, load_router
from malsight.models.describe import build_card_lines, describe_router
from malsight.text import escape_unprintable

_LINE_WIDTH = 100
_HEADING_WIDTH = 12


@click.command()
@click.argument("model_path", metavar="[MODEL]", required=False)
@options.create_format_option("text", "json")
def info(model_path: str | None, form: str) -> None:
    """Show a model's card: its training data, measurements and limits."""
    if form == "json":
        print(json.dumps(describe_router(load_router(model_path)), indent=2))
    else:
        print(format_card(model_path))


def format_card(model: ModelSource) -> str:
    """Format a model's card for a terminal.

    Args:
        model: The model, which may hold one for each of several file types.

    Returns:
        Wrapped lines, with control characters escaped, and a blank line between two cards.
    """
    return "\n\n".join(
        "\n".join(_wrap_paragraph(heading, text) for heading, text in build_card_lines(predictor))
        for predictor in load_router(model).predictors
    )


def _wrap_paragraph(heading: str, text: str) -> str:
    return textwrap.fill(
        escape_unprintable(text),
        _LINE_WIDTH,
        initial_indent=heading.ljust(_HEADING_WIDTH),
        subsequent_indent=" " * _HEADING_WIDTH,
    )
