"""Lists of paths, and pipes."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from builders import LAUNCHERS, create_file
from hypothesis import given
from hypothesis import strategies as st

import malsight
from malsight.io.decoding import decode_text
from malsight.io.path_lists import read_path_list

SCAN = [sys.executable, "-m", "malsight", "scan", "--format=jsonl"]


@pytest.fixture
def parse_list(tmp_path, monkeypatch):
    """Return a function that parses a list. No name in these tests has a slash or a dot."""
    monkeypatch.chdir(tmp_path)

    def create_files_and_parse(data, *existing_names):
        for name in existing_names:
            Path(name).touch()
        return list(read_path_list(io.BytesIO(data), "list"))

    return create_files_and_parse


@given(st.text("aéÄß€\u2019,\n日本ж🙂"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_text_is_decoded_exactly(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_list_as_windows_saves_it(parse_list, encoding):
    text = "\r\ncafé\r\n\"a b\"\r\n   \r\nc  \r\n'd'\r\ngone\r\n"
    names = ["café", "a b", "c", "d"]
    assert parse_list(text.encode(encoding), *names) == [*names, "gone"]


def test_a_name_that_exists_as_typed_wins(parse_list):
    names = ['"a"', "b ", " ", os.fsdecode(b"caf\xe9"), "né"]
    for terminator in (b"\n", b"\0"):
        data = b"".join(os.fsencode(name) + terminator for name in names)
        assert parse_list(data, *names, "a", "b", "café") == names
    assert parse_list(b"\x81\n") == [os.fsdecode(b"\x81")]


@pytest.mark.parametrize(
    "data",
    [
        *("name\r\n".encode(encoding) for encoding in ("utf-16-le", "utf-32")),
        LAUNCHERS[0].read_bytes(),
    ],
    ids=["no BOM", "UTF-32", "a program"],
)
def test_a_file_that_is_not_a_list_is_refused(parse_list, data):
    with pytest.raises(malsight.MalsightError, match="not a list of paths"):
        parse_list(data)


def test_the_command_takes_a_list_from_powershell(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_file(tmp_path / "sample", LAUNCHERS[0].read_bytes())
    os.mkfifo("busy")
    create_file(tmp_path / "list", "sample\r\nbusy\r\n".encode("utf-16"))
    lines = cli("scan", "--files-from=list").out.splitlines()
    assert [line.split()[0] for line in lines] == ["undetected", "unsupported"]


@pytest.mark.parametrize("path", ["-", "/dev/stdin"])
def test_a_pipe_is_scanned_under_the_timeout(path):
    data = LAUNCHERS[0].read_bytes()
    process = subprocess.run([*SCAN, path], input=data, capture_output=True)
    expected = malsight.load().scan(data).to_dict() | {"path": path, "root_path": path}
    assert json.loads(process.stdout) == expected
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*SCAN, path, "--timeout=0.2"], **pipes) as stalled:
        assert stalled.wait(60) == 2
        assert "0.2 seconds" in json.loads(stalled.stdout.read())["reason"]
        assert len(stalled.stderr.readlines()) == 1


def test_python_reads_a_pipe_too(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    model = malsight.load()
    for read in (model.scan, lambda path: malsight.explain(path).result):
        with subprocess.Popen(["cp", LAUNCHERS[0], pipe]):
            assert read(pipe).score == model.scan(LAUNCHERS[0]).score
