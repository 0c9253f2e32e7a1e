"""Orders results by severity, and aggregates the results of one file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from malsight.result import CONTENT_FLAGS, Result
from malsight.text import format_count

ARCHIVE_REASON = "an archive, whose members have their own results"

_SEVERITY_ORDER = (
    "malicious",
    "error",
    "unopened",
    "classified",
    "undetected",
    "allowed",
    "unsupported",
)


class ArchiveIdentity(NamedTuple):
    """The fields that would identify a scanned archive, which has no result of its own."""

    sha256: str | None
    size: int | None
    parent: str | None
    file_format: str | None
    type: str | None = "archive"


def get_category(result: Result) -> str:
    """Return the word under which a summary counts a result.

    Args:
        result: The result.

    Returns:
        `unopened` for an unopened container, and otherwise the verdict.
    """
    if result.verdict == "unsupported" and "unopened" in result.flags:
        return "unopened"
    return result.verdict


def get_severity_key(result: Result) -> tuple[int, float]:
    """Return the sort key of a result.

    Args:
        result: The result.

    Returns:
        A key that sorts the worst result first.
    """
    rank = _SEVERITY_ORDER.index(get_category(result))
    return rank, -(result.score or result.family_score or 0)


def aggregate_results(path: str, outcomes: Sequence[object]) -> Result:
    """Aggregate the results of a file and its members.

    Args:
        path: The path of the file.
        outcomes: At least one `Result` and, for an archive, its identity. Others are ignored.

    Returns:
        The worst result, under the file's own path and hash, with the rule matches and the
        `CONTENT_FLAGS` of all results.
    """
    results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
    identities = [outcome for outcome in outcomes if isinstance(outcome, ArchiveIdentity)]
    root = identities[0] if identities else results[0]
    worst = flag_unscored_members(min(results, key=get_severity_key), results, path)
    reason = worst.reason
    if worst.path != path:
        origin = f"from {worst.path.removeprefix(path + '!')}"
        reason = f"{origin}: {reason}" if reason else origin
    content_flags = [flag for result in results for flag in result.flags if flag in CONTENT_FLAGS]
    return replace(
        worst,
        path=path,
        sha256=root.sha256,
        size=root.size,
        type=root.type,
        file_format=root.file_format,
        parent=root.parent,
        reason=reason,
        root_path=path,
        root_sha256=results[0].root_sha256,
        depth=0,
        flags=list(dict.fromkeys([*worst.flags, *content_flags])),
        matches=sorted({name for result in results for name in result.matches}),
    )


def flag_unscored_members(result: Result, results: Sequence[Result], path: str) -> Result:
    """Flag a result that stands for a file in which some member has no score.

    Args:
        result: The result that stands for the file.
        results: All results of the file and its members.
        path: The path of the file.

    Returns:
        `result`, with the flag `partial` and a count in its reason if a member has no score.
    """
    unscored = [other for other in results if _is_unscored_member(other, path)]
    if len(results) < 2 or not unscored:
        return result
    caveat = f"{format_count(len(unscored), 'member')} without a score"
    reason = f"{result.reason}; {caveat}" if result.reason else caveat
    return replace(result, reason=reason, flags=[*result.flags, "partial"])


def _is_unscored_member(result: Result, root_path: str) -> bool:
    """The file's own result counts only if it says that some of the file was not read."""
    if result.verdict == "unsupported":
        return result.path != root_path and result.reason != ARCHIVE_REASON
    return result.verdict == "error"
