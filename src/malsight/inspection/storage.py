"""Reads the streams of a compound file as Office does, whatever the case of their names."""

from collections.abc import Sequence

from malsight.containers.budget import ExtractionBudget
from malsight.containers.compound import CompoundFile
from malsight.containers.container import ExtractionContext
from malsight.containers.source import MemorySource, Source
from malsight.errors import SampleError

MAX_PART_SIZE = 256 << 20


def create_context(passwords: Sequence[str] = ()) -> ExtractionContext:
    """Create the limits for the inspection of one file.

    Args:
        passwords: The passwords to try on an encrypted document.

    Returns:
        A context that is independent of the file's extraction.
    """
    return ExtractionContext("", ExtractionBudget(MAX_PART_SIZE), [*passwords, ""])


def require_bytes(content: bytes | Source | SampleError) -> bytes:
    """Unwrap a member's content.

    Args:
        content: The content.

    Returns:
        Its bytes.

    Raises:
        SampleError: The member could not be read.
    """
    if isinstance(content, SampleError):
        raise content
    return content if isinstance(content, bytes) else content.read_all()


class Storage:
    """A compound file's streams, by their paths in lower case.

    Args:
        data: The file.
        context: The limits.

    Attributes:
        paths: Maps each path in lower case to the path as it is stored.

    Raises:
        SampleError: The file's directory is damaged.
    """

    def __init__(self, data: bytes, context: ExtractionContext) -> None:
        # A context of its own keeps the paths from being renamed as duplicates of another file's.
        self._file = CompoundFile(MemorySource(data), ExtractionContext("", context.budget, ()))
        self.paths = {path.lower(): path for path in reversed(self._file.streams)}

    def read_stream(self, path: str) -> bytes:
        """Read a stream.

        Args:
            path: Its path, in lower case.

        Returns:
            Its bytes, or none if there is no such stream.

        Raises:
            SampleError: The stream is damaged or too large.
        """
        if path not in self.paths:
            return b""
        return require_bytes(self._file.read_stream(self.paths[path]))
