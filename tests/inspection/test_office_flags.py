"""Macros and remote templates in each of Office's formats."""

import base64
import random

import pytest
from document_builders import build_active_mime, build_multipart_body, build_part
from listing import flip_bit, get_errors, list_samples
from office_builders import (
    RELATIONSHIP_TYPES,
    VBA_RELATIONSHIP,
    VBA_STREAMS,
    build_biff_record,
    build_macro_package,
    build_package,
    build_presentation,
    build_relationships,
    build_word_document,
    build_workbook_stream,
)
from wrappers import make_compound

from malsight.inspection import find_flags, identify_file_format, storage

URL = "https://example.com/a.dotm"
MACRO_RELATIONSHIPS = build_relationships(VBA_RELATIONSHIP, "a.bin")
FILEPASS = build_biff_record(0x2F, bytes(6))
URL_MONIKER = bytes.fromhex("e0c9ea79f9bace118c8200aa004ba90b")


def get_flags(data):
    return find_flags(data, "a", identify_file_format(data, "a"))


def build_workbook(*arguments):
    return make_compound({"Workbook": build_workbook_stream(*arguments)})


def build_linking_package(relationship, target=URL):
    relationships = build_relationships(RELATIONSHIP_TYPES + relationship, target)
    return build_package({"word/_rels/settings.xml.rels": relationships})


def encode_storage(streams):
    return base64.encodebytes(build_active_mime(make_compound(streams)))


def build_word_xml(body):
    namespace = b"http://schemas.microsoft.com/office/word/2003/wordml"
    return b'<?xml version="1.0"?><x:wordDocument xmlns:x="%b">%b</x:wordDocument>' % (
        namespace,
        body,
    )


def build_web_archive(streams):
    header = b"MIME-Version: 1.0\r\nContent-Type: multipart/related; boundary=frontier\r\n\r\n"
    return header + build_multipart_body([build_part(encode_storage(streams))])


MACRO_DOCUMENTS = {
    "doc": lambda: make_compound({"WordDocument": b"a", "Macros/vba/DIR": b"a"}),
    "project": lambda: make_compound(VBA_STREAMS),
    "macro sheet": lambda: build_workbook(1, 0x40),
    "macro sheet listed as a worksheet": lambda: build_workbook(0, 0x40),
    "encrypted macro sheet": lambda: build_workbook(0x77, 0x40, FILEPASS),
    "Excel 4 file": lambda: build_biff_record(0x409, b"\0\0\x40\0\0\0"),
    "SYLK": lambda: b"ID;P\r\nO;E\r\nE\r\n",
    "ppt": lambda: build_presentation(VBA_STREAMS),
    "docm": build_macro_package,
    "UTF-16": lambda: build_package({"_rels/.rels": MACRO_RELATIONSHIPS.encode("utf-16")}),
    "character reference": lambda: build_package(
        {"_rels/A.RELS": MACRO_RELATIONSHIPS.replace("vbaP", "vba&#80;")}
    ),
    "unusual directory": lambda: build_package({"x/_rels/a.rels": MACRO_RELATIONSHIPS}, "x/a"),
    "xlsb macro sheet": lambda: build_package(
        {
            "[Content_Types].xml": (
                '<Types><Override ContentType="application/vnd.ms-excel.macrosheet"/></Types>'
            )
        },
        "xl/workbook.bin",
    ),
    "ActiveMime": lambda: build_active_mime(make_compound(VBA_STREAMS)),
    "MHTML": lambda: build_web_archive(VBA_STREAMS),
    "Word 2003 XML": lambda: build_word_xml(
        b"<x:binData>%b</x:binData>" % encode_storage(VBA_STREAMS)
    ),
    "flat package": lambda: (
        f'<package xmlns="http://schemas.microsoft.com/office/2006/xmlPackage">'
        f"{MACRO_RELATIONSHIPS}</package>"
    ).encode(),
}
REMOTE_DOCUMENTS = {
    "docx": lambda: build_linking_package("attachedTemplate"),
    "object": lambda: build_linking_package("oleObject"),
    "frame": lambda: build_linking_package("frame"),
    "doc": lambda: build_word_document(URL),
    "linked object": lambda: make_compound({"MBD1/\1Ole": b"\1\0\0\2\1\0\0\0" + URL_MONIKER}),
    "Word 2003 XML": lambda: build_word_xml(b'<x:attachedTemplate x:val="%b"/>' % URL.encode()),
    "RTF": lambda: b"{\\rtf1{\\*\\template %b}}" % URL.encode(),
    "RTF escapes": lambda: b"{\\rt{\\*\\template \\u-65432?\\'74{\\*\\a b}t\r\np://example.com}}",
    "RTF without fallback": lambda: b"{\\rt\\uc0{\\*\\template \\u104 \\u116 tp://example.com}}",
    "RTF nested": lambda: rb"{\rtf1\template a{\*\template http://example.com}}",
    "RTF UNC path": lambda: rb"{\rtf1{\*\template \\\\example.com\\a}}",
}
PLAIN_DOCUMENTS = {
    "worksheet": lambda: build_workbook(0, 0x10),
    "encrypted worksheet": lambda: build_workbook(1, 0x10, FILEPASS),
    "words in a doc": lambda: make_compound({"WordDocument": b"Attribute VB_Name VBA/dir"}),
    "words in a docx": lambda: build_package({"word/vbaProject.bin": MACRO_RELATIONSHIPS}),
    "zip of relationships": lambda: build_macro_package().replace(b"[Content_", b"[Comment_"),
    "object in a ppt": lambda: build_presentation({"Macros/VBA/dir": b"a"}),
    "MHTML": lambda: build_web_archive({"a": b"a"}),
    "SYLK": lambda: b"ID;P\r\nO;L;D\r\nC;X1;E1+1\r\nE\r\n",
    "hyperlink": lambda: build_linking_package("hyperlink"),
    "local template": lambda: build_word_document("C:\\Templates\\a.dot"),
    "embedded object": lambda: make_compound({"\1Ole": b"\1\0\0\2\0\0\0\0" + URL_MONIKER}),
    "RTF text": lambda: rb"{\rtf1 \\template http://example.com}",
    "RTF binary data": lambda: rb"{\rtf1 \bin28 \template http://example.com}",
    "RTF local template": lambda: rb"{\rtf1{\*\template C:\\a.dot}http://example.com}",
}


@pytest.mark.parametrize("case", MACRO_DOCUMENTS)
def test_macro(case):
    assert get_flags(MACRO_DOCUMENTS[case]()) == ["macro"]


@pytest.mark.parametrize("case", REMOTE_DOCUMENTS)
def test_remote_template(case):
    assert get_flags(REMOTE_DOCUMENTS[case]()) == ["remote_template"]


@pytest.mark.parametrize("case", PLAIN_DOCUMENTS)
def test_plain_document_has_no_flag(case):
    assert get_flags(PLAIN_DOCUMENTS[case]()) == []


@pytest.mark.parametrize(
    "target",
    [
        " HTTP:\\\\example.com",
        "mhtml:http://example.com/a!x-usc:b",
        "ms-word:/a",
        "\\\\example.com@SSL\\a",
        "\\\\?\\UNC\\example.com\\a",
        "file://example.com/a",
        "file:///\\\\example.com\\a",
    ],
)
def test_remote_target(target):
    assert get_flags(build_linking_package("oleObject", target)) == ["remote_template"]


@pytest.mark.parametrize(
    "target",
    [
        "Normal.dotm",
        "../embeddings/a.bin",
        "/word/a.bin",
        "file:///C:\\a.dotm",
        "file://C:/a.dotm",
        "file:///Users/a/b.dotm",
        "file://localhost/Users/a",
        "Macintosh%20HD:Users:a",
        "\\\\?\\C:\\a",
    ],
)
def test_local_target(target):
    assert get_flags(build_linking_package("attachedTemplate", target)) == []


def test_malformed_manifest_is_unopened_and_hides_no_other():
    package = build_package({"_rels/a.rels": "<a><b></a>", "_rels/b.rels": MACRO_RELATIONSHIPS})
    assert get_flags(package) == ["macro", "unopened"]


def test_manifest_past_the_size_limit_is_unopened(monkeypatch):
    monkeypatch.setattr(storage, "MAX_PART_SIZE", 100)
    assert get_flags(build_macro_package()) == ["unopened"]


def test_entity_expansion_is_unopened():
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    manifest = f'<!DOCTYPE a [<!ENTITY e0 "{"a" * 999}">{entities}]><a b="&e10;"/>'
    assert get_flags(build_package({"_rels/.rels": manifest})) == ["unopened"]


@pytest.mark.parametrize("case", ["docm", "ActiveMime"])
def test_damage_to_compressed_data_keeps_the_flag_or_is_reported(case):
    generator = random.Random(0)
    document = MACRO_DOCUMENTS[case]()
    start = document.find(b".rels") + 5 if case == "docm" else 60
    for _ in range(40):
        damaged = flip_bit(document, start + generator.randrange(100), generator.randrange(8))
        assert get_flags(damaged) or get_errors(list_samples(damaged))


@pytest.mark.parametrize("case", MACRO_DOCUMENTS)
def test_damage_raises_no_error_and_adds_no_other_flag(case):
    generator = random.Random(0)
    document = MACRO_DOCUMENTS[case]()
    for _ in range(60):
        damaged = flip_bit(document, generator.randrange(len(document)), generator.randrange(8))
        assert set(get_flags(damaged)) <= {"macro", "unopened"}
        assert set(get_flags(document[: generator.randrange(len(document))])) <= {
            "macro",
            "unopened",
        }
