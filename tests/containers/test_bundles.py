"""PyInstaller programs, .NET bundles, asar archives and AutoIt scripts give their files."""

import gzip
import marshal
import random
import struct
from functools import partial

import pytest
from builders import create_file, make_random_bytes, make_zip
from bundle_builders import (
    AUTOIT_MAGIC,
    PYC_HEADER,
    build_asar,
    make_asar,
    make_autoit,
    make_autoit_script,
    make_dotnet_bundle,
    make_dotnet_host,
    make_pyinstaller,
    make_pyz,
)
from listing import (
    HOST_PROGRAM,
    PAYLOAD,
    PROGRAMS_BY_NAME,
    flip_bit,
    get_errors,
    list_members,
    list_samples,
)
from programs import make_program
from wrappers import encode_yenc

from malsight.containers import budget
from malsight.containers.container import ExtractionContext
from malsight.containers.members import extract_members
from malsight.containers.registry import detect_container
from malsight.containers.source import MemorySource

CODE = marshal.dumps(compile("print('hello')", "main.py", "exec"))
BUILDERS = {
    "PyInstaller": make_pyinstaller,
    "PyInstaller, stored": partial(make_pyinstaller, level=None),
    "PyInstaller 2.0": partial(make_pyinstaller, library=None),
    ".NET Core 3": partial(make_dotnet_bundle, version=1),
    ".NET 5": partial(make_dotnet_bundle, version=2),
    ".NET 6": make_dotnet_bundle,
    ".NET 6, compressed": partial(make_dotnet_bundle, is_compressed=True),
    "asar": make_asar,
    "asar, no integrity": partial(make_asar, has_integrity=False),
    "AutoIt EA05": partial(make_autoit, version="EA05"),
    "AutoIt EA06": make_autoit,
    "AutoIt, stored": partial(make_autoit, is_compressed=False),
    "AutoIt, a3x": make_autoit_script,
    "yEnc": encode_yenc,
}


def create_random_content(rng):
    pieces = [rng.randbytes(rng.randrange(40)) * rng.choice([1, 2, 30]) for _ in range(5)]
    return b"".join(rng.choices(pieces, k=rng.randrange(6)))


@pytest.mark.parametrize("format_name", BUILDERS)
def test_random_files_are_extracted_exactly(format_name):
    rng = random.Random(format_name)
    for _ in range(15):
        directory = rng.choice(["", "lib/", "é/" * 60])
        count = rng.randrange(1, 5)
        files = {f"{directory}{index}.bin": create_random_content(rng) for index in range(count)}
        assert list_members(BUILDERS[format_name](files)) == files


@pytest.mark.parametrize("format_name", BUILDERS)
def test_member_path_is_accepted_by_commands(format_name, cli, tmp_path):
    path = create_file(tmp_path / "a", BUILDERS[format_name](PROGRAMS_BY_NAME))
    assert cli("scan", f"{path}!x.exe").code in (0, 1)
    assert cli("scan", f"{path}!absent.exe").code == 2


@pytest.mark.parametrize("format_name", BUILDERS)
def test_size_limit_applies_to_members(format_name):
    source = MemorySource(BUILDERS[format_name]({"large": bytes(5000)}))
    context = ExtractionContext("a", budget.ExtractionBudget(4000), [])
    member = next(extract_members(source, detect_container(source), None, context))
    assert "4,000" in str(member.content)


@pytest.mark.parametrize("format_name", BUILDERS)
def test_member_limit_applies(format_name, monkeypatch):
    monkeypatch.setattr(budget, "MAX_MEMBERS", 3)
    results = list_samples(BUILDERS[format_name](dict.fromkeys("abcdef", b"text")))
    assert "error: more members than the limit of 3" in get_errors(results)


@pytest.mark.parametrize(
    "format_name", ["PyInstaller", "asar", "AutoIt EA05", "AutoIt EA06", "AutoIt, stored", "yEnc"]
)
def test_checksum_is_verified_and_damage_hides_no_other_member(format_name):
    data = BUILDERS[format_name]({"a.bin": make_random_bytes(0, 9000), "x.exe": PAYLOAD})
    results = list_samples(flip_bit(data, 6000))
    assert results["a!a.bin"].startswith("error: damaged")
    assert results["a!x.exe"] == PAYLOAD


@pytest.mark.parametrize(
    "data",
    [
        make_dotnet_host(),
        make_dotnet_host(0x1122334455667788),
        make_program(data=AUTOIT_MAGIC + b"AU3!EA06" + make_random_bytes(0)),
        make_program(data=b"_MEIPASS\0MEI\x0c\x0b\x0a\x0b\x0e" + bytes(99)),
        b"\4\0\0\0" + make_random_bytes(0),
        b"PYZ\0" + make_random_bytes(0),
    ],
    ids=["apphost", ".NET constant", "AutoIt", "PyInstaller", "asar", "PYZ"],
)
def test_magic_without_a_valid_header_is_no_member(data):
    assert list_samples(data) == {"a": data}


@pytest.mark.parametrize("build", [make_pyinstaller, make_dotnet_bundle])
def test_truncated_program_is_an_error(build):
    (reason,) = get_errors(list_samples(build({"a.bin": make_random_bytes(0, 5000)})[:-2000]))
    assert "truncated" in reason


def test_pyinstaller_code_becomes_pyc_files():
    pyz = make_pyz({"json": (1, CODE), "json.decoder": (0, CODE)})
    type_codes = {"main": b"s", "PYZ.pyz": b"z", "pyi-option": b"o"}
    program = make_pyinstaller({"main": CODE, "PYZ.pyz": pyz, "pyi-option": b""}, 9, type_codes)
    assert list_members(program) == {"main.pyc": PYC_HEADER + CODE, "PYZ.pyz": pyz}


@pytest.mark.parametrize("table_type", [list, dict])
@pytest.mark.parametrize("marshal_version", range(marshal.version + 1))
def test_pyz_table_of_each_marshal_version_is_parsed(marshal_version, table_type):
    entries = {"json": (1, CODE), "json.é": (0, CODE), "a.txt": (2, b"text")}
    assert list_members(make_pyz(entries, marshal_version, table_type)) == {
        "json/__init__.pyc": PYC_HEADER + CODE,
        "json/é.pyc": PYC_HEADER + CODE,
        "a.txt": b"text",
    }


def test_encrypted_pyz_is_unopened():
    (reason,) = get_errors(list_samples(flip_bit(flip_bit(make_pyz({"a": (0, CODE)}), 12), 17)))
    assert reason.startswith("unopened")


def test_signatures_within_pyinstaller_members_are_not_carved():
    """Deflate stores incompressible data verbatim, in blocks whose headers interrupt it."""
    archive = make_zip({"x.exe": PAYLOAD, "noise": make_random_bytes(0, 150_000)})
    results = list_samples(make_pyinstaller({"a.zip": archive}, level=0) + b"a signature")
    assert list(results) == ["a", "a!a.zip!x.exe", "a!a.zip!noise"]


def test_bundle_in_a_self_extractor_is_extracted_once():
    results = list_samples(HOST_PROGRAM + make_zip({"b.exe": make_pyinstaller({"x": PAYLOAD})}))
    assert list(results.values()).count(PAYLOAD) == 1


def test_program_between_the_files_of_a_bundle_is_found():
    bundle = make_dotnet_bundle({"a": b"a" * 16 + PAYLOAD, "b": b"b"})
    size = struct.pack("<Q", 16 + len(PAYLOAD))
    assert PAYLOAD in list_samples(bundle.replace(size, struct.pack("<Q", 16))).values()


def test_asar_entries_without_content_are_no_members():
    entries = {
        "a.node": {"size": 9, "unpacked": True},
        "link": {"link": "files"},
        "empty": {"files": {}},
        "files": {"size": 2, "offset": "0"},
    }
    assert list_samples(build_asar({"files": entries}, b"hi")) == {"a!files": b"hi"}


def test_fragment_of_a_yenc_file_is_an_error():
    text = b"=ybegin part=1 line=128 size=900 name=a b\n=ypart begin=1 end=3\nabc\n"
    results = list_samples(text + b"=yend size=3 part=1\n")
    assert results["a!a b"] == "error: part of it is in another volume"


def encode_token(opcode, text):
    units = [ord(character) ^ len(text) for character in text]
    return struct.pack(f"<BI{len(text)}H", opcode, len(text), *units)


@pytest.mark.parametrize(
    ("record_name", "content"),
    [
        (">AUTOIT SCRIPT<", b'Run ( "a" )\r\n'),
        (">AUTOIT UNICODE SCRIPT<", 'Run ( "a" )\r\n'.encode("utf-16")),
        (
            ">>>AUTOIT SCRIPT<<<",
            b"\1\0\0\0" + encode_token(0x31, "RUN") + b"G" + encode_token(0x36, "a") + b"H\x7f",
        ),
    ],
)
def test_autoit_script_is_decompiled(record_name, content):
    script = make_autoit_script({">>>AUTOIT NO CMDEXECUTE<<<": b"", record_name: content})
    assert list_members(script) == {"script.au3": b'Run ( "a" )\r\n'}


def test_program_that_an_autoit_script_encodes_is_found():
    script = b'$data = "0x%b"\r\n' % gzip.compress(PAYLOAD).hex().encode()
    assert PAYLOAD in list_samples(make_autoit({">AUTOIT SCRIPT<": script}, "EA05")).values()
