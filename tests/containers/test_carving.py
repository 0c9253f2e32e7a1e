"""Programs and containers are found at any offset of a file."""

import base64
import gzip
import io
import random
import struct
import zipfile

import pytest
from builders import LAUNCHERS, make_random_bytes, make_tar, make_zip
from hypothesis import given
from hypothesis import strategies as st
from listing import HOST_PROGRAM, PAYLOAD, PROGRAMS_BY_NAME, get_errors, list_samples
from programs import make_program
from wrappers import ARCHIVES, CARRIERS, make_7z, make_msi

from malsight.containers.registry import CONTAINER_FORMATS

CARVED_FORMATS = ["zip, Deflate", "7z", "7z, hidden names", "RAR 4", "RAR 5", "CAB", "ISO", "WIM"]
CARVED_FORMATS += ["tar", "tar.gz", "tar.bz2", "tar.xz", "tar.zst"]
HOSTS = {
    "overlay": lambda data: make_program() + data,
    "inside an overlay": lambda data: (
        make_program() + make_random_bytes(0) + data + make_random_bytes(1)
    ),
    "resource": lambda data: make_program(resources={10: [b"abc", data]}),
    "data": lambda data: make_program(data=make_random_bytes(0, 77) + data + make_random_bytes(1)),
    "image": lambda data: b"\x89PNG\r\n\x1a\n" + make_random_bytes(0) + data,
}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("format_name", CARVED_FORMATS)
def test_archive_at_any_offset_gives_each_member_once(format_name, host):
    archive = ARCHIVES[format_name](PROGRAMS_BY_NAME)
    data = HOSTS[host](archive)
    offset = data.find(archive)
    members = {f"a!0x{offset:X}!{name}": program for name, program in PROGRAMS_BY_NAME.items()}
    assert list_samples(data) == {"a": data} | members


@pytest.mark.parametrize("host", HOSTS)
def test_carved_program_includes_its_certificate(host):
    signed = make_program(make_random_bytes(5), certificate=make_random_bytes(6, 200))
    data = HOSTS[host](signed)
    assert list_samples(data) == {"a": data, f"a!0x{data.find(signed):X}": signed}


def test_program_in_a_resource_includes_its_overlay():
    inner = PAYLOAD + make_random_bytes(0, 99)
    assert list(list_samples(HOSTS["resource"](inner)).values())[1:] == [inner]


@pytest.mark.parametrize("format_name", ["ARJ", "SquashFS", "tar.lzma", "VHDX"])
def test_any_archive_at_the_start_of_an_overlay_is_opened(format_name):
    assert list(list_samples(make_program() + ARCHIVES[format_name](PROGRAMS_BY_NAME)).values())[
        1:
    ] == [HOST_PROGRAM, PAYLOAD]


def test_installer_in_a_resource_is_opened():
    assert list(list_samples(HOSTS["resource"](make_msi(PROGRAMS_BY_NAME))).values())[2:] == [
        HOST_PROGRAM,
        PAYLOAD,
    ]


def test_every_file_in_an_overlay_is_found():
    filler = b"MZ PK\3\4 no start " + make_random_bytes(0, 99)
    archive = make_zip({"z": HOST_PROGRAM})
    results = list_samples(
        HOST_PROGRAM
        + filler
        + PAYLOAD
        + archive
        + archive
        + filler
        + make_7z({"s": PAYLOAD})
        + PAYLOAD
    )
    assert list(results.values())[1:] == [PAYLOAD, HOST_PROGRAM, HOST_PROGRAM, PAYLOAD, PAYLOAD]

    buffer = io.BytesIO(
        HOST_PROGRAM + filler
    )  # a self-extractor counts its offsets from the file's start
    with zipfile.ZipFile(buffer, "a") as extractor:
        extractor.writestr("b", PAYLOAD)
    assert list(list_samples(buffer.getvalue() + make_random_bytes(1, 70_000)).values())[1:] == [
        PAYLOAD
    ]


def test_end_record_before_the_first_header_is_no_zip():
    directory = bytes(42) + struct.pack("<I", 68)  # its first member lies after its end record
    end = b"PK\5\6" + bytes(8) + struct.pack("<IIH", len(directory), 0, 0)
    assert list(
        list_samples(HOST_PROGRAM + directory + end + b"PK\3\4" + make_random_bytes(0))
    ) == ["a"]


SIGNATURES = [container.signature for container in CONTAINER_FORMATS if container.signature]
MAGIC = [magic for signature in SIGNATURES for magic in signature.magic]


def test_pattern_count_permits_the_simd_search():
    assert len(MAGIC) < 64


@pytest.mark.parametrize(
    "filler", [bytes(300), make_random_bytes(0, 300), b"text " * 60], ids=["zeros", "noise", "text"]
)
def test_magic_bytes_with_no_valid_header_give_no_member(filler):
    data = bytes(1 << 15) + filler.join([b"", *MAGIC, b"MZ", b"PE\0\0", PAYLOAD[:1024], b""])
    assert list(list_samples(make_program(data=data))) == ["a"]


def test_ordinary_programs_have_no_members():
    assert all(list(list_samples(path.read_bytes())) == ["a"] for path in LAUNCHERS)


def test_compressed_data_in_a_program_is_no_member_unless_it_is_a_program():
    assert list(list_samples(HOSTS["data"](gzip.compress(b"help " * 999)))) == ["a"]
    assert list(list_samples(HOSTS["data"](gzip.compress(PAYLOAD))).values())[1:] == [PAYLOAD]


def test_tar_with_many_directories_is_listed_once():
    assert (
        list_samples(make_tar({**{f"{index}/": b"" for index in range(9)}, "x": PAYLOAD}, "gz"))[
            "a!x"
        ]
        == PAYLOAD
    )


def wrap_lines(text, width, separator):
    return separator.join(text[offset : offset + width] for offset in range(0, len(text), width))


BASE64_PROGRAM = base64.b64encode(PAYLOAD).decode()
TEXTS = {
    "indented": wrap_lines(BASE64_PROGRAM, 76, "\r\n    "),
    "quoted in a reply": wrap_lines(BASE64_PROGRAM, 72, "\n> "),
    "JSON": '{"a": "' + wrap_lines(BASE64_PROGRAM, 76, "\\n") + '"}',
    "JavaScript": 'var a = "' + wrap_lines(BASE64_PROGRAM, 100, '" +\n  "') + '";',
    "VBScript": 'a = "' + wrap_lines(BASE64_PROGRAM, 200, '"\r\na = a & "') + '"',
    "batch": "echo " + wrap_lines(BASE64_PROGRAM, 64, ">>a.txt\r\necho ") + ">>a.txt",
    "followed by words": wrap_lines(BASE64_PROGRAM, 76, "\n") + "\nRegards\n",
    "hex, spaced": PAYLOAD.hex(" ").upper(),
    "hex, escaped": "".join(f"\\x{byte:02x}" for byte in PAYLOAD),
    "hex, in lines": PAYLOAD.hex("\n", -32),
    "a zip": base64.b64encode(make_zip({"x": PAYLOAD})).decode(),
    "gzip": base64.b64encode(gzip.compress(PAYLOAD)).decode(),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("case", TEXTS)
def test_program_encoded_as_text_is_found(case, encoding):
    assert list(list_samples(f"Some words.\n{TEXTS[case]}\n".encode(encoding)).values())[1:] == [
        PAYLOAD
    ]


@given(st.binary(max_size=300), st.binary(max_size=300))
def test_program_is_found_between_arbitrary_bytes(prefix, suffix):
    assert PAYLOAD in list_samples(b"?" + prefix + PAYLOAD + suffix).values()


@pytest.mark.parametrize("format_name", CARRIERS)
def test_damaged_carrier_has_a_result_and_does_not_raise(format_name):
    intact = CARRIERS[format_name]({"x": PAYLOAD})
    generator = random.Random(format_name)
    for _ in range(15):
        data = bytearray(intact[: generator.choice([None, generator.randrange(1, len(intact))])])
        for _ in range(3):
            data[generator.randrange(len(data))] = generator.randrange(256)
        results = list_samples(bytes(data))
        assert "a" in results or get_errors(results)
