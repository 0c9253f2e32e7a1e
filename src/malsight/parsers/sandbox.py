"""Parses the API calls of a Cuckoo or CAPE report, as a stream."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import IO, Any

from malsight.errors import ReportError, format_error

MAX_CALLS = 512 * 512  # the number of pixels in the largest image
MAX_NESTING = 200

# Stored models depend on this order, so a new category may only be appended.
CATEGORIES = (
    "certificate", "crypto", "exception", "file", "iexplore", "misc", "netapi", "network",
    "office", "ole", "process", "registry", "resource", "services", "synchronisation", "system",
    "ui", "__notification__", "device", "hooking", "script", "anomaly", "flash", "pdf",
)  # fmt: skip
_CAPE_TO_CUCKOO_CATEGORIES = {
    "browser": "iexplore", "com": "ole", "filesystem": "file", "threading": "process",
    "synchronization": "synchronisation", "windows": "ui",
}  # fmt: skip
_CATEGORY_CODES = {name: 10 * number for number, name in enumerate(CATEGORIES, 1)}
_CATEGORY_CODES |= {
    cape_name: _CATEGORY_CODES[cuckoo_name]
    for cape_name, cuckoo_name in _CAPE_TO_CUCKOO_CATEGORIES.items()
}
_UNKNOWN_CATEGORY_CODE = 255

# A JSON path has the key in each enclosing object, and None for each enclosing array.
_CALL_PATH = ["behavior", "processes", None, "calls", None]
_TARGET_FILE_PATH = ["target", "file"]
_USED_KEYS = {"category", "repeated", "sha256", "size"}

# Python's `json` writes these tokens, which a strict parser rejects. No value that is used can
# contain one, so they may be replaced inside strings too.
_REPLACEMENTS = {
    "-Infinity": "null     ",
    "Infinity": "null    ",
    "NaN": "0  ",
    "\\ud": "\\u0",  # a surrogate, which may be unpaired
    "\\uD": "\\u0",
}
_REPLACED_CHARACTERS = "".join(_REPLACEMENTS)
_MAX_TOKEN_LENGTH = max(map(len, _REPLACEMENTS))
_CHUNK = 1 << 16


@dataclass(frozen=True, slots=True)
class SandboxReport:
    """The parts of a sandbox report that malsight uses.

    Attributes:
        calls: One code for each API call's category, process by process.
        sha256: The hash of the analyzed sample, if the report states it.
        size: The size of that sample, if the report states it.
    """

    calls: bytes
    sha256: str | None
    size: int | None


class _ReportBuilder:
    """Collects a report's calls and its target file from the events of a JSON parser."""

    def __init__(self, report_name: str) -> None:
        self.calls = bytearray()
        self.target_file: dict[str | None, Any] = {}
        self._report_name = report_name
        self._call: dict[str | None, Any] = {}
        self._path: list[str | None] = []

    def consume_events(self, events: Iterator[tuple[str, Any]], hash_only: bool) -> None:
        """Process `events` to their end or, if `hash_only`, up to the target file's hash."""
        path = self._path
        for event, value in events:
            if event == "map_key":
                path[-1] = value
            elif not path and event != "start_map":
                raise ValueError("it is not one JSON object")
            elif event in ("start_map", "start_array"):
                self._enter_container(event)
            elif event in ("end_map", "end_array"):
                path.pop()
                if event == "end_map" and path == _CALL_PATH:
                    self._finish_call()
            elif path[-1] in _USED_KEYS:
                self._store_value(value)
                if hash_only and "sha256" in self.target_file:
                    return

    def _enter_container(self, event: str) -> None:
        self._path.append("" if event == "start_map" else None)
        if len(self._path) > MAX_NESTING:
            raise ReportError(
                f"sandbox report {self._report_name} nests deeper than the limit of {MAX_NESTING}"
            )

    def _store_value(self, value: Any) -> None:
        *parent_path, key = self._path
        if parent_path == _CALL_PATH:
            self._call[key] = value
        elif parent_path == _TARGET_FILE_PATH:
            self.target_file[key] = value

    def _finish_call(self) -> None:
        """Append the call's code once for each time it was made: CAPE merges identical calls."""
        repeat_count = self._call.get("repeated", 0)
        call_count = 1 + max(repeat_count, 0) if isinstance(repeat_count, int) else 1
        code = _CATEGORY_CODES.get(str(self._call.get("category")), _UNKNOWN_CATEGORY_CODE)
        self.calls += bytes([code]) * min(call_count, MAX_CALLS - len(self.calls))
        self._call = {}


def parse_sandbox_report(file: IO[bytes], name: str, hash_only: bool = False) -> SandboxReport:
    """Parse a sandbox report.

    Args:
        file: The report's JSON.
        name: The report's name, for error messages.
        hash_only: Whether to stop at the hash of the analyzed sample.

    Returns:
        The report, with at most `MAX_CALLS` calls.

    Raises:
        ReportError: The file is empty, is not one JSON object, or nests past `MAX_NESTING`.
    """
    import ijson

    chunks = _iter_strict_json(file)
    stream = SimpleNamespace(read=lambda size: next(chunks, b"") if size else b"")
    builder = _ReportBuilder(name)
    try:
        # The path strings of `ijson.parse` would grow with the square of the nesting depth.
        builder.consume_events(ijson.basic_parse(stream), hash_only)
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        if not file.tell():
            raise ReportError(f"sandbox report {name} is empty") from error
        detail = format_error(error)[:80]
        raise ReportError(
            f"sandbox report {name} is not JSON, or is cut short: {detail}"
        ) from error
    sha256 = builder.target_file.get("sha256")
    size = builder.target_file.get("size")
    return SandboxReport(
        bytes(builder.calls),
        str(sha256).lower() if sha256 else None,
        size if isinstance(size, int) else None,
    )


def _iter_strict_json(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the file in chunks of valid UTF-8, with `_REPLACEMENTS` applied."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    pending_text = ""
    while data := file.read(_CHUNK):
        text = pending_text + decoder.decode(data)
        for token, replacement in _REPLACEMENTS.items():
            text = text.replace(token, replacement)
        # A chunk may end within a token.
        end = max(len(text.rstrip(_REPLACED_CHARACTERS)), len(text) - _MAX_TOKEN_LENGTH)
        pending_text = text[end:]
        if end:
            yield text[:end].encode()
    if pending_text:
        yield pending_text.encode()
