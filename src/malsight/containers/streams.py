"""Formats that compress a single file. The members of a compressed tar are the stream's own."""

import re
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain

from malsight.containers import decoders
from malsight.containers.budget import LimitError
from malsight.containers.container import (
    CarvingSignature,
    ContainerFormat,
    Detector,
    ExtractionContext,
    Member,
    create_magic_detector,
    create_pattern_detector,
)
from malsight.containers.source import HEAD_SIZE, MemorySource, Source
from malsight.containers.tars import TAR, is_tar
from malsight.errors import SampleError

_MAX_BUFFERED_TAR_SIZE = 32 << 20  # a larger tar is extracted as it is decompressed
_XZ_MAGIC = b"\xfd7zXZ\0"
_BZIP2_BLOCK_MAGIC = b"1AY&SY"
# The starts of programs and containers. Output that starts with one confirms a weak header.
_PAYLOAD_MAGICS = (
    *(b"MZ", b"\x7fELF", b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"),
    *(b"PK\3\4", b"7z\xbc\xaf", b"Rar!", b"MSCF", b"\xd0\xcf\x11\xe0", b"%PDF-", b"{\\rt"),
    *(decoders.GZIP_MAGIC, decoders.ZSTANDARD_MAGIC, _XZ_MAGIC, b"BZh", b"07070"),
)


def decompress_zlib(source: Source, start: int, context: ExtractionContext) -> bytes:
    """Decompress a zlib stream.

    Args:
        source: The file that holds the stream.
        start: The stream's offset.
        context: Provides the limits.

    Returns:
        The decompressed bytes.

    Raises:
        SampleError: If the stream is damaged, or exceeds a limit.
    """
    return context.budget.join_chunks(decoders.decode_zlib(source, context, [], start))


def _extract_stream(
    decode: decoders.Decoder, source: Source, context: ExtractionContext
) -> Iterator[Member]:
    metadata: list[range] = []
    with closing(decode(source, context, metadata)) as chunks:
        yield from _extract_content(chunks, context)
    for span in metadata:
        if span and len(span) <= context.budget.max_size:  # a larger one is left to carving
            source.mark_covered(span.start, span.stop)
            name = context.assign_name(f"0x{span.start:X}")
            content = context.get_exclusion_error(name) or source.read(span.start, len(span))
            yield Member(name, content, is_incidental=True)


def _extract_content(chunks: Iterator[bytes], context: ExtractionContext) -> Iterator[Member]:
    """Yield the decompressed file or, if it is a tar, its members."""
    buffer_limit = min(_MAX_BUFFERED_TAR_SIZE, context.budget.max_size)
    prefix, error = _read_prefix(chunks, buffer_limit)
    if not is_tar(prefix[:HEAD_SIZE]):
        if not error:
            yield _read_single_file(chain([prefix], chunks), context)
    elif error or len(prefix) <= buffer_limit:
        assert context.list_members is not None
        yield from context.list_members(MemorySource(prefix), TAR, None, context)
    else:
        from malsight.containers.tar_reader import extract_tar_stream

        yield from extract_tar_stream(chain([prefix], chunks), context)
    if error:
        yield Member(None, error)


def _read_prefix(chunks: Iterator[bytes], size_limit: int) -> tuple[bytes, SampleError | None]:
    """Return the output up to the first chunk past `size_limit`, and the error that ended it."""
    prefix_chunks = []
    size = 0
    try:
        for chunk in chunks:
            prefix_chunks.append(chunk)
            size += len(chunk)
            if size > size_limit:
                break
    except LimitError:
        raise
    except SampleError as error:
        return b"".join(prefix_chunks), error
    return b"".join(prefix_chunks), None


def _read_single_file(chunks: Iterator[bytes], context: ExtractionContext) -> Member:
    name = context.assign_name("")
    if exclusion := context.get_exclusion_error(name):
        return Member(name, exclusion)
    try:
        # Inside a program or a document, a compressed file is ordinary data.
        return Member(name, context.budget.join_chunks(chunks), context.is_incidental)
    except LimitError:
        raise
    except SampleError as error:
        return Member(name, error)


def _measure_candidate(
    decode: decoders.Decoder,
    detect: Detector,
    has_valid_header: Detector | None,
    source: Source,
    context: ExtractionContext,
) -> int | None:
    """Measure a carved stream by decoding it.

    Programs hold these short headers as constants. A candidate that fails to decode therefore
    counts as damaged only if `has_valid_header` confirms it, or its output starts like a file.
    """
    head = source.read(0, HEAD_SIZE)
    if not detect(head, source):
        return None
    output_head = b""
    try:
        for chunk in decode(source, context, []):
            output_head += chunk[: HEAD_SIZE - len(output_head)]
    except LimitError:
        raise
    except SampleError:
        has_payload = output_head.startswith(_PAYLOAD_MAGICS) or is_tar(output_head)
        is_damaged = has_payload or (has_valid_header and has_valid_header(head, source))
        return source.size if is_damaged else None
    return source.extent.stop if source.extent and output_head else None


def _create_stream_format(
    name: str,
    decode: decoders.Decoder,
    detect: Detector,
    magic: bytes | None = None,
    magic_offset: int = 0,
    has_valid_header: Detector | None = None,
) -> ContainerFormat:
    """Define a format, which is carved from other data if it has `magic`."""
    signature = None
    if magic:
        measure = partial(_measure_candidate, decode, detect, has_valid_header)
        signature = CarvingSignature((magic,), magic_offset, measure)
    return ContainerFormat(name, detect, partial(_extract_stream, decode), signature=signature)


# A defined compression level and operating system, and a printable file name.
_has_valid_gzip_header = create_pattern_detector(
    rb"...[\x08\x09].{4}[\0\2\4][\0-\x0d\xff][ -~]{3,255}\0"
)


def _has_valid_bzip2_header(head: bytes, _: Source) -> bool:
    """Check the first block's origin pointer, symbol map, table count and selector count."""
    bits = f"{int.from_bytes(head[14:56].ljust(42, b'\0')):0336b}"
    origin = int(bits[:25], 2)  # with the obsolete randomization bit, which must be 0
    bitmap_count = bits[25:41].count("1")
    offset = 41 + 16 * bitmap_count
    table_count = int(bits[offset : offset + 3], 2)
    selector_count = int(bits[offset + 3 : offset + 18], 2)
    has_valid_counts = bitmap_count > 0 and 2 <= table_count <= 6 and 0 < selector_count <= 18_002
    return has_valid_counts and origin <= 100_000 * int(head[3:4])


def _has_valid_xz_header(head: bytes, _: Source) -> bool:
    """Check the CRC of the stream header, and that of the first block's header."""
    if len(head) < 13 or zlib.crc32(head[6:8]) != int.from_bytes(head[8:12], "little"):
        return False
    end = 12 + 4 * head[12]
    return end > 12 and zlib.crc32(head[12:end]) == int.from_bytes(head[end : end + 4], "little")


def _is_zlib(head: bytes, _: Source) -> bool:
    """Require the data to decode, because a text can start with a valid two-byte header."""
    if len(head) < 8 or head[0] & 0x8F != 8 or int.from_bytes(head[:2]) % 31:
        return False
    # Random data often yields some output with fixed codes, but hardly ever has a valid code table.
    has_fixed_codes = head[2] & 6 == 2
    decompressor = zlib.decompressobj()
    try:
        output = decompressor.decompress(head, 8)
        if output.startswith(_PAYLOAD_MAGICS) or (output and not has_fixed_codes):
            return True
        output += decompressor.decompress(decompressor.unconsumed_tail, 1 << 16)
    except zlib.error:
        return False
    return decompressor.eof or (len(output) > 256 and not head.isascii())


def _is_lzma(head: bytes, source: Source) -> bool:
    """Recognize the LZMA header, which has no magic, with any `lc`, `lp`, `pb` and dictionary."""
    # The properties, the dictionary size, the file size, and the range coder's first byte.
    if not re.match(rb"[\0-\xe0].{4}(\xff{8}|.{5}\0{3})\0.{4}", head, re.DOTALL):
        return False
    dictionary_size = int.from_bytes(head[1:5], "little")
    is_usual_dictionary = dictionary_size >= 4096 and dictionary_size.bit_count() <= 2
    if is_usual_dictionary and (head[0] == 0x5D or head[5:13] == b"\xff" * 8):
        return True
    # Other binary headers match too, and a run of zeros would decode without an error.
    return head[14] < 0x80 and head[14:22].count(0) < 4 and _can_decode_lzma(head, source.size)


def _can_decode_lzma(head: bytes, file_size: int) -> bool:
    from malsight.containers.sevenzip import archive
    from malsight.containers.sevenzip.callbacks import ForwardingSink

    handler = archive.ArchiveHandler("lzma")
    trial_dictionary_size = (16 << 20).to_bytes(4, "little")  # more than `head` can expand to
    if not handler.open(MemorySource(head[:1] + trial_dictionary_size + head[5:])):
        return False
    sink = ForwardingSink(len)
    handler.extract([0], sink)
    if sink.status == archive.STATUS_UNEXPECTED_END:
        return file_size > len(head)
    return sink.status in (archive.STATUS_OK, archive.STATUS_DATA_AFTER_END)


def _is_zstandard(head: bytes, source: Source) -> bool:
    """Accept any number of skippable frames before the first data frame or the end."""
    if head[1:4] != decoders.SKIPPABLE_FRAME_MAGIC:
        return head.startswith(decoders.ZSTANDARD_MAGIC)
    offset = decoders.find_first_data_frame(source)
    return offset == source.size or source.read(offset, 4) == decoders.ZSTANDARD_MAGIC


GZIP = _create_stream_format(
    "gzip",
    decoders.decode_gzip,
    create_pattern_detector(rb"\x1f\x8b\x08[\0-\x1f]"),
    decoders.GZIP_MAGIC,
    has_valid_header=_has_valid_gzip_header,
)
BZIP2 = _create_stream_format(
    "bzip2",
    partial(decoders.decode_with_7zip, "bzip2"),
    create_pattern_detector(rb"BZh[1-9](1AY&SY|\x17\x72\x45\x38\x50\x90)"),
    _BZIP2_BLOCK_MAGIC,
    magic_offset=4,
    has_valid_header=_has_valid_bzip2_header,
)
XZ = _create_stream_format(
    "xz",
    partial(decoders.decode_with_7zip, "xz"),
    create_magic_detector(_XZ_MAGIC),
    _XZ_MAGIC,
    has_valid_header=_has_valid_xz_header,
)
ZSTANDARD = _create_stream_format(
    "Zstandard", decoders.decode_zstandard, _is_zstandard, decoders.ZSTANDARD_MAGIC
)
LZMA = _create_stream_format("LZMA", decoders.decode_lzma, _is_lzma)
# The third byte holds the maximum code width, from 9 to 16 bits, and the block mode flag.
COMPRESS = _create_stream_format(
    "compress",
    partial(decoders.decode_with_7zip, "z"),
    create_pattern_detector(rb"\x1f\x9d[\x09-\x10\x89-\x90]"),
)
ZISOFS = _create_stream_format(
    "zisofs", decoders.decode_zisofs, create_magic_detector(decoders.ZISOFS_MAGIC)
)
ZLIB = _create_stream_format("zlib", decoders.decode_zlib, _is_zlib)
