import pytest
from builders import (
    make_byteplot,
    make_docx,
    make_ole,
    make_pdf,
    make_pe,
    make_random_bytes,
    make_zip,
)
from hypothesis import given
from hypothesis import strategies as st

from malsight.samples import Sample

DOS = b"MZ".ljust(0x3C, b"\1") + b"\x40\0\0\0"
CASES = [
    (make_pe(make_random_bytes(0)), "pe"),
    (make_pe(make_random_bytes(0))[:140], "pe"),
    (b"MZ is how this text starts", "other"),
    (DOS + b"NE\5\1", "other"),
    (b"\x7fELF\2\1", "elf"),
    (b"\xcf\xfa\xed\xfe\7", "macho"),
    (b"\xca\xfe\xba\xbe\0\0\0\2", "macho"),
    (b"\xca\xfe\xba\xbe\0\0\0\x34", "other"),
    (make_pdf(b"x"), "pdf"),
    (b"junk\n" + make_pdf(b"x"), "pdf"),
    (b"a PDF starts with %PDF-1.7, they say", "other"),
    (make_ole(b"x"), "ole2"),
    (make_docx(make_random_bytes(0)), "ooxml"),
    (make_zip({"xl/workbook.xml": "", "[Content_Types].xml": ""}), "ooxml"),
    (make_zip({"[Content_Types].xml": "", "lib/a.dll": ""}), "other"),
    (make_zip({"stored.docx": make_docx(b"x")}), "other"),
    (make_zip({}), "other"),
    (make_byteplot(make_random_bytes(0)), "other"),
]


@pytest.mark.parametrize(("data", "expected"), CASES, ids=range(len(CASES)))
def test_typed_by_content_whatever_the_padding(data, expected):
    assert Sample(data).type == expected
    assert Sample(data + bytes(100_000)).type == expected


@given(st.sampled_from(CASES), st.integers(0, 4000), st.binary(max_size=100))
def test_a_damaged_file_keeps_its_type_when_padded(case, length, tail):
    data = case[0][:length] + tail
    assert Sample(data).type == Sample(data + bytes(77)).type
