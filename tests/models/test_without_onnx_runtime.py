"""ONNX Runtime has no build for Python 3.15, so only a network may need it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from builders import create_file, make_class_bytes, make_pe

import malsight
from malsight.errors import ModelError
from malsight.models.encoders import OnnxEncoder

STORED = Path(__file__).parent.parent / "stored"
PIXEL_MODELS = [f"format-1-{name}.malsight" for name in ("boosted", "channels", "trees")]
PROGRAM = make_pe(make_class_bytes("beta", 99))


@pytest.fixture
def blocked_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


@pytest.mark.parametrize("name", PIXEL_MODELS)
def test_format_1_pixel_features_equal_those_of_the_stored_graph(name):
    encoder = malsight.load(STORED / name).bundle.encoder
    images = np.resize(np.arange(256, dtype=np.uint8), (3, *encoder.shape))
    expected = OnnxEncoder(encoder.onnx).encode(images)
    actual = encoder.encode(images)
    assert actual.dtype == expected.dtype
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("name", PIXEL_MODELS)
def test_format_1_pixel_model_scans_and_saves(name, tmp_path, monkeypatch):
    expected = malsight.load(STORED / name).scan(PROGRAM)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    malsight.load(STORED / name).save(tmp_path / "copy")
    assert malsight.load(tmp_path / "copy").scan(PROGRAM) == expected


def test_format_1_index_finds_neighbors(blocked_import, tmp_path):
    path = create_file(tmp_path / "new", make_pe(bytes(range(170, 250)) * 30))
    (result,) = malsight.similar(path, STORED / "format-1.index", top=1)
    assert result["neighbours"][0]["label"] == "beta"


@pytest.mark.parametrize("name", ["format-1-dense.malsight", "format-2-dense.malsight"])
def test_model_with_a_network_names_the_cause(blocked_import, name):
    with pytest.raises(ModelError, match="needs ONNX Runtime") as caught:
        malsight.load(STORED / name)
    assert "damaged" not in str(caught.value)


def test_error_on_python_3_15_names_the_version(blocked_import, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 15, 0))
        with pytest.raises(ModelError, match=r"no build for Python 3\.15, so use Python 3\.14"):
            malsight.load(STORED / "format-2-dense.malsight")


@pytest.mark.parametrize("function_name", ["train", "evaluate"])
def test_network_is_rejected_before_training(blocked_import, labels, function_name, monkeypatch):
    monkeypatch.delattr("malsight.training.networks.trained.build_network")
    with pytest.raises(ModelError, match="needs ONNX Runtime"):
        getattr(malsight, function_name)(labels, recipe="grayscale", quick=True)


def test_fresh_process_trains_scans_and_explains(labels, tmp_path):
    script = """
import sys

class ImportBlocker:
    def find_spec(self, name, path=None, target=None):
        if name in ("onnxruntime", "onnx", "torch"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, ImportBlocker())
import malsight

labels, program = sys.argv[1:]
assert malsight.load().scan(program).score is not None
model = malsight.train(labels, quick=True, settings={"builtin_benign": False})
print(malsight.explain(program, model=model).result.verdict)
"""
    command = [sys.executable, "-c", script, labels, create_file(tmp_path / "program", PROGRAM)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.stdout == "malicious\n", process.stderr
