"""The `render` command."""

import sys
from typing import Any

import click

import malsight
from malsight.analysis.rendering import render_files
from malsight.cli import options
from malsight.models import load_predictor
from malsight.progress import track_progress
from malsight.recipes import load_recipe
from malsight.text import escape_unprintable


@click.command()
@click.option("-o", "--output", required=True, metavar="OUT", help="The output directory.")
@options.create_format_option("png", "npy")
@click.option(
    "--view",
    type=click.Choice(["byteplot", "entropy", "hilbert", "pairs", "sections"]),
    help="Draw a view for human inspection instead.",
)
@options.recipe
@options.recipe_setting_options
@options.model
@options.file_options
@options.ray
def render(
    paths: tuple[str, ...],
    output: str,
    recipe: str | None,
    settings: dict[str, str],
    quick: bool,
    model: str | None,
    view: str | None,
    **arguments: Any,
) -> int:
    """Save the image that a recipe or a model renders of each file."""
    renderer_choices = [choice for choice in (view, model, recipe or settings or quick) if choice]
    if len(renderer_choices) > 1:
        raise click.UsageError("give one of --view, --model, and --recipe with its settings")
    if view and arguments["form"] != "png":
        raise click.UsageError("a --view is a PNG")
    renderer: Any
    if view:
        renderer = malsight.view(view)
    elif model:
        renderer = load_predictor(model).manifest.renderer
    else:
        renderer = load_recipe(recipe, settings, quick=quick).renderer
    saved_count = 0
    error_count = 0
    for result in track_progress(render_files(paths, output, renderer, **arguments), "Rendering"):
        if result.picture:
            saved_count += 1
            print(escape_unprintable(f"{result.path} -> {result.picture}"))
        else:
            error_count += 1
            print(escape_unprintable(f"malsight: {result.path}: {result.error}"), file=sys.stderr)
    if not saved_count and not error_count:
        raise click.ClickException("no samples were found")
    return 2 if error_count else 0
