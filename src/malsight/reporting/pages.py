"""Renders self-contained HTML pages from the Jinja2 templates in `templates/`."""

import hashlib
from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from malsight.io.files import PathLike
from malsight.io.outputs import PAGE, write_output
from malsight.reporting.images import ImageGroup
from malsight.reporting.tables import Table
from malsight.text import escape_unprintable

if TYPE_CHECKING:
    from jinja2 import Environment

type ReportSection = Table | ImageGroup

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_STATIC_DIRECTORY = Path(__file__).with_name("static")


def render_page(
    template_name: str, title: str, script_names: Sequence[str] = (), **context: object
) -> str:
    """Render a page whose content security policy allows only its own inline script.

    Args:
        template_name: A file in `templates/`.
        title: The page's title and first heading.
        script_names: Files in `static/`, which are concatenated in order into one module.
        **context: The template's variables. All text in them is escaped.

    Returns:
        The HTML document.
    """
    from markupsafe import Markup

    script = "\n".join(_read_static_file(name) for name in script_names)
    template = _get_environment().get_template(template_name)
    return template.render(
        title=title,
        style=Markup(_read_static_file("page.css")),
        script=Markup(script),
        script_digest=hashlib.sha256(script.encode()).digest(),
        **context,
    )


def write_page(
    path: PathLike,
    template_name: str,
    title: str,
    script_names: Sequence[str] = (),
    **context: object,
) -> None:
    """Render a page and write it atomically.

    Args:
        path: The output file.
        template_name: A file in `templates/`.
        title: The page's title and first heading.
        script_names: Files in `static/`, which are concatenated in order into one module.
        **context: The template's variables.

    Raises:
        MalsightError: `path` is not writable, or is a file other than a malsight report.
    """
    html = render_page(template_name, title, script_names, **context)
    write_output(path, PAGE, html.encode())


def write_report_page(path: PathLike, title: str, sections: Iterable[ReportSection]) -> None:
    """Write a page of tables and images, without a script.

    Args:
        path: The output file.
        title: The page's title and first heading.
        sections: The tables and image groups, in order.

    Raises:
        MalsightError: `path` is not writable, or is a file other than a malsight report.
    """
    write_page(path, "report.html", title, sections=sections)


def encode_base64(data: bytes) -> str:
    """Encode bytes for a `data:` URL.

    Args:
        data: The bytes to encode.

    Returns:
        The standard base64 text.
    """
    return b64encode(data).decode()


@cache
def _get_environment() -> Environment:
    # Imported on first use, so that a command that writes no page does not load it.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        finalize=_escape_control_characters,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = encode_base64
    environment.tests["table"] = lambda section: isinstance(section, Table)
    # The order of a result's keys is the order of the exported columns.
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False}
    return environment


def _escape_control_characters(value: object) -> object:
    """Make control characters in text visible, which HTML escaping does not do."""
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return escape_unprintable(value)
    return value


@cache
def _read_static_file(name: str) -> str:
    return (_STATIC_DIRECTORY / name).read_text("utf-8")
