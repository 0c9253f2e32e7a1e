"""Runs each paper's protocol and methods at the smallest size."""

import csv

import pytest

import malsight
from malsight.datasets import load_label_set
from malsight.evaluation.compare import build_variants
from malsight.papers import reproduce
from malsight.papers.protocols import PAPERS
from malsight.training.networks.loop import TrainingLoop

SMALL_SEARCH = {"search.population": 4, "search.budget": 4}
SMALLEST_SETTINGS = {
    "grayscale": {"renderer.size": 32, "pretrained": False, "epochs": 1},
    "volume": {"renderer.depth": 4, "renderer.size": 8, "channels": [4], "epochs": 1},
    "hrt-igoa": {
        "width": 8,
        "encoder.depth": 1,
        "patch": 8,
        "trees": 3,
        "epochs": 1,
        **SMALL_SEARCH,
    },
    "vgg-aro": {
        "encoder.name": "timm:test_resnet",
        "pretrained": False,
        "size": 32,
        **SMALL_SEARCH,
    },
    "fbam": {"renderer.size": 16, "epochs": 1},
}


@pytest.mark.parametrize("paper", PAPERS)
def test_a_papers_protocol_runs_and_reports_its_claims(paper, labels, tmp_path, monkeypatch):
    original_plan_study = reproduce._plan_study

    def plan_last_variant_only(*arguments):
        plan = original_plan_study(*arguments)
        return plan | {"vary": {key: values[-1:] for key, values in plan["vary"].items()}}

    monkeypatch.setattr(reproduce, "_plan_study", plan_last_variant_only)
    settings = SMALLEST_SETTINGS[paper] | (
        {"branches": "transformer"} if paper == "hrt-igoa" else {}
    )
    monkeypatch.setattr(reproduce, "_QUICK_FOLD_COUNT", 2)
    result = malsight.reproduce(paper, labels, tmp_path, quick=True, settings=settings)
    assert {row["study"] for row in result["rows"]} == PAPERS[paper].studies.keys()
    assert any(row["claimed"] for row in result["rows"])
    claim_lines = (tmp_path / "claims" / "claims.csv").read_text("utf-8").splitlines()
    assert len(list(csv.DictReader(claim_lines))) == len(result["rows"])

    monkeypatch.setattr(reproduce, "compare", None)  # every study is already exported
    resumed = malsight.reproduce(paper, labels, tmp_path, quick=True, settings=settings)
    assert resumed["rows"] == result["rows"]


@pytest.mark.parametrize("paper", PAPERS)
def test_every_claim_names_a_row_of_its_study(paper, labels):
    label_set = load_label_set(labels)
    for study in PAPERS[paper].studies.values():
        options = {"vary": {}, "settings": {}, **study.options}
        variants = build_variants(
            label_set, options["recipes"], options["vary"], options["settings"], quick=False
        )
        assert {*study.claims, *study.balanced_claims} <= {variant.name for variant in variants}


def test_the_export_keeps_the_rivals_and_the_caveats(labels, tmp_path, monkeypatch):
    model = {
        "name": "hrt-igoa",
        "accuracy": 0.9,
        "balanced_accuracy": 0.8,
        "deviations": {"accuracy": None},
    }
    monkeypatch.setattr(reproduce, "compare", lambda *_, **__: {"models": [model]})
    monkeypatch.setattr(reproduce, "_estimate_seconds", lambda *_: 0.0)
    malsight.reproduce("hrt-igoa", labels, tmp_path, settings={"epochs": 1})
    directory = tmp_path / "claims"
    claim_lines = (directory / "claims.csv").read_text("utf-8").splitlines()
    assert claim_lines[1] == "holdout,hrt-igoa,90.00%,99.77%,80.00%,99.85%"
    assert claim_lines[2].startswith("branches (ours),")
    assert "MDC-RepNet,99.57%" in (directory / "rivals.csv").read_text("utf-8")
    notes = (directory / "notes.tex").read_text("utf-8")
    assert "malimg-dataset" in notes
    assert "epochs=1" in notes


def test_a_setting_for_one_recipe_reaches_only_its_studies():
    paper = PAPERS["volume"]
    settings = {"volume-rgb:epochs": 2, "patience": 1}
    assert reproduce._select_settings(paper, paper.studies["colour"], settings) == settings
    assert reproduce._select_settings(paper, paper.studies["tuning"], settings) == {"patience": 1}


def test_the_report_of_a_repeated_search_is_written(labels, tmp_path):
    settings = SMALLEST_SETTINGS["hrt-igoa"] | {"branches": "transformer"}
    options = {
        "split": "random",
        "test_size": 0.3,
        "repeats": 2,
        "quick": True,
        "settings": settings,
    }
    result = malsight.evaluate(labels, recipe="hrt-igoa", report=tmp_path / "r.html", **options)
    assert len(result["folds"]) == 2
    assert "The search" in (tmp_path / "r.html").read_text("utf-8")


def test_variants_with_and_without_a_search_train_on_the_same_rows(labels, monkeypatch):
    training_sets = set()
    original_init = TrainingLoop.__init__

    def record_training_rows(self, network, images, targets, split, *rest):
        training_sets.add(tuple(split.train))
        original_init(self, network, images, targets, split, *rest)

    monkeypatch.setattr(TrainingLoop, "__init__", record_training_rows)
    settings = SMALLEST_SETTINGS["hrt-igoa"] | {"branches": "transformer"}
    options = {"quick": True, "settings": settings, "test_size": 0.3}
    malsight.compare(labels, recipes=["hrt-igoa"], vary={"optimizer": ["none", "igoa"]}, **options)
    assert len(training_sets) == 1


def test_flops_count_the_attention(labels):
    vary = {"attention": ["none", "fbam"]}
    options = {"quick": True, "settings": SMALLEST_SETTINGS["fbam"], "test_size": 0.3}
    plain, gated = malsight.compare(labels, recipes=["fbam"], vary=vary, **options)["models"][:2]
    assert gated["flops"] > plain["flops"]
