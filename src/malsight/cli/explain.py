"""The `explain` command."""

import json
from typing import Any

import click

import malsight
from malsight.analysis.explain.explanation_tables import build_explanation_tables
from malsight.cli import options
from malsight.cli.documents import print_document
from malsight.io.outputs import check_outputs, get_explanation_type
from malsight.scanning.output import format_text_line
from malsight.text import escape_unprintable


@click.command()
@click.argument("path")
@click.option("-o", "--output", metavar="FILE", help="Also write an .html page or a .png image.")
@click.option(
    "--top",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="The number of features, and of byte ranges, to list.",
)
@options.routed_models
@options.fpr
@options.rules_and_alert_options
@options.create_format_option("text", "json")
@options.read_options
def explain(path: str, output: str | None, form: str, **arguments: Any) -> int:
    """Describe any file, and list the features and byte ranges that moved its score."""
    if output:
        check_outputs((output, get_explanation_type(output)))
    explanation = malsight.explain(path, **arguments)
    if output:
        malsight.save_explanation(explanation, output)
    if form == "json":
        print(json.dumps(explanation.to_dict(), indent=2))
    else:
        print(format_text_line(explanation.result), end="\n\n")
        print_document({}, form, build_explanation_tables(explanation))
        if explanation.method:
            print(f"\n{escape_unprintable(explanation.caveat)}")
    return 2 if explanation.result.verdict == "error" else 0
