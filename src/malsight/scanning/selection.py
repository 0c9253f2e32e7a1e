"""Selects the results that the `scan` command prints."""

from collections.abc import Collection, Container, Iterable, Iterator

from malsight.result import CONTENT_FLAGS, VERDICTS, Result
from malsight.scanning.aggregation import get_category, get_severity_key
from malsight.scanning.summary import COUNTED_FLAGS

FILTER_WORDS = (*VERDICTS, "unopened", *COUNTED_FLAGS)
"""The words of the summary, each of which `--only` takes."""

_ACTIONABLE_CATEGORIES = ("malicious", "error", "unopened", "classified")


def filter_results(results: Iterable[Result], words: Collection[str]) -> Iterator[Result]:
    """Select results by verdict or flag.

    Args:
        results: The results of a scan.
        words: Some of `FILTER_WORDS`.

    Yields:
        Each result whose verdict, or one of whose flags, is in `words`.
    """
    for result in results:
        if result.verdict in words or any(flag in words for flag in result.flags):
            yield result


def select_text_results(results: Iterable[Result], named_paths: Container[str]) -> Iterator[Result]:
    """Select the results that the text format shows by default.

    Args:
        results: The results of a scan.
        named_paths: The paths that the user named, as opposed to those found in directories.

    Yields:
        Each result that needs action and, for each named file, its own result and its worst.
    """
    worst: Result | None = None  # of the current named file
    is_worst_shown = False
    for result in results:
        if worst and worst.root_path != result.root_path:
            if not is_worst_shown:
                yield worst
            worst = None
        is_named = result.root_path in named_paths
        is_shown = _needs_action(result) or (is_named and not result.depth)
        if is_named and (worst is None or get_severity_key(result) < get_severity_key(worst)):
            worst = result
            is_worst_shown = is_shown
        if is_shown:
            yield result
    if worst and not is_worst_shown:
        yield worst


def _needs_action(result: Result) -> bool:
    if get_category(result) in _ACTIONABLE_CATEGORIES:
        return True
    return result.verdict != "allowed" and any(flag in CONTENT_FLAGS for flag in result.flags)
