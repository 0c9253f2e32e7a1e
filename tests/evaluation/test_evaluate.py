import csv
import json

import numpy as np
import pytest
from builders import (
    TINY_OPTIONS,
    TINY_SETTINGS,
    create_class_directories,
    create_file,
    make_class_bytes,
    make_pdf,
    make_pe,
    make_random_bytes,
)

import malsight
from malsight.errors import MalsightError
from malsight.evaluation import experiment


def create_memorizing_network():
    from torch import nn

    return nn.Flatten()


def test_near_duplicates_inflate_only_the_random_split(tmp_path, monkeypatch):
    for program in range(90):
        data = bytearray(make_pe(make_random_bytes(program, 2500)))
        for copy in range(3):
            data[2000 + copy] ^= 1
            create_file(tmp_path / ("benign", "malware")[program % 2] / f"{program}-{copy}", data)
    monkeypatch.setattr("builders.build_tiny_network", create_memorizing_network)
    settings = TINY_SETTINGS | {
        "renderer.size": 32,
        "renderer.resample": "nearest",
        "learning_rate": 0.003,
    }
    grouped, leaky = (
        malsight.evaluate(tmp_path, recipe="grayscale", settings=settings, folds=3, split=split)
        for split in (None, "random")
    )
    assert grouped["roc_auc"] < 0.66
    assert leaky["roc_auc"] > grouped["roc_auc"] + 0.1
    assert "leaky" in leaky["protocol"]


def test_cross_validation_with_predictions_and_report(cli, labels, tmp_path):
    files = ["--predictions", tmp_path / "p.csv", "--report", tmp_path / "r.html"]
    options = ["--folds", 2, "--append", "20K", "--format", "json", *TINY_OPTIONS, *files]
    document = json.loads(cli("evaluate", labels, *options).out)
    assert document["samples"] == 100
    assert document["skipped"] == 0
    assert len(document["folds"]) == 2
    assert document["roc_auc"] == np.mean([fold["roc_auc"] for fold in document["folds"]])
    assert document["roc_auc"] > 0.9
    assert document["family"]["accuracy"] > 0.9
    assert document["verdicts"]["survive_appending"] < 0.5
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert len({row["path"] for row in rows}) == 100
    assert np.mean([row["label"] == row["predicted"] for row in rows]) == document["accuracy"]
    page = (tmp_path / "r.html").read_text()
    assert page.count("<img") >= 6
    assert f"malsight evaluate {labels} --folds 2" in page


def test_a_stored_model_counts_its_training_overlap(cli, labels, model_file, tmp_path):
    create_class_directories(tmp_path, ("benign", "beta"), sample_count=3, first_seed=500)
    training_sample = (labels.parent / "beta" / "0.exe").read_bytes()
    create_file(tmp_path / "beta" / "copy", training_sample + bytes(100))
    create_file(tmp_path / "beta" / "near", training_sample[:2000] + b"x" + training_sample[2001:])
    create_file(tmp_path / "beta" / "document", make_pdf(b"x"))
    document = malsight.evaluate(tmp_path, model=model_file)
    assert document["samples"] == 8
    assert document["skipped"] == 1
    assert document["overlap"] == {"copies": 1, "near_copies": 1}
    assert document["accuracy"] == 1
    assert document["confusion"]["labels"] == ["benign", "malware"]
    assert "not measurable" in cli("evaluate", tmp_path, "--model", model_file).out


def test_given_directories_are_the_split_and_classes_match_by_name(tmp_path):
    create_class_directories(tmp_path / "train", ("alpha", "benign", "beta"), sample_count=12)
    create_class_directories(tmp_path / "val", ("benign", "beta"), sample_count=4, first_seed=11)
    document = malsight.evaluate(tmp_path, recipe="grayscale", settings=TINY_SETTINGS)
    assert document["split"] == "given"
    assert document["samples"] == 8
    assert document["accuracy"] == 1
    assert document["overlap"]["copies"] == 2


def test_hostile_names_stay_text_in_the_report(model_file, tmp_path):
    create_file(
        tmp_path / "data" / "benign" / "<script>alert(1).exe", make_pe(make_class_bytes("beta", 77))
    )
    create_file(tmp_path / "data" / "<b>$\\x$" / "a", make_pe(make_class_bytes("beta", 78)))
    malsight.evaluate(tmp_path / "data", model=model_file, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;alert(1).exe" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "^folds must"),
        ({"folds": 3, "test_size": 0.2}, "either"),
        ({"test_size": 20}, "fraction"),
        ({"folds": 500}, "nothing to test"),
        ({"model": "builtin", "folds": 3}, "as it is"),
    ],
)
def test_an_invalid_protocol_fails_before_training(labels, options, message, monkeypatch):
    monkeypatch.delattr(experiment, "fit_model")
    with pytest.raises(MalsightError, match=message):
        malsight.evaluate(labels, **options)


def test_float_features_are_evaluated_and_plotted(labels, tmp_path):
    settings = {"renderer.kind": "features"}
    report = tmp_path / "r.html"
    evaluation = malsight.evaluate(labels, settings=settings, test_size=0.3, report=report)
    assert evaluation.roc_auc > 0.9
    assert "t-SNE" in report.read_text("utf-8")
