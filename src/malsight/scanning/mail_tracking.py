"""Finds the mail that a result belongs to."""

from typing import NamedTuple

from malsight.parsers.mail_headers import MailHeaders
from malsight.result import Result


class MailIdentity(NamedTuple):
    """The outcome that precedes the results of a mail and of its members."""

    path: str
    root_path: str
    headers: MailHeaders

    def contains(self, path: str, root_path: str) -> bool:
        """Return whether a file is this mail or one of its members.

        Args:
            path: The file's path.
            root_path: The path of the scanned file that it was found in.
        """
        return root_path == self.root_path and f"{path}!".startswith(f"{self.path}!")


class MailTracker:
    """Follows outcomes in scan order. It holds only the mails around the current file."""

    def __init__(self) -> None:
        self._open_mails: list[MailIdentity] = []

    def enter_mail(self, mail: MailIdentity) -> None:
        """Record that the results of a mail follow.

        Args:
            mail: The mail.
        """
        self._close_mails(mail.path, mail.root_path)
        self._open_mails.append(mail)

    def find_headers(self, result: Result) -> MailHeaders | None:
        """Return the headers of the innermost mail that is or contains a result's file.

        Args:
            result: The next result of the scan.
        """
        self._close_mails(result.path, result.root_path)
        return self._open_mails[-1].headers if self._open_mails else None

    def _close_mails(self, path: str, root_path: str) -> None:
        while self._open_mails and not self._open_mails[-1].contains(path, root_path):
            self._open_mails.pop()
