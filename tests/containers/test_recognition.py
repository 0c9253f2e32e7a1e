"""Detectors accept all that a format allows, and magic bytes alone are no archive."""

import bz2
import gzip
import io
import lzma
import marshal
import struct
import tarfile
import zipfile
import zlib
from compression import zstd
from pathlib import Path

import pytest
from builders import make_random_bytes, make_tar, make_zip
from hypothesis import given, settings
from hypothesis import strategies as st
from listing import HOST_PROGRAM, PAYLOAD, PROGRAMS_BY_NAME, get_errors, list_samples
from programs import make_program
from wrappers import (
    ARCHIVES,
    RAR4_SIGNATURE,
    build_rar4_block,
    build_rar4_file,
    build_rar5_block,
    build_with_tool,
    encode_rar5_integer,
    make_7z,
    make_lzh,
    make_rar5,
)

from malsight.containers import nsis

HOST = HOST_PROGRAM + make_random_bytes(0, 16)
X_WITH_OVERLAY = PAYLOAD + b"overlay"


def assert_only_finds(data, *programs):
    results = list_samples(data)
    if results.get("a") == data:
        del results["a"]
    assert list(results.values()) == list(programs)


def build_deflated_zip(name="x.exe", version=20, extra=b"", content=PAYLOAD):
    info = zipfile.ZipInfo(name)
    info.extract_version = version
    info.extra = extra
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def build_gzip(content, extra=None, name=None, comment=None, is_text=False, has_header_crc=False):
    flags = 0
    options = (is_text, has_header_crc, extra is not None, name is not None, comment is not None)
    for bit, is_set in enumerate(options):
        if is_set:
            flags |= 1 << bit
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    if extra is not None:
        header += struct.pack("<H", len(extra)) + extra
    header += b"".join(text + b"\0" for text in (name, comment) if text is not None)
    if has_header_crc:
        header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    return header + gzip.compress(content)[10:]


def build_subfield(payload):
    return b"AB" + struct.pack("<H", len(payload)) + payload


def build_skippable_frame(payload, number=0):
    return struct.pack("<II", 0x184D2A50 + number, len(payload)) + payload


@pytest.mark.parametrize(
    "options",
    [{"name": "a\tb.exe"}, {"name": "\1\2.exe"}, {"name": "n" * 5000}, {"version": 99}],
    ids=["tab", "control characters", "long name", "version 99"],
)
def test_carved_zip_may_have_any_name_and_version(options):
    assert_only_finds(HOST + build_deflated_zip(**options), PAYLOAD)


def test_program_in_a_zip_extra_field_is_found():
    archive = build_deflated_zip(extra=build_subfield(PAYLOAD), content=HOST_PROGRAM)
    directory_offset = archive.index(b"PK\1\2")
    # Only the local header keeps the program.
    assert_only_finds(
        archive[:directory_offset]
        + archive[directory_offset:].replace(PAYLOAD, bytes(len(PAYLOAD))),
        HOST_PROGRAM,
        PAYLOAD,
    )


class UnseekableBuffer(io.BytesIO):
    """Makes `zipfile` write data descriptors."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("buffer_class", [io.BytesIO, UnseekableBuffer])
def test_entries_that_an_update_in_place_left_behind_are_no_damage(buffer_class):
    buffer = buffer_class()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {
            "first": HOST_PROGRAM,
            "old.txt": b"text",
            "old.exe": PAYLOAD,
            "last": HOST_PROGRAM,
        }.items():
            archive.writestr(name, data)
        del archive.filelist[1:3]
    assert list_samples(buffer.getvalue()) == {
        "a!first": HOST_PROGRAM,
        "a!last": HOST_PROGRAM,
        "a!old.exe": PAYLOAD,
    }


OPTIONAL_TEXT = st.none() | st.binary(max_size=2000).map(lambda text: text.replace(b"\0", b"?"))


@settings(max_examples=40, derandomize=True)
@given(
    st.none() | st.binary(max_size=99), OPTIONAL_TEXT, OPTIONAL_TEXT, st.booleans(), st.booleans()
)
def test_carved_gzip_may_have_any_optional_fields(extra, name, comment, is_text, has_header_crc):
    assert_only_finds(
        HOST + build_gzip(PAYLOAD, extra, name, comment, is_text, has_header_crc), PAYLOAD
    )


@pytest.mark.parametrize(
    "prefix", [b"", HOST, gzip.compress(b"")], ids=["alone", "carved", "second"]
)
@pytest.mark.parametrize(
    "extra", [X_WITH_OVERLAY, build_subfield(X_WITH_OVERLAY)], ids=["raw", "subfield"]
)
def test_program_in_a_gzip_extra_field_is_found(extra, prefix):
    assert_only_finds(prefix + build_gzip(HOST_PROGRAM, extra), HOST_PROGRAM, X_WITH_OVERLAY)


@pytest.mark.parametrize("position", range(3))
def test_program_in_a_skippable_frame_is_found(position):
    frames = [zstd.compress(HOST_PROGRAM[:999]), zstd.compress(HOST_PROGRAM[999:])]
    frames.insert(position, build_skippable_frame(b"") + build_skippable_frame(X_WITH_OVERLAY, 15))
    assert_only_finds(b"".join(frames), HOST_PROGRAM, X_WITH_OVERLAY)


def test_zstandard_with_a_long_window_is_opened():
    stream = build_with_tool("zstd", "zstd --long=30 < in/a > out", {"a": PAYLOAD})
    assert_only_finds(stream, PAYLOAD)


@pytest.mark.parametrize("dictionary_size", [4096, 5 << 20, 123_456])
@pytest.mark.parametrize(("lc", "lp", "pb"), [(4, 0, 2), (0, 4, 4), (0, 0, 0), (3, 0, 2)])
def test_lzma_may_have_any_properties(lc, lp, pb, dictionary_size):
    codec = {"id": lzma.FILTER_LZMA1, "lc": lc, "lp": lp, "pb": pb, "dict_size": 4096}
    stream = bytearray(lzma.compress(PAYLOAD, lzma.FORMAT_ALONE, filters=[codec]))
    struct.pack_into("<I", stream, 1, dictionary_size)
    assert_only_finds(bytes(stream), PAYLOAD)
    struct.pack_into("<Q", stream, 5, len(PAYLOAD))
    assert_only_finds(bytes(stream), PAYLOAD)


@pytest.mark.parametrize("window_bits", [9, 12, 15])
@pytest.mark.parametrize("level", [0, 1, 9])
def test_zlib_may_have_any_window(level, window_bits):
    assert_only_finds(zlib.compress(PAYLOAD, level, window_bits), PAYLOAD)


def test_compress_may_have_a_narrow_code():
    assert_only_finds(
        build_with_tool("compress", "compress -f -b 12 < in/a > out", {"a": PAYLOAD}), PAYLOAD
    )


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("name", [b"x.exe", b"d" * 301])
def test_binary_cpio_may_have_either_byte_order(byte_order, name):
    def build_entry(entry_name, data):
        fields = (0o70707, 0, 1, 0o100644, 0, 0, 1, 0, 0, 0, len(entry_name) + 1, 0, len(data))
        return struct.pack(f"{byte_order}13H", *fields) + entry_name + b"\0" + data

    archive = build_entry(name, X_WITH_OVERLAY + b"!") + build_entry(b"TRAILER!!!", b"") + b"\0"
    assert list_samples(archive) == {f"a!{name.decode()}": X_WITH_OVERLAY + b"!"}


@pytest.mark.parametrize("variant", ["bin", "odc", "crc"])
def test_cpio_variant_is_opened(variant):
    assert_only_finds(
        build_with_tool("cpio", f"cd in; ls | cpio -o -H {variant} > ../out", PROGRAMS_BY_NAME),
        HOST_PROGRAM,
        PAYLOAD,
    )


@pytest.mark.parametrize("first_name", [b"a.txt/", b"/"], ids=["plain", "static library"])
def test_ar_is_opened(first_name):
    def build_entry(name, data):
        header = b"%-16b%-12d%-6d%-6d%-8d%-10d`\n" % (name, 0, 0, 0, 644, len(data))
        return header + data + b"\n" * (len(data) % 2)

    archive = b"!<arch>\n" + build_entry(first_name, bytes(4)) + build_entry(b"x/", X_WITH_OVERLAY)
    results = list_samples(archive)
    assert results["a!x"] == X_WITH_OVERLAY
    assert get_errors(results) == []


def test_v7_tar_entry_named_like_a_directory_may_hold_data():
    info = tarfile.TarInfo("directory/")
    info.type = tarfile.AREGTYPE
    info.size = len(PAYLOAD)
    assert_only_finds(info.tobuf() + PAYLOAD + make_tar({"g": HOST_PROGRAM}), PAYLOAD, HOST_PROGRAM)


def test_tar_with_only_a_global_header_is_empty():
    archive = tarfile.TarInfo.create_pax_global_header({"comment": "a commit"}) + bytes(1024)
    assert "an empty archive" in list_samples(archive)["a"]


def test_lz4_after_a_skippable_frame_is_unopened():
    stream = build_skippable_frame(b"metadata") + b"\x04\x22\x4d\x18" + make_random_bytes(0)
    assert list_samples(stream) == {"a": "unopened: an LZ4 stream is not opened"}


def test_v7_tar_may_have_a_signed_checksum():
    archive = bytearray(make_tar({"x": X_WITH_OVERLAY}))
    archive[1] = 0xE9
    archive[257:265] = bytes(8)
    archive[148:156] = b" " * 8
    archive[148:156] = b"%06o\0 " % sum(struct.unpack_from("512b", archive))
    assert_only_finds(bytes(archive), X_WITH_OVERLAY)


@pytest.mark.parametrize("buffer_size", [600, 1 << 20])
def test_program_in_a_pax_header_is_found(buffer_size, monkeypatch):
    monkeypatch.setattr("malsight.containers.streams._MAX_BUFFERED_TAR_SIZE", buffer_size)
    info = tarfile.TarInfo("empty")
    info.pax_headers = {"comment": PAYLOAD.decode("utf-8", "surrogateescape")}
    assert (
        PAYLOAD in list_samples(gzip.compress(info.tobuf(encoding="utf-8") + bytes(1024))).values()
    )


def test_carved_rar_may_have_a_long_main_header():
    comment = bytes(20)  # which the header's size includes and its checksum does not
    fields = struct.pack("<BHH6x", 0x73, 2, 13 + len(comment))
    rar4 = RAR4_SIGNATURE + struct.pack("<H", zlib.crc32(fields) & 0xFFFF) + fields + comment
    rar4 += build_rar4_file("x", gzip.compress(X_WITH_OVERLAY)) + build_rar4_block(0x7B, 0)
    extra = encode_rar5_integer(200) + b"\x7f" + bytes(199)
    main_header = build_rar5_block(b"\1\1" + encode_rar5_integer(len(extra)) + b"\0" + extra)
    rar5 = make_rar5({"x": PAYLOAD}).replace(build_rar5_block(b"\1\0\0"), main_header)
    assert list_samples(HOST + rar4)[f"a!0x{len(HOST):X}!x!x"] == X_WITH_OVERLAY
    assert list_samples(HOST + rar5)[f"a!0x{len(HOST):X}!x"] == PAYLOAD


def test_carved_iso_may_start_with_a_boot_record():
    image = build_with_tool(
        "genisoimage", "genisoimage -b x.exe -no-emul-boot -o out in", {"x.exe": PAYLOAD}
    )
    reordered = image[:0x8000] + image[0x8800:0x9000] + image[0x8000:0x8800] + image[0x9000:]
    assert list_samples(HOST + reordered)[f"a!0x{len(HOST):X}!X.EXE"] == PAYLOAD


def test_carved_program_may_have_a_long_dos_stub():
    pe_offset = int.from_bytes(PAYLOAD[0x3C:0x40], "little")
    program = (
        PAYLOAD[:0x3C] + struct.pack("<I", 100_000) + PAYLOAD[0x40:].ljust(100_000 - 0x40, b"\0")
    )
    program = program.replace(b"PE\0\0", bytes(4)) + PAYLOAD[pe_offset:1024]
    results = list_samples(HOST + program)
    assert program.startswith(results[f"a!0x{len(HOST):X}"])


def test_carved_program_may_have_more_than_96_sections():
    pe_offset = int.from_bytes(PAYLOAD[0x3C:0x40], "little")
    table_offset = (
        pe_offset + 24 + int.from_bytes(PAYLOAD[pe_offset + 20 : pe_offset + 22], "little")
    )
    headers = bytearray(PAYLOAD[:table_offset])
    struct.pack_into("<H", headers, pe_offset + 6, 100)
    for index in range(100):
        headers += struct.pack("<8s4I16x", b".s", 512, 8192 + 4096 * index, 512, 8192 + 512 * index)
    program = bytes(headers).ljust(8192, b"\0") + make_random_bytes(0, 51_200)
    assert_only_finds(HOST + program + make_random_bytes(1), program)


@pytest.mark.parametrize(
    "suffix",
    [
        b"\0nsis\0\0\0more constants",
        struct.pack("<III", 24, 4096, 7),
        make_random_bytes(0, 7) + bytes(9),
    ],
)
def test_nsis_magic_as_a_constant_is_no_archive(suffix):
    constant = bytes(20) + b"\xef\xbe\xad\xdeNullsoftInst" + suffix
    assert_only_finds(make_program(data=constant + make_random_bytes(1, 9000)))


@pytest.mark.parametrize(
    "path", sorted(Path(nsis.__file__).parent.glob("*.py")), ids=lambda p: p.stem
)
def test_bytecode_that_holds_the_signatures_is_no_archive(path):
    assert_only_finds(marshal.dumps(compile(path.read_bytes(), path.name, "exec")))


@pytest.mark.parametrize(
    "header",
    [
        gzip.compress(b"")[:10],
        bz2.compress(PAYLOAD)[:10],
        lzma.compress(PAYLOAD)[:12],
        zstd.compress(PAYLOAD)[:4],
    ],
)
@pytest.mark.parametrize("suffix", [bytes(99), b"text " * 20], ids=["zeros", "text"])
def test_stream_header_as_a_constant_is_no_archive(header, suffix):
    assert_only_finds(make_program(data=b"?" + header + suffix))


@pytest.mark.parametrize(
    ("offset", "magic"),
    [
        (0, b"hsqs"),
        (0, b"KDMV"),
        (0, b"vhdxfile"),
        (32, b"NXSB"),
        (257, b"ustar "),
        (0x8001, b"CD001"),
    ],
)
def test_text_with_magic_bytes_is_no_archive(offset, magic):
    assert_only_finds(b"." * offset + magic + b"and more text\n" * 99)


def build_protected_rar(version, build_record):
    """Append a recovery record, which `build_record` makes from the bytes that it protects."""
    if version == 4:
        protected = (
            RAR4_SIGNATURE
            + build_rar4_block(0x73, 0x40, bytes(6))
            + build_rar4_file("g", HOST_PROGRAM)
        )
        record = build_rar4_file("RR", build_record(protected), block_type=0x7A)
        return protected + record + build_rar4_block(0x7B, 0)
    end_block = build_rar5_block(b"\5\0\0")
    protected = make_rar5({"g": HOST_PROGRAM}).removesuffix(end_block)
    protected = protected.replace(build_rar5_block(b"\1\0\0"), build_rar5_block(b"\1\0\x08"))
    record = build_record(protected)
    size = encode_rar5_integer(len(record))
    return (
        protected
        + build_rar5_block(b"\3\2" + size + b"\0" + size + b"\0\0\0\2RR")
        + record
        + end_block
    )


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("copy_size", [30, 512, None])
def test_rar_recovery_record_is_no_second_archive(version, copy_size):
    archive = build_protected_rar(
        version, lambda data: make_random_bytes(0, 80) + data[:copy_size] + make_random_bytes(1)
    )
    assert list_samples(archive) == {"a!g": HOST_PROGRAM}


@pytest.mark.parametrize("version", [4, 5])
def test_program_in_a_rar_recovery_record_is_found(version):
    assert_only_finds(
        build_protected_rar(version, lambda data: data + PAYLOAD), HOST_PROGRAM, PAYLOAD
    )


def replace_7z_method(method_id):
    archive = make_7z({"x": PAYLOAD}, options="-mhc=off -m0=Deflate -mf=off")
    header_offset = 32 + int.from_bytes(archive[12:20], "little")
    header = archive[header_offset:].replace(b"\3\4\1\x08", bytes([len(method_id)]) + method_id)
    fields = archive[12:20] + struct.pack("<QI", len(header), zlib.crc32(header))
    start_header = archive[:8] + struct.pack("<I", zlib.crc32(fields)) + fields
    return start_header + archive[32:header_offset] + header


def test_7z_with_zstandard_is_unopened():
    expected = {"a!x": "unopened: a member compressed with Zstandard is not opened"}
    assert list_samples(replace_7z_method(b"\4\xf7\x11\1")) == expected


def test_7z_with_an_unregistered_method_is_an_error():
    reason = list_samples(replace_7z_method(b"\4\1\x77"))["a!x"]
    assert reason.startswith("error")
    assert "does not support" in reason


def test_level_3_lzh_is_unopened_and_searched():
    name_header = b"\1x.exe" + bytes(4)
    fields = struct.pack("<IIIBBHc", len(PAYLOAD), len(PAYLOAD), 0, 0x20, 3, 0, b"U")
    sizes = struct.pack("<II", 32 + len(name_header), len(name_header))
    results = list_samples(b"\4\0-lh0-" + fields + sizes + name_header + PAYLOAD + b"\0")
    assert results.pop("a").startswith("unopened: an LZH archive")
    assert list(results.values()) == [PAYLOAD]


@pytest.mark.parametrize("method", [b"-lh1-", b"-lz5-", b"-pm2-"])
def test_lzh_with_a_rare_method_is_unopened(method):
    archive = bytearray(make_lzh({"x": make_random_bytes(0)}).replace(b"-lh0-", method))
    archive[1] = sum(archive[2 : 2 + archive[0]]) & 255
    (reason,) = list_samples(bytes(archive)).values()
    assert reason.startswith("unopened")


def test_only_a_complete_pe_counts_within_an_elf():
    def build_elf(content):
        header = struct.pack("<7s33xQ16x", b"\x7fELF\2\1\1", 64 + len(content))
        return header + content + bytes(64)

    assert_only_finds(build_elf(PAYLOAD[:1024] + make_random_bytes(0, 600)))
    assert_only_finds(build_elf(PAYLOAD + make_random_bytes(0)), PAYLOAD)
    assert_only_finds(build_elf(make_random_bytes(0)) + PAYLOAD[:2000], PAYLOAD[:2000])


def test_lone_boot_sector_is_no_truncated_disk():
    assert_only_finds(ARCHIVES["disk, MBR"](PROGRAMS_BY_NAME)[:512])


def test_zip_after_an_iso_magic_constant_is_found():
    assert_only_finds(HOST + bytes(0x8000) + b"\1CD001\1" + make_zip({"x": PAYLOAD}), PAYLOAD)
