"""The flags that follow from a name."""

import pytest
from listing import PAYLOAD
from office_builders import build_shell_link

from malsight.inspection import find_flags, identify_file_format


@pytest.mark.parametrize(
    ("name", "expected_flags"),
    [
        ("a.JS", ["script"]),
        ("a.vbs. .", ["script"]),
        ("a.bat (2)", ["script"]),
        (".cmd", ["script"]),
        ("a.hta::$DATA", ["script"]),
        ("jquery.min.js", ["script"]),
        ("a.url", ["shortcut"]),
        ("a.library-ms", ["shortcut"]),
        ("Invoice.pdf.vbs", ["script", "misleading_name"]),
        ("Invoice.PDF .lnk", ["shortcut", "misleading_name"]),
        ("Invoice\u2024pdf.exe", ["misleading_name"]),
        ("Invoice" + " " * 40 + ".scr", ["misleading_name"]),
        ("Invoice" + "\u2800" * 26 + ".exe", ["misleading_name"]),
        ("Invoice\u202efdp.exe", ["misleading_name"]),
        ("js", []),
        ("a.json", []),
        ("a.js.txt", []),
        ("a.docx.pdf", []),
        ("setup-1.2.3.exe", []),
        ("Aspose.Pdf.dll", []),
        ("\u202b\u05e9\u05dc\u05d5\u05dd\u202c.exe", []),
        ("a\u202e.txt", []),
        ("", []),
    ],
)
def test_name_flags(name, expected_flags):
    assert find_flags(b"", name, identify_file_format(b"", name)) == expected_flags


def test_program_with_the_name_of_a_script_is_a_script():
    assert find_flags(PAYLOAD, "a.hta", "exe") == ["script"]


def test_override_in_a_program_with_any_extension():
    assert find_flags(PAYLOAD, "a\u202efdp.bin", "exe") == ["misleading_name"]


def test_shell_link_is_a_shortcut_under_any_name():
    link = build_shell_link("C:\\a.exe")
    assert find_flags(link, "0x200", identify_file_format(link, "0x200")) == ["shortcut"]
