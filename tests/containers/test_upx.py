"""Each file in `upx/` is `build_original`, packed by UPX 4.2.2, with the stub zeroed."""

import struct
from pathlib import Path

import numpy as np
import pefile
import pytest
from builders import create_file, make_byteplot, make_class_bytes, make_pe
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import make_program, make_stable_random_bytes

import malsight
from malsight.containers import upx
from malsight.samples import Entry, Sample, SampleReader

FIXTURE_DIRECTORY = Path(__file__).with_name("upx")
PACKED = {
    path.stem: bytes.fromhex(path.read_text()) for path in sorted(FIXTURE_DIRECTORY.glob("*.hex"))
}


def build_original(bits):
    calls = b"".join(
        b"\x55\x8b\xec\xe8" + struct.pack("<i", 800 - 8 * index) for index in range(900)
    )
    return make_program(
        calls + make_stable_random_bytes(100),
        b"some text, and some more text\0" * 200,
        imports=[("KERNEL32.DLL", ["Sleep", "WriteFile"]), ("other.dll", [7, "Named"])],
        resources={10: [b"a resource " * 99], 24: [b"<assembly/>"]},
        bits=bits,
    )


def parse_content(data):
    pe = pefile.PE(data=data)
    imports = {
        library.dll: [symbol.name or symbol.ordinal for symbol in library.imports]
        for library in pe.DIRECTORY_ENTRY_IMPORT
    }
    leaves = (
        resource_type.directory.entries[0].directory.entries[0]
        for resource_type in pe.DIRECTORY_ENTRY_RESOURCE.entries
    )
    resources = [
        pe.get_data(leaf.data.struct.OffsetToData, leaf.data.struct.Size) for leaf in leaves
    ]
    return pe.sections[0].get_data(), pe.sections[1].get_data(), imports, resources


def test_each_method_and_width_has_a_file():
    assert set(PACKED) == {
        f"{method}-{bits}" for method in ("nrv2b", "nrv2d", "nrv2e", "lzma") for bits in (32, 64)
    }


@pytest.mark.parametrize("name", PACKED)
def test_member_is_the_original_program(name, tmp_path):
    path = str(create_file(tmp_path / "a.exe", PACKED[name]))
    outer, inner = malsight.load().scan_many(path)
    assert inner.path == f"{path}!UPX"
    assert inner.parent == outer.sha256
    assert inner.type == "pe"
    assert "packed" not in outer.flags + inner.flags
    assert parse_content(SampleReader().read(Entry(inner.path)).data) == parse_content(
        build_original(int(name[-2:]))
    )


def test_byteplot_is_unpacked(tmp_path):
    path = create_file(tmp_path / "a.png", make_byteplot(PACKED["lzma-32"]))
    results = list(malsight.load().scan_many(path, input="byteplot"))
    file_path = create_file(tmp_path / "b", PACKED["lzma-32"])
    assert results[1].score == malsight.load().scan(f"{file_path}!UPX").score


def test_program_that_cannot_be_unpacked_is_flagged(cli, tmp_path):
    data = PACKED["nrv2e-32"]
    offset = data.index(b"UPX!") + 200
    cases = {
        "changed": data[:offset] + b"\xaa\xaa" + data[offset + 2 :],
        "unmarked": data.replace(b"UPX!", b"\0\0\0\0"),
        "large": data[: offset - 184]
        + struct.pack("<I", upx.MAX_UNPACKED_SIZE + 1)
        + data[offset - 180 :],
        "other": make_pe(make_class_bytes("benign", 0)).replace(b".text\0\0\0", b".aspack\0"),
    }
    for name, content in cases.items():
        (result,) = malsight.load().scan_many(create_file(tmp_path / name, content))
        assert "packed" in result.flags
        assert ("ASPack" if name == "other" else "UPX") in result.reason
    assert "4 packed" in cli("scan", tmp_path).err


def test_training_learns_from_the_unpacked_program_and_not_from_other_members(tmp_path):
    from malsight.datasets import load_label_set
    from malsight.datasets.corpus_loader import read_corpus
    from malsight.parallel import Workers

    create_file(tmp_path / "malware/packed", PACKED["nrv2b-32"])
    create_file(
        tmp_path / "malware/dropper",
        make_pe(make_class_bytes("alpha", 0)) + make_pe(make_class_bytes("benign", 1)),
    )
    create_file(tmp_path / "benign/plain", make_pe(make_class_bytes("benign", 0)))
    corpus = read_corpus(load_label_set(tmp_path), Workers(), atlas_version=3)
    rows = np.arange(len(corpus))

    def get_member_names(items):
        return [corpus.read_sample(item).path.rpartition("/")[2] for item in items[len(rows) :]]

    assert get_member_names(corpus.select_training_items(rows)[0]) == ["packed!UPX"]
    assert get_member_names(corpus.select_scanned_items(rows, ["pe"])[0]) == [
        "dropper!0x1000",
        "packed!UPX",
    ]
    dropper = corpus.paths.tolist().index(str(tmp_path / "malware/dropper"))
    assert corpus.drop_rows({dropper: "a test"}).members.owners.tolist() == [1]


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(PACKED)),
    st.dictionaries(st.integers(128, 3000), st.integers(0, 255), max_size=6),
)
def test_damage_never_raises(name, changes):
    data = bytearray(PACKED[name])
    for offset, value in changes.items():
        data[offset % len(data)] = value
    headers = Sample(data).headers
    unpacked = upx.unpack_program(data, headers, 1 << 20) if headers else None
    if unpacked:
        assert len(unpacked.program) <= 1 << 20
