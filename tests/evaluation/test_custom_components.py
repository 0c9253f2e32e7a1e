"""A researcher's own renderer, solver, loss and augmentation."""

import json
import zipfile
from importlib import import_module

import pytest
import torch
from builders import TINY_OPTIONS, TINY_SETTINGS, create_file, make_zip

import malsight
from malsight.training.networks.loop import TrainingLoop

CUSTOM_MODULE_SOURCE = """
import numpy as np, torch

calls = set()

def histogram(data):
    counts = np.bincount(np.frombuffer(data, np.uint8), minlength=256)
    return counts.clip(0, 255).astype(np.uint8).reshape(16, 16)

def floats(data):
    return histogram(data) / 2

def solver(weights, **settings):
    calls.add("solver")
    return torch.optim.Adam(weights, **settings)

def loss(logits, targets):
    calls.add("loss")
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")

def augment(images):
    calls.add("augment")
    return images
"""


@pytest.fixture
def custom_module(tmp_path, monkeypatch):
    create_file(tmp_path / "custom_components.py", CUSTOM_MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    return import_module("custom_components")


def test_a_function_can_be_the_renderer_of_an_experiment_but_of_no_model(
    custom_module, labels, tmp_path
):
    settings = {"renderer.kind": "function", "renderer.name": "custom_components:histogram"}
    assert malsight.evaluate(labels, settings=settings, folds=2).roc_auc > 0.95
    with pytest.raises(malsight.RecipeError, match="function"):
        malsight.train(labels, tmp_path / "m", settings=settings)
    with pytest.raises(malsight.RecipeError, match="uint8"):
        malsight.evaluate(labels, settings=settings | {"renderer.name": "custom_components:floats"})


def test_a_model_that_names_a_function_is_refused(model_file, tmp_path):
    with zipfile.ZipFile(model_file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    renderer = {"kind": "function", "name": "builders:build_tiny_network"}
    members["manifest.json"] = json.dumps(
        json.loads(members["manifest.json"]) | {"renderer": renderer}
    )
    with pytest.raises(malsight.ModelError, match="may run no code"):
        malsight.load(create_file(tmp_path / "m", make_zip(members)))


def test_the_solver_the_loss_and_augmentations_are_settings(custom_module, labels, model):
    custom_settings = {key: f"custom_components:{key}" for key in ("solver", "loss")}
    augment = ["flip", "shift", "erase", "custom_components:augment"]
    malsight.train(
        labels, recipe="grayscale", settings=TINY_SETTINGS | custom_settings | {"augment": augment}
    )
    assert custom_module.calls == {"solver", "loss", "augment"}
    other = malsight.train(labels, recipe="grayscale", settings=TINY_SETTINGS | {"loss": "focal"})
    assert other.name != model.name


def test_a_detector_learns_two_classes_from_rows_with_families(model):
    assert model.bundle.head.first.weights.shape.count(2) == 1
    assert model.classes.families == ["alpha", "beta"]


def test_a_full_gpu_is_an_error_that_says_what_to_lower(cli, labels, tmp_path, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(TrainingLoop, "run", raise_out_of_memory)
    assert (
        "lower training.batch_size" in cli("train", labels, *TINY_OPTIONS, "-o", tmp_path / "m").err
    )
