"""The metrics of one set of predictions. A metric that the data cannot support is None."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from malsight.arrays import Floats, Ints, Mask
from malsight.evaluation.predictions import Prediction
from malsight.models.thresholds import count_required_samples

type MetricValues = dict[str, float | None]

DETECTION_RATES = {"detection_at_1pct": 0.01, "detection_at_0.1pct": 0.001}
"""The false positive rate at which each detection metric is measured."""
_CALIBRATION_BINS = 10
_NO_CLASS = -1


class PredictionArrays:
    """Predictions as arrays. A method's `indices` select among them, repeatedly in a bootstrap.

    Attributes:
        labels: The sorted classes, which `true_classes` and `predicted_classes` index.
        has_scores: Whether every prediction has a malware score.
    """

    def __init__(self, predictions: Sequence[Prediction], benign: str | None) -> None:
        """Convert `predictions`, whose benign class is `benign`."""
        labels = {prediction.label for prediction in predictions}
        for prediction in predictions:
            labels.update(prediction.probabilities)
        self.labels = sorted(labels)
        class_indices = {label: index for index, label in enumerate(self.labels)}
        self.true_classes = np.array(
            [class_indices[prediction.label] for prediction in predictions], np.intp
        )
        self.predicted_classes = np.array(
            [class_indices[prediction.predicted_label] for prediction in predictions], np.intp
        )
        probabilities = [
            [prediction.probabilities.get(label, 0.0) for label in self.labels]
            for prediction in predictions
        ]
        self.probabilities = np.array(probabilities).reshape(len(predictions), len(self.labels))
        self._benign_class = _NO_CLASS if benign is None else class_indices.get(benign, _NO_CLASS)
        self.is_malware: Mask = self.true_classes != self._benign_class
        self.is_flagged: Mask = np.array([prediction.malicious for prediction in predictions], bool)
        scores = [prediction.score for prediction in predictions]
        self.has_scores = bool(scores) and None not in scores
        self.scores: Floats = np.array(scores, float)
        self.all_indices: Ints = np.arange(len(predictions))

    def compute_primary_metrics(self, indices: Ints) -> MetricValues:
        """Return the metrics of `indices` that get a confidence interval."""
        true_classes = self.true_classes[indices]
        predicted_classes = self.predicted_classes[indices]
        values: MetricValues = dict.fromkeys(("accuracy", "balanced_accuracy", "macro_f1", "mcc"))
        with warnings.catch_warnings(action="ignore"):  # about predicted classes that are absent
            if len(indices):
                values["accuracy"] = compute_fraction(true_classes == predicted_classes)
                values["balanced_accuracy"] = metrics.balanced_accuracy_score(
                    true_classes, predicted_classes
                )
                values["macro_f1"] = metrics.f1_score(
                    true_classes, predicted_classes, average="macro"
                )
            if len(np.unique(true_classes)) > 1:
                values["mcc"] = metrics.matthews_corrcoef(true_classes, predicted_classes)
        return _convert_to_floats(values | self._compute_ranking_metrics(indices))

    def compute_secondary_metrics(self) -> MetricValues:
        """Return the other metrics that papers report, and the calibration error."""
        values = self._average_class_metrics()
        is_predicted_malware = self.predicted_classes != self._benign_class
        binary_matrix = metrics.confusion_matrix(
            self.is_malware, is_predicted_malware, labels=[False, True]
        )
        binary_metrics = compute_class_metrics(binary_matrix)
        for name in ("precision", "recall", "specificity", "f1"):
            values[name] = binary_metrics[name] if self.has_scores else None
        values["calibration_error"] = self._compute_calibration_error()
        return _convert_to_floats(values)

    def compute_metrics_by_class(self) -> dict[str, dict[str, Any]]:
        """Return the fields of a `ClassMetrics` for each class."""
        matrices = metrics.multilabel_confusion_matrix(
            self.true_classes, self.predicted_classes, labels=np.arange(len(self.labels))
        )
        return dict(zip(self.labels, map(compute_class_metrics, matrices), strict=True))

    def compute_confusion_matrix(self) -> dict[str, Any]:
        """Return the fields of a `ConfusionMatrix`."""
        with warnings.catch_warnings(action="ignore"):  # about a single class
            counts = metrics.confusion_matrix(
                self.true_classes, self.predicted_classes, labels=range(len(self.labels))
            )
        return {"labels": self.labels, "counts": counts.tolist()}

    def compute_verdict_rates(self, indices: Ints) -> MetricValues:
        """Compute the rates at the model's own threshold.

        Args:
            indices: The predictions to use.

        Returns:
            `detection` and `false_positive_rate`. Each is None if its class has no sample.
        """
        rates: MetricValues = {"detection": None, "false_positive_rate": None}
        if not self.has_scores:
            return rates
        is_malware = self.is_malware[indices]
        is_flagged = self.is_flagged[indices]
        rates["detection"] = compute_fraction(is_flagged[is_malware])
        rates["false_positive_rate"] = compute_fraction(is_flagged[~is_malware])
        return rates

    def _average_class_metrics(self) -> MetricValues:
        classes = [entry for entry in self.compute_metrics_by_class().values() if entry["samples"]]
        weights = [entry["samples"] for entry in classes]
        averages: MetricValues = {}
        for name in ("precision", "recall", "specificity", "f1"):
            values = [entry[name] or 0.0 for entry in classes]
            min_class_count = 2 if name == "specificity" else 1
            is_defined = len(classes) >= min_class_count
            weighted_mean = np.average(values, weights=weights) if is_defined else None
            averages[f"weighted_{name}"] = weighted_mean
            if name != "f1":  # macro_f1 is a primary metric
                averages[f"macro_{name}"] = float(np.mean(values)) if is_defined else None
        return averages

    def _compute_ranking_metrics(self, indices: Ints) -> MetricValues:
        values: MetricValues = dict.fromkeys(("roc_auc", "pr_auc", *DETECTION_RATES))
        problems = self._list_binary_problems(indices)
        if not problems or any(targets.all() or not targets.any() for targets, _ in problems):
            return values
        curves = [metrics.roc_curve(*problem, drop_intermediate=False)[:2] for problem in problems]
        values["roc_auc"] = float(np.mean([metrics.auc(*curve) for curve in curves]))
        precisions = [metrics.average_precision_score(*problem) for problem in problems]
        values["pr_auc"] = float(np.mean(precisions))
        if self.has_scores:
            false_positive_rates, detection_rates = curves[0]
            benign_count = np.count_nonzero(~self.is_malware[indices])
            for name, rate in DETECTION_RATES.items():
                if benign_count >= count_required_samples(rate):
                    values[name] = detection_rates[false_positive_rates <= rate].max()
        return values

    def _list_binary_problems(self, indices: Ints) -> list[tuple[Mask, Floats]]:
        """Return targets and scores: of malware against benign, or else of each class."""
        if self.has_scores:
            return [(self.is_malware[indices], self.scores[indices])]
        true_classes = self.true_classes[indices]
        return [
            (true_classes == class_index, self.probabilities[indices, class_index])
            for class_index in set(true_classes)
        ]

    def _compute_calibration_error(self) -> float:
        """Return the mean gap between the top class's probability and its accuracy, over bins."""
        confidences = self.probabilities.max(axis=1)
        accuracies = (self.true_classes == self.predicted_classes).astype(float)
        bins = np.minimum((confidences * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
        gaps = np.bincount(bins, confidences - accuracies)
        return float(np.abs(gaps).sum() / len(confidences))


def compute_curves(
    predictions: Sequence[Prediction], benign: str | None
) -> dict[str, list[float]] | None:
    """Compute the ROC and precision-recall curves. Without scores, the classes are micro-averaged.

    Args:
        predictions: The predictions.
        benign: The benign class, if there is one.

    Returns:
        The coordinates of both curves, or None if there are no positives or no negatives.
    """
    if not predictions:
        return None
    arrays = PredictionArrays(predictions, benign)
    if arrays.has_scores:
        targets = arrays.is_malware
        scores = arrays.scores
    else:
        targets = (arrays.true_classes[:, None] == np.arange(len(arrays.labels))).ravel()
        scores = arrays.probabilities.ravel()
    if targets.all() or not targets.any():
        return None
    false_positive_rates, detection_rates, _ = metrics.roc_curve(targets, scores)
    # A logarithmic axis starts at one false positive, so the curve needs a point there.
    min_rate = 1 / np.count_nonzero(~targets)
    index = int(false_positive_rates.searchsorted(min_rate))
    precision, recall, _ = metrics.precision_recall_curve(targets, scores, drop_intermediate=True)
    return {
        "false_positive_rate": np.insert(false_positive_rates, index, min_rate).tolist(),
        "detection": np.insert(detection_rates, index, detection_rates[index - 1]).tolist(),
        "recall": recall.tolist(),
        "precision": precision.tolist(),
    }


def compute_fraction(values: Sequence[bool] | Mask) -> float | None:
    """Return the fraction of `values` that are true, or None if there are none."""
    return float(np.mean(values)) if len(values) else None


def compute_family_metrics(predictions: Sequence[Prediction]) -> MetricValues:
    """Return the fields of a `FamilyNamingRates` for `predictions`."""
    labeled = [prediction for prediction in predictions if prediction.family]
    known = [prediction for prediction in predictions if prediction.family_known]
    unseen = [prediction for prediction in labeled if not prediction.family_known]
    named = [prediction for prediction in labeled if prediction.named_family]
    macro_f1 = None
    if known:
        true_families = [prediction.family for prediction in known]
        predicted_families = [prediction.likeliest_family or "" for prediction in known]
        f1_scores = metrics.f1_score(
            true_families, predicted_families, labels=list(set(true_families)), average=None
        )
        macro_f1 = float(np.mean(f1_scores))
    return {
        "accuracy": compute_fraction([item.likeliest_family == item.family for item in known]),
        "macro_f1": macro_f1,
        "named": compute_fraction([item.named_family is not None for item in known]),
        "named_precision": compute_fraction([item.named_family == item.family for item in named]),
        "silent_on_unseen": compute_fraction([item.named_family is None for item in unseen]),
    }


def compute_class_metrics(matrix: Ints) -> dict[str, Any]:
    """Return the fields of a `ClassMetrics` from the 2x2 confusion `matrix` of one class."""
    (true_negatives, false_positives), (false_negatives, true_positives) = matrix.tolist()
    return {
        "samples": true_positives + false_negatives,
        "precision": compute_rate(true_positives, true_positives + false_positives),
        "recall": compute_rate(true_positives, true_positives + false_negatives),
        "specificity": compute_rate(true_negatives, true_negatives + false_positives),
        "f1": compute_rate(
            2 * true_positives, 2 * true_positives + false_positives + false_negatives
        ),
    }


def compute_rate(numerator: int, denominator: int) -> float | None:
    """Return `numerator / denominator`, or None if `denominator` is 0."""
    return numerator / denominator if denominator else None


def _convert_to_floats(values: MetricValues) -> MetricValues:
    return {name: None if value is None else float(value) for name, value in values.items()}
