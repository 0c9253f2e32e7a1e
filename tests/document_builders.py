"""Builds texts, mails and documents byte by byte, with options that no library writes."""

import base64
import struct
import tracemalloc
import zlib

from listing import get_errors, list_samples

from malsight.samples import Entry, Sample, SampleReader
from malsight.scanning.hash_lists import is_eicar

MAIL_HEADER = b"From: a@example.com\r\nTo: b@example.com\r\nMIME-Version: 1.0\r\n"


def build_eicar():
    """Return the EICAR test file. It is stored reversed, so that scanners ignore this module."""
    return rb"*H+H$!ELIF-TSET-SURIVITNA-DRADNATS-RACIE$}7)CC7)^P(45XZP\4[PA@%P!O5X"[::-1]


def contains_eicar(data):
    results = SampleReader().extract_entry(
        Entry("a", data=data), False, lambda file: is_eicar(file.sample)
    )
    return any(isinstance(result.sample, Sample) and is_eicar(result.sample) for result in results)


def assert_found(data, program):
    """Assert that a scan of `data` gives `program` exactly once, and no error."""
    results = list_samples(data)
    assert get_errors(results) == []
    assert list(results.values()).count(program) == 1


def measure_peak_memory(data):
    """Return the peak of the bytes that a scan of `data` allocates, and the results."""
    list_samples(data[:5000])  # imports the format's modules
    tracemalloc.start()
    try:
        results = list_samples(data)
        return tracemalloc.get_traced_memory()[1], results
    finally:
        tracemalloc.stop()


def split_chunks(data, size):
    return [data[offset : offset + size] for offset in range(0, len(data), size)]


def wrap_lines(text, width, separator=b"\n", prefix=b""):
    return separator.join(prefix + line for line in split_chunks(text, width))


def encode_segments(data, segment_size):
    return [base64.b64encode(segment) for segment in split_chunks(data, segment_size)]


def build_part(body, encoding=b"base64", fields=b"Content-Type: application/octet-stream\r\n"):
    return b"%bContent-Transfer-Encoding: %b\r\n\r\n%b" % (fields, encoding, body)


def build_multipart_body(parts, boundary=b"frontier"):
    sections = [b"--%b\r\n%b\r\n" % (boundary, part) for part in parts]
    return b"".join(sections) + b"--%b--\r\n" % boundary


def build_multipart_mail(parts, extra_fields=b"", boundary=b"frontier"):
    content_type = b'Content-Type: multipart/mixed;\r\n boundary="%b"\r\n\r\n' % boundary
    return MAIL_HEADER + extra_fields + content_type + build_multipart_body(parts, boundary)


def build_pdf_stream(data, entries=b"/Filter /FlateDecode", length=None):
    length = length or b"%d" % len(data)
    return b"<< %b /Length %b >>\nstream\n%b\nendstream" % (entries, length, data)


def build_pdf_attachment(data, entries=b""):
    return build_pdf_stream(
        zlib.compress(data), b"/Type /EmbeddedFile /Filter /FlateDecode " + entries
    )


def append_pdf_revision(document, objects, free_numbers=()):
    """Append `objects`, by their numbers, with a cross-reference section and a trailer."""
    table = b"xref\n0 1\n0000000000 65535 f \n"
    previous = b""
    if b"startxref" in document:
        previous = b"/Prev " + document.rpartition(b"startxref")[2].split()[0]
    for number, body in objects.items():
        state = b"f" if number in free_numbers else b"n"
        table += b"%d 1\n%010d 00000 %b \n" % (number, len(document), state)
        document += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    trailer = b"trailer\n<< /Size 9 /Root 1 0 R %b >>\n" % previous
    return document + table + trailer + b"startxref\n%d\n%%%%EOF\n" % len(document)


def build_pdf(stream, free_numbers=(), extra_objects=None, is_attached=True):
    """Build a PDF whose object 4 is `stream`, which is attached as x.exe if `is_attached`."""
    names = b"/Names << /EmbeddedFiles << /Names [(x.exe) 3 0 R] >> >>" if is_attached else b""
    objects = {
        1: b"<< /Type /Catalog /Pages 2 0 R %b >>" % names,
        2: b"<< /Type /Pages /Kids [] /Count 0 >>",
        3: b"<< /Type /Filespec /F (x.exe) /EF << /F 4 0 R >> >>" if is_attached else b"null",
        4: stream,
    }
    return append_pdf_revision(b"%PDF-1.7\n", objects | (extra_objects or {}), free_numbers)


def build_ole1_object(native_data):
    """Wrap `native_data`, which starts with its size, in the header of an embedded object."""
    return struct.pack("<III8s8x", 0x501, 2, 8, b"Package") + native_data


def build_active_mime(data, field_size=4):
    header = b"ActiveMime\0\0\1\xf0\4\0\0\0\xff\xff\xff\xff".ljust(30, b"\0")
    header += struct.pack("<H", field_size)
    return header.ljust(42 + field_size, b"\0") + struct.pack("<I", len(data)) + zlib.compress(data)


def build_signed_data(data, segment_size):
    """Build a CMS SignedData with indefinite lengths and no signer."""
    oid = bytes.fromhex("06092a864886f70d0107")
    header = b"\x30\x80%b\2\xa0\x80\x30\x80\2\1\1\x31\0\x30\x80%b\1\xa0\x80\x24\x80" % (oid, oid)
    segments = [b"\4\x82" + len(s).to_bytes(2) + s for s in split_chunks(data, segment_size)]
    return header + b"".join(segments) + bytes(6) + b"\x31\0" + bytes(6)
