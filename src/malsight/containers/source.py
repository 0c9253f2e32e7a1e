"""Random access to a file's bytes, with a record of the ranges that members account for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from malsight.errors import SampleError

HEAD_SIZE = 1024
"""The number of leading bytes that a detector receives."""


class Source(ABC):
    """Bytes that can be read at any offset.

    A container marks the bytes that its members come from as covered. The remaining gaps are
    then searched, so that no file can hide between or after the members.

    Attributes:
        size: The number of bytes.
        outer: The disk image that this source is a layer of, if any.
        extent: The byte range that the file's container declares as its own.
        opened: The container's listing, cached between extractions of single members.
    """

    def __init__(self, size: int, outer: Source | None = None) -> None:
        self.size = size
        self.outer = outer
        self.extent: range | None = None
        self.cached_listing: Any = None
        self._covered_ranges: list[list[int]] = []
        self._suspension_count = 0

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """Read a byte range.

        Args:
            offset: The offset of the first byte.
            size: The number of bytes.

        Returns:
            The bytes, which are fewer than `size` only at the end of the source.

        Raises:
            SampleError: If the underlying file cannot be read.
        """

    def read_all(self) -> bytes:
        """Return all bytes of the source."""
        return self.read(0, self.size)

    def read_chunks(self, span: range, size: int = 4 << 20) -> Iterator[bytes]:
        """Read a byte range in chunks.

        Args:
            span: The byte range.
            size: The maximum size of a chunk.

        Yields:
            Consecutive chunks.
        """
        for offset in span[::size]:
            yield self.read(offset, min(size, span.stop - offset))

    def mark_covered(self, start: int, stop: int) -> None:
        """Record that a member accounts for a byte range.

        Args:
            start: The offset of the first byte.
            stop: The offset after the last byte.
        """
        if self._suspension_count or self.outer or start >= stop:
            return
        if self._covered_ranges and self._covered_ranges[-1][1] == start:
            self._covered_ranges[-1][1] = stop
        else:
            self._covered_ranges.append([start, stop])

    @contextmanager
    def suspend_coverage(self) -> Iterator[None]:
        """Ignore calls of `cover` within the context, such as those for reading headers."""
        if self.outer:
            with self.outer.suspend_coverage():
                yield
            return
        self._suspension_count += 1
        try:
            yield
        finally:
            self._suspension_count -= 1

    def list_gaps(self) -> list[range]:
        """Return the byte ranges that no member accounts for, in ascending order."""
        extent = self.extent or range(self.size)
        gaps = []
        position = 0
        for start, stop in sorted(self._covered_ranges):
            # A decoder may read ahead, past the end of its archive.
            start = max(start, extent.start)
            stop = min(stop, extent.stop, self.size)
            if start < stop:
                gaps.append(range(position, start))
                position = max(position, stop)
        gaps.append(range(position, self.size))
        return [gap for gap in gaps if gap]

    def pop_gaps(self) -> list[range]:
        """Return the result of `list_gaps`, and clear the record of covered ranges."""
        gaps = self.list_gaps()
        self._covered_ranges = []
        return gaps


class MemorySource(Source):
    """Bytes in memory."""

    def __init__(self, data: bytes) -> None:
        super().__init__(len(data))
        self.data = data

    def read(self, offset: int, size: int) -> bytes:
        """Return a slice of `data`."""
        return self.data[offset : offset + size]


class FileSource(Source):
    """An open file, which is read on demand.

    Attributes:
        file: The binary stream. It may be replaced with another one for the same file.
    """

    def __init__(self, file: IO[bytes], size: int) -> None:
        super().__init__(size)
        self.file = file

    def read(self, offset: int, size: int) -> bytes:
        """Read a byte range from `file`."""
        size = min(size, self.size - offset)
        if size <= 0:
            return b""
        try:
            self.file.seek(offset)
            data = self.file.read(size)
            while len(data) < size:
                chunk = self.file.read(size - len(data))
                if not chunk:
                    raise SampleError("the file shrank while it was read")
                data += chunk
        except OSError as error:
            raise SampleError(error) from error
        return data


class SourceSlice(Source):
    """The bytes of another source, from an offset to its end.

    Attributes:
        base: The other source.
        start: The offset in `base`.
    """

    def __init__(self, base: Source, start: int) -> None:
        super().__init__(base.size - start)
        self.base = base
        self.start = start

    def read(self, offset: int, size: int) -> bytes:
        """Read a byte range from `base`."""
        return self.base.read(self.start + offset, size)
