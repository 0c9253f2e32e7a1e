"""Reads the text files that people write: lists, label files and recipes."""

from typing import IO

NOT_TEXT = "it is not UTF-8, UTF-16 or Windows-1252 text"
_ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # in order of preference
_CHUNK_SIZE = 1 << 20


def decode_text(data: bytes) -> str | None:
    """Decode text as Excel, Notepad or PowerShell save it.

    Args:
        data: The content of a file.

    Returns:
        The text without its byte order mark, or None if no supported encoding fits.
    """
    from charset_normalizer import from_bytes

    # Paths and hashes are not prose, so the library's mess ratio must not choose: it would take
    # one valid UTF-8 file in twenty for Windows-1252.
    matches = from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    if not matches:
        return None
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))


def read_limited(file: IO[bytes], limit: int, start: bytes = b"") -> bytes:
    """Read a file or a pipe to its end.

    Args:
        file: The open file.
        limit: The maximum total size, in bytes.
        start: The bytes that have already been read from it.

    Returns:
        `start`, followed by the rest of the file.

    Raises:
        OSError: The file is larger than `limit`, or cannot be read.
    """
    data = bytearray(start)
    while chunk := file.read(_CHUNK_SIZE):
        data += chunk
        if len(data) > limit:
            raise build_size_limit_error(limit)
    return bytes(data)


def build_size_limit_error(limit: int) -> OSError:
    """Build the error for a text file that exceeds its size limit.

    Args:
        limit: The limit, in bytes.

    Returns:
        The error, for the caller to raise.
    """
    return OSError(f"it is larger than the limit of {limit:,} bytes")
