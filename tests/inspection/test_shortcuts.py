"""The targets of shell links and Internet shortcuts."""

import random
import struct

import pytest
from office_builders import build_shell_link

from malsight.inspection.shortcuts import read_shortcut_target

PROGRAM_PATH = "C:\\Windows\\notepad.exe"


@pytest.mark.parametrize("field", ["id_list", "relative_path", "environment_path"])
def test_target_and_arguments(field):
    link = build_shell_link(arguments="/p été.txt", **{field: PROGRAM_PATH})
    assert read_shortcut_target(link, "lnk") == PROGRAM_PATH + " /p été.txt"


def test_unicode_link_info():
    path = "C:\\日本\\a.exe".encode("utf-16-le") + bytes(2)
    body = struct.pack("<4I", 17, 3, 0, 16) + b"\0" + b"C:\\??\\a.exe\0" + b"\0" + path + bytes(2)
    info = struct.pack("<9I", 36 + len(body), 36, 1, 36, 53, 0, 65, 66, 66 + len(path)) + body
    header = build_shell_link()[:20] + struct.pack("<I52x", 0x82)
    assert read_shortcut_target(header + info + bytes(4), "lnk") == "C:\\日本\\a.exe"


def test_fields_that_name_different_files_are_all_shown():
    link = build_shell_link(PROGRAM_PATH, "..\\notepad.exe", environment_path="%TEMP%\\a.pdf")
    assert read_shortcut_target(link, "lnk") == f"%TEMP%\\a.pdf or {PROGRAM_PATH}"


def test_padding_does_not_hide_the_arguments():
    link = build_shell_link(PROGRAM_PATH, arguments=" \n" * 2000 + "a.txt")
    assert read_shortcut_target(link, "lnk") == PROGRAM_PATH + " a.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_internet_shortcut(encoding):
    text = "[Other]\r\nURL=a\r\n[internetshortcut]\r\njunk\r\n url = https://example.com/?é=1\r\n"
    assert read_shortcut_target(text.encode(encoding), "url") == "https://example.com/?é=1"


@pytest.mark.parametrize("file_format", ["lnk", "url", "pdf"])
def test_empty_file_has_no_target(file_format):
    assert read_shortcut_target(b"", file_format) is None


@pytest.mark.filterwarnings("error")
def test_damage_after_the_id_list_keeps_the_target():
    generator = random.Random(0)
    link = build_shell_link(PROGRAM_PATH, "a.exe", "/p", "%TEMP%\\a.exe")
    start = len(build_shell_link(PROGRAM_PATH)) - 4
    for _ in range(200):
        damaged = bytearray(link[: generator.randrange(start + 1, len(link))])
        damaged[generator.randrange(start, len(damaged))] = generator.randrange(256)
        assert PROGRAM_PATH in read_shortcut_target(bytes(damaged), "lnk")
