"""Reads the text files of a policy: hash lists and rules."""

from malsight.errors import MalsightError
from malsight.io import storage
from malsight.io.decoding import NOT_TEXT, decode_text, read_limited

MAX_POLICY_FILE_SIZE = 2 << 30


def read_policy_file(path: str, description: str) -> str:
    """Read and decode a text file.

    Args:
        path: Its path or URL.
        description: What an error calls it, such as `the list`.

    Returns:
        Its text, with a line feed for each line break.

    Raises:
        MalsightError: It cannot be read, or is not text.
    """
    try:
        with storage.open_file(path, wait=True) as (file, _):
            text = decode_text(read_limited(file, MAX_POLICY_FILE_SIZE))
    except OSError as error:
        raise MalsightError(f"cannot read {description} {path}: ", error) from error
    if text is None:
        raise MalsightError(f"cannot read {description} {path}: {NOT_TEXT}")
    return text.replace("\r\n", "\n").replace("\r", "\n")
