"""An output replaces only an empty file, or one of its own type that malsight wrote."""

import shutil
from pathlib import Path

import pytest
from builders import LAUNCHERS, create_file, make_byteplot, make_zip
from PIL import Image

import malsight
from malsight.io import outputs
from malsight.models import BUILTIN_MODEL_PATH
from malsight.recipes import read_recipe_text

STORED = Path(__file__).parents[1] / "stored"
PROGRAM = LAUNCHERS[0].read_bytes()
COMMANDS = {
    "scan x --report": "a.html",
    "cluster x --report": "a.html",
    "explain x -o": "a.html",
    "explain y -o": "a.png",
    "calibrate x -o": "a",
    "index x -o": "a",
    "train x -o": "a",
    "evaluate x --predictions": "a.csv",
    "evaluate x --report": "a.html",
    "compare x --report": "a.html",
    "tune x -o": "a.toml",
    "tune x -o t --report": "a.html",
}
OTHER_FILES = [
    PROGRAM,
    PROGRAM + BUILTIN_MODEL_PATH.read_bytes(),
    make_zip({"a": PROGRAM, "manifest.json": "{}"}),
    b"path,label\r\na,benign\r\n",
    b"<!doctype html><html lang='en'><title>Invoice</title>",
    make_byteplot(PROGRAM, 1072, "RGB"),
    read_recipe_text("vgg-aro").encode(),
]


@pytest.mark.parametrize("command", COMMANDS)
def test_another_file_is_refused_before_any_work(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    other_output = BUILTIN_MODEL_PATH if command.startswith("index") else STORED / "format-1.index"
    for data in (*OTHER_FILES, other_output.read_bytes()):
        target = create_file(tmp_path / COMMANDS[command], data)
        outcome = cli(*command.split(), target)
        assert outcome.code == 2
        assert outcome.out == ""
        assert "that malsight wrote" in outcome.err
        assert target.read_bytes() == data


def test_python_applies_the_rule_too(tmp_path):
    model = malsight.load()
    sample = create_file(tmp_path / "a.html", PROGRAM)
    (tmp_path / "link").symlink_to(sample)
    create_file(tmp_path / "m.digests", "mine")
    for call in (
        lambda: model.save(sample),
        lambda: model.save(tmp_path / "link"),
        lambda: malsight.load_index(STORED / "format-1.index").save(sample),
        lambda: malsight.save_explanation(malsight.explain(sample), sample),
        lambda: malsight.train("x", tmp_path / "m"),
    ):
        with pytest.raises(malsight.MalsightError, match="that malsight wrote"):
            call()
    assert sample.read_bytes() == PROGRAM


def test_each_command_replaces_an_empty_file_and_then_its_own(cli, labels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search = "--set=search.ranges=[{key='head.trees',low=1,high=9}] --set=budget=4"
    for command in (
        f"scan {LAUNCHERS[0]} --report s.html",
        f"explain {LAUNCHERS[0]} -o e.png",
        f"index {LAUNCHERS[0]} -o i",
        f"train {labels} --quick --set=cross_fit=0 -o m",
        f"evaluate {labels} --model m --predictions p.csv",
        f"tune {labels} --quick --optimizer random {search} --set=population=4 -o t.toml",
    ):
        target = create_file(tmp_path / command.split()[-1], b"")
        assert [cli(*command.split()).code for _ in range(2)] == [0, 0], command
        assert target.stat().st_size


def test_outputs_of_the_first_release_are_recognized(tmp_path):
    for path in STORED.glob("format-*"):
        output_type = outputs.INDEX if path.suffix == ".index" else outputs.MODEL
        outputs.check_outputs((shutil.copy(path, tmp_path), output_type))
    outputs.check_outputs((shutil.copy(STORED / "outputs-1-page.html", tmp_path), outputs.PAGE))


def test_a_screenshot_is_not_an_explanation(tmp_path):
    Image.new("RGB", (1072, 600), "white").save(tmp_path / "screenshot.png")
    with pytest.raises(malsight.MalsightError, match="not an explanation"):
        outputs.check_outputs((tmp_path / "screenshot.png", outputs.EXPLANATION_IMAGE))
