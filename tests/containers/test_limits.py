"""Extraction stays within the limits on size, members and memory."""

import bz2
import io
import lzma
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from functools import cache, partial
from itertools import repeat

import pypdf
import pytest
from builders import create_file, make_aes_zip, make_tar, make_zip
from listing import HOST_PROGRAM, PAYLOAD, PROGRAMS_BY_NAME, list_samples
from services import run_with_resource_limits
from wrappers import (
    ARCHIVES,
    CARRIERS,
    STREAMS,
    build_with_tool,
    make_7z,
    make_attached_pdf,
    make_mail,
)

from malsight.containers import budget

BOMB_SIZE = 400 << 20


@pytest.mark.parametrize("format_name", ["zip, stored", "7z", "tar.gz", "ISO"])
@pytest.mark.parametrize(
    ("limit", "message"),
    [({"MAX_MEMBERS": 1}, "more members"), ({"MIN_OUTPUT_LIMIT": 5000}, "unpacks")],
)
def test_archive_past_a_total_limit_is_an_error(format_name, limit, message, monkeypatch):
    for name, value in (limit | {"MAX_EXPANSION_RATIO": 0}).items():
        monkeypatch.setattr(budget, name, value)
    assert message in list_samples(ARCHIVES[format_name](PROGRAMS_BY_NAME))["a"]


def test_member_past_the_size_limit_hides_no_other():
    for build in (make_7z, make_aes_zip, partial(make_tar, codec="gz"), make_attached_pdf):
        results = list_samples(build({"big": bytes(10**6), "x": PAYLOAD}), max_size=10**5)
        assert "--max-size" in results["a!big"]
        assert results["a!x"] == PAYLOAD


def compress_zeros(compressor):
    chunks = repeat(bytes(1 << 20), BOMB_SIZE >> 20)
    return b"".join(map(compressor.compress, chunks)) + compressor.flush()


@cache
def deflate_zeros():
    return compress_zeros(zlib.compressobj(9))


def build_zip_with_declared_size(method, data, size=1000):
    """Return a zip whose one member declares `size` as its uncompressed size."""
    buffer = bytearray(make_zip({"a": data}))
    for offset in (8, buffer.rfind(b"PK\1\2") + 10):
        struct.pack_into("<H", buffer, offset, method)
        struct.pack_into("<I", buffer, offset + 14, size)
    return bytes(buffer)


def build_pdf_bomb():
    data = make_attached_pdf({"a": b"x"})
    writer = pypdf.PdfWriter(clone_from=pypdf.PdfReader(io.BytesIO(data)))
    next(writer.attachment_list).pdf_object["/EF"]["/F"]._data = deflate_zeros()
    buffer = io.BytesIO()
    writer.write(buffer)
    return buffer.getvalue()


def create_bomb_builder(tools, script):
    return lambda: build_with_tool(tools, f"truncate -s {BOMB_SIZE} a; {script}", {})


BOMBS = {
    "zip, understated size, bzip2": lambda: build_zip_with_declared_size(
        zipfile.ZIP_BZIP2, compress_zeros(bz2.BZ2Compressor())
    ),
    "zip, understated size, deflate": lambda: build_zip_with_declared_size(
        zipfile.ZIP_DEFLATED, deflate_zeros()[2:-4]
    ),
    "zip": lambda: build_zip_with_declared_size(
        zipfile.ZIP_DEFLATED, deflate_zeros()[2:-4], BOMB_SIZE
    ),
    "zlib": deflate_zeros,
    "gzip": lambda: STREAMS["gzip"](bytes(1 << 20)) * 400,
    "bzip2": lambda: bz2.compress(bytes(1 << 20)) * 400,
    "xz": lambda: lzma.compress(bytes(1 << 20), preset=0) * 400,
    "Zstandard": create_bomb_builder("zstd", "zstd a -o out"),
    "sparse tar": create_bomb_builder("tar", "tar -cSf out a"),
    "SquashFS": create_bomb_builder("mksquashfs", "mksquashfs a out"),
    "CAB": create_bomb_builder("gcab", "gcab -cz out a"),
    "7z": lambda: make_7z({"a": bytes(40 << 20)}, options="-mx1"),
    "QCOW": lambda: build_with_tool("qemu-img", "qemu-img create -f qcow2 out 1T", {}),
    "PDF": build_pdf_bomb,
    "in a mail": lambda: make_mail({"a": deflate_zeros()}),
}


@pytest.mark.parametrize("format_name", BOMBS)
def test_decompression_bomb_is_reported_within_bounded_memory(format_name, tmp_path):
    create_file(tmp_path / "bomb", BOMBS[format_name]())
    process = run_with_resource_limits(
        tmp_path, "scan", "bomb", "--max-size=2M", "--jobs=1", extra_megabytes=120
    )
    causes = ("--max-size", "declared size", "its data is corrupt", "no known file system")
    assert any(cause in process.stdout for cause in causes), process.stdout + process.stderr
    assert process.returncode == (3 if format_name == "QCOW" else 2)


def test_nested_copies_count_toward_the_output_limit(monkeypatch):
    monkeypatch.setattr(budget, "MIN_OUTPUT_LIMIT", 1 << 22)
    data = bytes(1 << 16)
    for _ in range(4):
        data = STREAMS["gzip"](make_zip(dict.fromkeys("abcdefgh", data)))
    assert "unpacks to more than" in list_samples(data)["a"]


def test_oversized_tar_header_is_not_read():
    info = tarfile.TarInfo("pax")
    info.type = tarfile.XHDTYPE
    info.size = 1 << 32
    archive = info.tobuf(tarfile.GNU_FORMAT) + bytes(17 << 20)
    assert "tar header larger than the limit" in list_samples(archive)["a"]


def test_too_many_false_signatures_are_an_error():
    assert "false signatures" in list_samples(HOST_PROGRAM + b"?" + b"PE\0\0" * 100_100)["a again"]


@pytest.mark.skipif(sys.platform != "linux", reason="counts with Linux's /proc")
def test_extraction_writes_no_file(tmp_path):
    """The kernel counts every write system call, by any library to any file."""
    for index, build in enumerate((ARCHIVES | CARRIERS).values()):
        create_file(tmp_path / "in" / str(index), build(PROGRAMS_BY_NAME))
    script = """if True:
        import os, pathlib, pypdf, Crypto.Cipher.AES
        from malsight.samples import Entry, SampleReader
        def get_write_count():
            return pathlib.Path("/proc/self/io").read_text().split("syscw: ")[1].split()[0]
        before = get_write_count()
        results = [r for name in os.listdir() for r in SampleReader().extract_samples(Entry(name))]
        after = get_write_count()
        pathlib.Path("../control").write_text("a")
        print(len(results), before == after, after == get_write_count())
    """
    command = [sys.executable, "-B", "-c", script]
    output = subprocess.check_output(command, cwd=tmp_path / "in", text=True)
    result_count, unchanged_by_scan, unchanged_by_control = output.split()
    assert int(result_count) > 2 * index
    assert unchanged_by_scan == "True"
    assert unchanged_by_control == "False"
