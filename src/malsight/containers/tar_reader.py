"""Extracts tar archives with `tarfile`, which unlike 7-Zip reads every sparse format."""

import io
import sys
import tarfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from malsight.containers import failures
from malsight.containers.budget import LimitError
from malsight.containers.container import ExtractionContext, Member
from malsight.containers.source import Source
from malsight.errors import NOT_A_FILE, NotASampleError, SampleError

_MAX_HEADER_SIZE = 16 << 20  # of one entry: its long names, pax records and sparse map
_END_MARKER = bytes(tarfile.BLOCKSIZE)
_VOLUME_LABEL = b"V"
_CONTINUED_FILE = b"M"
_DIRECTORY_DUMP = b"D"  # the list of a directory's files, in an incremental backup


class _TarEntry(NamedTuple):
    """An entry of a tar. `sparse_map` holds the offset and size of each stored region."""

    name: str
    type_flag: bytes
    is_file: bool
    is_link: bool
    size: int
    data_span: range
    sparse_map: list[tuple[int, int]] | None


class _TarListing(NamedTuple):
    """The files by their assigned names, and the error that ended the listing, if any."""

    entries: dict[str, _TarEntry]
    error: SampleError | None
    is_seekable: bool = True


class _HeaderReader:
    """Iterates over a tar's entries. It is also the file object that `tarfile` reads.

    Attributes:
        blocks: The offset and the bytes of each read since the previous entry.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._position = 0
        self._header_size = 0
        self.blocks: list[tuple[int, bytes]] = []

    def read(self, size: int) -> bytes:
        """Read header bytes, up to the limit for one entry."""
        self._header_size += size
        if size < 0 or self._header_size > _MAX_HEADER_SIZE:
            raise SampleError(f"a tar header larger than the limit of {_MAX_HEADER_SIZE:,} bytes")
        data = self._source.read(self._position, size)
        self.blocks.append((self._position, data))
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        """Set the position."""
        self._position = position

    def tell(self) -> int:
        """Return the position."""
        return self._position

    def __iter__(self) -> Iterator[_TarEntry]:
        try:
            archive = tarfile.TarFile(fileobj=self, encoding="utf-8")  # type: ignore[arg-type]
            for info in iter(archive.next, None):
                if info.isdir() and info.size > 0 and self._get_type_flag(-1) == tarfile.AREGTYPE:
                    # tarfile takes a V7 name that ends in a slash for a directory without data.
                    info.type = tarfile.REGTYPE
                    archive.offset += info.size + -info.size % tarfile.BLOCKSIZE
                yield _create_entry(info, archive.offset)
                archive.members.clear()  # type: ignore[attr-defined]
                self.blocks = []
                self._header_size = 0
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            # tarfile requires an entry after a global header, but an empty `git archive` has none.
            if self._get_type_flag(0) == tarfile.XGLTYPE and self.blocks[-1][1] == _END_MARKER:
                return
            raise self._create_header_error() from error
        # tarfile also stops without an exception at an invalid header, and at the end of the file.
        if self.blocks[-1] != (archive.offset, _END_MARKER):
            raise self._create_header_error()

    def _get_type_flag(self, header_index: int) -> bytes:
        """Return the type flag of one of the current entry's header blocks."""
        headers = [block for _, block in self.blocks if len(block) == tarfile.BLOCKSIZE]
        return headers[header_index][156:157] if headers else b""

    def _create_header_error(self) -> SampleError:
        is_truncated = len(self.blocks[-1][1]) < tarfile.BLOCKSIZE
        return failures.create_archive_error(
            failures.TRUNCATED if is_truncated else failures.INVALID_HEADERS
        )


class _ChunkSource(Source):
    """A stream of unknown size, which must be read at ascending offsets."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        super().__init__(sys.maxsize)
        self._chunks = chunks
        self._chunk = b""
        self._chunk_offset = 0

    def read(self, offset: int, size: int) -> bytes:
        """Read a byte range, and discard the chunks before it."""
        buffer = io.BytesIO()
        while True:
            start = offset + buffer.tell() - self._chunk_offset
            buffer.write(memoryview(self._chunk)[start : start + size - buffer.tell()])
            if buffer.tell() == size:
                return buffer.getvalue()
            self._chunk_offset += len(self._chunk)
            self._chunk = next(self._chunks, b"")
            if not self._chunk:
                return buffer.getvalue()

    def mark_covered(self, start: int, stop: int) -> None:
        """Record nothing, because the gaps of a stream cannot be read later."""

    def iterate_remainder(self, offset: int) -> Iterator[bytes]:
        """Yield all bytes from `offset`, which lies in the current chunk."""
        yield self._chunk[offset - self._chunk_offset :]
        yield from self._chunks


def extract_tar(source: Source, context: ExtractionContext) -> Iterator[Member]:
    """Extract the requested members of a tar that permits random access.

    Args:
        source: The archive. Its listing is cached in it.
        context: The extraction's settings.

    Yields:
        Each member, and then any error of the whole archive.
    """
    if isinstance(source.cached_listing, _TarListing):
        context.reserve_names(source.cached_listing.entries)
    else:
        source.cached_listing = _list_entries(source, context)
    listing: _TarListing = source.cached_listing
    for name in listing.entries if context.requested_names is None else context.requested_names:
        if name in listing.entries:
            yield _read_member(name, listing.entries[name], source, context)
    if listing.error:
        yield Member(None, listing.error)


def extract_tar_stream(chunks: Iterator[bytes], context: ExtractionContext) -> Iterator[Member]:
    """Extract a tar in one pass, without holding it in memory.

    Args:
        chunks: The archive.
        context: The extraction's settings.

    Yields:
        Each member. Extended headers and the data after the archive are incidental members,
        because they cannot be searched afterwards.

    Raises:
        SampleError: If a header is damaged.
    """
    source = _ChunkSource(chunks)
    reader = _HeaderReader(source)
    for entry in reader:
        for offset, block in reader.blocks:
            if len(block) > tarfile.BLOCKSIZE:
                yield Member(context.assign_name(f"0x{offset:X}"), block, is_incidental=True)
        if entry.is_file:
            yield _read_member(context.assign_name(entry.name), entry, source, context)
        else:
            context.budget.record_usage(1, 0)
    remainder = context.budget.join_chunks(source.iterate_remainder(reader.tell()))
    if remainder.count(0) < len(remainder):
        yield Member(context.assign_name(f"0x{reader.tell():X}"), remainder, is_incidental=True)


def measure_tar(source: Source, context: ExtractionContext) -> int:
    """Find the size of the tar at the start of a source.

    Args:
        source: The archive, and any data after it.
        context: Provides the limit on members.

    Returns:
        The size, which is that of the whole source if the archive is damaged.
    """
    _list_entries(source, ExtractionContext("", context.budget, ()))
    return source.extent.stop if source.extent else source.size


def _list_entries(source: Source, context: ExtractionContext) -> _TarListing:
    """Read all headers, and set the source's extent unless one is damaged."""
    reader = _HeaderReader(source)
    entries = {}
    try:
        for entry_count, entry in enumerate(reader, 1):
            context.budget.check_capacity(entry_count)
            if entry.is_file:
                entries[context.assign_name(entry.name)] = entry
    except LimitError:
        raise
    except SampleError as error:
        return _TarListing(entries, error)
    end = reader.tell()
    # A second zero block follows, and more up to the end of the record.
    padding = source.read(end, tarfile.RECORDSIZE - end % tarfile.RECORDSIZE)
    zero_count = len(padding) - len(padding.lstrip(b"\0"))
    source.extent = range(end + zero_count - zero_count % tarfile.BLOCKSIZE)
    return _TarListing(entries, None)


def _is_file(info: tarfile.TarInfo) -> bool:
    if info.isdir():
        return False
    return bool(info.size) or not (info.type == _VOLUME_LABEL or info.name.endswith("/"))


def _create_entry(info: tarfile.TarInfo, data_end: int) -> _TarEntry:
    if info.size < 0:
        raise ValueError("a negative size")
    is_link = info.issym() or info.islnk() or info.isdev()
    data_span = range(info.offset_data, data_end)
    sparse_map: Any = info.sparse  # typeshed declares it as bytes
    return _TarEntry(
        info.name, info.type, _is_file(info), is_link, info.size, data_span, sparse_map
    )


def _read_member(name: str, entry: _TarEntry, source: Source, context: ExtractionContext) -> Member:
    if skip_reason := context.get_skip_reason(name, entry.size):
        return Member(name, skip_reason)
    if entry.is_link:
        return Member(name, NotASampleError(NOT_A_FILE))
    context.on_member_start(name)
    source.mark_covered(
        entry.data_span.start, min(entry.data_span.start + entry.size, entry.data_span.stop)
    )
    if entry.type_flag == _CONTINUED_FILE:
        return Member(name, SampleError(failures.SPLIT_MEMBER))
    if entry.sparse_map is None:
        content = failures.check_size(source.read(entry.data_span.start, entry.size), entry.size)
    else:
        content = _read_sparse_file(entry, source)
    if isinstance(content, bytes):
        context.budget.record_usage(0, len(content))
    return Member(name, content, is_incidental=entry.type_flag == _DIRECTORY_DUMP)


def _read_sparse_file(entry: _TarEntry, source: Source) -> bytes | SampleError:
    """Place each stored region at its offset, and fill the holes with zeros."""
    buffer = io.BytesIO()
    position = entry.data_span.start
    map_error = SampleError("damaged: its sparse map does not match its data")
    for offset, size in entry.sparse_map or ():
        if not size:
            continue
        is_in_order = buffer.tell() <= offset < offset + size <= entry.size
        if not is_in_order or position + size > entry.data_span.stop:
            return map_error
        region = failures.check_size(source.read(position, size), size)
        if isinstance(region, SampleError):
            return region
        buffer.seek(offset)
        buffer.write(region)
        position += size
    if entry.data_span.stop - position >= tarfile.BLOCKSIZE:
        return map_error
    return buffer.getvalue().ljust(entry.size, b"\0")
