"""Decides whether Office would fetch a link's target from another machine."""

import re
from urllib.parse import unquote

_REMOTE_TARGET = re.compile(
    r"""
    (?:(?:mhtml|script):)*+
    (?: https?: | ftp:
      | (?!file:)[a-z][a-z0-9+.-]++:/
      | (?://|file://|file:/{4,}+)(?:\?/unc/)?(?![/?.]|[a-z][:|]|localhost/)
    )
    """,
    re.VERBOSE,
)


def is_remote_target(target: str) -> bool:
    """Test for a URL or a UNC path, which Windows fetches by SMB or WebDAV.

    Args:
        target: The link's target.

    Returns:
        False for a relative path, and for a file on a local drive.
    """
    normalized_target = unquote(target).strip("\0\t\r\n \"'").lower().replace("\\", "/")
    return _REMOTE_TARGET.match(normalized_target) is not None
