"""Every command and interface sees the same members."""

import hashlib
import json
import os
import tarfile
import zipfile
import zlib
from unittest.mock import Mock

import pytest
from builders import (
    create_file,
    make_aes_zip,
    make_byteplot,
    make_class_bytes,
    make_hexdump,
    make_pe,
    make_tar,
    make_zip,
)
from listing import PAYLOAD, PROGRAMS_BY_NAME, list_samples
from programs import make_program
from services import run_with_resource_limits
from wrappers import ARCHIVES, CARRIERS, make_mail

import malsight
from malsight.containers import extraction, streams
from malsight.samples import Entry, SampleReader

MALICIOUS = make_pe(make_class_bytes("beta", 0))
BENIGN = make_pe(make_class_bytes("benign", 0))
ACE = b"1234567**ACE**\x14\x14\2" + bytes(99)


@pytest.fixture(scope="module")
def atlas(labels):
    return malsight.train(labels, quick=True)


def test_aggregated_result_is_the_most_severe(atlas):
    archive = make_zip({"text": b"x", "dir/b.exe": MALICIOUS, "g": BENIGN})
    result = atlas.scan(archive)
    assert result.verdict == "malicious"
    assert result.type == "archive"
    assert result.flags == ["partial"]
    assert result.reason == "from dir/b.exe: 1 member without a score"
    assert result.sha256 == hashlib.sha256(archive).hexdigest()
    encrypted = make_aes_zip({"x": PAYLOAD}, "unknown")
    for data, verdict, flags in [
        (make_zip({"g": BENIGN}), "undetected", []),
        (make_zip({"g": BENIGN, "script": b"x"}), "undetected", ["partial"]),
        (make_zip({"script": b"x"}), "unsupported", []),
        (make_zip({"g": BENIGN, "ace": ACE}), "unsupported", ["unopened", "partial"]),
        (make_zip({"ace": ACE, "locked": encrypted}), "error", ["encrypted", "partial"]),
        (BENIGN + encrypted, "error", ["encrypted", "partial"]),
        (BENIGN + encrypted + MALICIOUS, "malicious", ["partial", "encrypted"]),
        (make_mail({"g": BENIGN}), "undetected", []),
    ]:
        result = atlas.scan(data)
        assert result.verdict == verdict
        assert result.flags == flags


def test_unopened_file_is_listed_and_counted_separately(cli, tmp_path):
    for name, data in {"a.ace": ACE, "b.txt": "text"}.items():
        create_file(tmp_path / name, data)
    code, stdout, stderr = cli("scan", tmp_path)
    assert code == 3
    assert "ACE archive is not opened" in stdout
    assert "b.txt" not in stdout
    assert "1 unsupported, 1 unopened" in stderr


def test_explain_selects_and_names_the_most_severe_member(atlas, cli, tmp_path):
    atlas.save(tmp_path / "m")
    for data, path in (
        (BENIGN + make_zip({"b": MALICIOUS}), "!0x1000!b"),
        (make_mail({"b": MALICIOUS}), "!b"),
    ):
        file = create_file(tmp_path / "file", data)
        stdout = cli("explain", file, "--model", tmp_path / "m", "--format=json").out
        result = json.loads(stdout)
        assert result["path"] == f"{file}{path}"
        assert result["verdict"] == "malicious"


@pytest.mark.parametrize(
    ("input_format", "encode"), [("byteplot", make_byteplot), ("hexdump", make_hexdump)]
)
def test_byteplot_or_hexdump_gives_the_results_of_its_file(input_format, encode):
    for data in (BENIGN + PAYLOAD, BENIGN + make_tar({"x": PAYLOAD}), make_tar({"x": PAYLOAD})):
        assert list_samples(encode(data), input=input_format) == list_samples(data)
        assert list_samples(make_zip({"p": encode(data)}), input=input_format) == list_samples(
            make_zip({"p": data})
        )


@pytest.mark.parametrize("format_name", ARCHIVES | CARRIERS)
def test_each_result_path_resolves_to_its_member(format_name, tmp_path):
    path = create_file(tmp_path / "a!b", (ARCHIVES | CARRIERS)[format_name](PROGRAMS_BY_NAME))
    results = list(SampleReader().extract_samples(Entry(str(path))))
    for result in (*results, *reversed(results)):
        assert SampleReader().read(Entry(result.path)).data == result.sample.data


def test_every_command_reads_archives_and_their_paths(cli, tmp_path):
    for label in ("benign", "alpha"):
        members = {
            f"{seed}.png": make_byteplot(make_pe(make_class_bytes(label, seed)))
            for seed in range(12)
        }
        create_file(
            tmp_path / "data" / label / "a!b.zip", make_aes_zip(members | {"._0.png": b"x"}, "pw")
        )
    options = ["--input", "byteplot", "--password", "pw", "--password", "other"]
    assert cli("train", tmp_path / "data", "-o", tmp_path / "m", "--quick", *options).code == 0
    assert sum(malsight.load(tmp_path / "m").card.classes.values()) == 24
    options += ["--model", tmp_path / "m"]
    archive = tmp_path / "data" / "alpha" / "a!b.zip"
    result = json.loads(cli("scan", f"{archive}!3.png", "--format=jsonl", *options).out)
    assert result["verdict"] == "malicious"
    assert result["parent"] == hashlib.sha256(archive.read_bytes()).hexdigest()
    assert "no such member" in cli("scan", f"{archive}!missing", *options).out
    assert cli("explain", f"{archive}!3.png", *options).code == 0
    assert "holds 12 samples" in cli("index", archive, "-o", tmp_path / "i", *options).err
    assert len(cli("render", archive, "-o", tmp_path / "out", *options).out.splitlines()) == 12
    nested = create_file(tmp_path / "n.zip", make_zip({"in.zip": make_zip(PROGRAMS_BY_NAME)}))
    assert len(list(malsight.load().scan_many(f"{nested}!in.zip"))) == 2


def test_large_archive_is_read_in_place(tmp_path):
    with zipfile.ZipFile(tmp_path / "big.zip", "w") as archive:
        for index in range(200):
            archive.writestr(str(index), make_program(bytes([index + 1]) * (1 << 20)))
    options = "--max-size=2M", "--format=jsonl", "--jobs=1"
    for path, result_count in (("big.zip", 200), ("big.zip!77", 1)):
        lines = run_with_resource_limits(
            tmp_path, "scan", path, *options, extra_megabytes=100
        ).stdout.splitlines()
        assert [json.loads(line)["type"] for line in lines] == ["pe"] * result_count


def test_large_compressed_tar_is_streamed(monkeypatch):
    monkeypatch.setattr(streams, "_MAX_BUFFERED_TAR_SIZE", 600)
    data = zlib.compress(make_tar({"big": bytes(3 << 20), **PROGRAMS_BY_NAME}) + MALICIOUS)
    results = list(list_samples(data, max_size=2 << 20).values())
    assert "--max-size" in results[0]
    assert results[1:] == [*PROGRAMS_BY_NAME.values(), MALICIOUS]


@pytest.mark.parametrize("format_name", ["zip, Deflate", "7z", "tar.gz", "ISO"])
def test_lookups_in_any_order_open_each_archive_at_most_twice(format_name, tmp_path, monkeypatch):
    members = {f"m{index}": make_program(data=bytes([index + 1])) for index in range(8)}
    paths = [create_file(tmp_path / name, ARCHIVES[format_name](members)) for name in "abcd"]
    open_archive = Mock(wraps=extraction.open_archive)
    open_tar = Mock(wraps=tarfile.TarFile)
    monkeypatch.setattr(extraction, "open_archive", open_archive)
    monkeypatch.setattr(tarfile, "TarFile", open_tar)
    for name, data in reversed(members.items()):
        assert all(SampleReader().read(Entry(f"{path}!{name}")).data == data for path in paths)
    opens_per_archive = (
        2 if format_name == "tar.gz" else 1
    )  # a compressed tar has no cached listing
    assert open_archive.call_count + open_tar.call_count == len(paths) * opens_per_archive
    os.utime(create_file(paths[0], make_zip({"m0": PAYLOAD})), (1, 1))
    assert SampleReader().read(Entry(f"{paths[0]}!m0")).data == PAYLOAD
