"""Progress bars and log messages, on standard error. Bars are shown only on a terminal."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from malsight.text import escape_unprintable, format_count

if TYPE_CHECKING:
    from rich.progress import Progress

_logger = logging.getLogger("malsight")
_LOG_INTERVAL_SECONDS = 30


def log_warning(message: str) -> None:
    """Log a warning about something that was decided or skipped on the user's behalf.

    Args:
        message: One line. Control characters in it are escaped.
    """
    _logger.warning("%s", escape_unprintable(message))


def log_skipped_files(reasons: Iterable[str]) -> None:
    """Log the number of skipped files for each reason.

    Args:
        reasons: One reason for each skipped file.
    """
    for reason, file_count in Counter(reasons).most_common():
        log_warning(f"{format_count(file_count, 'file')} left out: {reason}")


def log_status(message: str) -> None:
    """Log the progress of the work, at the level `INFO`.

    Args:
        message: One line. Control characters in it are escaped.
    """
    _logger.info("%s", escape_unprintable(message))


@contextmanager
def suppress_logs(min_level: int = logging.WARNING) -> Iterator[None]:
    """Suppress log messages within the context, such as those of the many fits of a search.

    Args:
        min_level: The lowest logging level that is still shown.
    """
    previous_level = _logger.level
    _logger.setLevel(min_level)
    try:
        yield
    finally:
        _logger.setLevel(previous_level)


@contextmanager
def show_progress_bar(
    description: str, total: int | None, *, log_steps: bool = False
) -> Iterator[Callable[[], None]]:
    """Show a progress bar within the context, beside any others.

    Args:
        description: The label of the bar.
        total: The number of steps, or None if it is unknown.
        log_steps: Whether to log the progress instead, if standard error is no terminal.

    Yields:
        A function that advances the bar by one step.
    """
    if not sys.stderr.isatty():
        yield _create_step_logger(description, total) if log_steps else lambda: None
        return
    display = _get_display()
    task = display.add_task(escape_unprintable(description), total=total)
    display.start()
    try:
        yield lambda: display.advance(task)
    finally:
        display.remove_task(task)
        if not display.tasks:
            display.stop()


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """Iterate over `items`, and advance a progress bar after each.

    Args:
        items: The items.
        description: The label of the bar.
        total: The number of items, or None if it is unknown.

    Yields:
        Each item, unchanged.
    """
    with show_progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance()


def _create_step_logger(description: str, total: int | None) -> Callable[[], None]:
    """Return a function that counts a step, and logs the first, the last, and one an interval."""
    step_count = 0
    next_log_time = time.monotonic()

    def log_step() -> None:
        nonlocal step_count, next_log_time
        step_count += 1
        if step_count == total or time.monotonic() >= next_log_time:
            total_text = "" if total is None else f" of {total:,}"
            log_status(f"{description}: {step_count:,}{total_text}")
            next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS

    return log_step


@cache
def _get_display() -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        # Results on the same terminal print above the bar; piped results are not redirected.
        redirect_stdout=sys.stdout.isatty(),
    )
