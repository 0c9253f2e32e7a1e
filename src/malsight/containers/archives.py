"""The archive formats, other than zip, that 7-Zip's handlers read."""

import re
import struct
import zlib
from collections.abc import Iterator
from functools import partial

from malsight.containers import failures
from malsight.containers.container import (
    ContainerFormat,
    ExtractionContext,
    Member,
    create_magic_detector,
    create_pattern_detector,
)
from malsight.containers.handlers import (
    create_7zip_format,
    create_7zip_signature,
    extract_with_7zip,
)
from malsight.containers.source import Source

_7Z_MAGIC = b"7z\xbc\xaf\x27\x1c"
_CABINET_MAGIC = b"MSCF\0\0\0\0"
_WIM_MAGIC = b"MSWIM\0\0\0"
_CHM_MAGIC = b"ITSF\3\0\0\0"
_AR_MAGIC = b"!<arch>\n"

_CABINET_HAS_OTHER_VOLUMES = 3
_CABINET_HAS_RESERVED_FIELDS = 4
_BINARY_CPIO_FORMATS = {b"\xc7\x71": "<H", b"\x71\xc7": ">H"}


def _has_valid_7z_header(head: bytes, _: Source) -> bool:
    return len(head) >= 32 and zlib.crc32(head[12:32]) == int.from_bytes(head[8:12], "little")


def _has_valid_cabinet_header(head: bytes, _: Source) -> bool:
    """Check the reserved field after the size, and the version, which is always 1.3."""
    return head[12:16] == bytes(4) and head[24:26] == b"\3\1"


# The header's size, and then a version of 1.x, or of 0.14 for a solid image.
_has_valid_wim_header = create_pattern_detector(rb".{8}[\x60-\xff]\0\0\0\0(?:.\x01|\x0e\0)\0")
# The header's size, a constant, a timestamp, a language, and the start of a fixed GUID.
_has_valid_chm_header = create_pattern_detector(rb".{8}\x60\0\0\0.{12}\x10\xfd\x01\x7c")


def _is_arj(head: bytes, source: Source) -> bool:
    if not head.startswith(b"\x60\xea"):
        return False
    header_size = int.from_bytes(head[2:4], "little")
    if not 30 <= header_size <= 2600:
        return False
    header = source.read(4, header_size + 4)
    return zlib.crc32(header[:-4]) == int.from_bytes(header[-4:], "little")


def _is_cpio(head: bytes, source: Source) -> bool:
    """Recognize the three ASCII variants, and the binary one in either byte order."""
    if head.startswith(b"0707"):
        return bool(re.match(rb"0707(0[12][0-9A-Fa-f]{104}|07[0-7]{70})", head))
    size_format = _BINARY_CPIO_FORMATS.get(head[:2])
    if not size_format or len(head) < 28:
        return False
    name_size: int = struct.unpack_from(size_format, head, 20)[0]
    return name_size > 1 and source.read(26, name_size).find(0) == name_size - 1


def _is_ar(head: bytes, _: Source) -> bool:
    """Require a first member header. An empty archive, such as a stub library, holds nothing."""
    if not head.startswith(_AR_MAGIC):
        return False
    return head[66:68] == b"`\n" or head.startswith(b"debian-binary", len(_AR_MAGIC))


def _is_static_library(head: bytes, source: Source) -> bool:
    """Recognize an ar archive whose first member is a symbol table, in any system's style."""
    symbol_table = rb".{8}(/ |/SYM64/|__\.(SYMDEF|PKGDEF)|#1/.{57}__\.SYMDEF)"
    return _is_ar(head, source) and bool(re.match(symbol_table, head, re.DOTALL))


def _extract_cabinet(source: Source, context: ExtractionContext) -> Iterator[Member]:
    """Extract a cabinet, and check its file list, which has no checksum, against its blocks."""
    yield from extract_with_7zip(["cab"], source, context)
    head = source.read(0, 40).ljust(40, b"\0")
    (flags,) = struct.unpack_from("<H", head, 30)
    # The volumes of a set share their blocks.
    if flags & _CABINET_HAS_OTHER_VOLUMES or context.requested_names is not None:
        return
    listed_size = sum(item.size or 0 for item in source.cached_listing.items.values())
    if _sum_cabinet_block_sizes(head, source, context) > listed_size:
        raise failures.create_archive_error("it holds data that no member accounts for")


def _sum_cabinet_block_sizes(head: bytes, source: Source, context: ExtractionContext) -> int:
    """Return the total uncompressed size of the CFDATA blocks of every CFFOLDER entry."""
    entry_count, _, flags = struct.unpack_from("<HHH", head, 26)
    table_offset = 36
    entry_size = 8
    block_header_size = 8
    if flags & _CABINET_HAS_RESERVED_FIELDS:
        header_reserve, entry_reserve, block_reserve = struct.unpack_from("<HBB", head, 36)
        table_offset += 4 + header_reserve
        entry_size += entry_reserve
        block_header_size += block_reserve
    total_size = 0
    for index in range(entry_count):
        entry = source.read(table_offset + index * entry_size, 6).ljust(6, b"\0")
        offset, block_count = struct.unpack("<IH", entry)
        context.budget.record_usage(0, 8 * block_count)
        for _ in range(block_count):
            packed_size, size = struct.unpack("<HH", source.read(offset + 4, 4).ljust(4, b"\0"))
            offset += block_header_size + packed_size
            total_size += size
    return total_size


SEVEN_ZIP = create_7zip_format(
    "7z",
    ["7z"],
    create_magic_detector(_7Z_MAGIC),
    create_7zip_signature(["7z"], _7Z_MAGIC, _has_valid_7z_header),
)
CABINET = ContainerFormat(
    "cabinet",
    create_magic_detector(_CABINET_MAGIC),
    _extract_cabinet,
    signature=create_7zip_signature(["cab"], _CABINET_MAGIC, _has_valid_cabinet_header),
)
WIM = create_7zip_format(
    "WIM",
    ["wim"],
    create_magic_detector(_WIM_MAGIC),
    create_7zip_signature(["wim"], _WIM_MAGIC, _has_valid_wim_header),
)
CHM = ContainerFormat(
    "CHM",
    create_magic_detector(_CHM_MAGIC),
    partial(extract_with_7zip, ["chm"]),
    is_archive=False,
    signature=create_7zip_signature(["chm"], _CHM_MAGIC, _has_valid_chm_header),
)
# Its thousands of object files get results only if they are programs.
STATIC_LIBRARY = ContainerFormat(
    "static library", _is_static_library, partial(extract_with_7zip, ["ar"]), is_archive=False
)
AR = create_7zip_format("ar", ["ar"], _is_ar)
SZDD = create_7zip_format("SZDD", ["mslz"], create_magic_detector(b"SZDD\x88\xf0\x27\x33"))
ARJ = create_7zip_format("ARJ", ["arj"], _is_arj)
# Header levels 0 to 2. `unopened` recognizes level 3 and the other families of methods.
LZH = create_7zip_format("LZH", ["lzh"], create_pattern_detector(rb"..-lh[0-7d]-.{13}[\0-\2]"))
CPIO = create_7zip_format("cpio", ["cpio"], _is_cpio)
RPM = create_7zip_format("RPM", ["rpm"], create_magic_detector(b"\xed\xab\xee\xdb"))
XAR = create_7zip_format("XAR", ["xar"], create_pattern_detector(rb"xar![\0-\4].\x00\x01"))
