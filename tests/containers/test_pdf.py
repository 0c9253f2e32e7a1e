"""The streams of a PDF, whatever its cross-reference table says."""

import base64
import hashlib
import io
import zlib

import pypdf
import pytest
from builders import make_random_bytes
from document_builders import (
    append_pdf_revision,
    assert_found,
    build_pdf,
    build_pdf_attachment,
    build_pdf_stream,
    split_chunks,
)
from listing import HOST_PROGRAM, PAYLOAD, flip_bit, get_errors, list_samples
from programs import make_program
from wrappers import make_attached_pdf

from malsight.containers.budget import ExtractionBudget
from malsight.containers.container import ExtractionContext
from malsight.containers.pdf import PDF
from malsight.containers.source import MemorySource
from malsight.errors import ExcludedError

COMPRESSED = zlib.compress(PAYLOAD)
ATTACHED = build_pdf(build_pdf_attachment(PAYLOAD))


def build_flate_pdf(entries, data=COMPRESSED):
    return build_pdf(build_pdf_stream(data, b"/Filter /FlateDecode " + entries), is_attached=False)


def apply_sub_predictor(data, pixel_size):
    """Encode rows of 64 bytes with PNG's filter type 1."""
    rows = []
    for row in split_chunks(data, 64):
        differences = (a - b & 255 for a, b in zip(row, bytes(pixel_size) + row, strict=False))
        rows.append(b"\1" + bytes(differences))
    return zlib.compress(b"".join(rows))


DOCUMENTS = {
    "free entry": build_pdf(build_pdf_attachment(PAYLOAD), free_numbers=[4]),
    "early header": b"\n" * 500 + ATTACHED,
    "late header": b"\n" * 2000 + ATTACHED,
    "replaced": append_pdf_revision(ATTACHED, {4: build_pdf_attachment(HOST_PROGRAM)}),
    "first of two": ATTACHED + build_pdf(build_pdf_attachment(HOST_PROGRAM)),
    "second of two": build_pdf(build_pdf_attachment(HOST_PROGRAM)) + ATTACHED,
    "encrypted, first of two": make_attached_pdf({"x": PAYLOAD}, "")
    + make_attached_pdf({"g": HOST_PROGRAM}),
    "encrypted, second of two": make_attached_pdf({"g": HOST_PROGRAM})
    + make_attached_pdf({"x": PAYLOAD}, ""),
    "image": build_flate_pdf(b"/Subtype /Image"),
    "font": build_flate_pdf(b"/Length1 %d" % len(PAYLOAD)),
    "predictor, 4 bytes": build_flate_pdf(
        b"/DecodeParms << /Predictor 15 /Colors 4 /Columns 16 >>", apply_sub_predictor(PAYLOAD, 4)
    ),
    "predictor, 8 bytes": build_flate_pdf(
        b"/DecodeParms << /Predictor 15 /Colors 8 /Columns 8 >>", apply_sub_predictor(PAYLOAD, 8)
    ),
    "no checksum in content": build_flate_pdf(b"", COMPRESSED[:-4]),
    "filter chain": build_pdf(
        build_pdf_stream(base64.a85encode(COMPRESSED) + b"~>", b"/Filter [/A85 /Fl#61teDecode]")
    ),
    "indirect values": build_pdf(
        build_pdf_stream(COMPRESSED, b"/Filter 5 0 R", b"6 0 R"),
        extra_objects={5: b"/FlateDecode", 6: b"%d" % len(COMPRESSED)},
    ),
    "uncompressed PDF in a PDF": build_pdf(
        build_pdf_stream(ATTACHED, b"", b"5 0 R"), extra_objects={5: b"%d" % len(ATTACHED)}
    ),
    "wrong length": build_pdf(build_pdf_stream(COMPRESSED, length=b"7")),
    "no cross-reference table": ATTACHED.partition(b"xref")[0],
    "after a program": HOST_PROGRAM + ATTACHED,
    "after a program and padding": HOST_PROGRAM + bytes(16) + ATTACHED + make_random_bytes(0),
    "in a resource": make_program(resources={10: [ATTACHED]}),
}


@pytest.mark.parametrize("case", DOCUMENTS)
def test_program_in_a_stream_is_found(case):
    assert_found(DOCUMENTS[case], PAYLOAD)


def test_embedded_document_ends_at_its_trailer():
    assert (
        list_samples(HOST_PROGRAM + ATTACHED + make_random_bytes(0))[f"a!0x{len(HOST_PROGRAM):X}"]
        == ATTACHED
    )


DAMAGED_STREAMS = {
    "flipped data": build_pdf_stream(flip_bit(COMPRESSED, 900)),
    "flipped checksum": build_pdf_stream(flip_bit(COMPRESSED, len(COMPRESSED) - 1)),
    "truncated data": build_pdf_stream(COMPRESSED[:-50]),
    "wrong size": build_pdf_attachment(PAYLOAD, b"/Params << /Size 99 >>"),
    "wrong MD5": build_pdf_attachment(PAYLOAD, b"/Params << /CheckSum <%b> >>" % (b"ab" * 16)),
}


@pytest.mark.parametrize("case", DAMAGED_STREAMS)
def test_damaged_attachment_is_an_error(case):
    assert list_samples(build_pdf(DAMAGED_STREAMS[case]))["a!x.exe"].startswith("error")


def test_attachment_matches_its_declared_size_and_checksum():
    checksum = hashlib.md5(PAYLOAD).hexdigest().encode()
    parameters = b"/Params << /Size %d /CheckSum <%b> >>" % (len(PAYLOAD), checksum)
    assert_found(build_pdf(build_pdf_attachment(PAYLOAD, parameters)), PAYLOAD)


def test_truncated_document_is_an_error():
    (reason,) = get_errors(list_samples(ATTACHED[: ATTACHED.find(b"endstream") - 50]))
    assert "truncated" in reason


def test_content_stream_past_its_limit_is_an_error():
    document = build_flate_pdf(b"", zlib.compress(bytes(64 << 20) + PAYLOAD, 1))
    (reason,) = get_errors(list_samples(document))
    assert "limit of 67,108,864 bytes" in reason


def test_unknown_filter_is_unopened():
    (reason,) = get_errors(list_samples(build_pdf(build_pdf_stream(COMPRESSED, b"/Filter /Other"))))
    assert reason.startswith("unopened")


def test_each_stream_is_announced_unless_it_is_excluded():
    document = build_pdf(
        build_pdf_attachment(PAYLOAD), extra_objects={5: build_pdf_attachment(HOST_PROGRAM)}
    )
    started_names = []
    context = ExtractionContext("a", ExtractionBudget(1 << 20), [])
    context.find_exclusions = lambda name: ["*.exe"] if name.endswith(".exe") else []
    context.on_member_start = started_names.append
    excluded, included = PDF.extract_members(MemorySource(document), context)
    assert isinstance(excluded.content, ExcludedError)
    assert included.content == HOST_PROGRAM
    assert started_names == ["object 5"]


def test_templates_in_a_program_are_no_document():
    templates = b"%PDF-1.4\n1 0 obj\n<< /Length %d >>\nstream\n\0endstream\0startxref\n%d\n%%EOF\n"
    assert list(list_samples(make_program(data=templates))) == ["a"]


def test_metadata_of_an_encrypted_document_is_decrypted():
    writer = pypdf.PdfWriter()
    writer.add_blank_page(100, 100)
    stream = pypdf.generic.StreamObject()
    stream[pypdf.generic.NameObject("/Type")] = pypdf.generic.NameObject("/Metadata")
    stream.set_data(PAYLOAD)
    writer._add_object(stream)
    writer.encrypt("", "owner", algorithm="AES-128")
    output = io.BytesIO()
    writer.write(output)
    assert_found(output.getvalue(), PAYLOAD)
