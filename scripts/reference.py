"""Generates docs/commands.md and docs/python.md. Usage: python scripts/reference.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import malsight
from malsight.cli.app import app

_DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
_NOTICE = "`scripts/reference.py` writes this page. See also [conventions](conventions.md)."
_DOCUMENTED_METHODS = {
    "Model": ("scan", "scan_many", "scan_stream", "save", "threshold"),
    "Scanner": ("submit", "scan", "scan_many", "scan_stream", "close"),
}
_SECTION_HEADING = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Example):\n", re.MULTILINE)
# `name: description`, with indented continuation lines.
_SECTION_ITEM = re.compile(r"^([*\w.]+): (.*(?:\n +.*)*)", re.MULTILINE)


def render_pages() -> dict[str, str]:
    """Generate the reference pages.

    Returns:
        Each page's Markdown, by file name.
    """
    return {
        "commands.md": _render_page("Commands", _render_commands()),
        "python.md": _render_page("Python", _render_python_api()),
    }


def parse_docstring(documented: Any) -> tuple[str, dict[str, str]]:
    """Split a Google-style docstring into its sections.

    Args:
        documented: A function or a class.

    Returns:
        The text before the first section, and each section's dedented text by its heading.
    """
    summary, *parts = _SECTION_HEADING.split(inspect.cleandoc(documented.__doc__))
    headings = parts[0::2]
    texts = [textwrap.dedent(text).strip() for text in parts[1::2]]
    return summary.strip(), dict(zip(headings, texts, strict=True))


def parse_section_items(text: str) -> dict[str, str]:
    """Parse a section that lists parameters, attributes or exceptions.

    Args:
        text: A section from `parse_docstring`.

    Returns:
        Each description, by name.
    """
    return dict(_SECTION_ITEM.findall(text))


def _render_page(title: str, blocks: Iterator[str]) -> str:
    return "\n\n".join([f"# {title}", _NOTICE, *blocks]) + "\n"


def _render_commands() -> Iterator[str]:
    root_context = click.Context(app, info_name="malsight")
    for name in app.list_commands(root_context):
        command = app.get_command(root_context, name)
        assert command is not None
        context = click.Context(command, root_context, name)
        _options, *arguments = command.collect_usage_pieces(context)
        yield f"## {name}"
        yield f"`{' '.join(['malsight', name, *arguments])}`"
        yield inspect.cleandoc(command.help or "")
        rows = []
        for parameter in command.params:
            help_record = parameter.get_help_record(context)
            if isinstance(parameter, click.Option) and help_record:
                option, help_text = help_record
                rows.append((f"`{option}`", help_text))
        if rows:
            yield _render_table(("Option", "Meaning"), rows)


def _render_python_api() -> Iterator[str]:
    names = set(dir(malsight)) - {"__version__"}
    for name in sorted(names, key=lambda name: (name.lower(), name)):
        documented = getattr(malsight, name)
        yield from _render_entry(f"## {name}", documented)
        for method_name in _DOCUMENTED_METHODS.get(name, ()):
            yield from _render_entry(f"### {name}.{method_name}", getattr(documented, method_name))


def _render_entry(heading: str, documented: Any) -> Iterator[str]:
    summary, sections = parse_docstring(documented)
    yield heading
    yield summary
    for section_name, text in sections.items():
        items = parse_section_items(text).items()
        if section_name == "Args":
            rows = [
                (f"`{name}`", _format_default(documented, name), meaning) for name, meaning in items
            ]
            yield _render_table(("Parameter", "Default", "Meaning"), rows)
        elif section_name == "Attributes":
            attribute_rows = [(f"`{name}`", meaning) for name, meaning in items]
            yield _render_table(("Attribute", "Meaning"), attribute_rows)
        elif section_name == "Raises":
            for error_name, condition in items:
                yield f"**Raises** `{error_name}`: {_collapse_whitespace(condition)}"
        elif section_name == "Example":
            yield f"```pycon\n{text}\n```"
        else:
            yield f"**{section_name}:** {_collapse_whitespace(text)}"


def _format_default(function: Any, parameter_name: str) -> str:
    parameter = inspect.signature(function).parameters[parameter_name.lstrip("*")]
    if parameter.default is parameter.empty:
        return ""
    return f"`{parameter.default!r}`"


def _render_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = []
    for row in (header, ["---"] * len(header), *rows):
        cells = [_collapse_whitespace(cell).replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def main() -> None:
    for filename, markdown in render_pages().items():
        (_DOCS_DIRECTORY / filename).write_text(markdown, "utf-8")


if __name__ == "__main__":
    main()
