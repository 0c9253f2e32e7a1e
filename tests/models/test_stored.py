"""Files that a release stored must open in every later release. Never regenerate them."""

import json
from pathlib import Path

import pytest
from builders import make_class_bytes, make_pe
from programs import make_program, make_stable_random_bytes

import malsight

STORED = Path(__file__).parent.parent / "stored"
SCORES = json.loads((STORED / "scores.json").read_text())
PROGRAMS = [make_pe(bytes(range(low, low + 80)) * 30) for low in (1, 90, 170)]


@pytest.mark.parametrize("name", SCORES)
def test_stored_model_scores_are_unchanged(name):
    model = malsight.load(STORED / name)
    actual = [*(model.scan(program).score for program in PROGRAMS), model.threshold()]
    assert actual == pytest.approx(SCORES[name], abs=1e-5)
    assert model.classes.families == ["alpha", "beta"]


def test_stored_family_classifier_predicts_families():
    model = malsight.load(STORED / "format-2-votes.malsight")
    names = ["alpha", "beta"]
    assert [model.scan(make_pe(make_class_bytes(name, 99))).family for name in names] == names


@pytest.mark.parametrize("format_number", [1, 2])
def test_stored_index_finds_neighbors(format_number, tmp_path):
    (tmp_path / "new").write_bytes(PROGRAMS[2])
    index = malsight.load_index(STORED / f"format-{format_number}.index")
    (result,) = malsight.similar(tmp_path / "new", index, top=1)
    assert len(index) == 30
    assert result["neighbours"][0]["label"] == "beta"


def test_stored_index_finds_shared_content(tmp_path):
    (tmp_path / "new").write_bytes(make_pe(make_class_bytes("beta", 3) + b"more"))
    (result,) = malsight.similar(tmp_path / "new", STORED / "format-2.index", top=1)
    assert result["neighbours"][0]["path"] == "beta/3.exe"
    assert result["neighbours"][0]["shared"]


def test_stored_model_keeps_its_missing_directions_and_threshold_floor():
    model = malsight.load(STORED / "format-3-features.malsight")
    assert model.name == "atlas-0a2ec329"  # a checksum of both
    scores = [model.scan(program).score for program in PROGRAMS]
    assert scores == pytest.approx([0.243051, 0.997003, 0.997003], abs=1e-5)
    assert model.threshold() == pytest.approx(0.0016225, abs=1e-7)
    assert model.threshold() > model.bundle.benign_scores[-2] + 1e-5


def test_stored_content_model_keeps_its_screen_tokens_and_roots():
    model = malsight.load(STORED / "format-2-content.malsight")
    assert model.name == "atlas-b173dcbb"  # a checksum of all three
    programs = [
        make_program(make_stable_random_bytes(code_size), data)
        for code_size, data in ((600, b"\1"), (5000, b"\1"), (5000, b"ZebraStealer"))
    ]
    scores = [model.scan(program).score for program in programs]
    assert scores == pytest.approx([0.000459, 0.560614, 0.999668], abs=1e-5)
