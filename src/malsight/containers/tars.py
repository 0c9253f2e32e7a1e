"""Detects tar archives. `tar_reader` extracts them, and is imported on first use."""

import re
import struct
from collections.abc import Iterator

from malsight.containers.container import (
    CarvingSignature,
    ContainerFormat,
    ExtractionContext,
    Member,
)
from malsight.containers.source import Source

_MAGIC_OFFSET = 257
_BLOCK_SIZE = 512
_CHECKSUM_FIELD = re.compile(rb" *([0-7]+)[ \0]*")


def is_tar(head: bytes, _: Source | None = None) -> bool:
    """Return whether `head` has the POSIX or GNU magic, or the valid checksum of a V7 header."""
    return head.startswith((b"ustar\0", b"ustar  \0"), _MAGIC_OFFSET) or _has_valid_checksum(head)


def _has_valid_checksum(head: bytes) -> bool:
    field = _CHECKSUM_FIELD.fullmatch(head, 148, 156)
    if not field or len(head) < _BLOCK_SIZE:
        return False
    header = head[:148] + b" " * 8 + head[156:_BLOCK_SIZE]
    checksum = int(field[1], 8)
    # Some historical implementations sum signed bytes.
    return checksum == sum(header) or checksum == sum(struct.unpack("512b", header))


def _extract_members(source: Source, context: ExtractionContext) -> Iterator[Member]:
    from malsight.containers.tar_reader import extract_tar

    yield from extract_tar(source, context)


def _measure_candidate(source: Source, context: ExtractionContext) -> int | None:
    if not _has_valid_checksum(source.read(0, _BLOCK_SIZE)):
        return None
    from malsight.containers.tar_reader import measure_tar

    return measure_tar(source, context)


TAR = ContainerFormat(
    "tar",
    is_tar,
    _extract_members,
    signature=CarvingSignature((b"ustar",), _MAGIC_OFFSET, _measure_candidate, is_repeated=True),
)
