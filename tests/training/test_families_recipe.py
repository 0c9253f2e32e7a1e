"""Tests the recipe `families`, which reads the overlay, and that no detector does."""

import pytest
from builders import create_class_directories, make_class_bytes, make_pe, make_random_bytes

import malsight
from malsight.errors import RecipeError
from malsight.features import FeatureSet
from malsight.samples import Sample
from malsight.training.heads import votes

INTERPRETER = make_pe(make_random_bytes(0))


def append_script(script):
    return INTERPRETER + script


def test_the_overlay_is_measured_without_trailing_zeros():
    feature_set = FeatureSet(["overlay:1"])
    values = feature_set.extract(Sample(append_script(b"abab" + bytes(50))))
    nonzero = {name: value for name, value in zip(feature_set.names, values, strict=True) if value}
    assert nonzero == {
        "overlay.file_size": len(INTERPRETER) + 4,
        "overlay.size": 4,
        "overlay.entropy": 1,
        "overlay.61": 0.5,
        "overlay.62": 0.5,
    }


def test_families_that_differ_only_in_their_overlay_are_named(tmp_path, monkeypatch):
    feature_shares = set()
    original_tree = votes.ExtraTreeRegressor

    def record_feature_share(**options):
        feature_shares.add(options["max_features"])
        return original_tree(**options)

    monkeypatch.setattr(votes, "ExtraTreeRegressor", record_feature_share)
    data = create_class_directories(tmp_path / "data", ("alpha", "beta"), wrap=append_script)
    malsight.train(data, tmp_path / "m.malsight", recipe="families", quick=True, split="random")
    model = malsight.load(tmp_path / "m.malsight")
    for family in ("alpha", "beta"):
        assert model.scan(append_script(make_class_bytes(family, 500))).family == family
    assert feature_shares == {0.3}


def test_a_detector_may_not_read_the_overlay(labels):
    with pytest.raises(RecipeError, match="appended bytes would change its verdicts"):
        malsight.train(labels, recipe="families")
