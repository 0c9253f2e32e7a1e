import json
from unittest.mock import Mock

import malsight
from malsight.recipes import load_recipe

SMALL_SEARCH_OPTIONS = [
    "--quick",
    "--set=search.population=4",
    "--set=search.budget=6",
    "--format=json",
]
FROZEN_ENCODER = {"encoder.name": "timm:test_resnet", "pretrained": False, "size": 32}


def test_a_volume_is_tuned_in_two_stages(cli, labels, tmp_path):
    options = [
        "--set=search.settings=['renderer.depth=2', 'renderer.size=4', 'epochs=2']",
        "--set=architectures=[{shape='a', channels=[2]}, {shape='b', channels=[90000, 90000]}]",
        *("--recipe=volume-gray", "--report", tmp_path / "r.html", *SMALL_SEARCH_OPTIONS),
    ]
    outcome = cli("tune", labels, "-o", tmp_path / "t.toml", *options)
    assert outcome.code == 0, outcome.err
    document = json.loads(outcome.out)
    small, huge = document["architectures"]
    assert small["latency_ms"] > 0
    assert small["parameters"] == 176
    assert huge["accuracy"] is None
    assert document["trials"] == 6
    for quick in (False, True):
        tuned = load_recipe(tmp_path / "t.toml", quick=quick)
        assert tuned.encoder.channels == (2,)
        assert tuned.renderer.size == 32
        assert tuned.training.learning_rate == document["settings"]["training.learning_rate"]
    assert (tmp_path / "r.html").read_text().count("<img") == 4


def test_a_tuned_forest_needs_no_search(cli, labels, tmp_path, monkeypatch):
    options = [
        "--recipe=vgg-aro",
        "--optimizer=tpe",
        *(f"--set={key}={value}" for key, value in FROZEN_ENCODER.items()),
    ]
    document = json.loads(
        cli("tune", labels, "-o", tmp_path / "t.toml", *SMALL_SEARCH_OPTIONS, *options).out
    )
    assert document["optimizer"] == "tpe"
    monkeypatch.delattr("malsight.training.searching.minimize")
    model = malsight.train(labels, recipe=tmp_path / "t.toml", quick=True)
    assert len(model.bundle.head.first.roots) == document["settings"]["head.trees"]


def test_a_recipe_without_a_search_cannot_be_tuned(cli, labels, tmp_path):
    outcome = cli("tune", labels, "-o", tmp_path / "t.toml", "--recipe=grayscale")
    assert outcome.code == 2
    assert "has no search" in outcome.err


def test_frozen_features_are_extracted_once_for_all_classifiers(labels, tmp_path, monkeypatch):
    from malsight.training.networks import trained

    export_spy = Mock(wraps=trained.export_graph)
    monkeypatch.setattr(trained, "export_graph", export_spy)
    monkeypatch.setattr("malsight.evaluation.compare.select_baselines", lambda _: [])
    document = malsight.compare(
        labels,
        recipes=["vgg-aro"],
        settings=FROZEN_ENCODER | {"optimizer": "none"},
        vary={"head.method/head.trees": ["forest/5", "knn/1"]},
        folds=2,
        report=tmp_path / "r.html",
    )
    forest, knn = document["models"]
    assert export_spy.call_count == 1
    assert knn["model_bytes"] is None
    assert min(forest["roc_auc"], knn["roc_auc"]) > 0.9
    page = (tmp_path / "r.html").read_text()
    assert page.count("t-SNE") == 2
    assert page.count("Loss against the number of trees") == 1
