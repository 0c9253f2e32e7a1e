"""The errors for damaged containers and members, worded alike for every format."""

from malsight.errors import SampleError

TRUNCATED = "truncated"
SPLIT_MEMBER = "part of it is in another volume"
INVALID_HEADERS = "its headers are invalid"
CORRUPT_DATA = "damaged: its data is corrupt"
CHECKSUM_MISMATCH = "damaged: its checksum does not match"


def create_archive_error(reason: str) -> SampleError:
    """Return the error for damage to an archive as a whole, which `reason` describes."""
    return SampleError(f"a damaged archive: {reason}")


def check_size(content: bytes, declared_size: int) -> bytes | SampleError:
    """Compare a member's size with the size that its container declares.

    Args:
        content: The extracted bytes.
        declared_size: The declared size, in bytes.

    Returns:
        `content` if the sizes are equal, and otherwise the error that replaces it.
    """
    if len(content) == declared_size:
        return content
    summary = TRUNCATED if len(content) < declared_size else "damaged"
    return SampleError(f"{summary}: expected {declared_size:,} bytes, read {len(content):,}")
