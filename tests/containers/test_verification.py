"""A member is the file that its container declares, or an error."""

import gzip
import io
import random
import struct
import tarfile

import pytest
from builders import make_random_bytes, make_tar
from listing import HOST_PROGRAM, PAYLOAD, PROGRAMS_BY_NAME, flip_bit, get_errors, list_samples
from programs import make_program
from wrappers import RAR4_SIGNATURE, build_rar4_block, build_rar4_file, build_with_tool

SPARSE_PROGRAM = make_program(
    data=make_random_bytes(0) + bytes(40_000) + make_random_bytes(1) + bytes(30_000)
) + bytes(77)
TAR_SPARSE_OPTIONS = [
    "--format=posix",
    "--format=posix --sparse-version=0.0",
    "--format=posix --sparse-version=0.1",
    "--format=gnu",
    "--format=oldgnu",
]


def build_sparse_tar(options, data=SPARSE_PROGRAM):
    script = f"cp --sparse=always in/x x; tar --sparse --hole-detection=raw {options} -cf out x"
    return build_with_tool("tar", script, {"x": data})


@pytest.mark.parametrize(("flags", "size_fraction"), [(2, 0.95), (1, 0.05), (3, 0.5), (0, 0.95)])
def test_fragment_in_a_rar_volume_is_an_error(flags, size_fraction):
    fragment = PAYLOAD[: int(size_fraction * len(PAYLOAD))]
    volume = RAR4_SIGNATURE + build_rar4_block(0x73, 0x101, bytes(6))
    volume += build_rar4_file("x.exe", fragment, flags, size=len(PAYLOAD)) + build_rar4_block(
        0x7B, 1
    )
    results = list_samples(volume)
    assert results["a!x.exe"].startswith("error")
    assert get_errors(results) == list(results.values())


def test_fragment_in_an_arj_volume_is_an_error():
    script = "cd in; arj a -y -m0 -v20k ../out.arj *; mv ../out.arj ../out"
    results = list_samples(
        build_with_tool("arj", script, {"x.exe": make_program(data=make_random_bytes(0, 30_000))})
    )
    assert results == {"a!x.exe": "error: part of it is in another volume"}


def test_continued_file_in_a_tar_volume_is_an_error():
    script = "cd in; tar -cM -L 20 -f ../first -f ../out -f ../third *"
    results = list_samples(build_with_tool("tar", script, {"x": make_random_bytes(0, 30_000)}))
    assert results["a!x"] == "error: part of it is in another volume"


@pytest.mark.parametrize("options", TAR_SPARSE_OPTIONS)
def test_sparse_tar_member_is_expanded(options):
    archive = build_sparse_tar(options)
    assert len(archive) < len(SPARSE_PROGRAM)
    assert list_samples(archive) == {"a!x": SPARSE_PROGRAM}


@pytest.mark.parametrize("buffer_size", [600, 1 << 24], ids=["streamed", "buffered"])
@pytest.mark.parametrize("options", TAR_SPARSE_OPTIONS)
def test_sparse_tar_with_many_regions_is_expanded(options, buffer_size, monkeypatch):
    monkeypatch.setattr("malsight.containers.streams._MAX_BUFFERED_TAR_SIZE", buffer_size)
    generator = random.Random(options)
    regions = (
        make_random_bytes(seed, 99) + bytes(generator.randrange(8192, 20_000)) for seed in range(60)
    )
    program = make_program(data=b"".join(regions))
    assert list_samples(gzip.compress(build_sparse_tar(options, program))) == {"a!x": program}


@pytest.mark.parametrize("options", TAR_SPARSE_OPTIONS)
def test_sparse_tar_member_may_end_in_a_partial_block(options):
    program = SPARSE_PROGRAM + make_random_bytes(2, 700)
    assert list_samples(build_sparse_tar(options, program)) == {"a!x": program}


def test_old_gnu_sparse_map_may_end_with_an_unaligned_region():
    """GNU tar 1.13 stores the last byte of a file that ends in a hole."""
    content = PAYLOAD + bytes(5000)
    info = tarfile.TarInfo("x")
    info.type = tarfile.GNUTYPE_SPARSE
    info.size = len(PAYLOAD) + 1
    header = bytearray(info.tobuf(tarfile.GNU_FORMAT))
    header[386:434] = b"%011o\0" * 4 % (0, len(PAYLOAD), len(content) - 1, 1)
    header[483:495] = b"%011o\0" % len(content)
    header[148:156] = b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    assert list_samples(bytes(header) + PAYLOAD + bytes(3 * 512)) == {"a!x": content}


def test_sparse_map_that_omits_stored_data_is_an_error():
    info = tarfile.TarInfo("x")
    info.size = len(PAYLOAD)
    info.pax_headers = {"GNU.sparse.size": "9000", "GNU.sparse.map": "0,512"}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(info, io.BytesIO(PAYLOAD))
    assert "sparse map" in list_samples(buffer.getvalue())["a!x"]


def build_zisofs_image(members):
    return build_with_tool(
        "mkzftree genisoimage", "mkzftree -F in z; genisoimage -R -z -o out z", members
    )


def test_zisofs_member_is_decompressed():
    members = {"x.exe": PAYLOAD, "sparse.exe": SPARSE_PROGRAM}
    assert list_samples(build_zisofs_image(members)) == {
        f"a!{n}": data for n, data in members.items()
    }


def test_corrupt_zisofs_member_is_an_error():
    image = build_zisofs_image({"x.exe": PAYLOAD})
    results = list_samples(flip_bit(image, image.index(b"\x37\xe4\x53\x96") + 200))
    assert results == {"a!x.exe": "error: damaged: its data is corrupt"}


@pytest.mark.parametrize("offset", [-8, -4], ids=["CRC", "size"])
def test_gzip_trailer_is_verified(offset):
    stream = gzip.compress(PAYLOAD)
    assert "checksum" in list_samples(flip_bit(stream, len(stream) + offset))["a"]


def test_members_of_a_compressed_tar_are_scanned_despite_its_checksum():
    stream = make_tar(PROGRAMS_BY_NAME, "gz")
    results = list_samples(stream[:-8] + struct.pack("<II", 0, 0))
    assert list(results.values()) == [
        HOST_PROGRAM,
        PAYLOAD,
        "error: damaged: its checksum does not match",
    ]
