"""Aggregates the predictions of all folds into the fields of a `Measurement`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from statistics import fmean

import numpy as np
from msgspec import structs

from malsight.datasets.corpus import Corpus
from malsight.evaluation.documents import DocumentFields
from malsight.evaluation.drift import measure_challenge, measure_months
from malsight.evaluation.metrics import (
    DETECTION_RATES,
    MetricValues,
    PredictionArrays,
    compute_class_metrics,
    compute_family_metrics,
    compute_fraction,
)
from malsight.evaluation.predictions import FoldResult, Prediction
from malsight.progress import track_progress

_MAX_RESAMPLES = 200
_MIN_RESAMPLES = 40
_RESAMPLED_ROW_BUDGET = 4_000_000


def measure_predictions(corpus: Corpus, folds: Sequence[Sequence[Prediction]]) -> DocumentFields:
    """Compute all metrics. Scalars are means over the folds, and breakdowns pool the folds.

    Args:
        corpus: The samples.
        folds: The predictions of each fold.

    Returns:
        The fields of a `Measurement` that depend only on the test predictions.
    """
    benign = corpus.benign
    pooled = list(chain.from_iterable(folds))
    arrays = PredictionArrays(pooled, benign)
    fold_metrics = [_measure_fold(fold, benign) for fold in folds if fold]
    scalar_metrics = (
        {name: value for name, value in fold.items() if not isinstance(value, dict)}
        for fold in fold_metrics
    )
    # A rate that no single fold can measure is omitted from the pooled breakdowns too.
    unmeasurable_rates = {
        name: None for name in DETECTION_RATES if all(fold[name] is None for fold in fold_metrics)
    }

    def measure_subsets(column: np.ndarray) -> DocumentFields:
        subsets = _group_predictions(pooled, lambda prediction: column[prediction.row])
        return {
            name: _measure_subset(subset, benign) | unmeasurable_rates
            for name, subset in subsets.items()
        }

    return {
        **_average_metrics(scalar_metrics),
        "samples": len({prediction.row for prediction in pooled}),
        "verdicts": {
            **_average_metrics(fold["verdicts"] for fold in fold_metrics),
            # These rates are pooled, so that they agree with the counts.
            **arrays.compute_verdict_rates(arrays.all_indices),
            **_count_verdicts(arrays),
        },
        "family": {
            **_average_metrics(fold["family"] for fold in fold_metrics),
            "families": _measure_families(pooled),
        },
        "classes": arrays.compute_metrics_by_class(),
        "types": measure_subsets(corpus.types),
        "pe_kinds": measure_subsets(corpus.pe_kinds),
        "confusion": arrays.compute_confusion_matrix(),
        **measure_months(corpus, pooled),
        "folds": fold_metrics,
    }


def summarize_fold_results(corpus: Corpus, results: Sequence[FoldResult]) -> DocumentFields:
    """Collect what the folds produced besides test predictions.

    Args:
        corpus: The samples.
        results: The result of each fold.

    Returns:
        The fields of a `Measurement` for the challenge set, quantization and searches.
    """
    costs = [result.costs for result in results]
    return {
        "challenge": measure_challenge(corpus, results),
        "int8_folds": len([cost for cost in costs if cost.get("int8")]),
        "tuned": [result.tuned_settings for result in results if result.tuned_settings],
        "features_kept": [int(cost["features_kept"]) for cost in costs if "features_kept" in cost],
    }


def bootstrap_intervals(
    corpus: Corpus, folds: Sequence[Sequence[Prediction]], seed: int
) -> dict[str, list[float] | None]:
    """Compute 95% intervals by resampling whole groups, since near-duplicates are dependent.

    Args:
        corpus: The samples.
        folds: The predictions of each fold.
        seed: The random seed.

    Returns:
        The bounds of each metric, or None if it is not measurable or never varies.
    """
    pooled = list(chain.from_iterable(folds))
    pooled_arrays = PredictionArrays(pooled, corpus.benign)
    fold_arrays = [PredictionArrays(fold, corpus.benign) for fold in folds]
    fold_boundaries = np.cumsum([len(fold) for fold in folds])[:-1]

    def compute_metrics(repetitions: np.ndarray) -> MetricValues:
        fold_repetitions = zip(fold_arrays, np.split(repetitions, fold_boundaries), strict=True)
        means = _average_metrics(
            arrays.compute_primary_metrics(arrays.all_indices.repeat(counts))
            for arrays, counts in fold_repetitions
        )
        indices = pooled_arrays.all_indices.repeat(repetitions)
        return means | pooled_arrays.compute_verdict_rates(indices)

    rows = [prediction.row for prediction in pooled]
    distinct_groups, groups = np.unique(corpus.groups[rows], return_inverse=True)
    group_count = len(distinct_groups)
    resample_count = min(max(_RESAMPLED_ROW_BUDGET // len(pooled), _MIN_RESAMPLES), _MAX_RESAMPLES)
    rng = np.random.default_rng(seed)
    resamples = []
    for _ in track_progress(range(resample_count), "Intervals", resample_count):
        drawn_groups = rng.integers(group_count, size=group_count)
        resamples.append(compute_metrics(np.bincount(drawn_groups, minlength=group_count)[groups]))
    estimates = compute_metrics(np.ones(len(pooled), np.intp))
    return {
        name: None if estimate is None else _compute_interval(resamples, name)
        for name, estimate in estimates.items()
    }


def _compute_interval(resamples: list[MetricValues], name: str) -> list[float] | None:
    all_values = (resample[name] for resample in resamples)
    values = [value for value in all_values if value is not None]
    # Identical resamples, as when there is no error, would falsely show no uncertainty.
    if len(set(values)) < 2:
        return None
    return [float(bound) for bound in np.quantile(values, [0.025, 0.975])]


def _count_verdicts(arrays: PredictionArrays) -> dict[str, int]:
    masks = {
        "malware": arrays.is_malware,
        "detected": arrays.is_malware & arrays.is_flagged,
        "benign": ~arrays.is_malware,
        "false_positives": ~arrays.is_malware & arrays.is_flagged,
    }
    return {name: int(np.count_nonzero(mask)) for name, mask in masks.items()}


def _measure_fold(predictions: Sequence[Prediction], benign: str | None) -> DocumentFields:
    arrays = PredictionArrays(predictions, benign)
    thresholds = [item.threshold for item in predictions if item.threshold is not None]
    survives_appending = [
        prediction.appended_malicious
        for prediction in predictions
        if prediction.appended_score is not None and prediction.malicious
    ]
    return {
        "samples": len(predictions),
        **arrays.compute_primary_metrics(arrays.all_indices),
        "appended_detection_at_1pct": _measure_appended_detection(predictions, benign),
        **arrays.compute_secondary_metrics(),
        "verdicts": {
            **arrays.compute_verdict_rates(arrays.all_indices),
            "threshold": fmean(thresholds) if thresholds else None,
            "survive_appending": compute_fraction(survives_appending),
        },
        "family": compute_family_metrics(predictions),
    }


def _measure_appended_detection(
    predictions: Sequence[Prediction], benign: str | None
) -> float | None:
    if all(prediction.appended_score is None for prediction in predictions):
        return None
    appended_predictions = []
    for prediction in predictions:
        if prediction.appended_score is not None:
            prediction = structs.replace(prediction, score=prediction.appended_score)
        appended_predictions.append(prediction)
    arrays = PredictionArrays(appended_predictions, benign)
    return arrays.compute_primary_metrics(arrays.all_indices)["detection_at_1pct"]


def _measure_subset(predictions: Sequence[Prediction], benign: str | None) -> DocumentFields:
    arrays = PredictionArrays(predictions, benign)
    return {
        "samples": len(predictions),
        **arrays.compute_primary_metrics(arrays.all_indices),
        **arrays.compute_secondary_metrics(),
        **arrays.compute_verdict_rates(arrays.all_indices),
    }


def _measure_families(predictions: Sequence[Prediction]) -> DocumentFields:
    malware = [prediction for prediction in predictions if prediction.family]
    predicted_counts = Counter(prediction.likeliest_family for prediction in malware)
    metrics = {}
    for family, members in _group_predictions(malware, lambda item: item.family).items():
        true_positives = [member.likeliest_family for member in members].count(family)
        false_positives = predicted_counts[family] - true_positives
        false_negatives = len(members) - true_positives
        true_negatives = len(malware) - len(members) - false_positives
        matrix = np.array([[true_negatives, false_positives], [false_negatives, true_positives]])
        is_detected = [member.malicious for member in members if member.score is not None]
        metrics[family] = compute_class_metrics(matrix)
        metrics[family]["detection"] = compute_fraction(is_detected)
    return metrics


def _group_predictions(
    predictions: Iterable[Prediction], get_key: Callable[[Prediction], str | None]
) -> dict[str, list[Prediction]]:
    """Group predictions by a key, in the keys' order. Those with an empty key are dropped."""
    groups = defaultdict(list)
    for prediction in predictions:
        if key := get_key(prediction):
            groups[key].append(prediction)
    return dict(sorted(groups.items()))


def _average_metrics(folds: Iterable[MetricValues]) -> MetricValues:
    """Return each metric's mean over the folds that could measure it."""
    values_by_name: dict[str, list[float]] = {}
    for fold in folds:
        for name, value in fold.items():
            values = values_by_name.setdefault(name, [])
            if value is not None:
                values.append(value)
    return {name: fmean(values) if values else None for name, values in values_by_name.items()}
