"""Recognizes packers by the sections that they produce."""

import re

from malsight.parsers.pe.headers import PEHeaders, Section

_SECTION_NAMES_BY_PACKER = {
    "ACProtect": ".perplex",
    "ASPack": ".aspack .ASPack ASPack",
    "Crunch": "BitArts",
    "Enigma": ".enigma1",
    "kkrunchy": "kkrunchy",
    "MPRESS": ".MPRESS1",
    "NeoLite": ".neolite .neolit",
    "NsPack": ".nsp0 .nsp1 nsp0 nsp1",
    "PEBundle": "pebundle PEBundle",
    "PECompact": "pec1 pec2 PEC2 PEC2MO PEC2TO",
    "PESpin": ".taz",
    "Petite": ".petite",
    "RLPack": ".RLPack",
    "Themida": ".themida Themida .winlice WinLicen",
    "Upack": ".Upack .ByDwing",
    "VMProtect": ".vmp0 .vmp1 .vmp2",
    "WWPack": ".WWP32 .WWPACK",
    "Yoda's": ".yP .y0da",
}
_PACKERS_BY_SECTION_NAME = {
    name.encode(): packer
    for packer, names in _SECTION_NAMES_BY_PACKER.items()
    for name in names.split()
}
PACKER_SECTION_NAMES = frozenset(name.decode().lower() for name in _PACKERS_BY_SECTION_NAME)
"""In lower case, and without UPX's. The feature `sections.packer` depends on this set."""

# UPX decompresses its second section into its first. Both are readable, writable and executable.
_UPX_TARGET_FLAGS = 0xE0000080
_UPX_SOURCE_FLAGS = 0xE0000040
# The decompressor saves the registers, and loads the addresses of its source and its target.
_UPX_STUB = rb"(?s)\x60\xbe....\x8d\xbe...\xff|\x53\x56\x57\x55\x48\x8d\x35....\x48\x8d\xbe...\xff"
_MAX_UPX_STUB_SIZE = 8192


def detect_packer(data: bytes | bytearray, headers: PEHeaders) -> str | None:
    """Detect the packer that produced a program.

    Args:
        data: The file.
        headers: Its headers.

    Returns:
        The packer's name, or None if no known packer produced it.
    """
    sections = headers.sections
    # If the first section of a UPX program has bytes, the file is an unpacked memory dump.
    can_be_upx = len(sections) > 1 and not sections[0].raw_size
    if can_be_upx and _has_upx_signature(data, sections[0], sections[1]):
        return "UPX"
    for section in sections:
        if section.name in _PACKERS_BY_SECTION_NAME:
            return _PACKERS_BY_SECTION_NAME[section.name]
    if can_be_upx and _has_upx_structure(data, sections[0], sections[1]):
        return "UPX"
    return None


def _has_upx_signature(data: bytes | bytearray, target: Section, source: Section) -> bool:
    """Check for UPX's section name, or for the magic bytes before the compressed data."""
    if target.name.startswith(b"UPX"):
        return True
    return data.find(b"UPX!", max(source.raw_offset - 64, 0), source.raw_offset + 960) >= 0


def _has_upx_structure(data: bytes | bytearray, target: Section, source: Section) -> bool:
    """Check for what is left when the signature is erased: the section flags, or the stub.

    The entry point is not used, because some collections overwrite it.
    """
    if target.characteristics == _UPX_TARGET_FLAGS and source.characteristics == _UPX_SOURCE_FLAGS:
        return True
    stub_span = source.span[-_MAX_UPX_STUB_SIZE:]
    return re.search(_UPX_STUB, data[stub_span.start : stub_span.stop]) is not None
