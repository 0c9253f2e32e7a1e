"""RTF, binary Office documents, ActiveMime and OneNote."""

import base64
import struct

import pytest
from builders import make_random_bytes
from document_builders import (
    MAIL_HEADER,
    assert_found,
    build_active_mime,
    build_eicar,
    build_ole1_object,
    build_part,
    contains_eicar,
    measure_peak_memory,
    split_chunks,
    wrap_lines,
)
from listing import HOST_PROGRAM, PAYLOAD, flip_bit, get_errors, list_samples
from wrappers import build_ole_package, make_attached_pdf, make_compound, make_doc, make_onenote

from malsight.containers.vba import decompress_vba_source

OBJECT = build_ole1_object(build_ole_package("x.exe", PAYLOAD))
DIGITS = OBJECT.hex().encode()
OTHER_DIGITS = build_ole1_object(build_ole_package("g.exe", HOST_PROGRAM)).hex().encode()

OBJECT_DATA = {
    "nested after junk": b"abc{\\*\\objdata %b}" % DIGITS,
    "nested in an object": b"%b{\\*\\objdata %b}" % (OTHER_DIGITS, DIGITS),
    "around an object": b"%b{\\objdata %b}%b" % (DIGITS[:999], OTHER_DIGITS, DIGITS[999:]),
    "continued": b"%b{\\objdata %b}%b" % (DIGITS[:999], DIGITS[999:2000], DIGITS[2000:]),
    "repeated in one group": b"abc\\objdata " + DIGITS,
    "ignorable groups": wrap_lines(DIGITS, 33, b"{\\*\\other {ab}cd}\\par "),
    "binary": b"\\bin%d %b" % (len(OBJECT), OBJECT),
    "large trailer": DIGITS + make_random_bytes(0, 70_000).hex().encode(),
    "in the trailer": OTHER_DIGITS + PAYLOAD.hex().encode(),
}


def build_rtf(object_data):
    return b"{\\rtf1{\\object\\objemb{\\*\\objdata %b}}}" % object_data


@pytest.mark.parametrize("case", OBJECT_DATA)
def test_rtf_object_is_found(case):
    assert_found(build_rtf(OBJECT_DATA[case]), PAYLOAD)


def test_truncated_rtf_object_is_an_error():
    assert any(
        "truncated" in reason for reason in get_errors(list_samples(build_rtf(DIGITS[:-600])))
    )


def test_rtf_objects_past_the_depth_limit_are_an_error():
    (reason,) = get_errors(list_samples(build_rtf(b"{\\objdata " * 70)))
    assert "limit of 64" in reason


def test_rtf_memory_is_at_most_five_times_the_input():
    document = build_rtf(wrap_lines(DIGITS + b"00" * 100_000, 2, b"{}"))
    peak_size, results = measure_peak_memory(document)
    assert PAYLOAD in results.values()
    assert len(document) + peak_size <= 5 * len(document)


def build_workbook(*record_types):
    records = [struct.pack("<HH16x", record_type, 16) for record_type in (0x809, *record_types)]
    return b"".join(records)


ENCRYPTED_STREAMS = {
    "Excel 97": {"Workbook": build_workbook(0x2F, 0x0A)},
    "Excel 95, write-protected": {"Book": build_workbook(0x86, 0x2F, 0x0A)},
    "Word": {"WordDocument": struct.pack("<H8xH", 0xA5EC, 0x0100) + make_random_bytes(0)},
    "PowerPoint": {"Current User": struct.pack("<12xI", 0xF3D1C4DF)},
}


@pytest.mark.parametrize("case", ENCRYPTED_STREAMS)
def test_encrypted_document_is_unopened(case):
    results = list_samples(make_compound(ENCRYPTED_STREAMS[case]))
    assert get_errors(results) == ["unopened: an encrypted Office document is not opened"]


def test_plain_workbook_is_opened():
    assert_found(make_compound({"Workbook": build_workbook(0xE1, 0x0A, 0x2F) + PAYLOAD}), PAYLOAD)


def test_encryption_mark_hides_no_program():
    assert (
        PAYLOAD
        in list_samples(make_compound({"Workbook": build_workbook(0x2F) + PAYLOAD})).values()
    )


def test_vba_decompression_of_the_example_in_the_specification():
    compressed = bytes.fromhex(
        "012fb000236161616263646582660070616768696a013808616b6c00306d6e6f70"
        "0671027004107273747576107778797a003c"
    )
    expected = b"#aaabcdefaaaaghijaaaaaklaaamnopqaaaaaaaaaaaarstuvwxyzaaa"
    assert b"".join(decompress_vba_source(compressed, 1)) == expected


def test_program_in_the_source_of_a_macro():
    literal = wrap_lines(base64.b64encode(PAYLOAD), 200, b'"\r\na = a & "')
    module = b"compiled code\1"
    for chunk in split_chunks(b'Attribute VB_Name = "A"\r\na = "%b"' % literal, 3000):
        tokens = wrap_lines(chunk, 8, b"", b"\0")
        module += struct.pack("<H", 0xB000 | len(tokens) - 1) + tokens
    assert_found(make_compound({"Macros/VBA/A": module}), PAYLOAD)


def test_truncated_embedded_compound_file_is_an_error():
    assert get_errors(
        list_samples(
            HOST_PROGRAM + bytes(16) + make_compound({"a": make_random_bytes(0, 9000)})[:3000]
        )
    )


@pytest.mark.parametrize("field_size", [4, 300])
def test_active_mime(field_size):
    active_mime = build_active_mime(make_doc({"x.exe": PAYLOAD}), field_size)
    encoded = base64.encodebytes(active_mime)
    assert_found(active_mime, PAYLOAD)
    assert_found(MAIL_HEADER + build_part(encoded), PAYLOAD)
    assert_found(b'<w:binData w:name="oledata.mso">%b</w:binData>' % encoded, PAYLOAD)


def test_damaged_active_mime_is_an_error():
    assert get_errors(list_samples(flip_bit(build_active_mime(PAYLOAD), 900)))


def test_active_mime_magic_alone_is_no_container():
    text = b"ActiveMime\0 is the name of a format." * 9
    assert list_samples(text) == {"a": text}


ONENOTE_FILES = {
    "page": b'<a href="data:application/zip;base64,%b">' % base64.b64encode(PAYLOAD),
    "PDF": make_attached_pdf({"x": PAYLOAD}),
}


@pytest.mark.parametrize("case", ONENOTE_FILES)
def test_file_in_a_large_onenote_section(case):
    assert_found(
        make_onenote({"image": make_random_bytes(0, 5 << 20), "file": ONENOTE_FILES[case]}), PAYLOAD
    )


def test_eicar_in_onenote():
    assert contains_eicar(make_onenote({"a": build_eicar()}))


def test_truncated_onenote_object_is_an_error():
    assert get_errors(list_samples(make_onenote({"a": make_random_bytes(0, 900)})[:-100]))
