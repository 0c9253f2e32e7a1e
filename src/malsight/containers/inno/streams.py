"""Inno Setup's compressed data: the blocks of its headers, and the chunks of its files."""

import bz2
import lzma
import re
import struct
import zlib
from collections.abc import Iterator

from malsight.containers import failures
from malsight.containers.budget import ExtractionBudget, LimitError
from malsight.containers.decoders import CompressedStream
from malsight.containers.source import MemorySource, Source, SourceSlice
from malsight.containers.table_reader import TableReader
from malsight.errors import SampleError

_SEGMENT_SIZE = 4096  # of a block; each follows its CRC-32
_CHUNK_MAGIC = b"zlb\x1a"
_LZMA_PROPERTIES = 0x5D  # the compiler always uses lc=3, lp=0 and pb=2
_MAX_LZMA2_PROPERTY = 40
_DICTIONARY_SIZES = range(4096, 1536 << 20)
_BRANCH = re.compile(rb"[\xe8\xe9](.{4})", re.DOTALL)


def locate_block(reader: TableReader, size_width: int) -> tuple[range, bool]:
    """Verify a block's header, and skip the block.

    Args:
        reader: Is at the header.
        size_width: The number of bytes in its size field.

    Returns:
        The byte range of the block's segments, and whether they are compressed.

    Raises:
        SampleError: If the header is damaged.
    """
    checksum = reader.read_integer()
    fields = reader.read_bytes(size_width + 1)
    if zlib.crc32(fields) != checksum:
        raise failures.create_archive_error(failures.INVALID_HEADERS)
    start = reader.offset
    reader.offset += int.from_bytes(fields[:-1], "little")
    return range(start, reader.offset), bool(fields[-1])


def read_block(source: Source, span: range, is_compressed: bool, budget: ExtractionBudget) -> bytes:
    """Verify and decompress a block.

    Args:
        source: The installer.
        span: The byte range of the block's segments.
        is_compressed: Whether they hold an LZMA stream.
        budget: Limits and counts the output.

    Returns:
        The block's content.

    Raises:
        SampleError: If the block is damaged, or exceeds a limit.
    """
    if span.stop > source.size:
        raise failures.create_archive_error(failures.TRUNCATED)
    budget.record_usage(0, len(span))
    data = budget.join_chunks(map(_verify_segment, source.read_chunks(span, 4 + _SEGMENT_SIZE)))
    if not is_compressed:
        return data
    return budget.join_chunks(_decompress_stream(MemorySource(data), budget))


def decode_branches(data: bytes, block_size: int) -> bytes:
    """Return `data` with x86 calls and jumps relative again, in each `block_size` bytes."""
    output = bytearray(data)
    for block_start in range(0, len(data), block_size):
        for branch in _BRANCH.finditer(data, block_start, block_start + block_size):
            start, stop = branch.span(1)
            if data[stop - 1] not in (0, 0xFF):
                continue
            distance = (int.from_bytes(branch[1], "little") - stop) & 0xFFFFFF
            high_byte = data[stop - 1] ^ 0xFF if distance >> 23 else data[stop - 1]
            struct.pack_into("<I", output, start, high_byte << 24 | distance)
    return bytes(output)


class ChunkReader:
    """Reads files from solid chunks. A chunk is decompressed once if they are read in order."""

    def __init__(self, source: Source, budget: ExtractionBudget) -> None:
        self._source = source
        self._budget = budget
        self._chunk: range | None = None
        self._buffers: Iterator[bytes] = iter(())
        self._buffer = b""
        self._buffer_offset = 0
        self._damage: SampleError | None = None

    def read_file(self, chunk: range, is_compressed: bool, span: range) -> bytes:
        """Read a byte range of a chunk's output.

        Args:
            chunk: The chunk's byte range in the installer, from its magic bytes.
            is_compressed: Whether it is compressed.
            span: The file's byte range in the output.

        Returns:
            The bytes, which are fewer than `span` if the output ends early.

        Raises:
            SampleError: If the chunk is damaged.
        """
        if chunk != self._chunk or span.start < self._buffer_offset:
            self._chunk = chunk
            self._buffers = self._iterate_buffers(chunk, is_compressed)
            self._buffer = b""
            self._buffer_offset = 0
            self._damage = None
        if self._damage:
            raise SampleError(self._damage)
        try:
            return b"".join(self._slice_buffers(span))
        except LimitError:
            raise
        except SampleError as error:
            self._damage = error
            raise

    def _slice_buffers(self, span: range) -> Iterator[bytes]:
        while True:
            offset = self._buffer_offset
            yield self._buffer[max(span.start - offset, 0) : span.stop - offset]
            if offset + len(self._buffer) >= span.stop:
                return
            self._buffer_offset += len(self._buffer)
            self._buffer = next(self._buffers, b"")
            if not self._buffer:
                return

    def _iterate_buffers(self, chunk: range, is_compressed: bool) -> Iterator[bytes]:
        if chunk.stop > self._source.size:
            raise SampleError(failures.TRUNCATED)
        if self._source.read(chunk.start, len(_CHUNK_MAGIC)) != _CHUNK_MAGIC:
            raise SampleError(failures.CORRUPT_DATA)
        data_span = chunk[len(_CHUNK_MAGIC) :]
        if is_compressed:
            yield from _decompress_stream(SourceSlice(self._source, data_span.start), self._budget)
            return
        for buffer in self._source.read_chunks(data_span):
            self._budget.record_usage(0, len(buffer))
            yield buffer


def _verify_segment(segment: bytes) -> bytes:
    if zlib.crc32(segment[4:]) != int.from_bytes(segment[:4], "little"):
        raise SampleError(failures.CHECKSUM_MISMATCH)
    return segment[4:]


def _decompress_stream(source: Source, budget: ExtractionBudget) -> Iterator[bytes]:
    """Decompress by the first byte, which differs for each of the four methods."""
    head = source.read(0, 5).ljust(5, b"\0")
    if head[0] == _LZMA_PROPERTIES:
        decompressor = _create_lzma(lzma.FILTER_LZMA1, int.from_bytes(head[1:], "little"))
        stream = CompressedStream(decompressor, lzma.LZMAError, source, len(head))
    elif head[0] <= _MAX_LZMA2_PROPERTY:
        decompressor = _create_lzma(lzma.FILTER_LZMA2, (2 | head[0] & 1) << (head[0] // 2 + 11))
        stream = CompressedStream(decompressor, lzma.LZMAError, source, 1)
    elif head.startswith(b"BZh"):
        stream = CompressedStream(bz2.BZ2Decompressor(), OSError, source, 0)
    else:
        stream = CompressedStream(zlib.decompressobj(), zlib.error, source, 0)
    return stream.decompress(budget)


def _create_lzma(filter_id: int, dictionary_size: int) -> lzma.LZMADecompressor:
    size = min(max(dictionary_size, _DICTIONARY_SIZES.start), _DICTIONARY_SIZES.stop)
    return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": filter_id, "dict_size": size}])
