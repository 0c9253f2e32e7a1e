"""Appends results to a log, as JSON lines."""

import json
import os
import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from malsight.errors import MalsightError
from malsight.io.files import PathLike
from malsight.io.outputs import LOG, check_outputs
from malsight.result import Result
from malsight.scanning.mail_tracking import MailIdentity, MailTracker


class ResultLog:
    """A log that several processes may share. It is opened for each write, so it can be rotated."""

    def __init__(self, path: PathLike) -> None:
        check_outputs((path, LOG))
        self._path = Path(path).absolute()
        self._host = platform.node()
        self._write_lines(b"")

    def append_outcomes(self, outcomes: Iterable[object], mail_tracker: MailTracker) -> None:
        """Append a line for each result, in one write.

        Args:
            outcomes: Results, and the identities of the mails that they are in. Others are ignored.
            mail_tracker: The mails of the same scan's earlier outcomes.

        Raises:
            MalsightError: The log cannot be written.
        """
        header = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "host": self._host}
        records = []
        for outcome in outcomes:
            if isinstance(outcome, MailIdentity):
                mail_tracker.enter_mail(outcome)
            elif isinstance(outcome, Result):
                record: dict[str, Any] = header | outcome.to_dict()
                if mail_headers := mail_tracker.find_headers(outcome):
                    record["mail"] = mail_headers._asdict()
                records.append(record)
        if records:
            self._write_lines("".join(f"{json.dumps(record)}\n" for record in records).encode())

    def _write_lines(self, lines: bytes) -> None:
        try:
            with open(self._path, "ab+", opener=_open_private_file) as file:
                if lines and _has_truncated_last_line(file):  # as after a full disk
                    lines = b"\n" + lines
                file.write(lines)
        except OSError as error:
            raise MalsightError(f"cannot write {self._path}: ", error) from error


def _has_truncated_last_line(file: BinaryIO) -> bool:
    if not file.tell():
        return False
    file.seek(-1, os.SEEK_END)
    return file.read(1) != b"\n"


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o640)
