"""A model that only names families takes truncated programs, and a detector refuses them."""

import pytest
from builders import create_class_directories, create_file, make_class_bytes, make_pe

import malsight

OPTIONS = {"quick": True, "test_size": 0.3, "split": "random"}


@pytest.fixture
def data(tmp_path):
    """Two classes of 12 programs, a 13th that lacks half of its section, and one that lacks all."""
    directory = create_class_directories(tmp_path / "data", ("alpha", "beta"), sample_count=12)
    create_file(directory / "alpha" / "half", make_pe(make_class_bytes("alpha", 99))[:2500])
    create_file(directory / "alpha" / "headers", make_pe(make_class_bytes("alpha", 98))[:1024])
    return directory


def test_a_family_model_trains_on_and_classifies_a_truncated_program(data):
    model = malsight.train(data, quick=True)
    assert len(model.training_fingerprints) == 25
    result = model.scan(data / "alpha" / "half")
    assert result.verdict == "classified"
    assert "truncated" in result.flags
    result = model.scan(data / "alpha" / "headers")
    assert result.verdict == "error"


def test_a_stored_model_decides_whether_truncated_programs_count(data, model_file):
    family_model = malsight.train(data, quick=True)
    assert malsight.evaluate(data, model=family_model, benign="beta").samples == 25
    assert malsight.evaluate(data, model=model_file).samples == 24


@pytest.mark.parametrize("benign_classes", [("none", "beta"), ("beta", "none")])
def test_a_shared_store_keeps_both_rules_apart(data, tmp_path, benign_classes):
    expected_skipped = {"none": 1, "beta": 2}
    for benign in benign_classes:
        evaluation = malsight.evaluate(data, benign=benign, store=tmp_path / "store", **OPTIONS)
        assert evaluation.skipped == expected_skipped[benign]
