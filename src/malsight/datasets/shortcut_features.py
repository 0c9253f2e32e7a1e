"""Trivial traits of a sample, such as its size, and how well they predict its label."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier

from malsight.arrays import Ints, Texts
from malsight.datasets.corpus import Corpus
from malsight.datasets.splits import Split
from malsight.features.pe.audit_fields import derive_header_traits
from malsight.text import format_percent

type TraitValue = str | int | None
"""A string is a category, an integer is ordinal, and None means not applicable."""

_MAX_CATEGORIES = 40


def extract_traits(corpus: Corpus, rows: Ints) -> dict[str, list[TraitValue]]:
    """Extract the traits that apply to at least one sample.

    Args:
        corpus: The samples.
        rows: The samples to describe.

    Returns:
        Each row's value of each trait, by the trait's name.
    """
    traits: dict[str, list[TraitValue]] = {
        "size": corpus.sizes[rows].tolist(),
        "file type": corpus.types[rows].tolist(),
    }
    heights, widths = corpus.image_shapes[rows].T.tolist()
    for name, lengths in (("picture height", heights), ("picture width", widths)):
        if any(lengths):
            traits[name] = [length or None for length in lengths]
    has_header = corpus.has_header_fields[rows].tolist()
    if any(has_header):
        header_traits = derive_header_traits(
            corpus.header_fields[rows], corpus.pe_kinds[rows].tolist()
        )
        for name, values in header_traits.items():
            pairs = zip(values, has_header, strict=True)
            traits[name] = [value if applies else None for value, applies in pairs]
    return traits


def measure_predictive_power(
    traits: Sequence[Sequence[TraitValue]], labels: Texts, folds: Sequence[Split]
) -> float | None:
    """Cross-validate a small decision tree that sees only some traits.

    Args:
        traits: Each trait's value for each sample.
        labels: Each sample's class.
        folds: Splits of the samples' indices.

    Returns:
        The balanced accuracy, or None if fewer than two classes were tested.
    """
    features = np.hstack([_encode_trait(values) for values in traits])
    max_leaves = max(8, 2 * len(set(labels))) * min(len(traits), 4)
    true_labels: list[str] = []
    predicted_labels: list[str] = []
    for train, test in folds:
        if not len(train) or not len(test):
            continue
        tree = DecisionTreeClassifier(
            max_leaf_nodes=max_leaves, min_samples_leaf=2, class_weight="balanced", random_state=0
        )
        tree.fit(features[train], labels[train])
        predicted_labels.extend(tree.predict(features[test]))
        true_labels.extend(labels[test])
    tested_classes = set(true_labels)
    if len(tested_classes) < 2:
        return None
    # scikit-learn warns of a predicted class that was never tested, so substitute a wrong one.
    wrong_labels = {label: min(tested_classes - {label}) for label in tested_classes}
    predicted_labels = [
        predicted if predicted in tested_classes else wrong_labels[true_label]
        for predicted, true_label in zip(predicted_labels, true_labels, strict=True)
    ]
    return float(balanced_accuracy_score(true_labels, predicted_labels))


def summarize_trait(values: Sequence[TraitValue]) -> str:
    """Return the range of the middle 80% of ordinal `values`, or the most frequent categories."""
    present_values: list[Any] = [value for value in values if value is not None]
    if not present_values:
        return "none"
    if isinstance(present_values[0], int):
        low, high = np.quantile(present_values, [0.1, 0.9], method="nearest")
        return f"{low} to {high}" if low < high else str(low)
    top_categories = Counter(present_values).most_common(3)
    return ", ".join(
        f"{value} {format_percent(total / len(values))}" for value, total in top_categories
    )


def _encode_trait(values: Sequence[TraitValue]) -> np.ndarray:
    """Return one column for an ordinal trait, or one-hot columns for a categorical one."""
    if any(isinstance(value, int) for value in values):
        return np.array([[-1 if value is None else value] for value in values], float)
    categories = [value for value, _ in Counter(values).most_common(_MAX_CATEGORIES)]
    one_hot = [[value == category for category in categories] for value in values]
    return np.array(one_hot, np.float32)
