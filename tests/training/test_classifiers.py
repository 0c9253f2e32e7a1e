from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from malsight.errors import ModelError
from malsight.parallel import Workers
from malsight.recipes.heads import STORABLE_METHODS, ClassifierMethod, ClassifierSettings
from malsight.recipes.searches import SearchSettings
from malsight.training.heads.classifiers import fit_classifier
from malsight.training.optimizers import Journal
from malsight.training.searching import search_features

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(300, 6)).astype(np.float32)
LABELS = np.array([0, 1, 3])[(FEATURES[:, :3] + 0.3 * RNG.normal(size=(300, 3))).argmax(axis=1)]


def fit_method(method, **settings):
    settings = ClassifierSettings(method, trees=15, **settings)
    return fit_classifier(settings, FEATURES, LABELS, np.ones(len(LABELS)), output_count=4, seed=0)


@pytest.mark.parametrize("method", STORABLE_METHODS)
@pytest.mark.parametrize("depth", [0, 2])
def test_exported_trees_agree_on_and_beside_every_threshold(method, depth):
    classifier = fit_method(method, depth=depth)
    rows = []
    for tree in (estimator.tree_ for estimator in classifier.estimator.estimators_[:3]):
        paths = tree.decision_path(FEATURES).toarray()
        for node in np.flatnonzero(tree.children_left >= 0):
            threshold = np.float32(tree.threshold[node])
            for value in (np.nextafter(threshold, -9), threshold, np.nextafter(threshold, 9)):
                rows.append(
                    FEATURES[paths[:, node].argmax()].copy()
                )  # a row that reaches this node
                rows[-1][tree.feature[node]] = value
    head = classifier.export_head(np.arange(6))
    head.validate(feature_count=6, output_count=4)
    exported = head.predict_probabilities(np.array(rows))
    assert exported == pytest.approx(classifier.predict_probabilities(np.array(rows)), abs=1e-6)


def test_trees_that_are_single_leaves():
    head = fit_method("forest", min_split=1000).export_head(np.arange(6))
    head.validate(feature_count=6, output_count=4)
    assert head.predict_probabilities(FEATURES[:1])[0] == pytest.approx(
        np.bincount(LABELS) / len(LABELS), abs=0.05
    )


def test_cyclic_or_out_of_range_trees_are_rejected():
    head = fit_method("forest").export_head(np.arange(6))
    with pytest.raises(ValueError, match="loop"):
        replace(head, links=np.zeros_like(head.links)).validate(6, 4)
    with pytest.raises(ValueError, match="do not fit"):
        head.validate(5, 4)


@pytest.mark.parametrize("method", sorted(set(ClassifierMethod.__args__) - set(STORABLE_METHODS)))
def test_the_other_classifiers_predict_but_cannot_be_stored(method):
    head = fit_method(method).export_head(np.arange(6))
    assert np.mean(head.predict_probabilities(FEATURES[:40]).argmax(axis=1) == LABELS[:40]) > 0.65
    with pytest.raises(ModelError, match=method):
        head.get_arrays()


def test_igoa_recovers_more_planted_features_than_random_search():
    def count_recovered_features(optimizer, seed):
        rng = np.random.default_rng(seed)
        labels = rng.choice([-1, 1], 1200)
        features = rng.normal(size=(1200, 60))
        planted = rng.choice(60, 15, replace=False)
        features[:, planted] += 0.3 * labels[:, None]
        direction = labels[:600] @ features[:600]

        def compute_error_rate(columns):
            return np.mean(np.sign(features[600:, columns] @ direction[columns]) != labels[600:])

        search = SearchSettings(optimizer, 20, 620, select_features=True)
        context = SimpleNamespace(seed=seed, workspace=SimpleNamespace(workers=Workers()))
        result = search_features(context, search, compute_error_rate, 60, Journal())
        return np.isin(planted, result.features).sum()

    gains = [
        count_recovered_features("igoa", seed) - count_recovered_features("random", seed)
        for seed in range(30)
    ]
    assert np.mean(gains) > 2 * np.std(gains) / len(gains) ** 0.5
