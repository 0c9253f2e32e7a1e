"""Exit codes, errors and escaping on the command line."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from builders import LAUNCHERS, TINY_OPTIONS, create_file, make_class_bytes, make_pe
from PIL import Image

import malsight
from malsight.result import FIELDS
from malsight.scanning.output import CSV_HEADER, format_csv_line

MALICIOUS = make_pe(make_class_bytes("beta", 0))
BENIGN = make_pe(make_class_bytes("benign", 0)[:2000])


@pytest.mark.parametrize(
    ("files", "missing", "code"),
    [
        ([BENIGN], False, 0),
        ([BENIGN, b"text"], False, 3),
        ([BENIGN, b"text"], True, 2),
        ([], False, 2),
        ([MALICIOUS, b"text"], True, 1),
    ],
)
def test_exit_codes(cli, model_file, tmp_path, files, missing, code):
    for number, data in enumerate(files):
        create_file(tmp_path / str(number), data)
    paths = [tmp_path]
    if missing:
        paths.append(tmp_path / "missing")
    assert cli("scan", *paths, "--model", model_file).code == code
    filtered = cli("scan", *paths, "--model", model_file, "--only", "classified")
    assert filtered.code == code
    assert filtered.out == ""


def test_version_names_the_7zip_library(cli):
    outcome = cli("--version")
    assert outcome.code == 0
    assert re.fullmatch(r"malsight, version \S+\n7-Zip, version \d+\.\d+\n", outcome.out)


def test_unusual_names_stay_text(cli, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.exe", "a\nb", "\x1b[31m", "\u202eexe.txt", os.fsdecode(b"\xff")]
    for name in names:
        create_file(tmp_path / name, MALICIOUS)

    def run_scan(output_format, *paths):
        return cli("scan", "--model", model_file, "--format", output_format, *paths).out

    documents = [json.loads(line) for line in run_scan("jsonl", *names).splitlines()]
    assert [document["path"] for document in documents] == names
    assert tuple(documents[0]) == FIELDS
    lines = run_scan("text", *names).splitlines()
    assert len(lines) == len(names)
    assert all(line.isprintable() for line in lines)
    rows = list(csv.DictReader(io.StringIO(run_scan("csv", *names[:2]))))
    assert [row["path"] for row in rows] == ["'=1+1.exe", "a\nb"]
    assert float(rows[0]["score"]) == documents[0]["score"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scan", "x", "--model", "nonesuch"], "No such file"),
        (["scan", "x", "--model", __file__], "not a malsight model file"),
        (["scan", "x", "--fpr", "5"], "fraction"),
        (["scan", "x", "--only", "clean"], "--only takes"),
        (["scan", "x", "--max-size", "big"], "not a size"),
        (["scna"], "nearest is 'scan'"),
        (["recipes", "greyscale"], "grayscale"),
        (["train", "nonesuch", "-o", "m"], "nonesuch"),
        (["render", "x", "-o", "out", "--set", "size"], "KEY=VALUE"),
    ],
)
def test_a_usage_error_gives_one_line(cli, arguments, message):
    outcome = cli(*arguments)
    assert outcome.code == 2
    assert outcome.out == ""
    assert outcome.err.count("\n") == 1
    assert message in outcome.err


def test_a_crash_does_not_read_as_a_detection(cli, monkeypatch):
    monkeypatch.setattr("malsight.cli.scan.Scanner", lambda *_, **__: 1 / 0)
    outcome = cli("scan", LAUNCHERS[0])
    assert outcome.code == 2
    assert outcome.out == ""
    assert outcome.err.count("\n") == 1
    assert "ZeroDivisionError" in outcome.err


def test_a_closed_pipe_ends_the_scan_quietly():
    pipe_reader, pipe_writer = os.pipe()
    os.close(pipe_reader)
    command = [sys.executable, "-m", "malsight", "scan", *LAUNCHERS]
    process = subprocess.run(command, stdout=pipe_writer, stderr=subprocess.PIPE)
    os.close(pipe_writer)
    assert process.returncode == 141
    assert process.stderr == b""


def test_without_the_extra_scan_works_and_train_names_it():
    block_imports = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'sklearn', 'scipy', 'onnx']))"
    )
    command = [sys.executable, "-c", f"{block_imports}; from malsight.cli import main; main()"]
    scan = subprocess.run([*command, "scan", "--format=jsonl", LAUNCHERS[0]], capture_output=True)
    assert json.loads(scan.stdout)["score"] is not None
    train = subprocess.run([*command, "train", "x", "-o", "m"], capture_output=True, text=True)
    assert train.returncode == 2
    assert "malsight[learn]" in train.stderr


def test_train_info_and_render(cli, labels, model_file, tmp_path):
    trained = cli("train", labels, "-o", tmp_path / "m", *TINY_OPTIONS, "--seed", 1)
    assert trained.code == 0
    assert "promises 8.33% false positives" in trained.err
    assert cli("info", tmp_path / "m").out == trained.out
    assert (tmp_path / "m").read_bytes() != model_file.read_bytes()
    card = json.loads(cli("info", tmp_path / "m", "--format", "json").out)
    assert card["families"] == ["alpha", "beta"]
    assert card["fpr"] == 1 / 12
    assert cli("render", LAUNCHERS[0], "-o", tmp_path / "out", "--model", tmp_path / "m").code == 0
    with Image.open(tmp_path / "out" / f"{LAUNCHERS[0].name}.png") as image:
        assert image.size == (16, 16)
        assert image.mode == "L"


def test_a_printed_recipe_can_be_used(cli, tmp_path):
    assert "grayscale" in cli("recipes").out
    copy = create_file(tmp_path / "mine.toml", cli("recipes", "grayscale").out)
    assert cli("render", LAUNCHERS[0], "-o", tmp_path, "--recipe", copy).code == 0


def test_small_scores_are_plain_decimals_in_csv():
    result = replace(malsight.load().scan(LAUNCHERS[0]), score=1.5e-7)
    (row,) = csv.DictReader([CSV_HEADER, format_csv_line(result)])
    assert row["score"] == "0.00000015"


def test_a_command_that_has_loaded_torch_exits_quietly():
    script = "import torch._dynamo; from malsight.cli import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", script, "recipes"], capture_output=True, text=True
    )
    assert process.returncode == 0
    assert process.stderr == ""
