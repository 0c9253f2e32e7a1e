"""Builds Office documents and shortcuts with active content. None of it does anything."""

import io
import struct
import zipfile
import zlib

from wrappers import make_compound

RELATIONSHIP_TYPES = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
VBA_RELATIONSHIP = "http://schemas.microsoft.com/office/2006/relationships/vbaProject"
VBA_STREAMS = {"VBA/dir": b"\1", "VBA/_VBA_PROJECT": b"\xcc\x61", "PROJECT": b"ID="}


def build_relationships(relationship_type, target):
    return (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        f'<Relationship Id="r1" Type="{relationship_type}" Target="{target}"/></Relationships>'
    )


def build_package(parts, main_part="word/document.xml"):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as package:
        for name, data in {"[Content_Types].xml": "<Types/>", main_part: "<a/>", **parts}.items():
            package.writestr(name, data)
    return output.getvalue()


def build_macro_package():
    relationships = build_relationships(VBA_RELATIONSHIP, "a.bin")
    return build_package({"word/_rels/document.xml.rels": relationships})


def build_biff_record(record_type, data=b""):
    return struct.pack("<HH", record_type, len(data)) + data


def build_workbook_stream(sheet_type, substream_type, extra_records=b""):
    """Build a workbook with one sheet, whose type both the globals and its own BOF declare."""
    header = build_biff_record(0x809, struct.pack("<HH12x", 0x600, 5)) + extra_records
    end = build_biff_record(0x0A)
    sheet_offset = len(header) + 13 + len(end)
    sheet_entry = build_biff_record(0x85, struct.pack("<IxB3s", sheet_offset, sheet_type, b"\1\0A"))
    sheet = build_biff_record(0x809, struct.pack("<HH12x", 0x600, substream_type)) + end
    return header + sheet_entry + end + sheet


def build_word_document(template_path):
    strings = ["", template_path, "http://example.com/title"]
    table = b"\xff\xff\3\0\0\0"
    table += b"".join(struct.pack("<H", len(text)) + text.encode("utf-16-le") for text in strings)
    header = struct.pack("<H8xH398xII", 0xA5EC, 0x0200, 7, len(table))
    return make_compound({"WordDocument": header, "1Table": bytes(7) + table})


def build_presentation(object_streams):
    storage = make_compound(object_streams)
    compressed = zlib.compress(storage)
    header = struct.pack("<HHII", 0x10, 0x1011, 4 + len(compressed), len(storage))
    return make_compound({"PowerPoint Document": header + compressed})


def build_shell_link(id_list=None, relative_path=None, arguments=None, environment_path=None):
    """Build a `.lnk`. `id_list` is a path with a drive letter."""
    flags = 0x80
    body = b""
    if id_list:
        drive, *names = id_list.encode().split(b"\\")
        items = [(b"\x2f" + drive + b"\\").ljust(23, b"\0")]
        items += [b"\x32" + bytes(11) + name + bytes(2 - len(name) % 2) for name in names]
        encoded_items = b"".join(struct.pack("<H", len(item) + 2) + item for item in items)
        body += struct.pack("<H", len(encoded_items) + 2) + encoded_items + bytes(2)
        flags |= 1
    for flag, text in ((0x08, relative_path), (0x20, arguments)):
        if text:
            body += struct.pack("<H", len(text)) + text.encode("utf-16-le")
            flags |= flag
    if environment_path:
        body += struct.pack("<II260x520s", 0x314, 0xA0000001, environment_path.encode("utf-16-le"))
        flags |= 0x200
    class_id = bytes.fromhex("0114020000000000c000000000000046")
    return struct.pack("<I16sI52x", 76, class_id, flags) + body + bytes(4)
