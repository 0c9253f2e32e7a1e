"""The limits on the total output of one file, shared by all of its nested containers."""

import io
from collections.abc import Iterable

from malsight.errors import SampleError, build_oversize_error

MAX_DEPTH = 16
MAX_MEMBERS = 250_000
MAX_SIGNATURES = 100_000
MIN_OUTPUT_LIMIT = 4 << 30
MAX_EXPANSION_RATIO = 100


class LimitError(SampleError):
    """Extraction of the whole file must stop, because it has exceeded a shared limit."""


class ExtractionBudget:
    """Counts the members and the bytes that are extracted from one file.

    Attributes:
        max_size: The maximum size of one member, in bytes.
    """

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self._max_total_size = MIN_OUTPUT_LIMIT
        self._total_size = 0
        self._member_count = 0

    def scale_output_limit(self, file_size: int) -> None:
        """Raise the limit on the total output in proportion to the size of the input.

        Args:
            file_size: The size of the outermost file, in bytes.
        """
        self._max_total_size = max(self._max_total_size, MAX_EXPANSION_RATIO * file_size)

    def check_capacity(self, member_count: int, size: int = 0) -> None:
        """Check declared amounts against the limits, without counting them.

        Args:
            member_count: The number of members that are about to be extracted.
            size: Their total size, in bytes.

        Raises:
            LimitError: If extracting them would exceed a limit.
        """
        if self._member_count + member_count > MAX_MEMBERS:
            raise LimitError(f"more members than the limit of {MAX_MEMBERS:,}")
        if self._total_size + size > self._max_total_size:
            raise LimitError(f"unpacks to more than the limit of {self._max_total_size:,} bytes")

    def record_usage(self, member_count: int, size: int) -> None:
        """Count extracted members and bytes.

        Args:
            member_count: The number of members that were extracted.
            size: The number of bytes that were extracted.

        Raises:
            LimitError: If a limit is exceeded.
        """
        self.check_capacity(member_count, size)
        self._member_count += member_count
        self._total_size += size

    def join_chunks(self, chunks: Iterable[bytes]) -> bytes:
        """Concatenate the chunks of one member.

        Args:
            chunks: The member's content.

        Returns:
            The concatenated bytes.

        Raises:
            OversizeError: As soon as the content exceeds `max_size`.
        """
        buffer = io.BytesIO()
        for chunk in chunks:
            if buffer.tell() + len(chunk) > self.max_size:
                raise build_oversize_error(self.max_size)
            buffer.write(chunk)
        return buffer.getvalue()
