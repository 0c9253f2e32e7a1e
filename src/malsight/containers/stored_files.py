"""Extracts the files of formats that have a table of byte ranges, within the limits."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from malsight.containers import failures
from malsight.containers.budget import ExtractionBudget, LimitError
from malsight.containers.container import ExtractionContext, Member
from malsight.containers.source import Source
from malsight.errors import SampleError, build_oversize_error


class StoredFile(NamedTuple):
    """An entry of a table of files.

    Attributes:
        name: The stored name.
        span: The byte range of the stored data.
        size: The declared size of the content, or 0 if the format declares none.
        decode: Converts the stored data to the verified content, or raises `SampleError`.
        read: Replaces `decode` for a file that shares its stored data with others.
    """

    name: str
    span: range
    size: int
    decode: Callable[[bytes], bytes] = bytes
    read: Callable[[], bytes] | None = None


class PayloadFormat(NamedTuple):
    """A format that is part of another file, such that its files are that file's own members.

    Attributes:
        magic: The byte string to search for.
        list_files: Given the source and the offset of the magic bytes, yields the files. It
            yields none if the first header is invalid, and raises `SampleError` for later damage.
        find_start: For magic bytes that follow the files: given the source and their offset,
            returns the offset of the first file.
    """

    magic: bytes
    list_files: Callable[[Source, int, ExtractionBudget], Iterator[StoredFile]]
    find_start: Callable[[Source, int], int] | None = None


def extract_stored_files(
    source: Source, files: Iterable[StoredFile], context: ExtractionContext
) -> Iterator[Member]:
    """Extract the entries of a table, and mark their byte ranges as covered.

    Args:
        source: The file that the byte ranges refer to.
        files: The entries.
        context: Provides the names, the exclusions and the limits.

    Yields:
        One member for each requested entry.

    Raises:
        LimitError: If the budget is exhausted.
    """
    for file in files:
        source.mark_covered(file.span.start, file.span.stop)
        name = context.assign_name(file.name)
        if context.requested_names is not None and name not in context.requested_names:
            continue
        try:
            content: bytes | SampleError = _read_file(source, file, name, context)
        except LimitError:
            raise
        except SampleError as error:
            content = error
        yield Member(name, content)


def verify_layout(
    source: Source, spans: Iterable[range], stop: int, budget: ExtractionBudget
) -> None:
    """Verify that only zeros separate the files. It detects damage to a table with no checksum.

    Args:
        source: The file that the byte ranges refer to.
        spans: The byte range of each file.
        stop: The offset after the last file and its padding.
        budget: Counts the bytes between the files.

    Raises:
        SampleError: If files overlap, or other data lies between them.
    """
    ordered_spans = sorted(filter(None, spans), key=lambda span: span.start)
    for span, next_span in pairwise([*ordered_spans, range(stop, stop)]):
        if not span.stop <= next_span.start <= stop:
            raise failures.create_archive_error("its table lists overlapping files")
        for chunk in source.read_chunks(range(span.stop, next_span.start)):
            budget.record_usage(0, len(chunk))
            if chunk.count(0) < len(chunk):
                raise failures.create_archive_error("its table omits data between its files")


def inflate_data(data: bytes, size: int, window_bits: int = zlib.MAX_WBITS) -> bytes:
    """Decompress a zlib or a raw deflate stream of a declared size.

    Args:
        data: The stream.
        size: The declared size of the output, in bytes.
        window_bits: As for `zlib.decompressobj`: negative for a raw stream.

    Returns:
        The output.

    Raises:
        SampleError: If the stream is damaged, or its output has another size.
    """
    output = _inflate_prefix(data, size, window_bits)
    if len(output) > size:
        raise SampleError("damaged: it unpacks to more than its declared size")
    return require_size(output, size)


def inflate_unsized_data(data: bytes, budget: ExtractionBudget) -> bytes:
    """Decompress a zlib stream whose output has no declared size.

    Args:
        data: The stream.
        budget: Limits and counts the output.

    Returns:
        The output.

    Raises:
        SampleError: If the stream is damaged, or its output exceeds a limit.
    """
    output = _inflate_prefix(data, budget.max_size, zlib.MAX_WBITS)
    budget.record_usage(0, len(output))
    if len(output) > budget.max_size:
        raise build_oversize_error(budget.max_size)
    return output


def require_size(content: bytes, declared_size: int) -> bytes:
    """Return `content`, or raise `SampleError` if its size is not `declared_size`."""
    result = failures.check_size(content, declared_size)
    if isinstance(result, SampleError):
        raise result
    return result


def _read_file(source: Source, file: StoredFile, name: str, context: ExtractionContext) -> bytes:
    stored_size = 0 if file.read else file.span.stop - file.span.start
    available_size = max(source.size - file.span.start, 0)
    if stored_size > available_size:
        raise SampleError(f"truncated: expected {stored_size:,} bytes, read {available_size:,}")
    # Entries may share their stored data, so reading it counts even if it has no output.
    size = max(file.size, stored_size)
    if skip_reason := context.get_skip_reason(name, size):
        raise skip_reason
    context.budget.record_usage(0, size)
    context.on_member_start(name)
    if file.read:
        return file.read()
    return file.decode(source.read(file.span.start, stored_size))


def _inflate_prefix(data: bytes, max_size: int, window_bits: int) -> bytes:
    """Return the whole output, or `max_size + 1` bytes of it if it is longer than `max_size`."""
    decompressor = zlib.decompressobj(window_bits)
    try:
        output = decompressor.decompress(data, max_size + 1)
    except zlib.error as error:
        raise SampleError(failures.CORRUPT_DATA) from error
    if len(output) <= max_size and not decompressor.eof:
        raise SampleError(failures.CORRUPT_DATA)
    return output
