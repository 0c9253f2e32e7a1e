"""Streaming decoders for the formats that compress a single file.

Each decoder yields the decompressed chunks, covers the compressed bytes, sets the source's
extent, and raises `SampleError` for damage. It appends to `metadata` the byte range of each field
in which its format stores arbitrary uncompressed data.
"""

import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

from malsight.containers import failures
from malsight.containers.budget import ExtractionBudget
from malsight.containers.container import ExtractionContext
from malsight.containers.source import HEAD_SIZE, Source
from malsight.errors import SampleError

type Decoder = Callable[[Source, ExtractionContext, list[range]], Generator[bytes]]

GZIP_MAGIC = b"\x1f\x8b\x08"
ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"
SKIPPABLE_FRAME_MAGIC = b"\x2a\x4d\x18"  # after a first byte from 0x50 to 0x5F
ZISOFS_MAGIC = b"\x37\xe4\x53\x96\xc9\xdb\xd6\x07"

_GZIP_HAS_HEADER_CRC, _GZIP_HAS_EXTRA, _GZIP_HAS_NAME, _GZIP_HAS_COMMENT = 2, 4, 8, 16
_MAX_CHUNK_SIZE = 256 << 10


def decode_gzip(
    source: Source, context: ExtractionContext, metadata: list[range]
) -> Generator[bytes]:
    """Decode the concatenated members of a gzip file (RFC 1952). See the module's docstring."""
    offset = 0
    while source.read(offset, len(GZIP_MAGIC)) == GZIP_MAGIC:
        source.mark_covered(offset, offset + 10)
        data_offset = _skip_gzip_header(source, offset, context.budget, metadata)
        stream = CompressedStream(zlib.decompressobj(-15), zlib.error, source, data_offset)
        checksum = 0
        size = 0
        for chunk in stream.decompress(context.budget):
            checksum = zlib.crc32(chunk, checksum)
            size += len(chunk)
            yield chunk
        trailer = source.read(stream.end_offset, 8)
        if len(trailer) < 8:
            raise SampleError(failures.TRUNCATED)
        if trailer != struct.pack("<II", checksum, size & 0xFFFFFFFF):
            raise SampleError(failures.CHECKSUM_MISMATCH)
        offset = stream.end_offset + 8
        source.mark_covered(stream.end_offset, offset)
    source.extent = range(offset)


def decode_zstandard(
    source: Source, context: ExtractionContext, metadata: list[range]
) -> Generator[bytes]:
    """Decode the frames of a Zstandard file (RFC 8878). See the module's docstring."""
    from compression import zstd

    window_limit = zstd.DecompressionParameter.window_log_max
    options: dict[int, int] = {window_limit: window_limit.bounds()[1]}
    offset = 0
    while True:
        for payload in _iterate_skippable_frames(source, offset):
            if payload.stop > source.size:
                raise SampleError(failures.TRUNCATED)
            metadata.append(payload)
            offset = payload.stop
        if source.read(offset, len(ZSTANDARD_MAGIC)) != ZSTANDARD_MAGIC:
            break
        decompressor = zstd.ZstdDecompressor(options=options)
        stream = CompressedStream(decompressor, zstd.ZstdError, source, offset)
        yield from stream.decompress(context.budget)
        offset = stream.end_offset
    source.extent = range(offset)


def decode_zlib(
    source: Source, context: ExtractionContext, metadata: list[range], offset: int = 0
) -> Generator[bytes]:
    """Decode the zlib stream (RFC 1950) at `offset`. See the module's docstring."""
    stream = CompressedStream(zlib.decompressobj(), zlib.error, source, offset)
    yield from stream.decompress(context.budget)
    source.extent = range(stream.end_offset)


def decode_zisofs(
    source: Source, context: ExtractionContext, metadata: list[range]
) -> Generator[bytes]:
    """Decode a zisofs file: a table of offsets, and zlib blocks. See the module's docstring."""
    header = source.read(0, 16).ljust(16, b"\0")
    size, header_words, block_shift = struct.unpack_from("<IBB", header, len(ZISOFS_MAGIC))
    if not 15 <= block_shift <= 20:
        raise failures.create_archive_error(failures.INVALID_HEADERS)
    source.mark_covered(0, source.size)
    block_size = 1 << block_shift
    end = len(header)
    for index, output_offset in enumerate(range(0, size, block_size)):
        pointers = source.read(4 * (header_words + index), 8)
        if len(pointers) < 8:
            raise SampleError(failures.TRUNCATED)
        start, end = struct.unpack("<II", pointers)
        output_size = min(block_size, size - output_offset)
        context.budget.record_usage(0, output_size)
        yield _inflate_zisofs_block(source, range(start, end), output_size)
    source.extent = range(end if size else source.size)


def decode_lzma(
    source: Source, context: ExtractionContext, metadata: list[range]
) -> Generator[bytes]:
    """Decode an LZMA file with 7-Zip, as liblzma limits `lc + lp`. See the module's docstring."""
    source.mark_covered(0, source.size)
    adjusted_source = _LzmaSource(source)
    yield from decode_with_7zip("lzma", adjusted_source, context, metadata)
    source.extent = adjusted_source.extent


def decode_with_7zip(
    handler_name: str, source: Source, context: ExtractionContext, metadata: list[range]
) -> Generator[bytes]:
    """Decode a stream with 7-Zip's handler `handler_name`. See the module's docstring."""
    from malsight.containers.extraction import open_archive
    from malsight.containers.sevenzip.archive import (
        STATUS_DATA_AFTER_END,
        STATUS_OK,
        create_status_error,
    )
    from malsight.containers.sevenzip.callbacks import ForwardingSink
    from malsight.containers.sevenzip.coroutine import iterate_callbacks

    archive = open_archive([handler_name], source, context)

    def run_extraction(emit: Callable[[bytes], None]) -> None:
        sink = ForwardingSink(emit)
        archive.extract([0], sink)
        if sink.status not in (STATUS_OK, STATUS_DATA_AFTER_END):
            raise create_status_error(sink.status)

    source.mark_covered(0, source.size)
    with closing(iterate_callbacks(run_extraction)) as chunks:
        for chunk in chunks:
            context.budget.record_usage(0, len(chunk))
            yield chunk
    source.extent = archive.extent


def find_first_data_frame(source: Source) -> int:
    """Return the offset after the skippable frames at the start of a Zstandard or LZ4 `source`."""
    return max((payload.stop for payload in _iterate_skippable_frames(source, 0)), default=0)


def _iterate_skippable_frames(source: Source, offset: int) -> Iterator[range]:
    """Yield the declared range of each payload of the consecutive skippable frames at `offset`."""
    while True:
        header = source.read(offset, 8)
        if len(header) < 8 or header[0] >> 4 != 5 or header[1:4] != SKIPPABLE_FRAME_MAGIC:
            return
        payload = range(offset + 8, offset + 8 + int.from_bytes(header[4:], "little"))
        yield payload
        offset = payload.stop


class CompressedStream:
    """Drives one of the standard library's decompressors over a source.

    Attributes:
        end_offset: The offset after the compressed data, once `decompress` has finished.
    """

    def __init__(
        self, decompressor: Any, error_type: type[Exception], source: Source, offset: int
    ) -> None:
        self._decompressor = decompressor
        self._error_type = error_type
        self._source = source
        self._start_offset = offset
        self.end_offset = source.size

    def decompress(self, budget: ExtractionBudget) -> Iterator[bytes]:
        """Yield the output, and count it in `budget`."""
        try:
            for chunk in self._iterate_output():
                budget.record_usage(0, len(chunk))
                yield chunk
        except self._error_type as error:
            raise SampleError(failures.CORRUPT_DATA) from error
        finally:
            self._source.mark_covered(self._start_offset, self.end_offset)

    def _iterate_output(self) -> Iterator[bytes]:
        decompressor = self._decompressor
        position = self._start_offset
        # Chunks start small, because an error discards the output of the call that raises it.
        chunk_size = 8
        while not decompressor.eof:
            data = getattr(decompressor, "unconsumed_tail", b"")
            needs_input = not data and getattr(decompressor, "needs_input", True)
            if needs_input:
                data = self._source.read(position, max(chunk_size, 4096))
                position += len(data)
            chunk = decompressor.decompress(data, chunk_size)
            if chunk:
                yield chunk
            elif needs_input and not data:
                raise SampleError(failures.TRUNCATED)
            chunk_size = min(8 * chunk_size, _MAX_CHUNK_SIZE)
        self.end_offset = position - len(decompressor.unused_data)


class _LzmaSource(Source):
    """An LZMA file whose dictionary size is rounded up to a power of two, as 7-Zip requires."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.size)
        self._source = source
        header = source.read(0, 5)
        dictionary_size = max(int.from_bytes(header[1:], "little"), 4096)
        rounded_size = min(1 << (dictionary_size - 1).bit_length(), 0xFFFFFFFF)
        self._header = header[:1] + rounded_size.to_bytes(4, "little")

    def read(self, offset: int, size: int) -> bytes:
        """Read a byte range, with the adjusted header."""
        header = self._header[offset : offset + size]
        return header + self._source.read(offset + len(header), size - len(header))


def _skip_gzip_header(
    source: Source, offset: int, budget: ExtractionBudget, metadata: list[range]
) -> int:
    """Return the offset of a gzip member's compressed data."""
    flags = int.from_bytes(source.read(offset + 3, 1))
    offset += 10
    if flags & _GZIP_HAS_EXTRA:
        extra = source.read(offset + 2, int.from_bytes(source.read(offset, 2), "little"))
        metadata.extend(_list_gzip_subfields(extra, offset + 2))
        offset += 2 + len(extra)
    for flag in (_GZIP_HAS_NAME, _GZIP_HAS_COMMENT):
        if flags & flag:
            offset = _skip_string(source, offset, budget)
    return offset + 2 if flags & _GZIP_HAS_HEADER_CRC else offset


def _list_gzip_subfields(extra: bytes, extra_offset: int) -> list[range]:
    """Return the payloads of an extra field's subfields, or the whole field if it has none."""
    payloads = []
    position = 0
    while position < len(extra):
        start = position + 4
        position = start + int.from_bytes(extra[position + 2 : start], "little")
        if position > len(extra):
            return [range(extra_offset, extra_offset + len(extra))]
        payloads.append(range(extra_offset + start, extra_offset + position))
    return payloads


def _skip_string(source: Source, offset: int, budget: ExtractionBudget) -> int:
    """Return the offset after the NUL-terminated string at `offset`."""
    for chunk in source.read_chunks(range(offset, source.size), HEAD_SIZE):
        index = chunk.find(0)
        if index >= 0:
            return offset + index + 1
        budget.record_usage(0, len(chunk))  # bounds the total work for many false signatures
        offset += len(chunk)
    raise SampleError(failures.TRUNCATED)


def _inflate_zisofs_block(source: Source, span: range, output_size: int) -> bytes:
    if span.start == span.stop:  # a block of zeros is not stored
        return bytes(output_size)
    if span.stop > source.size:
        raise SampleError(failures.TRUNCATED)
    decompressor = zlib.decompressobj()
    try:
        block = decompressor.decompress(source.read(span.start, len(span)), output_size + 1)
    except zlib.error as error:
        raise SampleError(failures.CORRUPT_DATA) from error
    if len(block) != output_size or not decompressor.eof or decompressor.unused_data:
        raise SampleError(failures.CORRUPT_DATA)
    return block
