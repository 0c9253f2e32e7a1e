import struct
from itertools import pairwise

from builders import make_pe, make_random_bytes
from hypothesis import given
from hypothesis import strategies as st

from malsight.parsers.regions import describe_location
from malsight.samples import Sample

PROGRAM = make_pe(make_random_bytes(0, 512), make_random_bytes(1, 512))


def list_regions(data):
    return Sample(bytes(data)).metadata.layout.list_regions()


def test_symbols_and_certificate_are_not_overlay():
    headers = Sample(PROGRAM).headers
    data = bytearray(PROGRAM)
    data += (
        make_random_bytes(2, 36)
        + struct.pack("<I", 9)
        + b"name\0"
        + bytes(3)
        + make_random_bytes(3, 100)
    )
    struct.pack_into("<II", data, headers.spans["symbol_table"].start, 2048, 2)
    struct.pack_into("<II", data, headers.spans["certificate"].start, 2096, 100)
    names = ["headers", ".text", ".data", "symbols", "padding", "certificate"]
    assert [region.name for region in list_regions(data)] == names
    assert list_regions(data + b"more")[-1] == ("overlay", 2196, 2200)


def test_a_range_is_described_by_its_field_or_its_regions():
    headers = Sample(PROGRAM).headers
    named_regions = list_regions(PROGRAM), Sample(PROGRAM).metadata.layout.list_header_fields()
    assert describe_location(headers.spans["checksum"], *named_regions) == "header: checksum"
    assert describe_location(range(1500, 1600), *named_regions) == ".text, .data"


@given(
    st.dictionaries(st.integers(132, 470), st.integers(0, 255), max_size=30), st.integers(1, 3000)
)
def test_the_regions_of_a_damaged_file_cover_it_once(changes, length):
    data = bytearray(PROGRAM + make_random_bytes(2))
    for offset, value in changes.items():
        data[offset] = value
    regions = list_regions(data[:length])
    assert regions[0].start == 0
    assert regions[-1].stop == length
    assert all(a.start < a.stop == b.start for a, b in pairwise(regions))
