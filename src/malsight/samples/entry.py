"""The files, uploads and streams that wait to be read, and the reading of their bytes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, NamedTuple

from malsight.containers.source import FileSource, MemorySource, Source
from malsight.errors import NOT_A_FILE, NotASampleError, SampleError
from malsight.io import storage
from malsight.io.directory_walk import walk_directory
from malsight.io.exclusions import Exclusions
from malsight.io.files import PathLike, iterate_paths
from malsight.io.streams import is_stream, read_stream
from malsight.samples.recovery import Recovery

_MAX_EAGER_READ_SIZE = 8 << 20
_MAX_SIZE_ESTIMATE = 2 << 30  # a larger file is refused, or read on demand

type SampleSource = PathLike | bytes | bytearray | memoryview
"""A file, given by its path or by its bytes."""


class Entry(NamedTuple):
    """A file, upload or stream that is waiting to be read.

    Attributes:
        path: Its path, or the name of its bytes.
        error: Why it cannot be read, if that is already known.
        data: Its bytes, if they come from no file.
        size: Its size, if a remote listing gave one.
        root: The named directory that it was found in.
        is_stream: Whether it is a named pipe, which only the calling process can read.
        recovery: What failed in earlier attempts to read it, if anything did.
    """

    path: str
    error: SampleError | None = None
    data: bytes | None = None
    size: int = 0
    root: str | None = None
    is_stream: bool = False
    recovery: Recovery | None = None

    @classmethod
    def from_source(cls, source: SampleSource, name: str | None = None) -> Entry:
        """Create the entry for a path that a user named, or for bytes.

        Args:
            source: The path or the bytes.
            name: The `path` of bytes.

        Returns:
            The entry.
        """
        if isinstance(source, bytes | bytearray | memoryview):
            return cls(name or "<bytes>", data=bytes(source))
        path = os.fspath(source)
        return cls(path, is_stream=is_stream(path))

    def buffer_stream(
        self, max_size: int, timeout: float, stream: IO[bytes] | None = None
    ) -> Entry:
        """Read a pipe into memory, so that any process can read the entry.

        Args:
            max_size: The maximum number of bytes.
            timeout: The maximum number of seconds.
            stream: An open stream to read instead of `path`.

        Returns:
            An entry with the bytes or with the error, or this one if it is not a stream.
        """
        if not (stream or self.is_stream):
            return self

        def open_stream() -> AbstractContextManager[IO[bytes]]:
            return nullcontext(stream) if stream else Path(self.path).open("rb", buffering=0)

        try:
            return Entry(self.path, data=read_stream(open_stream, max_size, timeout))
        except SampleError as error:
            return Entry(self.path, error)

    def estimate_size(self) -> int:
        """Estimate the memory that reading the entry needs.

        Returns:
            Its size in bytes, or 0 if that is unknown before it is read.
        """
        if self.data is not None:
            return len(self.data)
        try:
            size = self.size or os.stat(self.path).st_size  # noqa: PTH116  # a Path costs more
        except OSError, ValueError:
            return 0
        return min(size, _MAX_SIZE_ESTIMATE)

    @contextmanager
    def open(self, max_size: int) -> Iterator[Source]:
        """Open the entry. A large file is read on demand: it may be an archive of any size.

        Args:
            max_size: The size of the largest sample, above which no file is read into memory.

        Yields:
            The source of its bytes.

        Raises:
            SampleError: The entry cannot be read.
        """
        if self.error:
            raise self.error
        if self.data is not None:
            yield MemorySource(self.data)
            return
        with ExitStack() as stack:
            try:
                file, size = stack.enter_context(storage.open_file(self.path))
            except (OSError, ValueError) as error:
                raise SampleError(error) from error
            if size is None:
                raise NotASampleError(NOT_A_FILE)
            source: Source = FileSource(file, size)
            if size <= min(max_size, _MAX_EAGER_READ_SIZE):
                source = MemorySource(source.read_all())
            yield source


def list_entries(
    paths: PathLike | Iterable[PathLike],
    exclusions: Exclusions | None = None,
    read_pipes: bool = True,
) -> Iterator[Entry]:
    """List the entries of files and directories. Only a link that is named is followed.

    Args:
        paths: The paths or URLs that a user named.
        exclusions: The patterns of files and directories to skip.
        read_pipes: Whether a pipe that is named is read.

    Yields:
        Each named file, and each entry below a named directory, in a stable order.
    """
    for path in iterate_paths(paths):
        if exclusions and exclusions.match_path(path, None):
            continue
        if path and storage.is_directory(path):
            for file in walk_directory(path, exclusions):
                yield Entry(file.path, file.error, size=file.size, root=path)
        elif read_pipes:
            yield Entry.from_source(path)
        else:
            yield Entry(path)
