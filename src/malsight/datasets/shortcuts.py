"""Finds shortcuts: properties that predict the label in a data set but do not indicate malice."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from malsight.arrays import Ints
from malsight.datasets.corpus import Corpus
from malsight.datasets.shortcut_features import (
    extract_traits,
    measure_predictive_power,
    summarize_trait,
)
from malsight.datasets.splits import Split, Splitter
from malsight.features.pe.audit_fields import AUDIT_FIELDS, is_unusual_constant
from malsight.progress import suppress_logs
from malsight.text import format_count, format_percent

MIN_FINDING_SAMPLES = 10
"""The number of samples that must share a property before it is reported."""
_MAX_ROWS = 20_000
_MAX_CLASSES = 50
_FOLD_COUNT = 5
_MIN_CONSTANT_FRACTION = 0.95
_MIN_REPORTED_GAIN = 0.3  # as a fraction of the distance from chance to perfect accuracy

type AuditEntry = dict[str, Any]
"""An element of `Audit.shortcuts` or `Audit.odd_fields`."""


def subsample_rows(corpus: Corpus, rows: Ints) -> Ints:
    """Bound the cost of the search for shortcuts.

    Args:
        corpus: The samples.
        rows: The candidate rows.

    Returns:
        At most 20,000 random rows of the 50 largest classes, sorted.
    """
    class_sizes = Counter(corpus.labels[rows])
    if len(class_sizes) > _MAX_CLASSES:
        largest_classes = [label for label, _ in class_sizes.most_common(_MAX_CLASSES)]
        rows = rows[np.isin(corpus.labels[rows], largest_classes)]
    return np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_ROWS])


def find_shortcuts(corpus: Corpus, rows: Ints) -> list[AuditEntry]:
    """Measure how well each trivial trait predicts the label on unseen groups.

    Args:
        corpus: The samples.
        rows: The sorted rows to examine.

    Returns:
        An entry for each trait, the most predictive first, and then one for all traits together.
    """
    traits = extract_traits(corpus, rows)
    labels = corpus.labels[rows]
    with suppress_logs(logging.ERROR):
        row_folds = Splitter(corpus, "group").split_folds(rows, _FOLD_COUNT, seed=0)
    folds = [Split(rows.searchsorted(train), rows.searchsorted(test)) for train, test in row_folds]
    class_indices = {label: np.flatnonzero(labels == label) for label in sorted(set(labels))}

    entries: list[AuditEntry] = []
    for name, values in traits.items():
        summaries = {
            label: summarize_trait([values[index] for index in indices])
            for label, indices in class_indices.items()
        }
        accuracy = measure_predictive_power([values], labels, folds)
        entries.append({"trait": name, "balanced_accuracy": accuracy, "classes": summaries})
    entries.sort(key=lambda entry: -(entry["balanced_accuracy"] or 0))
    joint_accuracy = measure_predictive_power(list(traits.values()), labels, folds)
    entries.append({"trait": "all together", "balanced_accuracy": joint_accuracy, "classes": {}})
    return entries


def find_constant_fields(corpus: Corpus, rows: Ints) -> list[AuditEntry]:
    """Find header fields that have one unusual value in nearly all samples, or in one class.

    Args:
        corpus: The samples.
        rows: The rows to examine.

    Returns:
        An entry for each field and class. Its `class` is None if it applies to all classes.
    """
    rows = rows[corpus.has_header_fields[rows]]
    labels = corpus.labels[rows]
    entries = []
    for name, values in zip(AUDIT_FIELDS, corpus.header_fields[rows].T, strict=True):
        if entry := _find_constant_value(name, values, None):
            entries.append(entry)
            continue
        for label in sorted(set(labels)):
            if entry := _find_constant_value(name, values[labels == label], label):
                entries.append(entry)
    return entries


def _find_constant_value(name: str, values: np.ndarray, label: str | None) -> AuditEntry | None:
    if len(values) < MIN_FINDING_SAMPLES:
        return None
    value, value_count = Counter(values.tolist()).most_common(1)[0]
    if value_count < _MIN_CONSTANT_FRACTION * len(values) or not is_unusual_constant(name, value):
        return None
    fraction = value_count / len(values)
    return {"field": name, "value": f"0x{value:08X}", "share": fraction, "class": label}


def describe_findings(
    corpus: Corpus, constant_fields: list[AuditEntry], shortcuts: list[AuditEntry], chance: float
) -> Iterator[str]:
    """Describe a collection's artifacts, and its strong shortcuts.

    Args:
        corpus: The samples.
        constant_fields: The result of `find_constant_fields`.
        shortcuts: The result of `find_shortcuts`.
        chance: The balanced accuracy of a random guess.

    Yields:
        One sentence for each finding.
    """
    if disarmed_count := int(corpus.is_disarmed.sum()):
        yield (
            f"Machine and Subsystem are zero in {format_count(disarmed_count, 'PE file')}, "
            "as after "
            "disarming: a model ignores both fields, in every file."
        )
    for entry in constant_fields:
        scope = "PE files" if entry["class"] is None else f"PE files of class {entry['class']}"
        yield (
            f"The header field {entry['field']} is {entry['value']} in "
            f"{format_percent(entry['share'])} "
            f"of {scope}: a mark of this collection, which other files lack."
        )
    for entry in shortcuts:
        accuracy = entry["balanced_accuracy"]
        if accuracy is None or accuracy < chance + _MIN_REPORTED_GAIN * (1 - chance):
            continue
        is_single_trait = bool(entry["classes"])
        subject = (
            f"The trait '{entry['trait']}' alone" if is_single_trait else "Every trait together"
        )
        yield (
            f"{subject} gives the label with {format_percent(accuracy)} balanced accuracy, "
            f"where chance is {format_percent(chance)}."
        )


def describe_shortcuts(corpus: Corpus, rows: Ints) -> list[str]:
    """Run the part of `audit` that finds artifacts and shortcuts.

    Args:
        corpus: The samples.
        rows: The training rows.

    Returns:
        One sentence for each finding.
    """
    rows = subsample_rows(corpus, rows)
    chance = 1 / len(set(corpus.labels[rows]))
    shortcuts = find_shortcuts(corpus, rows)
    return list(describe_findings(corpus, find_constant_fields(corpus, rows), shortcuts, chance))
