"""Disk images and file systems. A disk's layers are read in place, whatever their size."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from malsight.containers.budget import LimitError
from malsight.containers.container import (
    ContainerFormat,
    Detector,
    ExtractionContext,
    Member,
    create_magic_detector,
    create_pattern_detector,
)
from malsight.containers.decoders import ZISOFS_MAGIC, decode_zisofs
from malsight.containers.handlers import (
    create_7zip_format,
    create_7zip_signature,
    extract_with_7zip,
)
from malsight.containers.source import MemorySource, Source
from malsight.errors import SampleError

_SECTOR_SIZE = 512
_ISO_SECTOR_SIZE = 2048
_DESCRIPTORS_OFFSET = 16 * _ISO_SECTOR_SIZE  # of the volume descriptors of ISO 9660 and UDF
_DESCRIPTORS_SIZE = 16 * _ISO_SECTOR_SIZE
_ISO_MAGIC = b"CD001\1"
_PRIMARY_DESCRIPTOR = b"\1" + _ISO_MAGIC


def _extract_layers(
    handler_name: str, source: Source, context: ExtractionContext
) -> Iterator[Member]:
    """Yield each partition, or the one disk in a virtual disk."""
    from malsight.containers.extraction import extract_items, list_archive, report_damage

    listing = list_archive([handler_name], source, context)
    archive = listing.archive
    for item in listing.select_items(context):
        if layer := archive.open_item(item.item_index, source):
            yield Member(item.name, layer)
        else:
            yield from extract_items(archive, [item], context)
    declared_end = source.extent.stop if source.extent else 0
    for item in listing.items.values():
        if offset := archive.get_storage(item.item_index).offset:
            declared_end = max(declared_end, offset + (item.size or 0))
    if declared_end > source.size:
        raise SampleError(
            f"a truncated disk image: expected {declared_end:,} bytes, read {source.size:,}"
        )
    yield from report_damage(archive)


def _extract_ntfs(source: Source, context: ExtractionContext) -> Iterator[Member]:
    """Yield all files except NTFS's metadata files, one of which is as large as the disk."""
    from malsight.containers.extraction import extract_items, list_archive, report_damage

    listing = list_archive(["ntfs"], source, context)
    files = [
        item
        for item in listing.select_items(context)
        if not item.is_directory and not re.match(r"\[SYSTEM\][/\\]\$", item.name)
    ]
    yield from extract_items(listing.archive, files, context)
    yield from report_damage(listing.archive)


def _extract_optical_image(
    handler_names: Sequence[str], source: Source, context: ExtractionContext
) -> Iterator[Member]:
    """Yield the files, and decompress those in zisofs form, which 7-Zip returns as stored."""
    for member in extract_with_7zip(handler_names, source, context):
        if isinstance(member.content, bytes) and member.content.startswith(ZISOFS_MAGIC):
            yield member._replace(content=_decompress_zisofs(member.content, context))
        else:
            yield member


def _decompress_zisofs(data: bytes, context: ExtractionContext) -> bytes | SampleError:
    source = MemorySource(data)
    try:
        content = context.budget.join_chunks(decode_zisofs(source, context, []))
    except LimitError:
        raise
    except SampleError as error:
        return error
    # A file with trailing data stays a container, in which that data is examined too.
    return content if source.extent == range(source.size) else data


def _is_iso(_: bytes, source: Source) -> bool:
    return source.read(_DESCRIPTORS_OFFSET + 1, len(_ISO_MAGIC)) == _ISO_MAGIC


def _has_valid_iso_header(_: bytes, source: Source) -> bool:
    """Require the first descriptor of a set, whose primary descriptor is consistent."""
    if source.read(_DESCRIPTORS_OFFSET - _ISO_SECTOR_SIZE + 1, 5) == b"CD001":
        return False
    span = range(_DESCRIPTORS_OFFSET, _DESCRIPTORS_OFFSET + _DESCRIPTORS_SIZE)
    for descriptor in source.read_chunks(span, _ISO_SECTOR_SIZE):
        if descriptor.startswith(_PRIMARY_DESCRIPTOR):
            # The logical block size is stored in both byte orders.
            return descriptor[128:132] in (b"\0\2\2\0", b"\0\4\4\0", b"\0\x08\x08\0")
        if descriptor[1:6] != b"CD001":
            break
    return False


def _is_udf(_: bytes, source: Source) -> bool:
    if source.read(_DESCRIPTORS_OFFSET + 1, 6) not in (_ISO_MAGIC, b"BEA01\1"):
        return False
    return b"\0NSR0" in source.read(_DESCRIPTORS_OFFSET, _DESCRIPTORS_SIZE)


def _has_boot_signature(head: bytes) -> bool:
    return head[510:512] == b"\x55\xaa"


def _is_fat(head: bytes, _: Source) -> bool:
    # A jump, an OEM name, the sizes of a sector and a cluster, and the number of tables.
    fields = rb"[\xeb\xe9].{10}\0[\2\4\x08\x10][\1\2\4\x08\x10\x20\x40\x80]..[\1\2]"
    return _has_boot_signature(head) and bool(re.match(fields, head, re.DOTALL))


def _is_mbr(head: bytes, source: Source) -> bool:
    """Require a partition table. A lone boot sector, as boot loaders install it, is no disk."""
    if not _has_boot_signature(head) or source.size == _SECTOR_SIZE:
        return False
    entries = [head[offset : offset + 16] for offset in range(446, 510, 16)]
    has_valid_statuses = all(entry[0] in (0, 0x80) for entry in entries)
    # A partition has a type, a first sector after the table, and a sector count.
    has_partition = any(entry[4] and any(entry[8:12]) and any(entry[12:]) for entry in entries)
    return has_valid_statuses and has_partition


def _is_gpt(head: bytes, source: Source) -> bool:
    """Look for the header in the second sector, of 512 or 4,096 bytes."""
    magic = b"EFI PART\0\0\1\0"
    if head.startswith(magic, _SECTOR_SIZE):
        return True
    return _has_boot_signature(head) and source.read(4096, len(magic)) == magic


def _has_footer(source: Source, magic: bytes) -> bool:
    footer_offset = source.size - _SECTOR_SIZE
    return footer_offset >= 0 and source.read(footer_offset, len(magic)) == magic


def _is_vhd(head: bytes, source: Source) -> bool:
    """Look for the footer, and for its copy at the start, which survives truncation."""
    magic = b"conectix\0\0\0"
    return head.startswith(magic) or _has_footer(source, magic)


def _is_dmg(_: bytes, source: Source) -> bool:
    return _has_footer(source, b"koly\0\0\0\4")


def _is_ext(_: bytes, source: Source) -> bool:
    # The logarithm of the block size, then the magic, the state and the error policy.
    fields = rb"[\0-\6]\0\0\0.{28}\x53\xef[\0-\7]\0[\0-\3]\0"
    superblock = source.read(1048, 38)
    return superblock[32:34] == b"\x53\xef" and bool(re.fullmatch(fields, superblock, re.DOTALL))


def _create_layered_format(name: str, handler_name: str, detect: Detector) -> ContainerFormat:
    return ContainerFormat(name, detect, partial(_extract_layers, handler_name))


VHD = _create_layered_format("VHD", "vhd", _is_vhd)
VHDX = _create_layered_format("VHDX", "vhdx", create_pattern_detector(rb"vhdxfile.\0"))
VMDK = _create_layered_format("VMDK", "vmdk", create_pattern_detector(rb"KDMV.\0\0\0"))
QCOW = _create_layered_format("QCOW", "qcow", create_magic_detector(b"QFI\xfb\0\0\0"))
VDI = _create_layered_format("VDI", "vdi", create_magic_detector(b"\x7f\x10\xda\xbe", offset=64))
DMG = _create_layered_format("DMG", "dmg", _is_dmg)
GPT = _create_layered_format("GPT", "gpt", _is_gpt)
MBR = _create_layered_format("MBR", "mbr", _is_mbr)
UDF = ContainerFormat("UDF", _is_udf, partial(_extract_optical_image, ["udf", "iso"]))
ISO = ContainerFormat(
    "ISO",
    _is_iso,
    partial(_extract_optical_image, ["iso"]),
    signature=create_7zip_signature(
        ["iso"], _ISO_MAGIC, _has_valid_iso_header, _DESCRIPTORS_OFFSET + 1
    ),
)
FAT = create_7zip_format("FAT", ["fat"], _is_fat)
NTFS = ContainerFormat("NTFS", create_magic_detector(b"NTFS    \0", offset=3), _extract_ntfs)
HFS = create_7zip_format("HFS+", ["hfs"], create_magic_detector(b"H+\0\4", b"HX\0\5", offset=1024))
APFS = create_7zip_format("APFS", ["apfs"], create_magic_detector(b"NXSB\0", offset=32))
EXT = create_7zip_format("ext", ["ext"], _is_ext)
# The magic in either byte order or in a vendor's LZMA variant, and then the major version.
SQUASHFS = create_7zip_format(
    "SquashFS",
    ["squashfs"],
    create_pattern_detector(rb"(hsqs|shsq).{24}[\1-\4]\0|(sqsh|qshs).{24}\0[\1-\4]"),
)
