"""LightGBM's text format: agreement with LightGBM's own prediction, and damaged text."""

import random
import re

import lightgbm
import numpy as np
import pytest

from malsight import ModelError
from malsight.models import lightgbm_splits, lightgbm_text
from malsight.models.lightgbm_text import parse_lightgbm_model

FEATURE_COUNT = 6
SPECIAL_VALUES = [np.nan, 0, -0.0, 1e-35, -1e-35, 1e-36, -2e-35, 2e-35, -0.5, -1, 0.5, 3e9, -3e38]


def train_booster(**parameters):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(1500, FEATURE_COUNT)).astype(np.float32)
    features[:, 0] = generator.integers(0, 70, len(features))
    features[:, 1] = generator.integers(0, 3, len(features))
    features[generator.random(len(features)) < 0.2, 2] = np.nan
    features[generator.random(len(features)) < 0.3, 3] = 0
    features[generator.random(len(features)) < 0.1, 0] = np.nan
    votes = [features[:, 0] % 3 == 0, features[:, 1] == 0, ~(features[:, 2] < 1)]
    votes += [features[:, 3] == 0, features[:, 3] > 1, features[:, 4] < -0.3]
    labels = np.sum(votes, axis=0) + generator.normal(size=len(features)) > 2
    defaults = {"objective": "binary", "verbosity": -1, "num_threads": 1, "min_data_per_group": 5}
    dataset = lightgbm.Dataset(features, labels, categorical_feature=[0, 1])
    return lightgbm.train(defaults | {"num_leaves": 12} | parameters, dataset, 12)


def build_boundary_rows(head):
    """Return rows of special values, and of values on and beside the thresholds."""
    generator = np.random.default_rng(1)
    columns = []
    for index in range(FEATURE_COUNT):
        thresholds = head.thresholds[head.features == index]
        thresholds = thresholds[np.abs(thresholds) < 1e30]
        neighbors = [np.nextafter(thresholds, np.float32(limit)) for limit in (-np.inf, np.inf)]
        values = np.concatenate([thresholds, *neighbors, SPECIAL_VALUES * 4])
        columns.append(generator.choice(values, 3000))
    return np.stack(columns, axis=1).astype(np.float32)


def assert_same_scores(text):
    head, feature_count = parse_lightgbm_model(text.encode())
    head.validate(feature_count, 2)
    rows = build_boundary_rows(head)
    expected = lightgbm.Booster(model_str=text).predict(rows, num_threads=1)
    np.testing.assert_allclose(head.predict_probabilities(rows)[:, 1], expected, rtol=0, atol=1e-13)


@pytest.fixture(scope="module")
def text():
    return train_booster().model_to_string()


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"sigmoid": 0.7},
        {"objective": "cross_entropy"},
        {"boosting": "dart"},
        {"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1},
        {"min_gain_to_split": 1e9},
    ],
    ids=str,
)
def test_scores_equal_lightgbm(parameters):
    assert_same_scores(train_booster(**parameters).model_to_string())


def test_fixture_has_categorical_splits_and_missing_values(text):
    decision_types = " ".join(re.findall(r"decision_type=(.*)", text)).split()
    assert {"1", "9", "2"} <= set(decision_types)
    assert {"8", "10"} & set(decision_types)


@pytest.mark.parametrize("decision_type", [0, 2, 4, 6, 8, 10])
@pytest.mark.parametrize("threshold", ["-1", "-1.0000000180025095e-35", "0", "1e-36", "2", "inf"])
def test_each_numerical_split_equals_lightgbm(decision_type, threshold):
    text = train_booster(num_leaves=2).model_to_string(num_iteration=1)
    text = re.sub(r"tree_sizes=.*\n|cat_(boundaries|threshold)=.*\n", "", text)
    values = {"num_cat": 0, "threshold": threshold, "decision_type": decision_type}
    for key, value in values.items():
        text = re.sub(rf"\n{key}=.*", f"\n{key}={value}", text)
    assert_same_scores(text)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"end of trees", "", "truncated"),
        (r"(?s)Tree=0.*(?=end of trees)", "", "no trees"),
        (r"(?s)Tree=11.*(?=end of trees)", "", "tree_sizes has 12 values, expected 11"),
        (r"objective=.*", "objective=multiclass num_class:3", "expected a binary classifier"),
        (r"sigmoid:1", "sigmoid:0", "sigmoid is 0"),
        (r"is_linear=0", "is_linear=1", "tree 0: linear trees"),
        (r"num_leaves=\d+", "num_leaves=99999999999", "num_leaves is 99999999999"),
        (r"num_leaves=\d+", "num_leaves=5\nnum_leaves=5", "repeated"),
        (r"leaf_value=\S+", "leaf_value=x", "leaf_value has a malformed number"),
        (r"leaf_value=\S+", "leaf_value=nan", "leaf_value is nan"),
        (r"leaf_value=.*", "", "leaf_value is missing"),
        (r"split_feature=\d+", "split_feature=6", "split_feature is 6, expected 0 to 5"),
        (r"left_child=\S+", "left_child=0", "child 0 is neither a leaf nor a later branch"),
        (r"left_child=\S+", "left_child=-13", "child -13 is neither"),
        (r"left_child=\S+ \S+", "left_child=-1 -1", "two parents"),
        (r"cat_boundaries=0", "cat_boundaries=1", "does not ascend from 0"),
        (r"cat_threshold=\d+", "cat_threshold=-1", "unsigned 32-bit"),
        (r"num_cat=[1-9]\d*", "num_cat=50", "their own bitset"),
        (r"is_linear=0", "\n" * 100, "more than 64 lines"),
    ],
)
def test_damaged_text_names_its_fault(text, pattern, replacement, message):
    with pytest.raises(ModelError, match=message):
        parse_lightgbm_model(re.sub(pattern, replacement, text, count=1).encode())


@pytest.mark.parametrize(
    ("module", "limit_name"),
    [(lightgbm_text, "MAX_TREE_COUNT"), (lightgbm_splits, "MAX_SEARCH_BRANCH_COUNT")],
)
def test_limits_are_enforced(text, monkeypatch, module, limit_name):
    monkeypatch.setattr(module, limit_name, 11)
    with pytest.raises(ModelError, match="limit of 11 "):
        parse_lightgbm_model(text.encode())


@pytest.mark.filterwarnings("error")
def test_mutated_text_is_rejected_or_gives_a_valid_head():
    data = train_booster().model_to_string(num_iteration=3).encode()
    data = re.sub(rb"(\w+_(gain|weight|count)|internal_value|feature_infos)=.*\n", b"", data)
    tokens = re.split(rb"([ =\n])", data[: data.index(b"feature_importances")])
    replacements = [
        b"",
        b"0",
        b"-1",
        b"7",
        b"nan",
        b"-inf",
        b"1e308",
        b"0.5",
        b"\xff",
        b"\0",
        b"\n",
    ]
    replacements += [b"9" * 30, b"-" + b"9" * 30, b"4294967295", b"Tree", b"1 1"]
    generator = random.Random(0)
    rows = np.array(SPECIAL_VALUES, np.float32)[:, None].repeat(FEATURE_COUNT, axis=1)
    accepted_count = 0
    for _ in range(2000):
        mutated = list(tokens)
        for _ in range(generator.randint(1, 2)):
            candidates = generator.choice([replacements, tokens])
            mutated[generator.randrange(len(mutated))] = generator.choice(candidates)
        try:
            head, feature_count = parse_lightgbm_model(b"".join(mutated))
        except ModelError:
            continue
        head.validate(feature_count, 2)
        if feature_count == FEATURE_COUNT:
            assert np.isfinite(head.predict_probabilities(rows)).all()
            accepted_count += 1
    assert 50 < accepted_count < 1000
