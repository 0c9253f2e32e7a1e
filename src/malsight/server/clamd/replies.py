"""Formats scan results as clamd replies."""

import re
from collections.abc import Sequence

from malsight.result import Flag, Result
from malsight.scanning.aggregation import get_category, get_severity_key
from malsight.scanning.hash_lists import EICAR_REASON
from malsight.scanning.tree import ResultNode
from malsight.text import escape_unprintable

OK_STATUS = "OK"

_MAX_REASON_LENGTH = 500


def format_statuses(
    tree: ResultNode, alerts: Sequence[Flag], all_matches: bool = False
) -> list[str]:
    """Format the text that follows a file's name in a reply.

    Args:
        tree: The results of the file and its members.
        alerts: The flags that make a result malicious.
        all_matches: Whether to report every distinct detection, or only the first in precedence.

    Returns:
        `OK`, or a reason and `ERROR`, or one signature name and `FOUND` for each detection.
    """
    root = tree.result
    if root.verdict == "malicious":
        detections = [result for result in tree.iterate_results() if result.verdict == "malicious"]
        detections.sort(key=get_severity_key)
        names = [name for result in detections for name in _list_signature_names(result, alerts)]
        names = sorted(dict.fromkeys(names), key=lambda name: _get_precedence(name, alerts))
        return [f"Malsight.{name} FOUND" for name in (names if all_matches else names[:1])]
    if get_category(root) in ("error", "unopened"):
        return [format_error_status(root.reason or "not examined")]
    return [OK_STATUS]


def format_error_status(reason: str) -> str:
    """Format an `ERROR` status that no client can mistake for another.

    Clients split a reply at its last colon, and some search it for `OK` or `FOUND`.

    Args:
        reason: The cause, which may contain a member's name.

    Returns:
        The reason in lower case and without colons, followed by `ERROR`.
    """
    escaped_reason = escape_unprintable(reason).lower().replace(":", ";")
    return f"{escaped_reason[:_MAX_REASON_LENGTH]} ERROR"


def _list_signature_names(result: Result, alerts: Sequence[Flag]) -> list[str]:
    """Return a name for each cause of a `malicious` verdict, without the product's prefix."""
    family = f".{_escape_name(result.family)}" if result.family else ""
    if "denied" in result.flags:
        is_eicar = EICAR_REASON in (result.reason or "")
        return ["Eicar-Test-Signature" if is_eicar else f"Denied{family}"]
    names = [f"Rule.{_escape_name(name)}" for name in result.matches]
    names += [_format_alert_name(flag) for flag in alerts if flag in result.flags]
    exceeds_threshold = (result.score or 0) > (result.threshold or 0)
    if exceeds_threshold or not names:
        names.append(f"Malware{family}")
    return names


def _escape_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).replace("OK", "Ok")


def _format_alert_name(flag: Flag) -> str:
    return f"Policy.{flag.title().replace('_', '')}"


def _get_precedence(name: str, alerts: Sequence[Flag]) -> int:
    """Rank a name, so that a weak detection of one member cannot mask a strong one of another."""
    prefixes = ["Eicar", "Denied", "Rule", *map(_format_alert_name, alerts), "Malware"]
    return next(index for index, prefix in enumerate(prefixes) if name.startswith(prefix))
