import shutil
import subprocess

import pytest
from assemblies import build_assembly
from builders import LAUNCHERS
from programs import make_program

from malsight.parsers.pe.toolchains import Tool, identify_stub, identify_toolchain
from malsight.samples import Sample

WINRAR_MARKS = "Software\\WinRAR SFX\0RarHtmlClassName".encode("utf-16-le")


def list_tools(data):
    return [str(tool) for tool in identify_toolchain(Sample(data).metadata.pe)]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (make_program(), []),
        (make_program(imports=[("MSVBVM60.DLL", [100])]), ["Visual Basic 6"]),
        (make_program(data=b'Go build ID: "x"\0go1.21.4\0'), ["Go 1.21.4"]),
        (make_program(data=b"GCC: (GNU) 12.2.0\0"), ["MinGW 12.2.0"]),
        (build_assembly(), [".NET CLR 4.0"]),
        (build_assembly(types=["ConfusedByAttribute"]), ["Confuser", ".NET CLR 4.0"]),
    ],
    ids=["unknown", "Visual Basic", "Go", "MinGW", ".NET", "obfuscated"],
)
def test_compiler_and_obfuscator_are_named(data, expected):
    assert list_tools(data) == expected


def test_real_launcher_is_visual_cpp():
    (tool,) = list_tools(LAUNCHERS[0].read_bytes())
    assert tool.startswith("Visual C++ 20")


@pytest.mark.skipif(not shutil.which("makensis"), reason="needs makensis")
def test_real_installer_is_a_stub_with_a_version(tmp_path):
    (tmp_path / "setup.nsi").write_text("OutFile setup.exe\nSection\nSectionEnd\n")
    subprocess.run(["makensis", "setup.nsi"], cwd=tmp_path, check=True, capture_output=True)
    version = subprocess.check_output(["makensis", "-VERSION"], text=True).strip()
    stub = identify_stub(Sample((tmp_path / "setup.exe").read_bytes()).metadata.pe)
    assert stub == Tool("installer", "NSIS", version.removeprefix("v"))


def test_stub_needs_its_marks_in_its_own_data_and_a_plausible_size():
    code = b"\x90" * 100_000
    assert list_tools(make_program(code, WINRAR_MARKS)) == ["WinRAR"]
    assert list_tools(make_program(code * 10, WINRAR_MARKS)) == []
    assert list_tools(make_program(code, resources={10: [WINRAR_MARKS]})) == []
    assert list_tools(make_program(code) + WINRAR_MARKS) == []
