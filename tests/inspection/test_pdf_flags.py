"""JavaScript and launch actions in PDFs."""

import io
import random
import struct
import zlib

import pypdf
import pytest
from document_builders import append_pdf_revision, build_pdf, build_pdf_stream
from listing import flip_bit

from malsight.inspection import find_flags

JAVASCRIPT = b"<< /S /JavaScript /JS (1) >>"
LAUNCH = b"<< /S /Launch /F (a.txt) >>"
TEMPLATE = b'<template><script contentType="application/x-%b">1</script></template>'


def get_flags(data, passwords=()):
    return find_flags(data, "a.pdf", "pdf", passwords)


def build_document(body, **extra_objects):
    objects = {int(key[1:]): value for key, value in extra_objects.items()}
    return build_pdf(body, extra_objects=objects, is_attached=False)


def build_object_stream(*bodies):
    table = b""
    text = b""
    for number, body in enumerate(bodies, 10):
        table += b"%d %d " % (number, len(text))
        text += body + b" "
    entries = b"/Type /ObjStm /N %d /F#69rst %d /Filter /FlateDecode" % (len(bodies), len(table))
    return build_pdf_stream(zlib.compress(table + text), entries)


def build_form(language):
    """Build an XFA form, whose XML is divided between two streams."""
    template = TEMPLATE % language
    return build_document(
        build_pdf_stream(zlib.compress(template[:30])),
        n1=b"<< /Type /Catalog /Pages 2 0 R /AcroForm << /XFA [(a) 4 0 R (b) 5 0 R] >> >>",
        n5=build_pdf_stream(zlib.compress(template[30:])),
    )


@pytest.mark.parametrize(
    ("body", "expected_flags"),
    [
        (JAVASCRIPT, ["pdf_javascript"]),
        (LAUNCH, ["pdf_launch"]),
        (b"[%b<</Next%b>>]" % (LAUNCH, JAVASCRIPT), ["pdf_javascript", "pdf_launch"]),
        (b"<</#53/J#61vaScr#69pt/#4a#53 9 0 R>>", ["pdf_javascript"]),
        (b"<< /S % a comment\n\0/#4Caunch >>", ["pdf_launch"]),
        (b"<< /T (a (b) \\) endobj 9 0 obj %) /S /Launch >>", ["pdf_launch"]),
        (b"<< /S /Rendition /JS 9 0 R >>", ["pdf_javascript"]),
        (b"<< /Title (/S /Launch \\) /JS (a)) >>", []),
        (b"<< % /S /Launch\n >>", []),
        (b"<< /S /Launcher /Font << /JS 9 0 R >> >>", []),
        (b"<< /JavaScript << /Names [] >> >>", []),
    ],
)
@pytest.mark.parametrize("is_compressed", [False, True])
def test_action(body, expected_flags, is_compressed):
    if is_compressed:
        body = build_object_stream(b"(unterminated", body)
    assert get_flags(build_document(body)) == expected_flags


def test_indirect_action_type():
    assert get_flags(build_document(b"<< /S 5 0 R >>", n5=b"/Launch")) == ["pdf_launch"]


@pytest.mark.parametrize("is_name_compressed", [False, True])
def test_indirect_action_type_across_an_object_stream(is_name_compressed):
    bodies = [b"<< /S 10 0 R >>", b"/Launch"]
    plain_body, compressed_body = bodies if is_name_compressed else bodies[::-1]
    document = build_document(plain_body, n5=build_object_stream(compressed_body))
    assert get_flags(document) == ["pdf_launch"]


def test_page_text_is_no_action():
    assert get_flags(build_document(build_pdf_stream(b"1 0 obj " + LAUNCH, b""))) == []


@pytest.mark.parametrize(("old_body", "new_body"), [(b"null", LAUNCH), (LAUNCH, b"null")])
def test_action_in_any_revision(old_body, new_body):
    document = append_pdf_revision(build_document(old_body), {4: new_body})
    assert get_flags(document) == ["pdf_launch"]


def test_action_without_a_cross_reference_table():
    assert get_flags(b"%PDF-1.4\ntrailer << /Root << /OpenAction " + LAUNCH) == ["pdf_launch"]


def test_listed_object_in_the_data_of_a_stream():
    document = build_document(build_pdf_stream(b"5 0 obj %b endobj" % LAUNCH, b""))
    entry = b"5 1\n%010d 00000 n \ntrailer" % document.index(b"5 0 obj")
    assert get_flags(document.replace(b"trailer", entry)) == ["pdf_launch"]


def test_listed_object_stream_in_the_data_of_a_stream_is_unopened():
    inner = b"5 0 obj\n%b\nendobj" % build_object_stream(LAUNCH)
    document = b"%%PDF-1.7\n4 0 obj\n%b\nendobj\n" % build_pdf_stream(inner, b"")
    entries = struct.pack(">BHBBHB", 1, document.index(b"5 0 obj"), 0, 2, 5, 0)
    table = build_pdf_stream(entries, b"/Type /XRef /W [1 2 1] /Index [5 1 10 1] /Size 11")
    document += b"6 0 obj\n%b\nendobj\nstartxref\n%d\n%%%%EOF\n" % (table, len(document))
    assert get_flags(document) == ["unopened"]


@pytest.mark.parametrize(
    ("language", "expected_flags"), [(b"javascript", ["pdf_javascript"]), (b"formcalc", [])]
)
def test_script_of_an_xfa_form(language, expected_flags):
    assert get_flags(build_form(language)) == expected_flags


def build_encrypted_document(password):
    writer = pypdf.PdfWriter()
    writer.add_blank_page(100, 100)
    stream = pypdf.generic.StreamObject()
    stream[pypdf.generic.NameObject("/First")] = pypdf.generic.NumberObject(5)
    stream.set_data(b"10 0 " + JAVASCRIPT)
    writer._add_object(stream)
    writer.encrypt(password, "owner", algorithm="AES-128")
    output = io.BytesIO()
    writer.write(output)
    return output.getvalue()


def test_object_stream_that_is_encrypted_with_an_empty_password():
    document = build_encrypted_document("")
    assert b"/JavaScript" not in document
    assert get_flags(document) == ["pdf_javascript"]


def test_object_stream_that_is_encrypted_with_a_password():
    document = build_encrypted_document("secret")
    assert get_flags(document, ["wrong"]) == []
    assert get_flags(document, ["wrong", "secret"]) == ["pdf_javascript"]


def test_overlapping_objects_are_unopened():
    assert get_flags(b"%PDF-1.4\n" + b"1 0 obj (" * 5000 + b"/JS ") == ["unopened"]


def test_damage_elsewhere_hides_no_action():
    generator = random.Random(0)
    document = build_document(LAUNCH, n5=build_object_stream(b"<< /A 1 >>"))
    start = document.index(LAUNCH) + len(LAUNCH)
    for _ in range(200):
        damaged = flip_bit(document, generator.randrange(start, len(document)))
        assert "pdf_launch" in get_flags(damaged[: generator.randrange(start, len(document))])
