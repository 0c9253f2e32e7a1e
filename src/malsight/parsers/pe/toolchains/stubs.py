"""Recognizes stock stubs: programs that are the same for every payload that they carry."""

import re
from typing import NamedTuple

from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.toolchains.tool import (
    Tool,
    ToolRole,
    contains_text,
    list_code_and_data_spans,
    search_version,
)

_KIB = 1024


class _StubRule(NamedTuple):
    """The marks of one stub.

    Attributes:
        size_range: The plausible size of its code and data, in KiB. A larger program with the
            same marks carries the stub, or imitates it.
        texts: Groups of strings in its code or data. One string of each group must occur.
        section: The name of a section that it must have.
        version_pattern: Finds its version in the manifest, the code or the data.
    """

    role: ToolRole
    name: str
    size_range: range
    texts: tuple[tuple[str, ...], ...] = ()
    section: str = ""
    version_pattern: bytes = b""


_RULES = (
    _StubRule(
        "installer", "NSIS", range(16, 160),
        (("NSIS Error", "nsis.sf.net"), ("~nsu", "/NCRC", "verifying installer")),
        version_pattern=rb"Nullsoft Install System v?([\w.+-]{1,40})",
    ),
    _StubRule(
        "installer", "Inno Setup", range(32, 6144),
        (("Inno Setup Setup Data", "Inno Setup Messages"),),
        version_pattern=rb"Inno Setup Setup Data \(([\d.]{1,16})\)",
    ),
    _StubRule("installer", "WiX Burn", range(128, 2048), section=".wixburn"),
    _StubRule(
        "installer", "Python distutils", range(32, 320),
        (("Setup program invalid or damaged",), ("bdist_wininst", "-wininst.log")),
    ),
    _StubRule("installer", "Smart Install Maker", range(96, 320), (("Smart Install Maker",),)),
    _StubRule("installer", "Squirrel", range(64, 400), (("SquirrelTemp",), ("Update.exe",))),
    _StubRule(
        "self-extractor", "WinRAR", range(48, 512),
        (("WinRAR SFX", "RarSFX", "WINRAR.SFX"), ("RarHtmlClassName", "STARTDLG")),
    ),
    _StubRule(
        "self-extractor", "7-Zip", range(24, 400),
        ((";!@Install@!UTF-8!", "7-Zip self-extracting archive", "7-Zip SFX"),),
    ),
    _StubRule("self-extractor", "WinZip", range(16, 256), (("WinZip Self-Extractor",),)),
    _StubRule(
        "self-extractor", "IExpress", range(24, 96), (("wextract_cleanup",), ("IXP%03d.TMP",))
    ),
    _StubRule(
        "interpreter", "AutoIt", range(256, 1400),
        ((">>>AUTOIT SCRIPT<<<", ">AUTOIT SCRIPT<", ">AUTOIT UNICODE SCRIPT<"), ("AutoIt v3",)),
    ),
    _StubRule(
        "interpreter", "AutoHotkey", range(256, 1600),
        ((">AUTOHOTKEY SCRIPT<", ">AHK WITH ICON<"), ("AutoHotkeyGUI",)),
    ),
    _StubRule(
        "interpreter", "PyInstaller", range(24, 512),
        (("_MEIPASS",), ("Py_SetProgramName", "PyMarshal_ReadObjectFromString", "Py_Finalize")),
    ),
    _StubRule("interpreter", "py2exe", range(8, 128), (("PYTHONSCRIPT",), ("py2exe",))),
)  # fmt: skip


def identify_stub(pe: PEFileMetadata) -> Tool | None:
    """Recognize an installer's stub, a self-extractor or a script's interpreter.

    Args:
        pe: The file's metadata. A packed stub is recognized only once it is unpacked.

    Returns:
        The tool, or None if the file is none of them.
    """
    if pe.headers.is_dll or pe.assembly:
        return None
    size = sum(map(len, list_code_and_data_spans(pe))) // _KIB
    for rule in _RULES:
        if size in rule.size_range and _matches_rule(pe, rule):
            return Tool(rule.role, rule.name, _find_version(pe, rule.version_pattern))
    return None


def _matches_rule(pe: PEFileMetadata, rule: _StubRule) -> bool:
    if rule.section and all(section.name != rule.section for section in pe.sections):
        return False
    return all(any(contains_text(pe, text) for text in group) for group in rule.texts)


def _find_version(pe: PEFileMetadata, pattern: bytes) -> str | None:
    if not pattern:
        return None
    span = pe.manifest_span
    if match := re.search(pattern, pe.address_space.read(span.start, len(span))):
        return match[1].decode()
    return search_version(pe, pattern)
