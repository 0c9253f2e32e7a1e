"""The code paths for large data sets, run on small ones with lowered limits."""

import re

import numpy as np
import pytest
import tlsh
from builders import (
    LAUNCHERS,
    create_class_directories,
    create_file,
    make_class_bytes,
    make_pe,
    make_random_bytes,
)
from hypothesis import given
from hypothesis import strategies as st

import malsight
from malsight.analysis.similarity import clustering
from malsight.datasets import groups
from malsight.datasets.tlsh import compute_tlsh as compute_tlsh
from malsight.evaluation.drift import compute_area_under_time
from malsight.models.stages import DetectorHead, TwoStageHead
from malsight.recipes.heads import BoostedSettings
from malsight.training.heads.boosting import MIN_LARGE_CLASS_SIZE, fit_detector
from malsight.training.heads.votes import fit_voting_head


@given(st.integers(0, 300_000), st.integers(2, 256))
def test_tlsh_matches_the_reference_except_for_its_checksum(size, variety):
    data = make_random_bytes(size, size if size % 3 else size % 900, 0, variety)
    assert compute_tlsh(memoryview(data))[4:] == tlsh.hash(data).replace("TNULL", "")[4:]


def test_approximate_groups_are_nearly_the_exact_ones(monkeypatch):
    rng = np.random.default_rng(0)
    hashes = []
    for seed in range(300):
        data = np.frombuffer(make_random_bytes(seed, 4000), np.uint8).copy()
        for _ in range(4):
            data[rng.integers(len(data), size=rng.integers(40))] = 7
            hashes.append(tlsh.hash(data.tobytes()))
    exact = groups.find_groups([""] * len(hashes), hashes)
    monkeypatch.setattr(groups, "MAX_EXACT_FINGERPRINTS", 0)
    approximate = groups.find_groups([""] * len(hashes), hashes)
    exact_pairs, approximate_pairs = (
        np.triu(ids[:, None] == ids, 1) for ids in (exact, approximate)
    )
    assert 500 < exact_pairs.sum() < 1800
    assert not (approximate_pairs & ~exact_pairs).any()
    assert approximate_pairs.sum() >= 0.97 * exact_pairs.sum()


def test_approximate_clusters_are_nearly_the_exact_ones(monkeypatch):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(500, 60)).repeat(16, axis=0) + 0.25 * rng.normal(size=(8000, 60))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    monkeypatch.setattr(clustering, "MAX_EXACT_SAMPLE_COUNT", 0)
    cluster_ids = clustering.assign_star_clusters(vectors).reshape(500, 16)
    assert (cluster_ids == cluster_ids[:, :1]).mean() > 0.98
    assert len(set(cluster_ids[:, 0])) == 500


def test_large_data_gets_deeper_trees_that_stop_early():
    features = np.random.default_rng(0).integers(0, 256, (3 * MIN_LARGE_CLASS_SIZE, 10), np.uint8)
    malware = ((features[:, :3] > 100).sum(axis=1) % 2 == 1) ^ (features[:, 9] % 16 == 0)
    rows = np.arange(len(malware))
    detector = fit_detector(
        BoostedSettings(feature_share=1), features, malware, np.ones(len(rows)), rows, 0
    )
    head = detector.export_head(np.arange(10))
    assert 20 < len(head.roots) < 1000
    assert len(head.leaves) > 10 * len(head.roots)
    assert np.allclose(
        head.predict_probabilities(features), detector.predict_probabilities(features), atol=1e-5
    )
    assert np.mean((head.predict_probabilities(features)[:, 1] > 0.5) == malware) > 0.9


def test_many_families_give_a_small_forest_with_low_confidence_on_unknown_ones():
    rng = np.random.default_rng(0)
    centers = rng.integers(20, 230, (420, 40))

    def sample_families(families):
        return (centers[families] + rng.integers(-9, 10, (len(families), 40))).astype(np.uint8)

    labels = np.arange(400).repeat(5)
    votes = fit_voting_head(sample_families(labels), labels, 400, 100, 0)
    known = votes.predict_probabilities(sample_families(np.arange(400)))
    unknown = votes.predict_probabilities(sample_families(np.arange(400, 420)))
    assert sum(array.nbytes for array in votes.get_arrays().values()) < 4e6
    assert np.mean((known.argmax(axis=1) == np.arange(400)) & (known.max(axis=1) > 0.5)) > 0.9
    assert unknown.max() < 0.5

    first = DetectorHead(*map(np.array, ([0], [0], [120.0], [[-1, -2]], [[-7.3], [0.1]])))
    head = TwoStageHead(first, votes)
    features = sample_families(np.arange(400))
    for probabilities in (
        head.predict_probabilities(features),
        head.predict_with_threshold(features, 0.5),
    ):
        assert np.array_equal(
            probabilities[:, 1:].sum(axis=1), first.predict_probabilities(features)[:, 1]
        )


def test_cross_fitting_is_only_for_too_few_benign_rows(tmp_path):
    data = create_class_directories(tmp_path, sample_count=200)
    assert "each scored" in malsight.train(data, quick=True).card.calibration
    assert "held out" in malsight.train(data, quick=True, settings={"fpr": 0.8}).card.calibration


def test_the_area_under_time_is_a_mean_of_trapezoids():
    assert compute_area_under_time([1.0, 0.5, None, 0.0]) == pytest.approx(0.5)
    assert compute_area_under_time([1.0, None]) is None


def test_time_split_distributes_undated_benign_files_and_reports_it(labels, tmp_path):
    rows = [row for row in labels.read_text().splitlines() if "benign" not in row]
    table = create_file(labels.with_name("malware-only.txt"), "\n".join(rows))
    data = [table, f"benign={labels.parent / 'benign'}"]
    evaluation = malsight.evaluate(data, split="time", folds=2, quick=True)
    table.unlink()
    assert "60 benign samples with no date" in " ".join(evaluation.notes)
    assert evaluation.months["undated"].benign == 40
    assert evaluation.months["2020-01"].benign == 0


def test_two_models_show_which_verdicts_change(cli, tmp_path):
    old, new = (
        malsight.train(
            create_class_directories(tmp_path / kind, ("alpha", "beta")),
            tmp_path / f"{kind}.m",
            benign=kind,
            quick=True,
        )
        for kind in ("alpha", "beta")
    )
    for kind in ("benign", "alpha", "beta"):
        create_file(
            tmp_path / f"test/{'malware' if kind != 'benign' else kind}/{kind}",
            make_pe(make_class_bytes(kind, 99)),
        )
    create_file(tmp_path / "test/benign/real", LAUNCHERS[0].read_bytes())
    changes = malsight.evaluate(tmp_path / "test", model=[old, new]).changes
    before, after = (
        {
            result.path
            for result in model.scan_many(tmp_path / "test")
            if result.verdict == "malicious"
        }
        for model in (old, new)
    )
    assert before != after
    assert {*changes.newly_missed, *changes.cleared_alarms} == before - after
    assert {*changes.newly_detected, *changes.new_alarms} == after - before
    outcome = cli("evaluate", tmp_path / "test", "--model", old.path, "--model", new.path)
    assert f"old: {old.name}" in outcome.out


def test_a_few_months_are_enough_to_train_by_time(labels):
    text = re.sub(
        r"2020-01-(\d\d)", lambda match: f"2020-{1 + int(match[1]) % 4:02}", labels.read_text()
    )
    monthly = create_file(labels.with_name("monthly.csv"), text)
    try:
        assert malsight.train(monthly, split="time").threshold() > 0
    finally:
        monthly.unlink()
