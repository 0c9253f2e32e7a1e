"""Recognizes the compiler of a PE."""

import re

from malsight.parsers.pe.dotnet import Assembly
from malsight.parsers.pe.file_metadata import PEFileMetadata
from malsight.parsers.pe.toolchains.tool import Tool, contains_text, search_version

_VISUAL_BASIC_VERSIONS = {b"msvbvm50.dll": "5", b"msvbvm60.dll": "6"}
_BORLAND_LINKER_VERSION = (2, 25)
# Each release of Visual C++ by the lowest version of its linker, the newest first.
_VISUAL_CPP_RELEASES = {
    (14, 50): "2026", (14, 30): "2022", (14, 20): "2019", (14, 10): "2017", (14, 0): "2015",
    (12, 0): "2013", (11, 0): "2012", (10, 0): "2010", (9, 0): "2008", (8, 0): "2005",
    (7, 10): "2003", (7, 0): "2002", (6, 0): "6", (5, 0): "5",
}  # fmt: skip
_MASM32_LINKER_VERSION = (5, 12)
# Each compiler's marks, any of which is enough, and the pattern of its version.
_RUNTIME_MARKS = {
    "Go": (("Go build ID:", "runtime.goexit"), rb"go(1\.\d{1,2}(?:\.\d{1,2})?)"),
    "Rust": (("/rustc/", "RUST_BACKTRACE"), b""),
    "Free Pascal": (("TObject\0FPC", "FPC 2.", "FPC 3."), rb"FPC (\d\.\d\.\d)"),
    "Borland C++": (("fb:C++HOOK", "Borland C++ - Copyright"), b""),
    "Nim": (("fatal.nim",), b""),
}
_GCC_VERSION = rb"GCC: \([^()\0]{1,80}\) (\d+(?:\.\d+){0,2})"


def identify_compiler(pe: PEFileMetadata) -> Tool | None:
    """Recognize a compiler by its runtime library or, failing that, by its linker.

    Args:
        pe: The file's metadata.

    Returns:
        The compiler, or None if the file has no known mark.
    """
    if pe.assembly:
        return Tool("compiler", ".NET", _read_runtime_version(pe, pe.assembly))
    for library in pe.imports:
        if version := _VISUAL_BASIC_VERSIONS.get(library.lower()):
            return Tool("compiler", "Visual Basic", version)
    for name, (marks, version_pattern) in _RUNTIME_MARKS.items():
        if any(contains_text(pe, mark) for mark in marks):
            version = search_version(pe, version_pattern) if version_pattern else None
            return Tool("compiler", name, version)
    return _identify_by_linker(pe)


def _identify_by_linker(pe: PEFileMetadata) -> Tool | None:
    linker_version = pe.fields["major_linker_version"], pe.fields["minor_linker_version"]
    if pe.rich_values:
        if linker_version == _MASM32_LINKER_VERSION and len(pe.rich_values) <= 8:
            return Tool("compiler", "MASM")
        releases = (name for first, name in _VISUAL_CPP_RELEASES.items() if linker_version >= first)
        return Tool("compiler", "Visual C++", next(releases, None))
    gcc_version = search_version(pe, _GCC_VERSION)
    if gcc_version or any(contains_text(pe, mark) for mark in ("Mingw", "libgcc_s", "mingw32/")):
        return Tool("compiler", "MinGW", gcc_version)
    # GNU ld 2.25 has the same version, but its sections have other names.
    section_names = {section.name for section in pe.sections}
    if linker_version == _BORLAND_LINKER_VERSION and section_names & {"code", ".itext"}:
        return Tool("compiler", "Delphi")
    return None


def _read_runtime_version(pe: PEFileMetadata, assembly: Assembly) -> str | None:
    root = pe.address_space.read(assembly.root_span.start, len(assembly.root_span))
    match = re.match(rb"v(\d+\.\d+)", root[16:])
    return f"CLR {match[1].decode()}" if match else None
