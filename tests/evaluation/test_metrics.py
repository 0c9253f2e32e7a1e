import numpy as np
import pytest
from corpora import build_corpus
from scipy import stats
from sklearn import metrics

from malsight.datasets import LabelRow
from malsight.evaluation.measurement import bootstrap_intervals, measure_predictions
from malsight.evaluation.predictions import Prediction
from malsight.evaluation.significance import run_paired_test


def build_predictions(benign_scores, malware_scores, threshold=0.8, copies=1):
    """Return a corpus and one fold, in which each score occurs `copies` times."""
    samples = [("benign", score) for score in benign_scores]
    samples += [("malware", score) for score in malware_scores]
    rows = []
    predictions = []
    for index, (label, score) in enumerate(samples):
        for _ in range(copies):
            prediction = Prediction(
                row=len(rows),
                label=label,
                family=None,
                family_known=False,
                probabilities={"benign": 1 - score, "malware": score},
                likeliest_family=None,
                named_family=None,
                score=score,
                threshold=threshold,
                malicious=score > threshold,
            )
            predictions.append(prediction)
            rows.append(LabelRow(str(index), label))
    return build_corpus(rows), [predictions]


def test_metrics_match_a_worked_example():
    document = measure_predictions(*build_predictions([0.15, 0.25, 0.35, 0.65], [0.45, 0.95]))
    expected = {
        "accuracy": 4 / 6,
        "balanced_accuracy": (3 / 4 + 1 / 2) / 2,
        "precision": 1 / 2,
        "recall": 1 / 2,
        "specificity": 3 / 4,
        "macro_f1": (3 / 4 + 1 / 2) / 2,
        "weighted_f1": (4 * 3 / 4 + 2 * 1 / 2) / 6,
        "roc_auc": 7 / 8,
        "pr_auc": (1 + 2 / 3) / 2,
        "mcc": 1 / 4,
        "calibration_error": (0.15 + 0.25 + abs(0.65 + 0.65 - 1) + 0.55 + 0.05) / 6,
    }
    assert {name: document[name] for name in expected} == pytest.approx(expected)
    assert document["confusion"]["counts"] == [[3, 1], [1, 1]]
    assert document["verdicts"]["detection"] == 0.5
    assert document["verdicts"]["false_positives"] == 0


def test_detection_at_a_rate_needs_enough_benign_samples():
    few = measure_predictions(*build_predictions(np.linspace(0, 0.5, 99), [0.499, 0.9, 0.1]))
    assert few["detection_at_1pct"] is None
    assert few["verdicts"]["false_positive_rate"] == 0
    enough = measure_predictions(*build_predictions(np.linspace(0, 0.5, 100), [0.499, 0.9, 0.1]))
    assert enough["detection_at_1pct"] == pytest.approx(2 / 3)
    assert enough["detection_at_0.1pct"] is None
    assert enough["verdicts"]["false_positive_rate"] == 0


def test_one_class_alone_gives_nulls_not_errors():
    corpus, folds = build_predictions([0.1, 0.9], [])
    document = measure_predictions(corpus, folds)
    assert document["roc_auc"] is None
    assert document["mcc"] is None
    assert document["accuracy"] == 0.5
    assert bootstrap_intervals(corpus, folds, seed=0)["roc_auc"] is None


def test_duplicates_do_not_narrow_an_interval():
    rng = np.random.default_rng(0)
    benign = rng.uniform(0, 0.7, 30)
    malware = rng.uniform(0.3, 1, 30)
    once = bootstrap_intervals(*build_predictions(benign, malware), seed=0)
    tenfold = bootstrap_intervals(*build_predictions(benign, malware, copies=10), seed=0)
    auc = metrics.roc_auc_score([0] * 30 + [1] * 30, [*benign, *malware])
    assert once["roc_auc"][0] < auc < once["roc_auc"][1]
    assert tenfold["roc_auc"] == pytest.approx(once["roc_auc"])


def test_the_paired_test_matches_scipy_and_its_correction_is_conservative():
    values = [0.9, 0.93, 0.91, 0.95]
    reference_values = [0.88, 0.9, 0.91, 0.9]
    result = run_paired_test(values, reference_values, 1 / 3)
    reference = stats.ttest_rel(values, reference_values)
    assert result["t"] == pytest.approx(reference.statistic)
    assert result["p"] == pytest.approx(reference.pvalue)
    assert result["cohens_d"] == pytest.approx(reference.statistic / 2)
    assert result["corrected_p"] == pytest.approx(
        2 * stats.t.sf(reference.statistic * (3 / 7) ** 0.5, 3)
    )
    assert run_paired_test(values, values, 1 / 3)["p"] is None
