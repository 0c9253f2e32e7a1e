"""The `malsight` command: finds the sub-command, and reports every failure in one line."""

import errno
import gc
import io
import logging
import os
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from malsight.errors import MalsightError, format_error
from malsight.text import escape_unprintable, find_closest_match
from malsight.version import __version__

_COMMANDS = (
    "scan",
    "extract",
    "render",
    "info",
    "recipes",
    "train",
    "tune",
    "evaluate",
    "compare",
    "reproduce",
    "audit",
    "calibrate",
    "explain",
    "index",
    "similar",
    "cluster",
    "serve",
)
# No failure exits with 1, which means "malicious".
_EXIT_FAILURE = 2
_EXIT_INTERRUPTED = 130
_EXIT_PIPE_CLOSED = 141


class _LazyCommandGroup(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name not in _COMMANDS:
            ctx.fail(f"no command '{name}'; the nearest is '{find_closest_match(name, _COMMANDS)}'")
        command: click.Command = getattr(import_module(f"malsight.cli.{name}"), name)
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        return command


def _print_version(context: click.Context, _: click.Parameter, is_requested: bool) -> None:
    if not is_requested:
        return
    from malsight.containers.sevenzip.library import get_7zip_version

    print(f"malsight, version {__version__}")
    print(f"7-Zip, version {get_7zip_version()}")
    context.exit()


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the versions of malsight and of its 7-Zip library, and exit.",
)
def app() -> None:
    """Detect malware, and name its family, from images of a file's bytes."""


class _StderrLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar replaces the stream while it is shown.
        print(record.getMessage(), file=sys.stderr)


def run(arguments: Sequence[str]) -> int:
    """Run a command line.

    Args:
        arguments: The arguments that follow `malsight`.

    Returns:
        The exit code. A failure is reported on standard error, and never raised.
    """
    try:
        return _invoke_command(arguments)
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return _EXIT_FAILURE
    except click.ClickException as error:
        return _report_failure(error.format_message())
    except MalsightError as error:
        return _report_failure(format_error(error))
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        return _EXIT_PIPE_CLOSED
    except Exception as error:
        if sys.platform == "win32" and _is_closed_pipe(error):
            return _EXIT_PIPE_CLOSED
        if os.environ.get("MALSIGHT_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        return _report_failure(
            f"{type(error).__name__}: {format_error(error)} (MALSIGHT_DEBUG=1 shows where)"
        )


def _invoke_command(arguments: Sequence[str]) -> int:
    logger = logging.getLogger("malsight")
    handler = _StderrLogHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        # Not `app.main`, which exits with 1 on a closed pipe.
        with app.make_context("malsight", list(arguments)) as context:
            context.obj = shlex.join(["malsight", *arguments])  # for reports
            return int(app.invoke(context) or 0)
    finally:
        logger.removeHandler(handler)
        sys.stdout.flush()


def _is_closed_pipe(error: Exception) -> bool:
    """Recognize a write to a pipe without a reader, which Windows reports as `EINVAL`."""
    return isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename


def _report_failure(message: str) -> int:
    print(f"malsight: {escape_unprintable(message)}", file=sys.stderr)
    return _EXIT_FAILURE


def main() -> NoReturn:
    """Run the process's own command line, and exit."""
    uses_ray = any(argument.partition("=")[0] == "--ray" for argument in sys.argv)
    if hasattr(os, "fork") and uses_ray:
        from malsight.cli.supervisor import run_supervised

        code = run_supervised(_run_process)
        if code is None:
            code = _report_failure("the connection to the Ray cluster was lost")
        sys.exit(code)
    sys.exit(_run_process())


def _configure_streams() -> None:
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    # Windows would write a pipe or a file in a code page, which lacks most letters.
    needs_utf8 = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    sys.stdout.reconfigure(encoding="utf-8" if needs_utf8 else None, errors="backslashreplace")
    if needs_utf8 and isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")


def _run_process() -> int:
    _configure_streams()
    if sys.argv[1:2] == ["scan"]:  # numpy's idle threads would spin on the workers' cores
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(20_000)
    gc.disable()  # until the command is imported, which makes many objects and no garbage
    code = run(sys.argv[1:])
    if "torch" in sys.modules:
        gc.unfreeze()  # Triton prints a long list of leaks unless its objects are collected
    else:
        gc.freeze()  # a last collection would take a fifth of a short run
    if code in (_EXIT_FAILURE, _EXIT_PIPE_CLOSED):
        # Output that could not be written would fail again, with a traceback, as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return code
