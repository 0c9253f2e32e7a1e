"""Measures how verdicts change: between months, on the challenge set, and between models."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from malsight.datasets.corpus import Corpus
from malsight.evaluation.documents import DocumentFields
from malsight.evaluation.metrics import compute_rate
from malsight.evaluation.predictions import FoldResult, Prediction
from malsight.models.thresholds import count_required_samples

UNDATED = "undated"

type _Outcome = tuple[bool, bool]
"""Whether a sample is malware, and whether it is flagged."""
_TRUE_POSITIVE = True, True
_FALSE_NEGATIVE = True, False
_FALSE_POSITIVE = False, True
_TRUE_NEGATIVE = False, False
_CHANGE_NAMES: dict[_Outcome, str] = {
    _TRUE_POSITIVE: "newly_detected",
    _FALSE_NEGATIVE: "newly_missed",
    _FALSE_POSITIVE: "new_alarms",
    _TRUE_NEGATIVE: "cleared_alarms",
}


def measure_months(corpus: Corpus, predictions: Sequence[Prediction]) -> DocumentFields:
    """Break verdicts down by the month of the samples' dates.

    Args:
        corpus: The samples.
        predictions: The predictions of all folds.

    Returns:
        The fields `months`, which is empty if no sample has a date, and `area_under_time`.
    """
    scored = [prediction for prediction in predictions if prediction.score is not None]
    months = corpus.dates[[prediction.row for prediction in scored]].astype("datetime64[M]")
    outcomes = defaultdict[str, Counter[_Outcome]](Counter)
    for month, prediction in zip(months.astype(str).tolist(), scored, strict=True):
        is_malware = prediction.label != corpus.benign
        outcomes[UNDATED if month == "NaT" else month][is_malware, prediction.malicious] += 1
    if outcomes.keys() == {UNDATED}:
        outcomes.clear()
    metrics = {month: _compute_month_metrics(outcomes[month]) for month in sorted(outcomes)}
    dated_metrics = [values for month, values in metrics.items() if month != UNDATED]
    areas = {
        name: compute_area_under_time([values[name] for values in dated_metrics])
        for name in ("detection", "f1")
    }
    return {"months": metrics, "area_under_time": areas}


def compute_area_under_time(values: Sequence[float | None]) -> float | None:
    """Compute TESSERACT's AUT (Pendlebury et al., 2019).

    Args:
        values: A metric in each month, or None where it is not measurable.

    Returns:
        The mean height of the curve through the measured months, or None for fewer than two.
    """
    measured_values = [value for value in values if value is not None]
    if len(measured_values) < 2:
        return None
    return fmean(map(fmean, pairwise(measured_values)))


def _compute_month_metrics(outcomes: Counter[_Outcome]) -> DocumentFields:
    true_positives = outcomes[_TRUE_POSITIVE]
    false_positives = outcomes[_FALSE_POSITIVE]
    malware_count = true_positives + outcomes[_FALSE_NEGATIVE]
    benign_count = false_positives + outcomes[_TRUE_NEGATIVE]
    f1 = None
    if malware_count and benign_count:
        f1 = 2 * true_positives / (malware_count + true_positives + false_positives)
    return {
        "malware": malware_count,
        "benign": benign_count,
        "detection": compute_rate(true_positives, malware_count),
        "false_positive_rate": compute_rate(false_positives, benign_count),
        "f1": f1,
    }


def measure_challenge(corpus: Corpus, results: Sequence[FoldResult]) -> DocumentFields | None:
    """Measure the detection of the challenge set's malware.

    Args:
        corpus: The samples.
        results: The result of each fold.

    Returns:
        The fields of a `ChallengeMetrics`, as means over the folds; None without such malware.
    """
    rows: set[int] = set()
    detection_rates = []
    detection_rates_at_1pct = []
    for result in results:
        malware = [
            prediction
            for prediction in result.challenge_predictions
            if prediction.label != corpus.benign and prediction.score is not None
        ]
        if not malware:
            continue
        rows.update(prediction.row for prediction in malware)
        detection_rates.append(float(np.mean([prediction.malicious for prediction in malware])))
        benign_scores = sorted(
            prediction.score or 0
            for prediction in result.predictions
            if prediction.label == corpus.benign
        )
        if len(benign_scores) >= count_required_samples(0.01):
            threshold = benign_scores[-1 - len(benign_scores) // 100]
            is_detected = [(prediction.score or 0) > threshold for prediction in malware]
            detection_rates_at_1pct.append(float(np.mean(is_detected)))
    if not rows:
        return None
    return {
        "samples": len(rows),
        "detection": fmean(detection_rates),
        "detection_at_1pct": fmean(detection_rates_at_1pct) if detection_rates_at_1pct else None,
    }


def find_verdict_changes(
    corpus: Corpus, old_predictions: Sequence[Prediction], new_predictions: Sequence[Prediction]
) -> dict[str, list[str]]:
    """Compare two models' predictions. A sample that a model does not support is not flagged.

    Args:
        corpus: The samples.
        old_predictions: The old model's predictions.
        new_predictions: The new model's predictions.

    Returns:
        The lists of paths of a `VerdictChanges`.
    """
    old_by_row = {prediction.row: prediction for prediction in old_predictions}
    new_by_row = {prediction.row: prediction for prediction in new_predictions}
    changes: dict[str, list[str]] = {name: [] for name in (*_CHANGE_NAMES.values(), "renamed")}
    for row in sorted(old_by_row.keys() | new_by_row.keys()):
        old = old_by_row.get(row)
        new = new_by_row.get(row)
        was_flagged = old is not None and old.malicious
        is_flagged = new is not None and new.malicious
        if was_flagged != is_flagged:
            is_malware = corpus.labels[row] != corpus.benign
            changes[_CHANGE_NAMES[is_malware, is_flagged]].append(corpus.paths[row])
        elif old is not None and new is not None:
            shows_family = is_flagged or new.score is None
            if shows_family and old.named_family != new.named_family:
                changes["renamed"].append(corpus.paths[row])
    return changes
