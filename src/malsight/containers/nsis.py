"""NSIS installers: a PE stub, followed by an archive with a checksum over both."""

import struct
import zlib

from malsight.containers.container import CarvingSignature, ExtractionContext, create_magic_detector
from malsight.containers.handlers import create_7zip_format
from malsight.containers.source import Source, SourceSlice
from malsight.parsers.pe.headers import PEHeaders

_MAGIC = b"\xef\xbe\xad\xdeNullsoftInst"
_MAGIC_OFFSET = 4
# The flags, the magic, the uncompressed size of the script, and the size of the archive.
_FIRST_HEADER = struct.Struct("<I16xII")
_DEFINED_FLAGS = 0x7F
_FLAG_NO_CHECKSUM = 4
_COMPRESSED_BLOCK = 1 << 31
_MAX_SCRIPT_SIZE = 1 << 28
_ALIGNMENT = 512  # of the archive. The checksum skips as many leading bytes, which signing changes


def verify_installer(source: Source, host: PEHeaders, archive: range | None) -> str | None:
    """Verify a program as an NSIS installer.

    7-Zip does not, and would report damaged members as intact.

    Args:
        source: The program.
        host: Its headers.
        archive: The byte range of the NSIS archive in its overlay, if one was found.

    Returns:
        A description of the damage, or None if there is none or it is no installer.
    """
    if archive is None:
        is_damaged = _is_stub_with_overlay(source, host)
        return "an NSIS installer whose archive is damaged" if is_damaged else None
    flags, _, archive_size = _FIRST_HEADER.unpack(source.read(archive.start, _FIRST_HEADER.size))
    checksum_offset = archive.start + archive_size - 4
    # 7-Zip itself reports truncation.
    if flags & _FLAG_NO_CHECKSUM or checksum_offset + 4 > source.size:
        return None
    checksum = 0
    for chunk in source.read_chunks(range(_ALIGNMENT, checksum_offset)):
        checksum = zlib.crc32(chunk, checksum)
    if checksum == int.from_bytes(source.read(checksum_offset, 4), "little"):
        return None
    return "a damaged NSIS installer: its checksum does not match"


def _is_stub_with_overlay(source: Source, host: PEHeaders) -> bool:
    if not any(section.name == b".ndata" for section in host.sections):
        return False
    overlay_end = min(host.directories["certificate"].address or source.size, source.size)
    return host.sections_end < overlay_end and any(source.read(host.sections_end, _ALIGNMENT))


def _measure_candidate(source: Source, context: ExtractionContext) -> int | None:
    """Measure an archive. The first header has no checksum, and tools hold its magic."""
    header = source.read(0, _FIRST_HEADER.size + 4)
    if len(header) < _FIRST_HEADER.size + 4:
        return None
    flags, script_size, archive_size = _FIRST_HEADER.unpack_from(header)
    if flags & ~_DEFINED_FLAGS or not 0 < script_size < _MAX_SCRIPT_SIZE:
        return None
    if archive_size <= len(header):
        return None
    from malsight.containers.extraction import measure_archive

    if size := measure_archive(["nsis"], source, context):
        return size
    # It is a damaged archive only if its position or its first block confirms the header.
    is_aligned = isinstance(source, SourceSlice) and source.start % _ALIGNMENT == 0
    block_header = int.from_bytes(header[-4:], "little")
    has_valid_block = (
        header[-4:-1] == b"\x5d\0\0"  # solid LZMA
        or block_header == script_size  # stored
        or 0 < block_header - _COMPRESSED_BLOCK < min(archive_size, script_size)
    )
    return source.size if has_valid_block or (is_aligned and archive_size <= source.size) else None


NSIS = create_7zip_format(
    "NSIS",
    ["nsis"],
    create_magic_detector(_MAGIC, offset=_MAGIC_OFFSET),
    CarvingSignature((_MAGIC,), _MAGIC_OFFSET, _measure_candidate),
)
