"""The papers' recipes, at toy sizes."""

import numpy as np
import onnx
import pytest
import torch
from builders import create_class_directories, make_class_bytes, make_pe

import malsight
from malsight.errors import MalsightError, RecipeError
from malsight.images import create_renderer
from malsight.recipes import load_recipe
from malsight.training.heads import feature_trainer
from malsight.training.networks.build import build_network, compute_network_cost

SEARCH = {"search.population": 4, "search.budget": 8}
VOLUME = {"renderer.depth": 4, "renderer.size": 8, "channels": [8], "batch_size": 8, "epochs": 6}
HRT = {"branches": "transformer", "width": 8, "encoder.depth": 1, "patch": 8, "trees": 9, **SEARCH}
VGG = {"encoder.name": "timm:test_resnet", "pretrained": False, "size": 32, **SEARCH}


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [("volume-gray", VOLUME), ("volume-rgb", VOLUME), ("hrt-igoa", HRT), ("vgg-aro", VGG)],
)
def test_a_recipe_trains_saves_and_scans(labels, tmp_path, recipe, settings):
    malsight.train(labels, tmp_path / "m", recipe=recipe, settings=settings, quick=True)
    model = malsight.load(tmp_path / "m")
    malware_result = model.scan(make_pe(make_class_bytes("beta", 999)))
    benign_result = model.scan(make_pe(make_class_bytes("benign", 999)))
    assert malware_result.verdict == "malicious"
    assert malware_result.family == "beta"
    assert benign_result.score < malware_result.score


@pytest.mark.parametrize(("recipe", "millions"), [("volume-gray", 19.1), ("volume-rgb", 20.4)])
def test_full_size_volume_networks_have_the_expected_parameters(recipe, millions):
    recipe = load_recipe(recipe)
    shape = create_renderer(recipe.renderer).shape
    with torch.device("meta"):
        cost = compute_network_cost(build_network(recipe, shape, 2, seed=0), shape)
    assert round(cost.parameters / 1e6, 1) == millions


def test_hrt_exports_only_what_its_trees_use(tmp_path, monkeypatch):
    searches = []
    encoder_splits = []
    original_search = feature_trainer.FeatureTrainer._run_search
    original_train = feature_trainer.train_encoder

    def record_search(*arguments):
        result = original_search(*arguments)
        searches.append((arguments[-1], result))
        return result

    def record_encoder_split(context, recipe, split, targets):
        encoder_splits.append(split)
        return original_train(context, recipe, split, targets)

    monkeypatch.setattr(feature_trainer.FeatureTrainer, "_run_search", record_search)
    monkeypatch.setattr(feature_trainer, "train_encoder", record_encoder_split)
    data = create_class_directories(tmp_path, ("alpha", "benign", "beta"), sample_count=15)
    model = malsight.train(data, recipe="hrt-igoa", settings=HRT, quick=True, benign="none")
    ((search_split, search_result),) = searches
    (encoder_split,) = encoder_splits
    assert not set(search_split.validation) & {*encoder_split.train, *encoder_split.validation}
    width = model.bundle.encoder.width
    assert width == len(np.unique(model.bundle.head.features))
    assert width <= len(search_result.features) < 64
    weights = onnx.load_from_string(model.bundle.encoder.onnx).graph.initializer
    assert [width, 16 * 8] in [list(tensor.dims) for tensor in weights]
    assert model.scan(make_pe(make_class_bytes("alpha", 99))).family == "alpha"


def test_unused_branch_is_pruned():
    recipe = load_recipe("hrt-igoa", {"pretrained": False}, quick=True)
    branches = build_network(recipe, (1, 32, 32), 2, seed=0).encoder.body
    images = torch.rand(2, 3, 32, 32)
    feature_indices = recipe.encoder.features + np.array([1, 8])
    pruned = branches.select_features(feature_indices).eval()
    assert torch.allclose(pruned(images), branches(images)[:, feature_indices], atol=1e-5)
    assert sum(parameter.numel() for parameter in pruned.parameters()) < 1e6


def test_oversized_network_is_rejected_before_training(labels):
    with pytest.raises(MalsightError, match=r"GB of memory.*batch_size"):
        malsight.train(labels, recipe="volume-gray", settings={"channels": [50_000, 50_000]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search.optimizer": "bees"}, "search.optimizer 'bees'"),
        ({"search.budget": 9}, "search.budget 9 is below one population"),
        ({"ranges": '[{key="head.trees", low=9, high=9}]'}, "range of head.trees is empty"),
        ({"ranges": '[{key="head.tres", low=1, high=9}]'}, "nearest is 'head.trees'"),
        ({"ranges": '[{key="head.trees", low=0, high=9}]'}, "head.trees: Expected"),
        ({"ranges": "[]"}, "search.ranges is empty"),
        ({"head.method": "svm"}, "for evaluate and compare"),
    ],
)
def test_invalid_search_error_names_its_setting(labels, settings, message):
    with pytest.raises(RecipeError, match=message):
        malsight.train(labels, recipe="vgg-aro", settings=settings)


@pytest.mark.parametrize("command", ["train", "evaluate", "compare"])
def test_atlas_version_1_cannot_be_trained(cli, labels, tmp_path, command):
    output_options = ["-o", tmp_path / "m"] if command == "train" else []
    outcome = cli(command, labels, "--quick", "--set=renderer.version=1", *output_options)
    assert outcome.code == 2
    assert "renderer.version 1 of the atlas is only for stored models" in outcome.err
