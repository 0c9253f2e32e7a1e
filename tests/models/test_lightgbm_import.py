"""A LightGBM text model, through the commands that take a model."""

import codecs
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from builders import create_file, make_pe
from lightgbm_models import FEATURE_NAMES, format_stump, make_typed_file
from programs import make_program

import malsight
from malsight import ModelError
from malsight.analysis.explain import attribution
from malsight.features import FeatureSet
from malsight.models import lightgbm_import
from malsight.samples import Sample

STUMP = format_stump((0.1, 0.9))
STORED_PATH = Path(__file__).parent.parent / "stored" / "format-3-imported.malsight"


@pytest.fixture
def stump_path(tmp_path):
    return create_file(tmp_path / "ours.model", STUMP)


@pytest.mark.parametrize(
    ("name", "file_type"),
    [
        ("EMBER2024_PDF.model", "pdf"),
        ("EMBER2024_ELF (1).model", "elf"),
        ("elf-v2.txt", "elf"),
        ("myself.model", "pe"),
        ("pdf/EMBER2024_all.model", "pe"),
    ],
)
def test_name_gives_the_file_type(tmp_path, name, file_type):
    model = malsight.load(create_file(tmp_path / name, STUMP))
    assert model.manifest.types == (file_type,)
    assert model.scan(make_typed_file(file_type, is_large=True)).score == pytest.approx(0.9)


@pytest.mark.parametrize(("name", "flags"), [("Win32", []), ("Dot_Net", ["unfamiliar"])])
def test_name_gives_the_kind_of_pe(tmp_path, name, flags):
    model = malsight.load(create_file(tmp_path / f"EMBER2024_{name}.model", STUMP))
    assert model.scan(make_typed_file("pe")).flags == flags


def test_windows_line_endings_give_the_same_model(stump_path, tmp_path):
    data = codecs.BOM_UTF8 + STUMP.replace(b"\n", b"\r\n")
    model = malsight.load(create_file(tmp_path / "saved.model", data))
    assert model.name == malsight.load(stump_path).name


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("EMBER2024_APK.model", STUMP, "APK files"),
        ("elf_pdf.model", STUMP, "several file types"),
        ("old.model", STUMP.replace(b"idx=2567", b"idx=2380"), "2,381 features, but EMBER2024"),
        ("cut.model", STUMP[:150], "truncated"),
        ("page.model", b"<html>", "not a LightGBM text model"),
        ("lfs.model", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_unusable_file_is_named_with_its_fault(tmp_path, name, data, message):
    with pytest.raises(ModelError, match=f"{name}: .*{message}"):
        malsight.load(create_file(tmp_path / name, data))


def test_size_limit_is_enforced(stump_path, monkeypatch):
    monkeypatch.setattr(lightgbm_import, "MAX_TEXT_SIZE", 100)
    with pytest.raises(ModelError, match="limit of 100 bytes"):
        malsight.load(stump_path)


def test_threshold_is_not_calibrated(cli, stump_path):
    assert "0.5, not calibrated" in cli("info", stump_path).out
    assert json.loads(cli("info", stump_path, "--format", "json").out)["fpr"] is None
    with pytest.raises(ModelError, match="needs a calibrated model"):
        malsight.load(stump_path).threshold(0.01)


@pytest.mark.parametrize(("allow_lower", "expected"), [(False, 0.5), (True, 0.1)])
def test_calibration_lowers_the_threshold_only_if_allowed(
    stump_path, tmp_path, allow_lower, expected
):
    for seed in range(10):
        create_file(tmp_path / "benign" / str(seed), make_typed_file("pe", seed=seed))
    output = tmp_path / "ours.malsight"
    options = {"model": stump_path, "fpr": 0.1, "allow_lower": allow_lower, "jobs": 1}
    malsight.calibrate(tmp_path / "benign", output, **options)
    assert malsight.load(output).threshold(0.1) == pytest.approx(expected)


def test_explanation_names_the_import_in_a_hashed_feature(tmp_path):
    program = make_program(imports=[("wininet.dll", ["InternetOpenUrlA"])])
    values = FeatureSet(["ember:1"]).extract(Sample(program))
    (name,) = [
        name
        for name, value in zip(FEATURE_NAMES, values, strict=True)
        if re.fullmatch(r"ember\.imports\.function_\d+", name) and value
    ]
    path = create_file(tmp_path / "imports.model", format_stump((0.1, 0.9), name, 0.5))
    explanation = malsight.explain(program, path)
    (feature,) = explanation.features
    assert "wininet.dll:InternetOpenUrlA" in feature.text
    assert feature.effect == pytest.approx(4.394, abs=1e-3)


def test_similar_finds_the_nearest_file(stump_path, tmp_path):
    create_file(tmp_path / "known" / "text", make_pe(b"some plain words " * 200))
    create_file(tmp_path / "known" / "random", make_typed_file("pe"))
    query = create_file(tmp_path / "query", make_typed_file("pe", seed=1))
    malsight.index(tmp_path / "known", tmp_path / "known.index", model=stump_path, jobs=1)
    (result,) = malsight.similar(query, tmp_path / "known.index", top=1, jobs=1)
    assert result["neighbours"][0]["path"].endswith("random")


def test_evaluate_takes_it(stump_path, labels):
    assert malsight.evaluate(labels, model=stump_path).name == malsight.load(stump_path).name


def test_scan_imports_neither_lightgbm_nor_the_hub_client(stump_path, tmp_path):
    program = create_file(tmp_path / "program", make_typed_file("pe"))
    code = (
        "import sys, malsight\n"
        "sys.modules.update(lightgbm=None, huggingface_hub=None, sklearn=None, scipy=None)\n"
        "print(malsight.load(sys.argv[1]).scan(sys.argv[2]).verdict)"
    )
    command = [sys.executable, "-c", code, stump_path, program]
    assert subprocess.check_output(command, text=True) == "undetected\n"


def test_stored_file_of_several_imported_models_opens():
    model = malsight.load(STORED_PATH)
    results = [model.scan(make_typed_file(name, is_large=True)) for name in ("pe", "elf", "pdf")]
    assert [result.score for result in results] == pytest.approx([0.9, 0.8, 0.7])
    assert [result.threshold for result in results] == [0.5, 0.5, 0.5]


def test_explanation_of_a_large_file_tries_fewer_ranges(stump_path, monkeypatch):
    sample = Sample(make_pe(b"code" * 50_000))
    monkeypatch.setattr(attribution, "_MAX_REREAD_BYTES", 20 * sample.size)
    variants = []
    create_variant = Sample.create_variant

    def record_variant(self, data):
        variants.append(create_variant(self, data))
        return variants[-1]

    monkeypatch.setattr(Sample, "create_variant", record_variant)
    model_path = create_file(stump_path, format_stump((0.1, 0.9), threshold=sample.size - 1))
    malsight.explain(sample, model_path)
    assert len(variants) == 20
