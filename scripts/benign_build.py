"""Builds small installers with NSIS: one for each target, compressor and user interface."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benign_fetch import run_tool

INSTALLER_SOURCE = "nsis"

_TARGETS = ("x86-ansi", "x86-unicode", "amd64-unicode")
_COMPRESSORS = ("zlib", "bzip2", "/SOLID lzma")
_USER_INTERFACES = (
    "SilentInstall silent\nRequestExecutionLevel user",
    "Page directory\nPage instfiles\nRequestExecutionLevel admin",
    "!include MUI2.nsh\n!insertmacro MUI_PAGE_WELCOME\n!insertmacro MUI_PAGE_INSTFILES\n"
    "!insertmacro MUI_LANGUAGE English\n"
    "VIProductVersion 1.0.0.0\nVIAddVersionKey ProductName Notes",
)
_SCRIPT_TEMPLATE = """Target {target}
SetCompressor {compressor}
Name Notes
OutFile setup.exe
InstallDir $DESKTOP\\Notes
{user_interface}
Section
SetOutPath $INSTDIR
File setup.nsi
SectionEnd
"""


def build_installers() -> Iterator[bytes]:
    """Build installers that each install only their own script.

    Yields:
        Each installer's bytes.

    Raises:
        UnavailableError: `makensis` is missing or failed.
    """
    variants = itertools.product(_TARGETS, _COMPRESSORS, _USER_INTERFACES)
    for target, compressor, user_interface in variants:
        script = _SCRIPT_TEMPLATE.format(
            target=target, compressor=compressor, user_interface=user_interface
        )
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "setup.nsi").write_text(script)
            run_tool("makensis", "setup.nsi", cwd=Path(directory), SOURCE_DATE_EPOCH="1000000000")
            yield Path(directory, "setup.exe").read_bytes()
