"""Damage never hides a program: it is found, or the scan has an `error`."""

import bz2
import gzip
import lzma
import random
import struct

import numpy as np
import pytest
from builders import create_file, make_random_bytes, make_tar, make_zip
from bundle_builders import AUTOIT_MAGIC, DOTNET_SIGNATURE
from listing import (
    HOST_PROGRAM,
    OTHER_PAYLOAD,
    PAYLOAD,
    PROGRAMS_BY_NAME,
    flip_bit,
    get_errors,
    list_samples,
)
from programs import make_program
from wrappers import ARCHIVES, BUNDLES, CARRIERS, STREAMS, make_7z, make_compound, make_nsis

from malsight.errors import NotASampleError, SampleError
from malsight.samples import Entry, Sample, SampleReader

FORMATS_WITHOUT_CHECKSUMS = ("tar.Z", "SZDD", "QCOW", "ext", ".NET bundle, compressed")
INSTALLERS = {name: build for name, build in CARRIERS.items() if name.startswith("NSIS")}
INSTALLERS |= BUNDLES
# The bytes that identify a format. Without them a file is no container, and is `unsupported`.
DEFAULT_SIGNATURE_SPANS = [range(8)]
SIGNATURE_SPANS = {
    "tar": [range(265)],
    "tar, V7": [range(512)],
    "ARJ": [range(48)],
    "LZH": [range(21)],
    "cpio": [range(110)],
    "ext": [range(1086)],
    "PyInstaller": [range(len(make_program(data=b"_")) + 2)],
}
# The magic bytes of a payload, and the size of its first header.
PAYLOAD_SIGNATURES = {AUTOIT_MAGIC: 44, DOTNET_SIGNATURE: 32, b"rDlPtS": 44}


def differs_by_at_most_one_bit(actual, program):
    difference = int.from_bytes(actual[: len(program)]) ^ int.from_bytes(program)
    return len(actual) >= len(program) and difference.bit_count() <= 1


def list_damage_offsets(format_name, data):
    """Skip the blank regions of a disk, the stub of an installer, and the format's signature."""
    is_near_data = np.convolve(np.frombuffer(data, np.uint8) > 0, [1] * 9, "same") > 0
    is_near_data[: max(data.find(b"NullsoftInst"), 0)] = False
    for magic, header_size in PAYLOAD_SIGNATURES.items():
        if magic in data:
            is_near_data[: data.find(magic) + header_size] = False
    for span in SIGNATURE_SPANS.get(format_name, DEFAULT_SIGNATURE_SPANS):
        is_near_data[span.start : span.stop] = False
    return np.flatnonzero(is_near_data)


def is_error(outcome):
    """`NotASampleError` gives `unsupported`, which `--ignore-unsupported` turns into success."""
    return isinstance(outcome, SampleError) and not isinstance(outcome, NotASampleError)


@pytest.mark.parametrize("format_name", ARCHIVES | INSTALLERS | STREAMS)
def test_bit_flip_or_truncation_gives_every_program_or_an_error(format_name):
    if format_name in STREAMS:
        programs = [PAYLOAD]
        intact = STREAMS[format_name](PAYLOAD)
    else:
        programs = [HOST_PROGRAM, PAYLOAD, OTHER_PAYLOAD]
        intact = (ARCHIVES | INSTALLERS)[format_name](PROGRAMS_BY_NAME | {"y.exe": OTHER_PAYLOAD})
    offsets = list_damage_offsets(format_name, intact)
    offset_pools = (offsets, offsets[:600], offsets[-300:])  # headers lie at both ends
    generator = random.Random(format_name)
    reader = SampleReader(max_size=1 << 26)
    silent_misses = []
    for trial in range(60 if len(intact) < 1 << 20 else 20):
        offset = int(generator.choice(offset_pools[trial % 3]))
        is_flip = trial % 4 != 0
        data = flip_bit(intact, offset, generator.randrange(8)) if is_flip else intact[:offset]
        outcomes = [result.sample for result in reader.extract_samples(Entry("a", data=data))]
        contents = [outcome.data for outcome in outcomes if isinstance(outcome, Sample)]
        if is_flip and format_name in FORMATS_WITHOUT_CHECKSUMS:
            is_complete = len(contents) >= len(programs)
        else:
            is_complete = all(
                any(differs_by_at_most_one_bit(content, program) for content in contents)
                for program in programs
            )
        if not is_complete and not any(map(is_error, outcomes)):
            silent_misses.append(("flip" if is_flip else "truncation", offset))
    assert silent_misses == []


def test_damage_exits_2_even_if_unsupported_files_are_ignored(cli, tmp_path):
    path = create_file(tmp_path / "a.gz", gzip.compress(PAYLOAD)[:-40])
    assert cli("scan", path, "--ignore-unsupported").code == 2


def test_file_with_a_destroyed_signature_is_unsupported(cli, tmp_path):
    path = create_file(tmp_path / "a.gz", flip_bit(gzip.compress(PAYLOAD), 0))
    assert cli("scan", path).code == 3


def corrupt_directory_name_length(archive):
    return flip_bit(archive, archive.find(b"PK\1\2") + 28, 3)


TAR = make_tar({"g": HOST_PROGRAM, "x": PAYLOAD, "y": OTHER_PAYLOAD})
FIRST_STREAM = bz2.compress(TAR[:3584])
SECOND_STREAM = bz2.compress(TAR[3584:])
DAMAGED_FILES = {
    "corrupt tar header": flip_bit(TAR, TAR.find(b"x\0\0\0\0\0")),
    "tar truncated in a header": TAR[: 512 + len(HOST_PROGRAM) + 300],
    "zip that ends like its member": make_zip({"x": PAYLOAD, "z": make_zip({"g": HOST_PROGRAM})})[
        :-30
    ],
    "wrong name length in the directory": corrupt_directory_name_length(make_zip(PROGRAMS_BY_NAME)),
    "truncated zip after a program": HOST_PROGRAM
    + make_zip({"x": PAYLOAD, "g": HOST_PROGRAM})[:-30],
    "corrupt second stream": FIRST_STREAM + flip_bit(SECOND_STREAM, 99),
    "second stream without magic": FIRST_STREAM + b"?" + SECOND_STREAM[1:],
    "corrupt stream after a program": HOST_PROGRAM + flip_bit(bz2.compress(PAYLOAD), 99),
}
CONCATENATED_FILES = {
    "first of two zips": make_zip({"x": PAYLOAD}) + make_zip({"g": HOST_PROGRAM}),
    "second of two zips": make_zip({"g": HOST_PROGRAM}) + make_zip({"x": PAYLOAD}),
    "after a tar": make_tar({"g": HOST_PROGRAM}) + PAYLOAD,
    "after the end of a compressed tar": lzma.compress(make_tar({"g": HOST_PROGRAM}) + PAYLOAD),
    "after xz": lzma.compress(HOST_PROGRAM) + PAYLOAD,
    "after bzip2": bz2.compress(HOST_PROGRAM) + PAYLOAD,
    "after gzip": gzip.compress(HOST_PROGRAM) + PAYLOAD,
    "after many zips": HOST_PROGRAM + make_zip({"a": b"a"}) * 1000 + make_zip({"x": PAYLOAD}),
}


@pytest.mark.parametrize("case", DAMAGED_FILES)
def test_damaged_file_gives_its_program_or_an_error(case):
    results = list_samples(DAMAGED_FILES[case])
    assert PAYLOAD in results.values() or any(
        reason.startswith("error") for reason in get_errors(results)
    )


@pytest.mark.parametrize("case", CONCATENATED_FILES)
def test_concatenated_file_gives_its_program_and_no_error(case):
    results = list_samples(CONCATENATED_FILES[case])
    assert PAYLOAD in results.values()
    assert get_errors(results) == []


@pytest.mark.parametrize(
    "stream",
    [
        bz2.compress(PAYLOAD)[:-200],
        lzma.compress(PAYLOAD)[:40],
        gzip.compress(PAYLOAD)[:-200],
        gzip.compress(b"\x7fELF" + make_random_bytes(0))[:-200],
        ARCHIVES["WIM"],
        ARCHIVES["ISO"],
    ],
    ids=["bzip2", "xz", "gzip", "gzip of an ELF", "WIM", "ISO"],
)
def test_truncation_after_a_valid_carved_header_is_an_error(stream):
    if callable(stream):
        archive = stream(PROGRAMS_BY_NAME)
        stream = archive[: 0x8800 if b"CD001" in archive else 300]
    (reason,) = get_errors(list_samples(HOST_PROGRAM + make_random_bytes(0, 16) + stream))
    assert reason.startswith("error")


def test_member_missing_from_the_central_directory_is_found():
    complete = make_zip(PROGRAMS_BY_NAME)
    partial = make_zip({"g.exe": HOST_PROGRAM})
    directory_offset = complete.find(b"PK\1\2")
    directory = bytearray(partial[partial.find(b"PK\1\2") :])
    struct.pack_into("<I", directory, len(directory) - 6, directory_offset)
    assert PAYLOAD in list_samples(complete[:directory_offset] + directory).values()


@pytest.mark.parametrize("build", [make_zip, lambda members: make_7z(members, options="-mx0")])
def test_corrupt_member_hides_no_other(build):
    results = list_samples(build(PROGRAMS_BY_NAME).replace(HOST_PROGRAM[1100:1110], bytes(10)))
    assert "damaged" in results["a!g.exe"]
    assert results["a!x.exe"] == PAYLOAD


def test_truncated_tar_gives_its_complete_members():
    results = list_samples(TAR[:6000])
    assert results["a!g"] == HOST_PROGRAM
    assert f"truncated: expected {len(PAYLOAD):,} bytes" in results["a!x"]


def test_nsis_checksum_is_verified():
    installer = make_nsis(PROGRAMS_BY_NAME)
    expected = ["error: a damaged NSIS installer: its checksum does not match"]
    assert get_errors(list_samples(flip_bit(installer, 2000))) == expected
    assert not get_errors(list_samples(flip_bit(installer, 216) + b"a signature"))
    assert (
        "archive is damaged"
        in get_errors(list_samples(installer.replace(b"NullsoftInst", bytes(12))))[0]
    )


def test_disk_truncated_before_its_partition_is_an_error():
    assert "truncated" in list_samples(ARCHIVES["disk, MBR"](PROGRAMS_BY_NAME)[:4096])["a"]


def test_compound_file_with_a_fault_that_office_ignores_is_opened():
    """Old versions of OpenOffice declare a mini FAT, and write none."""
    document = bytearray(make_compound({"Book": make_random_bytes(0, 5000) + PAYLOAD}))
    struct.pack_into("<I", document, 0x40, 1)
    assert list(list_samples(bytes(document)).values()) == [document, PAYLOAD]


def test_excel_drawing_split_into_records_is_not_a_damaged_zip():
    drawing = make_zip(
        {
            "[Content_Types].xml": make_random_bytes(0),
            "drs/shapexml.xml": make_random_bytes(1, 9000),
        }
    )
    workbook = (
        make_random_bytes(2)
        + drawing[:8224]
        + b"\x3c\0\x20\x20"
        + drawing[8224:]
        + make_random_bytes(3)
    )
    assert list(list_samples(make_compound({"Workbook": workbook}))) == ["a"]
