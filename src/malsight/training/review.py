"""Check a trained model on its held-out rows, for an inflated threshold or a lack of signal."""

import numpy as np
from scipy.stats import binomtest, mannwhitneyu

from malsight.arrays import Ints
from malsight.errors import DataError, Parameter
from malsight.models import Predictor
from malsight.models.outliers import build_outlier_error, find_threshold_without_outlier
from malsight.models.thresholds import compute_threshold
from malsight.text import format_count, format_percent
from malsight.training.held_out import HeldOutPredictions

NO_SIGNAL_MESSAGE = (
    "This model is no better than chance on its held-out samples: ignore its verdicts."
)
MIN_DETECTION_RATIO = 0.8
"""A threshold is inflated if it detects less than this fraction of what a reference one does."""

_SIGNIFICANCE_LEVEL = 0.01
_SUFFICIENT_AUC = 0.8  # a few rows can reach this, but no significance level


def has_signal(held_out: HeldOutPredictions) -> bool:
    """Test whether a model is better than chance.

    Args:
        held_out: Its predictions.

    Returns:
        True if it is, or if the rows have only one label and so cannot show that it is not.
    """
    labels = held_out.labels
    if len(set(labels)) < 2:
        return True
    if held_out.classes.benign is None:
        correct_count = int((held_out.predicted_labels == labels).sum())
        _, label_counts = np.unique(labels, return_counts=True)
        chance = label_counts.max() / len(labels)
        p_value = binomtest(correct_count, len(labels), chance, alternative="greater").pvalue
        accuracy = correct_count / len(labels)
        return bool(p_value < _SIGNIFICANCE_LEVEL or accuracy >= (1 + chance) / 2)
    malware_scores = held_out.scores[held_out.is_malware]
    benign_scores = held_out.scores[~held_out.is_malware]
    statistic, p_value = mannwhitneyu(malware_scores, benign_scores, alternative="greater")
    auc = statistic / len(malware_scores) / len(benign_scores)
    return bool(p_value < _SIGNIFICANCE_LEVEL or auc >= _SUFFICIENT_AUC)


def reject_inflated_threshold(
    model: Predictor, held_out: HeldOutPredictions, train_rows: Ints
) -> None:
    """Check that no single benign file or source inflates a model's threshold.

    Args:
        model: The model.
        held_out: Its predictions.
        train_rows: Its training rows.

    Raises:
        DataError: If one file does, or one source that was not trained on.
    """
    threshold = model.threshold()
    held_out = held_out.without_extra
    if threshold is None or not len(held_out.benign_indices):
        return
    _reject_outlier_file(model, held_out, threshold)
    _reject_outlier_source(model, held_out, threshold, train_rows)


def _reject_outlier_file(model: Predictor, held_out: HeldOutPredictions, threshold: float) -> None:
    fpr = model.manifest.fpr
    scores = held_out.benign_scores
    reduced_threshold = find_threshold_without_outlier(scores, fpr, model.bundle.head.resolution)
    if reduced_threshold is None:
        return
    if _is_inflated(held_out, threshold, reduced_threshold) and has_signal(held_out):
        paths = held_out.corpus.paths[held_out.rows[held_out.benign_indices]].tolist()
        raise build_outlier_error(paths, scores, fpr, reduced_threshold)


def _reject_outlier_source(
    model: Predictor, held_out: HeldOutPredictions, threshold: float, train_rows: Ints
) -> None:
    corpus = held_out.corpus
    scores = held_out.benign_scores
    sources = held_out.sources[held_out.benign_indices]
    top_source = sources[scores.argmax()]
    benign_train_rows = train_rows[corpus.labels[train_rows] == corpus.benign]
    if not top_source or top_source in set(corpus.sources[benign_train_rows]):
        return
    other_scores = np.sort(scores[sources != top_source])
    reference_threshold = 0.5
    if len(other_scores):
        reference_threshold = compute_threshold(other_scores, model.manifest.fpr)
    without_source = held_out.select(held_out.is_malware | (held_out.sources != top_source))
    if _is_inflated(held_out, threshold, reference_threshold) and has_signal(without_source):
        raise DataError(
            f"the benign source '{top_source}' was held out of training, and the model takes it "
            f"for malware: the threshold would be {threshold:.4g}, and detect "
            f"{held_out.count_detections(threshold):,} of {held_out.is_malware.sum():,} held-out "
            "samples. Give ",
            Parameter("split", "group"),
            ", so that every source is trained on; or add more benign sources; or give ",
            Parameter("accept_outliers", True),
        )


def _is_inflated(
    held_out: HeldOutPredictions, threshold: float, reference_threshold: float
) -> bool:
    required_count = MIN_DETECTION_RATIO * held_out.count_detections(reference_threshold)
    return held_out.count_detections(threshold) < required_count


def format_outcome(model: Predictor, held_out: HeldOutPredictions) -> str:
    """Summarize a model's results for its card.

    Args:
        model: The model.
        held_out: Its predictions.

    Returns:
        One sentence with its detections and false positives, or else its correct labels.
    """
    threshold = model.threshold()
    if threshold is None:
        correct_count = (held_out.predicted_labels == held_out.labels).sum()
        samples = format_count(len(held_out.rows), "held-out sample")
        return f"It classifies {correct_count:,} of {samples} rightly."

    malware_count = int(held_out.is_malware.sum())
    detection_count = held_out.count_detections(threshold)
    sentence = f"On held-out samples, it catches {detection_count:,} of {malware_count:,} malware"
    if malware_count:
        sentence += f" ({format_percent(detection_count / malware_count)})"

    user_held_out = held_out.without_extra
    benign_count = len(user_held_out.benign_indices)
    alarm_count = user_held_out.count_false_positives(threshold)
    alarm_rate = format_percent(alarm_count / max(benign_count, 1))
    sentence += f", and flags {alarm_count:,} of {benign_count:,} benign ({alarm_rate})"

    builtin_count = len(held_out.benign_indices) - benign_count
    if builtin_count:
        builtin_alarm_count = held_out.count_false_positives(threshold) - alarm_count
        sentence += f" and {builtin_alarm_count:,} of {builtin_count:,} built-in programs"
    return f"{sentence}."
