import struct
from pathlib import Path

import pytest
from builders import LAUNCHERS, make_pe, make_random_bytes

from malsight.samples import Sample

UPX_FILES = sorted(Path(__file__).parents[1].glob("containers/upx/*.hex"))
STUB_STARTS = {32: "60 be00504000 8dbe00c0ffff", 64: "53565755 488d35f0f0ffff 488dbe00c0ffff"}


def erase_upx_signature(data):
    return data.replace(b"UPX", b"\0\0\0")


def build_two_sections(content, flags, bits=32):
    """Build a PE whose first section has no bytes, and whose second holds `content`."""
    data = bytearray(make_pe(b"", content, bits=bits))
    headers = Sample(bytes(data)).headers
    for index in range(2):
        struct.pack_into("<I", data, headers.get_section_entry_span(index).stop - 4, flags)
    return bytes(data)


@pytest.mark.parametrize("path", UPX_FILES, ids=lambda path: path.stem)
def test_upx_is_recognized_without_its_names_and_magic_bytes(path):
    data = erase_upx_signature(bytes.fromhex(path.read_text()))
    assert Sample(data).packer == "UPX"


@pytest.mark.parametrize("bits", STUB_STARTS)
def test_upx_is_recognized_by_its_stub_if_the_section_flags_are_changed_too(bits):
    content = (
        make_random_bytes(0, 20_000) + bytes.fromhex(STUB_STARTS[bits]) + make_random_bytes(1, 400)
    )
    assert Sample(build_two_sections(content, 0xE0000020, bits)).packer == "UPX"


def test_an_empty_first_section_alone_is_not_upx():
    assert Sample(build_two_sections(make_random_bytes(0), 0xE0000020)).packer is None


@pytest.mark.parametrize("path", LAUNCHERS, ids=lambda path: path.name)
def test_an_ordinary_program_has_no_packer(path):
    assert Sample(path.read_bytes()).packer is None
