"""Limits the size, count, total size and transfer rate of uploads."""

import asyncio
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager

from malsight.errors import MalsightError, Parameter

DEFAULT_MAX_UPLOAD_SIZE = 256 << 20
MAX_UPLOAD_COUNT = 64
_MAX_TOTAL_SIZE = 1 << 30
_MAX_STALL_SECONDS = 20.0
_MIN_BYTES_PER_SECOND = 4096
_BUSY_MESSAGE = "the service is busy"


class UploadTooLargeError(MalsightError):
    """An upload exceeds the size limit."""


class ServiceBusyError(MalsightError):
    """The count or the total size of the active uploads is at its limit."""


class UploadCapacity:
    """Tracks the active uploads. Bytes count when they arrive, not when they are declared.

    Attributes:
        max_upload_size: The size limit of one upload, in bytes.
        max_upload_count: The limit on concurrent uploads.
        stall_timeout: The longest wait for a client's next bytes, in seconds.
        upload_count: The number of active uploads.
        total_size: The bytes received for the active uploads.
    """

    def __init__(self, max_upload_size: int, max_upload_count: int, sample_timeout: float) -> None:
        self.max_upload_size = max_upload_size
        self.max_upload_count = max_upload_count
        self.stall_timeout = min(sample_timeout, _MAX_STALL_SECONDS)
        self.upload_count = 0
        self.total_size = 0

    @contextmanager
    def reserve_upload(self, declared_size: int = 0) -> Iterator[UploadReservation]:
        """Count one upload against the limits until the context exits.

        Args:
            declared_size: The size that the client declares, or 0 if it is unknown.

        Yields:
            The reservation through which to read the upload.

        Raises:
            UploadTooLargeError: `declared_size` exceeds `max_upload_size`.
            ServiceBusyError: `max_upload_count` uploads are already active.
        """
        self.check_size(declared_size)
        if self.upload_count >= self.max_upload_count:
            raise ServiceBusyError(_BUSY_MESSAGE)
        reservation = UploadReservation(self)
        self.upload_count += 1
        try:
            yield reservation
        finally:
            self.upload_count -= 1
            self.total_size -= reservation.size

    def check_size(self, size: int) -> None:
        """Validate the size of one upload.

        Args:
            size: The size in bytes.

        Raises:
            UploadTooLargeError: `size` exceeds `max_upload_size`.
        """
        if size > self.max_upload_size:
            raise UploadTooLargeError(
                f"the upload is larger than the limit of {self.max_upload_size:,} bytes (",
                Parameter("max_upload"),
                ")",
            )


class UploadReservation:
    """One upload's share of an `UploadCapacity`.

    Attributes:
        size: The bytes received so far.
    """

    def __init__(self, capacity: UploadCapacity) -> None:
        self._capacity = capacity
        self.size = 0

    async def read_chunks(self, chunks: AsyncIterable[bytes]) -> bytes:
        """Read an upload into memory.

        Args:
            chunks: The upload's bytes as they arrive.

        Returns:
            The concatenated chunks.

        Raises:
            UploadTooLargeError: The upload exceeds the size limit.
            ServiceBusyError: The active uploads together exceed their size limit.
            TimeoutError: The upload stalled, or fell below the minimum transfer rate.
        """
        stall_timeout = self._capacity.stall_timeout
        loop = asyncio.get_running_loop()
        deadline = loop.time() + stall_timeout
        received_chunks = []
        async with asyncio.timeout_at(deadline) as timer:
            async for chunk in chunks:
                received_chunks.append(chunk)
                self._add_size(len(chunk))
                # Each chunk extends the deadline, to at most `stall_timeout` from now.
                deadline += len(chunk) / _MIN_BYTES_PER_SECOND
                deadline = min(deadline, loop.time() + stall_timeout)
                # Rescheduling for every chunk would be slow.
                if deadline - (timer.when() or 0) > stall_timeout / 20:
                    timer.reschedule(deadline)
        return b"".join(received_chunks)

    def _add_size(self, chunk_size: int) -> None:
        capacity = self._capacity
        self.size += chunk_size
        capacity.total_size += chunk_size
        capacity.check_size(self.size)
        if capacity.total_size > max(_MAX_TOTAL_SIZE, self.size):
            raise ServiceBusyError(_BUSY_MESSAGE)
