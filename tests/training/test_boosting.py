from dataclasses import replace

import numpy as np
import pytest
from builders import create_class_directories, make_class_bytes, make_docx, make_pdf, make_pe

import malsight
from malsight.recipes.heads import BoostedSettings
from malsight.training.heads.boosting import fit_detector
from malsight.training.heads.content import ContentTrainer
from malsight.training.heads.votes import fit_voting_head

RNG = np.random.default_rng(0)
FEATURES = (RNG.integers(0, 9, (400, 6)) * [1, 0, 1, 1, 1, 1]).astype(np.float32)
LABELS = (FEATURES[:, [0, 2, 3]] + RNG.normal(size=(400, 3))).argmax(axis=1)


@pytest.mark.parametrize("forest_weight", [0, 0.5])
def test_exported_detector_agrees_at_its_thresholds(forest_weight):
    settings = BoostedSettings(trees=30, feature_share=0.5, forest_weight=forest_weight)
    detector = fit_detector(settings, FEATURES, LABELS > 0, np.ones(400), np.arange(400), seed=0)
    head = detector.export_head(np.arange(6))
    head.validate(6, 2)
    rows = np.vstack([FEATURES[:50], FEATURES[:50] + 0.5]).astype(np.float32)  # splits lie half-way
    assert np.isin(head.thresholds, rows).any()
    exported = head.predict_probabilities(rows)
    assert exported == pytest.approx(detector.predict_probabilities(rows), abs=1e-6)
    assert np.mean(exported[:50].argmax(axis=1) == (LABELS[:50] > 0)) > 0.8


def test_forest_with_an_invalid_output_index_is_rejected():
    forest = fit_voting_head(FEATURES, LABELS, 3, 9, seed=0)
    forest.validate(6, 3)
    assert np.mean(forest.predict_probabilities(FEATURES).argmax(axis=1) == LABELS) > 0.95
    with pytest.raises(ValueError, match="does not fit"):
        replace(forest, leaves=forest.leaves + np.float32([1, 0])).validate(6, 3)


def test_the_default_recipe_gives_score_and_family(labels, tmp_path):
    malsight.train(labels, tmp_path / "m", quick=True)
    model = malsight.load(tmp_path / "m")
    malware_result = model.scan(make_pe(make_class_bytes("alpha", 999)))
    benign_result = model.scan(make_pe(make_class_bytes("benign", 999)))
    assert model.manifest.name == "atlas"
    assert malware_result.verdict == "malicious"
    assert malware_result.family == "alpha"
    assert benign_result.score < 0.1


def test_cross_fitting_scores_each_source_by_a_fit_that_lacks_it(labels, monkeypatch):
    source_sets = []
    original_fit = ContentTrainer.fit_estimator

    def record_sources(self, recipe, targets, features, rows, seed):
        source_sets.append(set(targets.corpus.sources[rows]))
        return original_fit(self, recipe, targets, features, rows, seed)

    monkeypatch.setattr(ContentTrainer, "fit_estimator", record_sources)
    model = malsight.train(labels, quick=True)
    all_sources, *fold_source_sets = source_sets
    assert sorted(
        source for fold_sources in fold_source_sets for source in all_sources - fold_sources
    ) == sorted(all_sources)
    assert len(model.bundle.benign_scores) == 60


def test_training_on_documents(tmp_path):
    for wrap in (make_pdf, make_docx):
        create_class_directories(tmp_path, sample_count=10, wrap=wrap, suffix=wrap.__name__)
    model = malsight.train(tmp_path, quick=True)
    assert model.scan(make_pdf(make_class_bytes("alpha", 99))).score > 0.9
    assert model.scan(make_docx(make_class_bytes("benign", 99))).score < 0.1
