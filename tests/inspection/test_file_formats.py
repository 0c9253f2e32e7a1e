"""The format of a file, by content and by name."""

import gzip
import re
from pathlib import Path

import pytest
from document_builders import MAIL_HEADER, build_pdf
from listing import PAYLOAD
from office_builders import build_package, build_shell_link
from wrappers import make_compound, make_doc, make_msg, make_msi, make_rar

from malsight.containers.registry import CONTAINER_FORMATS
from malsight.inspection import file_formats, identify_file_format

MEMBERS = {"a.txt": b"text"}
BUILDERS = {
    "exe": lambda: PAYLOAD,
    "elf": lambda: b"\x7fELF" + bytes(60),
    "lnk": build_shell_link,
    "pdf": lambda: build_pdf(b"null"),
    "rtf": lambda: b"{\\rtf1 a}",
    "doc": lambda: make_doc(MEMBERS),
    "xls": lambda: make_compound({"WORKBOOK": b"a"}),
    "msg": lambda: make_msg(MEMBERS),
    "msi": lambda: make_msi(MEMBERS),
    "ole2": lambda: make_doc(MEMBERS)[:600],
    "docx": lambda: build_package({}),
    "xlsx": lambda: build_package({}, "xl/workbook.xml"),
    "xlsb": lambda: build_package({}, "xl/workbook.bin"),
    "jar": lambda: build_package({}, "META-INF/MANIFEST.MF"),
    "zip": lambda: build_package({}, "lib/a.dll"),
    "rar": lambda: make_rar(MEMBERS),
    "gzip": lambda: gzip.compress(b"a"),
    "alzip": lambda: b"ALZ\1" + bytes(20),
    "eml": lambda: MAIL_HEADER + b"Content-Type: multipart/related; boundary=a\r\n\r\n",
    "mhtml": lambda: b"MIME-Version: 1.0\nContent-Type: multipart/related; boundary=a\n\n",
}


@pytest.mark.parametrize("file_format", BUILDERS)
def test_structure_overrides_the_name(file_format):
    assert identify_file_format(BUILDERS[file_format](), "a.js") == file_format


@pytest.mark.parametrize(
    ("data", "name", "file_format"),
    [
        (b"a = 1", "a.js", "javascript"),
        (b"a = 1", "a.VBS", "vbscript"),
        (b"a = 1", "a.ps1", "powershell"),
        (b"a = 1", "a.cmd", "batch"),
        (b"a = 1", "a.htm", "html"),
        (b"a = 1", "a.exe", "unknown"),
        (b"<html><p>", "a.hta", "hta"),
        (b"\r\n<!DOCTYPE HTML>", "part", "html"),
        (b"[InternetShortcut]\r\n", "part", "url"),
        (b'<!--%b--><svg xmlns="http://www.w3.org/2000/svg"/>' % (b"a" * 9000), "part", "svg"),
        ("<a/>".encode("utf-16"), "part", "xml"),
        (b"<3 is less", "part", "unknown"),
        (b'<?xml version="1.0" encoding="none"?><a/>', "part", "unknown"),
        (b"", "", "unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_formats(data, name, file_format):
    assert identify_file_format(data, name) == file_format


def test_every_container_has_one_word_as_its_format():
    for container in CONTAINER_FORMATS:
        file_format = file_formats._identify_container(container, b"", "")
        assert re.fullmatch(r"[a-z0-9_]{2,}", file_format), container.name


def test_documented_formats_include_every_named_one():
    page = (Path(__file__).parents[2] / "docs/formats-and-flags.md").read_text(encoding="utf-8")
    tables = [value for key, value in vars(file_formats).items() if key.startswith("_FORMATS_BY")]
    names = {name for table in tables for name in table.values()} | file_formats.OFFICE_FORMATS
    assert names - set(re.findall(r"`(\w+)`", page)) == set()
