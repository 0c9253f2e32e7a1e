"""Container formats that are recognized but cannot be opened. Each gets a result that names it."""

import re
from collections.abc import Iterator

from malsight.containers.container import (
    CarvingSignature,
    ContainerFormat,
    ExtractionContext,
    Member,
)
from malsight.containers.decoders import SKIPPABLE_FRAME_MAGIC, find_first_data_frame
from malsight.containers.source import HEAD_SIZE, Source

_CARVED_HEADER_SIZE = 128


def _list_no_members(source: Source, context: ExtractionContext) -> Iterator[Member]:
    return iter(())


def _create_format(
    name: str, *magic: bytes, offset: int = 0, is_carved: bool = False, header: bytes = b""
) -> ContainerFormat:
    """Define a format by its magic bytes at `offset`, where the pattern `header` must also match.

    A program that reads or writes the format holds the magic bytes too, but not a valid header.
    """

    def is_format(head: bytes, _: Source) -> bool:
        return head.startswith(magic, offset) and bool(re.match(header, head[offset:], re.DOTALL))

    def measure_header(source: Source, _: ExtractionContext) -> int | None:
        """Claim only the header, so that files stored uncompressed after it are still carved."""
        if not is_format(source.read(0, HEAD_SIZE), source):
            return None
        return min(source.size, _CARVED_HEADER_SIZE)

    return ContainerFormat(
        name,
        is_format,
        _list_no_members,
        signature=CarvingSignature(magic, offset, measure_header) if is_carved else None,
        unopened_reason=f"{name} is not opened",
    )


def _is_lz4(head: bytes, source: Source) -> bool:
    if head[1:4] == SKIPPABLE_FRAME_MAGIC:
        head = source.read(find_first_data_frame(source), 4)
    return head.startswith((b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18"))


UNOPENED = (
    _create_format(
        "an Inno Setup installer that is old or lacks its loader",
        b"Inno Setup Setup Data (",
        is_carved=True,
        header=rb"Inno.{36}\0{24}(?!\0{4}).{7}\0\x01",
    ),
    _create_format("a part of an Inno Setup installer", b"idska32\x1a", b"idska16\x1a"),
    _create_format(
        "an InstallShield installer",
        b"InstallShield\0",
        b"ISSetupStream\0",
        is_carved=True,
        header=rb".{14}[\1-\xff]\0[\0-\x08]\0\0{4}",
    ),
    _create_format(
        "an InstallShield cabinet", b"ISc(", is_carved=True, header=rb".{7}[\1\2\4]\0\0\0\0"
    ),
    _create_format(
        "a Setup Factory installer",
        bytes(range(0xE0, 0xE8)) + b"\xe0\xe0\xe1\xe1",
        b"\xe0\xe0\xe1\xe1\xe2\xe2\xe3\xe3",
    ),
    _create_format(
        "a Smart Install Maker installer",
        b"Smart Install Maker v",
        is_carved=True,
        header=rb".{21}\. ?\d\.\d+\0",
    ),
    _create_format(
        "an ACE archive",
        b"**ACE**",
        offset=7,
        is_carved=True,
        header=rb".{7}[\x0a-\x16]{2}[\0-\x0b]",
    ),
    _create_format(
        "an LZH archive with level-3 headers or a rare method",
        b"-lh",
        b"-lz",
        b"-pm",
        offset=2,
        header=rb"-..[0-9a-z]-.{13}[\0-\3]",
    ),
    _create_format(
        "a BinHex file",
        b"(This file must be converted",
        is_carved=True,
        header=rb"[ -~]{28,80}[\r\n]\s*:[!-r\r\n]{30}",
    ),
    _create_format("a RAR 1.4 archive", b"RE~^", header=rb".{4}[\7-\xff][\0-\x08]"),
    _create_format("a pipable WIM image", b"WLPWM\0\0\0"),
    _create_format("an SZ file of QBasic", b"SZ \x88\xf0\x27\x33\xd1"),
    _create_format("a zisofs2 file", b"\xef\x22\x55\xa1\xbc\x1b\x95\xa0"),
    _create_format(
        "a Zstandard stream from before version 0.8",
        *(bytes([version]) + b"\xb5\x2f\xfd" for version in range(0x22, 0x28)),
    ),
    _create_format("a CD image with raw sectors", b"\0" + b"\xff" * 10 + b"\0\0\2\0"),
    _create_format("an ALZip archive", b"ALZ\1"),
    _create_format("an EGG archive", b"EGGA\0\1"),
    _create_format("a StuffIt archive", b"StuffIt (c)", b"StuffIt!"),
    _create_format("a KWAJ file", b"KWAJ\x88\xf0\x27\xd1"),
    _create_format("an LZ4 stream")._replace(detect=_is_lz4),
    _create_format("an lrzip stream", b"LRZI\0"),
    _create_format("a GRZip stream", b"GRZipII\0"),
    _create_format("an lzip stream", b"LZIP\0", b"LZIP\1"),
    _create_format("an lzop stream", b"\x89LZO\0\r\n\x1a\n"),
    _create_format("a ZPAQ archive", b"7kSt\xa0\x31\x83\xd3"),
    _create_format("a DAA image", b"DAA" + bytes(13)),
    _create_format("an exFAT image", b"EXFAT   ", offset=3),
    _create_format("an Outlook mailbox", b"!BDN"),
)
