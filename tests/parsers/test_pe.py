import struct

import numpy as np
import pefile
import pytest
from builders import LAUNCHERS, make_pe, make_random_bytes
from hypothesis import given
from hypothesis import strategies as st
from programs import make_assembly_code, make_program

from malsight.images import create_renderer
from malsight.parsers.pe.headers import parse_pe_headers
from malsight.recipes.renderers import AtlasSettings, ChannelsSettings
from malsight.samples import Sample


@pytest.mark.parametrize("path", LAUNCHERS, ids=lambda path: path.name)
def test_agrees_with_pefile_on_real_programs(path):
    actual = parse_pe_headers(memoryview(path.read_bytes()))
    expected = pefile.PE(data=path.read_bytes(), fast_load=True)
    optional = expected.OPTIONAL_HEADER
    assert actual.fields["timestamp"] == expected.FILE_HEADER.TimeDateStamp
    assert actual.fields["image_base"] == optional.ImageBase
    assert actual.fields["size_of_heap_commit"] == optional.SizeOfHeapCommit
    assert actual.spans["entry_point"].start == optional.get_field_absolute_offset(
        "AddressOfEntryPoint"
    )
    assert list(actual.directories.values()) == [
        (entry.VirtualAddress, entry.Size) for entry in optional.DATA_DIRECTORY
    ]
    assert [(s.name, s.span.start, len(s.span)) for s in actual.sections] == [
        (s.Name.rstrip(b"\0"), s.PointerToRawData, s.SizeOfRawData) for s in expected.sections
    ]


@pytest.mark.parametrize(
    ("options", "kind"), [({}, "32-bit"), ({"bits": 64}, "64-bit"), ({"dotnet": True}, ".NET")]
)
def test_kind(options, kind):
    assert parse_pe_headers(memoryview(make_pe(make_random_bytes(0), **options))).kind == kind


@given(
    st.dictionaries(st.integers(132, 500), st.integers(0, 255), max_size=30),
    st.integers(130, 5000),
)
def test_a_damaged_pe_refers_only_to_bytes_that_exist(changes, length):
    data = bytearray(make_pe(make_random_bytes(0), make_random_bytes(1)))
    for offset, value in changes.items():
        data[offset] = value
    headers = parse_pe_headers(memoryview(data)[:length])
    for span in (headers.span, *(section.span for section in headers.sections)):
        assert 0 <= span.start <= span.stop <= length


def set_directory_count(data, count):
    changed = bytearray(data)
    struct.pack_into(
        "<I", changed, Sample(data).headers.spans["number_of_directories"].start, count
    )
    return bytes(changed)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("count", [0, 13, 14])
def test_a_low_directory_count_does_not_hide_an_assembly(bits, count):
    data = set_directory_count(make_pe(make_assembly_code(), dotnet=True, bits=bits), count)
    metadata = Sample(data).metadata
    assert metadata.program_kind == ".NET"
    assert metadata.pe.assembly.row_counts == {2: 11, 6: 97}


def test_other_bytes_past_the_directory_count_are_not_an_assembly():
    metadata = Sample(set_directory_count(make_pe(make_random_bytes(0), dotnet=True), 14)).metadata
    assert metadata.program_kind == "32-bit"
    assert metadata.pe.assembly is None


@pytest.mark.parametrize(
    "settings", [AtlasSettings(), AtlasSettings(version=1), ChannelsSettings(size=16)]
)
def test_released_renderers_draw_a_hidden_assembly_as_a_native_program(settings):
    hidden = Sample(set_directory_count(make_pe(make_assembly_code(), dotnet=True), 14))
    native = Sample(set_directory_count(make_pe(make_assembly_code()), 14))
    renderer = create_renderer(settings)
    assert np.array_equal(renderer.render(hidden), renderer.render(native))


def test_a_section_offset_is_rounded_down_as_by_the_loader():
    data = make_program(data=b"x", imports=[("a.dll", ["A"]), ("b.dll", [7, "B"])])
    shifted = bytearray(data)
    field_offset = Sample(data).headers.get_section_entry_span(2).start + 20
    (raw_offset,) = struct.unpack_from("<I", shifted, field_offset)
    struct.pack_into("<I", shifted, field_offset, raw_offset + 0x33)
    assert len(pefile.PE(data=bytes(shifted)).DIRECTORY_ENTRY_IMPORT) == 2
    assert Sample(bytes(shifted)).metadata.pe.imports == {b"a.dll": [b"A"], b"b.dll": [b"#7", b"B"]}


def test_version_information_agrees_with_pefile():
    data = LAUNCHERS[0].read_bytes()
    (table,) = pefile.PE(data=data).FileInfo[0][0].StringTable
    expected = {key.decode(): value.decode() for key, value in table.entries.items()}
    assert Sample(data).metadata.pe.version_info.strings == expected
