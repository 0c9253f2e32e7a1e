"""The `serve` command."""

from typing import Any

import click

import malsight
from malsight.cli import options


def _parse_optional_size(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> int | None:
    if text is None:
        return None
    return options.parse_size(context, parameter, text)


@click.command()
@options.routed_models
@options.device
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port, or 0 for a free one.",
)
@click.option(
    "--token",
    envvar="MALSIGHT_TOKEN",
    show_envvar=True,
    help="The bearer token. Required on any host but loopback.",
)
@click.option(
    "--allow-host", "allowed_hosts", multiple=True, metavar="NAME", help="Also accept this host."
)
@click.option(
    "--max-upload",
    metavar="SIZE",
    default="256M",
    show_default=True,
    callback=options.parse_size,
    help="The size limit of one upload.",
)
@click.option(
    "--max-size",
    metavar="SIZE",
    callback=_parse_optional_size,
    help="The size limit of one sample or member.  [default: --max-upload]",
)
@click.option(
    "--jobs", type=click.IntRange(1), help="Worker processes.  [default: one a core, and two more]"
)
@options.timeout
@click.option(
    "--request-timeout",
    type=click.FloatRange(0, 1e7, min_open=True),
    metavar="SECONDS",
    help="The time limit for one file with all its members.  [default: 5 times --timeout]",
)
@options.password
@options.policy_and_log_options
@click.option(
    "--clamd", metavar="ADDRESS", help="Also serve clamd's protocol: a socket's path, or HOST:PORT."
)
@click.option("--clamd-group", metavar="GROUP", help="Open that socket to one group.")
def serve(**arguments: Any) -> None:
    """Scan and explain over HTTP, with a page to drop files on."""
    malsight.serve(**arguments)
