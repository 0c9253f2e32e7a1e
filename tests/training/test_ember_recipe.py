import json

import lightgbm
import numpy as np
import pytest
from builders import create_class_directories, create_file, make_class_bytes, make_pe
from records import encode_json_lines, make_labeled_records, make_record

import malsight
from malsight.features import FeatureSet
from malsight.samples import Sample
from malsight.training.heads.lightgbm_head import build_lightgbm_parameters, fit_lightgbm

FAST_SETTINGS = {"trees": 40, "cross_fit": 2, "family_trees": 10}


@pytest.fixture(scope="module")
def record_path(tmp_path_factory):
    records = make_labeled_records(make_pe, "Win32", range(12))
    return create_file(tmp_path_factory.mktemp("records") / "a.jsonl", encode_json_lines(records))


@pytest.fixture(scope="module")
def model(record_path):
    return malsight.train(record_path, input="ember", settings=FAST_SETTINGS)


def test_the_parameters_are_the_publishers():
    assert build_lightgbm_parameters(malsight.load_recipe("ember")) == {
        "objective": "binary",
        "num_iterations": 500,
        "learning_rate": 0.1,
        "num_leaves": 64,
        "min_data_in_leaf": 100,
        "bagging_fraction": 0.9,
        "bagging_freq": 1,
        "feature_fraction": 0.9,
        "feature_fraction_bynode": 0.9,
        "lambda_l2": 1.0,
        "is_unbalance": True,
        "categorical_column": [2, 3, 4, 5, 6, 701, 702],
        "seed": 0,
        "verbosity": -1,
    }


def test_batches_give_the_model_that_lightgbm_fits_on_a_matrix():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(9000, 6)).astype(np.float32)
    features[:, 3] = rng.integers(0, 30, 9000)
    is_malware = features[:, 0] * features[:, 1] + features[:, 3] % 3 + rng.normal(size=9000) > 1.5
    recipe = malsight.load_recipe("ember", {"trees": 10, "categorical": ["ember.general.byte_0"]})
    batch_sizes = []

    def load_rows(positions):
        batch_sizes.append(len(positions))
        return features[positions]

    head = fit_lightgbm(recipe, load_rows, is_malware, 0).export_head(np.arange(6))
    parameters = build_lightgbm_parameters(recipe) | {"num_threads": 1}
    del parameters["categorical_column"]
    dataset = lightgbm.Dataset(features, is_malware, categorical_feature=[3])
    booster = lightgbm.train(parameters, dataset)
    assert "cat_threshold" in booster.model_to_string()
    np.testing.assert_allclose(
        head.predict_probabilities(features)[:, 1], booster.predict(features), 1e-5
    )
    assert max(batch_sizes) < len(features) / 2


def test_an_unknown_categorical_feature_is_an_error():
    recipe = malsight.load_recipe("ember", {"renderer.extractors": ["header:1"]})
    with pytest.raises(malsight.RecipeError, match=r"has no feature ember\.general\.is_pe"):
        build_lightgbm_parameters(recipe)


def test_it_is_the_default_for_records(model, record_path):
    assert model.manifest.recipe["name"] == "ember"
    comparison = malsight.compare(record_path, input="ember", settings=FAST_SETTINGS, folds=2)
    assert [entry.name for entry in comparison.models] == ["ember"]


def test_a_saved_model_scores_a_file_as_its_record(model, tmp_path):
    model.save(tmp_path / "m.malsight")
    loaded = malsight.load(tmp_path / "m.malsight")
    for kind, verdict in (("benign", "undetected"), ("alpha", "malicious")):
        data = make_pe(make_class_bytes(kind, 900))
        result = loaded.scan(data)
        assert result.verdict == verdict
        assert (
            result.score == model.scan(json.dumps(make_record(data)).encode(), input="ember").score
        )


def test_an_incomplete_record_fails_alone(model, tmp_path, caplog):
    records = make_labeled_records(make_pe, "Win32", range(20, 32))
    del records[1]["authenticode"]
    path = create_file(tmp_path / "a.jsonl", encode_json_lines(records))
    results = list(model.scan_many(path, input="ember"))
    assert [result.path for result in results if result.verdict == "error"] == [f"{path}!2"]
    assert len(results) == 48
    retrained = malsight.train(path, input="ember", settings=FAST_SETTINGS)
    assert sum(retrained.card.classes.values()) == 47
    assert "missing required field `authenticode`" in caplog.text


def test_it_trains_on_files_and_explains_by_feature(tmp_path):
    directory = create_class_directories(tmp_path / "data")
    model = malsight.train(directory, recipe="ember", settings=FAST_SETTINGS)
    data = make_pe(make_class_bytes("alpha", 900))
    assert model.scan(data).verdict == "malicious"
    features = FeatureSet(["ember:1"]).iter_values(Sample(data))
    descriptions = {item.feature.describe_value(item.value) for item in features}
    explanation = malsight.explain(create_file(tmp_path / "a.exe", data), model=model)
    assert explanation.features[0].text in descriptions


def test_without_a_benign_class_it_names_families(tmp_path):
    directory = create_class_directories(tmp_path / "data", ("alpha", "beta"))
    model = malsight.train(directory, recipe="ember", settings=FAST_SETTINGS)
    assert model.scan(make_pe(make_class_bytes("beta", 900))).family == "beta"
