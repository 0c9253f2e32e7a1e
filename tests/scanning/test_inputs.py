"""Files and directories as users have them."""

import csv
import os
import socket
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pefile
import pytest
from builders import (
    LAUNCHERS,
    create_file,
    make_byteplot,
    make_class_bytes,
    make_docx,
    make_pe,
    make_random_bytes,
    make_zip,
)

import malsight

PROGRAM = LAUNCHERS[0].read_bytes()


def build_pe_with_second_section(size, offset):
    data = bytearray(make_pe(make_random_bytes(0), make_random_bytes(1)))
    struct.pack_into("<II", data, data.index(b".data") + 16, size, offset)
    return bytes(data)


@pytest.mark.parametrize(
    "data",
    [*map(build_pe_with_second_section, (3072, 3072, 2**32 - 1), (1024, 2000, 4096), strict=False)],
    ids=["shared", "overlapping", "oversized"],
)
def test_a_malformed_pe_is_scored(data):
    result = malsight.load().scan(data)
    assert result.score is not None
    assert result.flags == []


@pytest.mark.parametrize("length", [260, 300, 500, 1024])
@pytest.mark.parametrize("input_format", ["file", "byteplot"])
def test_a_pe_with_none_of_its_sections_is_an_error(length, input_format):
    data = PROGRAM[:length] if input_format == "file" else make_byteplot(PROGRAM[:length], 256)
    result = malsight.load().scan(data, input=input_format)
    assert result.verdict == "error"
    assert result.score is None
    assert result.flags == ["truncated"]
    assert "none of its sections" in result.reason


def test_half_a_pe_is_never_undetected(model, cli, tmp_path):
    malicious = make_pe(*[make_class_bytes("beta", 999)] * 8)
    benign = make_pe(*[make_class_bytes("benign", 999)] * 8)
    for data, verdict in ((malicious[:12_000], "malicious"), (benign[:12_000], "error")):
        result = model.scan(data)
        assert result.verdict == verdict
        assert result.flags == ["truncated"]
        assert "lacks 55%" in result.reason
    nearly_complete = model.scan(benign[:-900])
    assert nearly_complete.score is not None
    assert nearly_complete.flags == ["truncated"]
    half = create_file(tmp_path / "half", PROGRAM[:50_000])
    outcome = cli("scan", half, "--format=csv")
    assert outcome.code == 2
    assert "1 truncated" in outcome.err
    assert next(csv.DictReader(outcome.out.splitlines()))["flags"] == "truncated"
    explain_outcome = cli("explain", half)
    assert explain_outcome.code == 2
    assert "truncated" in explain_outcome.out


def test_lost_padding_or_a_lost_last_row_changes_nothing():
    model = malsight.load()
    section = pefile.PE(data=PROGRAM).sections[-1]
    complete = model.scan(PROGRAM)
    unpadded = model.scan(PROGRAM[: section.PointerToRawData + section.Misc_VirtualSize])
    assert unpadded.score == complete.score
    assert unpadded.flags == []
    byteplot_result = model.scan(
        make_byteplot(PROGRAM[: len(PROGRAM) // 1000 * 1000], 1000), input="byteplot"
    )
    assert byteplot_result.verdict == complete.verdict
    assert byteplot_result.flags == []


@pytest.mark.parametrize(
    ("data", "file_type"),
    [
        (b"MZ", "other"),
        (PROGRAM.replace(b"PE\0\0", b"NE\5\1"), "other"),
        (make_docx(PROGRAM[64:]), "ooxml"),
    ],
    ids=["MZ", "16-bit", "docx"],
)
def test_a_file_that_is_not_a_pe_gets_no_score(data, file_type):
    result = malsight.load().scan(data)
    assert result.verdict == "unsupported"
    assert result.type == file_type
    assert result.score is None


def test_entries_that_are_not_regular_files(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for name, target in {"loop": "loop", "dangling": "nowhere", "out": LAUNCHERS[0]}.items():
        Path(name).symlink_to(target)
    reasons = {result.path: result.reason for result in model.scan_many([".", os.devnull])}
    assert {reasons[path] for path in ("./fifo", "./socket", os.devnull)} == {"not a regular file"}
    assert all("not followed" in reasons[path] for path in ("./loop", "./dangling", "./out"))
    named = [result.verdict for result in model.scan_many(["loop", "dangling", "out"])]
    assert named[:2] == ["error", "error"]
    assert named[2] in ("malicious", "undetected")


def test_an_unreadable_deleted_or_shrinking_file_is_one_error(model, tmp_path, monkeypatch):
    for name in ("intact", "locked", "shrinks", "unlistable/inside", "vanishes"):
        create_file(tmp_path / name, PROGRAM)
    real_open = os.open
    real_scandir = os.scandir
    real_fstat = os.fstat

    # Permissions would not stop root, so the calls themselves fail.
    def open_or_fail(path, *arguments):
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        if path.endswith("vanishes"):
            Path(path).unlink()
        return real_open(path, *arguments)

    def scandir_or_fail(path):
        if path.endswith("unlistable"):
            raise PermissionError(13, "Permission denied")
        return real_scandir(path)

    def fstat_then_truncate(descriptor):
        status = real_fstat(descriptor)
        if os.path.samestat(status, (tmp_path / "shrinks").stat()):
            os.truncate(tmp_path / "shrinks", 10)
        return status

    with monkeypatch.context() as patch:
        for name, replacement in {
            "open": open_or_fail,
            "scandir": scandir_or_fail,
            "fstat": fstat_then_truncate,
        }.items():
            patch.setattr(os, name, replacement)
        readable, *others = model.scan_many(tmp_path)
    assert readable.score is not None
    assert {result.verdict for result in others} == {"error"}
    first_words = [result.reason.split()[0] for result in others]
    assert first_words == ["Permission", "the", "Permission", "No"]


def test_exclude_matches_names_and_paths(model, tmp_path):
    for name in ("a.log", "keep", "node_modules/x", "sub/b.log", "sub/keep", "sub/tmp/x"):
        create_file(tmp_path / name, "x")
    results = model.scan_many(tmp_path, exclude=["*.log", "node_modules/", "sub/tmp"])
    assert [os.path.relpath(result.path, tmp_path) for result in results] == ["keep", "sub/keep"]


@pytest.mark.parametrize("root", ["top", "./top/", "{}/top", "link"])
@pytest.mark.parametrize(
    "pattern", ["./top/skip", "{}/top/skip", "top/skip/", "./skip", "../{.name}/top/sk*", "skip"]
)
def test_exclude_takes_a_path_however_it_is_spelled(
    model, tmp_path, monkeypatch, caplog, root, pattern
):
    monkeypatch.chdir(tmp_path)
    for name in ("top/skip/a", "top/keep"):
        create_file(tmp_path / name, "x")
    Path("link").symlink_to("top")
    results = model.scan_many(root.format(tmp_path), exclude=[pattern.format(tmp_path)])
    assert [Path(result.path).name for result in results] == ["keep"]
    assert caplog.text == ""


def test_exclude_reaches_into_archives_and_says_what_matched_nothing(cli, tmp_path):
    inner = make_zip({"x.log": "x", "kept": "x"})
    create_file(
        tmp_path / "a.zip", make_zip({"skip/x": "x", "d/e/x": "x", "d/in.zip": inner, "f": "x"})
    )
    patterns = ["skip", "*.log", "d/e", f"{tmp_path}/a.zip!f", "typo"]
    outcome = cli(
        "scan", tmp_path, "--format=csv", *(f"--exclude={pattern}" for pattern in patterns)
    )
    (line,) = outcome.out.splitlines()[1:]
    assert line.startswith(f"{tmp_path}/a.zip!d/in.zip!kept,")
    assert outcome.err.count("excluded nothing") == 1
    assert "'typo'" in outcome.err


def test_a_file_above_the_size_limit_is_not_read(model, tmp_path):
    os.truncate(create_file(tmp_path / "huge", PROGRAM), 1 << 40)
    assert "limit of 2,147,483,648 bytes" in model.scan(tmp_path / "huge").reason


def test_a_gibibyte_of_padding_costs_its_size_and_changes_no_score(tmp_path):
    os.truncate(create_file(tmp_path / "padded", PROGRAM), 1 << 30)
    code = (
        "import malsight, sys; print(malsight.load().scan(sys.argv[1]).score);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    score, peak = subprocess.check_output([sys.executable, "-c", code, tmp_path / "padded"]).split()
    assert float(score) == malsight.load().scan(PROGRAM).score
    assert int(peak) * 1024 < (1 << 30) + 200e6


def test_many_files_stream_in_order_and_in_bounded_memory(model, tmp_path):
    for directory in range(100):
        for name in range(100):
            create_file(tmp_path / f"{directory:02}" / f"{name:02}", b"")
    tracemalloc.start()
    previous_path = ""
    result_count = 0
    for result in model.scan_many(tmp_path):
        assert result.path > previous_path
        previous_path = result.path
        result_count += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result_count == 10_000
    assert peak < 2_000_000
