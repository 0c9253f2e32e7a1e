import json
from types import SimpleNamespace

import numpy as np
import pytest
from builders import (
    TINY_OPTIONS,
    TINY_SETTINGS,
    create_class_directories,
    create_file,
    make_class_bytes,
    make_docx,
    make_ole,
    make_pdf,
    make_pe,
    make_zip,
)

import malsight
from malsight.datasets.splits import Split
from malsight.evaluation import experiment
from malsight.evaluation.protocol import Fold


def test_an_interrupted_comparison_resumes_with_variants_and_baselines(
    cli, labels, tmp_path, monkeypatch
):
    fits = []
    original_fit = experiment.fit_model

    def fit_then_interrupt(context, recipe, split, test_rows):
        fits.append((recipe.renderer.size, split.train.tolist()))
        if len(fits) == 3:
            raise KeyboardInterrupt
        return original_fit(context, recipe, split, test_rows)

    monkeypatch.setattr(experiment, "fit_model", fit_then_interrupt)
    options = ["--vary", "size=8,16", "--folds", 2, "--report", tmp_path / "r.html"]
    assert cli("compare", labels, *TINY_OPTIONS, *options).code == 130
    outcome = cli("compare", labels, *TINY_OPTIONS, *options, "--format", "json")
    assert [size for size, _ in fits] == [8, 8, 16, 16, 16]
    assert [rows for _, rows in fits[:2]] == [rows for _, rows in fits[3:]]

    small, large, *baselines = json.loads(outcome.out)["models"]
    assert large["name"] == "grayscale size=16"
    assert large["against"] == small["name"]
    assert large["flops"] > small["flops"] > 0
    assert large["latency_ms"] > 0
    baseline_aucs = {model["name"]: model["roc_auc"] for model in baselines}
    assert len(baseline_aucs) == 5
    assert baseline_aucs["file size alone"] == 0.5
    assert baseline_aucs["byte histogram, forest"] == 1
    assert "Accuracy of each fold" in (tmp_path / "r.html").read_text()


def test_one_model_for_all_types_is_compared_with_per_type_models(tmp_path):
    for wrap in (make_pe, make_pdf):
        create_class_directories(tmp_path, sample_count=10, wrap=wrap, suffix=wrap.__name__)
    joint, per_type, *_ = malsight.compare(
        tmp_path, recipes=["grayscale"], settings=TINY_SETTINGS, test_size=0.3, per_type=True
    )["models"]
    assert per_type["parameters"] == pytest.approx(2 * joint["parameters"])
    assert joint["samples"] == 12
    assert per_type["samples"] == 12
    assert list(per_type["types"]) == ["pdf", "pe"]


def test_documents_have_a_baseline_of_their_own(tmp_path):
    document_builders = {
        "benign": (make_pdf, make_docx, make_ole),
        "malware": (
            lambda data: make_pdf(data) + b"<< /OpenAction /JavaScript >>",
            lambda data: make_zip(
                {
                    "[Content_Types].xml": "<Types/>",
                    "word/document.xml": data,
                    "word/vbaProject.bin": b"x",
                }
            ),
            lambda data: make_ole(data + "_VBA_PROJECT_CUR".encode("utf-16-le")),
        ),
    }
    for label, class_builders in document_builders.items():
        for index in range(60):
            data = make_class_bytes("benign", index + 100 * len(label))
            create_file(tmp_path / label / str(index), class_builders[index % 3](data))
    models = malsight.compare(tmp_path, recipes=["atlas"], folds=2)["models"]
    accuracies = {model["name"]: model["accuracy"] for model in models}
    assert accuracies["document structure, forest"] == 1
    assert "PE header fields, forest" not in accuracies


def test_old_and_new_office_files_are_one_type():
    corpus = SimpleNamespace(types=np.array(["ole2", "ooxml", "pdf"] * 3))
    fold = Fold(Split(np.arange(3), np.arange(3, 6)), np.arange(6, 9), 0)
    assert [
        type_fold.test.tolist() for type_fold in experiment.split_fold_by_type(corpus, fold)
    ] == [[6, 7], [8]]
