import csv
from pathlib import Path

import numpy as np
import pytest
from builders import LAUNCHERS, create_class_directories, create_file, make_pdf

import malsight
from malsight.datasets import load_label_set
from malsight.datasets.builtin import BUILTIN_PROGRAMS_PATH, read_builtin_programs
from malsight.datasets.corpus_loader import read_training_corpus
from malsight.datasets.splits import create_splitter, separate_test_rows
from malsight.datasets.targets import build_first_stage_targets
from malsight.parallel import Workers
from malsight.training.context import FitContext
from malsight.training.held_out import HeldOutPredictions
from malsight.training.row_selection import select_training_rows

pytestmark = pytest.mark.builtin_benign


def test_builtin_data_is_small_and_its_sources_are_listed():
    readings, sources = read_builtin_programs()
    listed = (Path(__file__).parents[2] / "data/benign/packages.csv").read_text().splitlines()
    assert BUILTIN_PROGRAMS_PATH.stat().st_size < 3e6
    assert len(readings.table) == len(sources) > 6000
    assert len({row["source"] for row in csv.DictReader(listed)} & set(sources)) > 300


def test_builtin_programs_are_trained_on_by_default_and_never_tested(labels):
    model = malsight.train(labels, quick=True)
    assert model.card.classes == {"benign": 60, "malware": 40}
    assert len(model.bundle.benign_scores) > model.card.builtin_benign > 6000
    assert {result.verdict for result in model.scan_many(LAUNCHERS)} == {"undetected"}
    assert malsight.evaluate(labels, quick=True, test_size=0.3).verdicts.benign == 18


def test_builtin_programs_are_omitted_by_a_setting_compare_and_other_types(labels, tmp_path):
    disabled = malsight.train(labels, quick=True, settings={"builtin_benign": False})
    assert not disabled.card.builtin_benign
    pdf_model = malsight.train(create_class_directories(tmp_path, wrap=make_pdf), quick=True)
    assert not pdf_model.card.builtin_benign
    options = {"quick": True, "test_size": 0.3}
    default_size = malsight.compare(labels, **options).models[0].model_bytes
    varied = malsight.compare(labels, vary={"builtin_benign": [False, True]}, **options).models
    assert varied[0].model_bytes == default_size
    assert varied[1].model_bytes != default_size


@pytest.fixture(scope="module")
def corpus(labels, tmp_path_factory):
    text = labels.read_text().replace(",s0,", ",Wine,")
    for directory in ("benign", "alpha", "beta"):
        text = text.replace(f"\n{directory}/", f"\n{labels.parent}/{directory}/")
    table = create_file(tmp_path_factory.mktemp("builtin") / "labels.csv", text)
    return read_training_corpus(load_label_set(table), Workers(), malsight.load_recipe())


@pytest.mark.parametrize("folds", [0, 5])
def test_builtin_programs_of_a_tested_source_are_omitted(corpus, folds):
    splitter = create_splitter(corpus, "source")
    rows, _ = separate_test_rows(splitter)
    recipe = malsight.load_recipe(settings={"cross_fit": folds})
    is_tested = corpus.sources[rows] == "Wine"
    split = splitter.split_validation(rows[~is_tested], 0.2, 0)
    for test_rows, is_used in ((rows[:0], True), (rows[is_tested], False)):
        _, final_split = select_training_rows(
            FitContext(splitter, None, "cpu", 0), recipe, split, test_rows
        )
        assert ("wine" in corpus.sources[np.concatenate(final_split)]) == is_used
        assert corpus.is_builtin[final_split.validation].any() == (not folds)


def test_builtin_programs_cannot_outweigh_the_users_benign_files(corpus):
    rows = np.arange(len(corpus))
    scores = np.where(corpus.is_builtin, 0.001, np.linspace(0.2, 0.8, len(rows)))
    held_out = HeldOutPredictions(
        build_first_stage_targets(corpus, rows), rows, np.stack([1 - scores, scores], axis=1)
    )
    user_scores = held_out.without_extra.benign_scores
    assert (user_scores > held_out.compute_threshold(0.01)).sum() == 0
    assert (user_scores > held_out.compute_threshold(0.105)).sum() == 5  # 6.3 of 60 files
