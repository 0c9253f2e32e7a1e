"""Heads on `float32` features with missing values, as the `features` renderer returns them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from builders import LAUNCHERS, create_file, make_class_bytes, make_pe

import malsight
from malsight.analysis.explain.shapley import compute_shapley_values
from malsight.errors import RecipeError
from malsight.recipes.heads import BoostedSettings, ClassifierMethod, ClassifierSettings
from malsight.samples import Sample
from malsight.training.heads import boosting
from malsight.training.heads.classifiers import fit_classifier
from malsight.training.heads.tree_export import find_varying_columns
from malsight.training.heads.votes import fit_voting_head

ROW_COUNT = 600
WEIGHTS = np.ones(ROW_COUNT)
COLUMNS = np.arange(6)
SETTINGS = {"renderer.kind": "features"}
CLASSIFIER_SETTINGS = SETTINGS | {"head.kind": "classifier", "trees": 20}


def generate_data(seed):
    """Return features that no 8-bit scale could hold, and labels that depend on each of them."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(ROW_COUNT, 6)).astype(np.float32)
    features[:, 0] = 2**23 + rng.integers(0, 4, ROW_COUNT)  # adjacent float32 values
    features[:, 1] = rng.choice([1.0, np.nan], ROW_COUNT)  # only its presence varies
    features[rng.random(ROW_COUNT) < 0.3, 2] = np.nan
    features[:, 3] = rng.integers(-1, 2, ROW_COUNT)  # splits around 0, and never missing
    features[:, 4] = np.nan
    conditions = [
        features[:, 0] > 2**23 + 1,
        np.isnan(features[:, 1]),
        ~(features[:, 2] < 0.5),  # NaN belongs with the high values
        features[:, 3] >= 0,
    ]
    return features, np.count_nonzero(conditions, axis=0) >= 3


FEATURES, IS_MALWARE = generate_data(0)


def fit_estimator(method):
    if method in ("boosted", "large"):
        settings = BoostedSettings(trees=60, feature_share=1, shrinkage=0.5, forest_trees=10)
        groups = np.arange(ROW_COUNT)
        return boosting.fit_detector(settings, FEATURES, IS_MALWARE, WEIGHTS, groups, 0, True)
    settings = ClassifierSettings(method, trees=20)
    return fit_classifier(settings, FEATURES, IS_MALWARE.astype(int), WEIGHTS, 2, 0, True)


def build_boundary_rows(head):
    """Return rows whose values are on and beside the thresholds, zero, or missing."""
    rng = np.random.default_rng(1)
    rows = np.tile(FEATURES, (8, 1))
    largest = np.finfo(np.float32).max
    for column in COLUMNS:
        thresholds = np.append(head.thresholds[head.features == column], np.float32(0))
        thresholds = thresholds[np.abs(thresholds) < largest]
        below = np.nextafter(thresholds, -largest)
        above = np.nextafter(thresholds, largest)
        rows[:, column] = rng.choice(np.concatenate([below, thresholds, above]), len(rows))
    rows[rng.random(rows.shape) < 0.2] = np.nan
    return rows


@pytest.mark.parametrize("method", ["boosted", "large", "forest", "bagging"])
def test_exported_trees_agree_with_the_fitted_ones(method, monkeypatch):
    if method == "large":
        monkeypatch.setattr(boosting, "MIN_LARGE_CLASS_SIZE", 100)
    estimator = fit_estimator(method)
    head = estimator.export_head(COLUMNS)
    head.validate(6, 2)
    rows = build_boundary_rows(head)
    assert head.predict_probabilities(rows) == pytest.approx(
        estimator.predict_probabilities(rows), abs=1e-6
    )
    test_features, expected = generate_data(2)
    assert np.mean(head.predict_probabilities(test_features).argmax(axis=1) == expected) > 0.95


def test_branch_evaluation_matches_the_traversal():
    head = fit_estimator("boosted").export_head(COLUMNS)
    rows = build_boundary_rows(head)[:30]
    for row, expected_leaves in zip(rows, head.find_leaf_indices(rows), strict=True):
        link_indices = head.choose_links(row)
        for node, expected_leaf in zip(head.roots, expected_leaves, strict=True):
            while node >= 0:
                node = head.links[node, link_indices[node]]
            assert ~node == expected_leaf


def test_shapley_values_sum_to_the_difference_despite_missing_values():
    head = fit_estimator("forest").export_head(COLUMNS)
    tree_sum = head.to_tree_sum(np.array([False, True]))
    scores = head.predict_probabilities(FEATURES[:20])[:, 1]
    for row, score in zip(FEATURES[:20], scores, strict=True):
        values = compute_shapley_values(*tree_sum, row, FEATURES[0])
        assert values.sum() == pytest.approx(score - scores[0], abs=1e-5)


def test_family_forest_uses_missing_values():
    forest = fit_voting_head(FEATURES, IS_MALWARE.astype(int), 2, 30, 0, allow_missing=True)
    test_features, expected = generate_data(2)
    assert np.mean(forest.predict_probabilities(test_features).argmax(axis=1) == expected) > 0.93


def test_missing_directions_of_the_wrong_length_are_rejected():
    head = fit_estimator("forest").export_head(COLUMNS)
    with pytest.raises(ValueError, match="do not fit"):
        replace(head, missing_right=head.missing_right[1:]).validate(6, 2)


def test_column_varies_if_only_its_presence_does():
    features = np.array([[1, 1, np.nan, 1], [1, np.nan, np.nan, 2]], np.float32)
    assert find_varying_columns(features).tolist() == [1, 3]


@pytest.mark.parametrize("method", ClassifierMethod.__args__)
def test_every_classifier_accepts_missing_values(method):
    test_features, expected = generate_data(2)
    probabilities = fit_estimator(method).export_head(COLUMNS).predict_probabilities(test_features)
    assert np.mean(probabilities.argmax(axis=1) == expected) > 0.75


@pytest.mark.parametrize("settings", [SETTINGS, CLASSIFIER_SETTINGS])
def test_model_trains_saves_scans_explains_and_embeds(cli, labels, tmp_path, settings):
    trained = malsight.train(labels, tmp_path / "m", settings=settings, quick=True)
    model = malsight.load(tmp_path / "m")
    program = make_pe(make_class_bytes("alpha", 999))
    images = model.render([Sample(program), Sample(LAUNCHERS[0].read_bytes())])
    features = model.bundle.encoder.encode(images)
    assert features.dtype == np.float32
    assert np.isnan(features).any()
    assert np.array_equal(features.ravel(), images.ravel(), equal_nan=True)
    assert np.array_equal(
        model.predict_probabilities(images), trained.predict_probabilities(images)
    )

    result = model.scan(program)
    assert result.verdict == "malicious"
    assert result.family == "alpha"
    assert model.scan(make_pe(make_class_bytes("benign", 999))).score < 0.2
    assert np.linalg.norm(model.embed(Sample(program))) == pytest.approx(1)

    path = create_file(tmp_path / "program", program)
    outcome = cli("explain", path, "--model", tmp_path / "m", "--format=json")
    assert "NaN" not in outcome.out
    explanation = json.loads(outcome.out)
    top_feature = explanation["features"][0]
    assert top_feature["effect"] > 0
    assert top_feature["ranges"]


@pytest.mark.parametrize("change", [{"encoder.kind": "blocks"}, {"head.kind": "dense"}])
def test_network_is_rejected(change):
    with pytest.raises(RecipeError, match="which a network cannot take"):
        malsight.load_recipe(settings=SETTINGS | change)
