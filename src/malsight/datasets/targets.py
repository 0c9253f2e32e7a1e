"""Derives a head's outputs from the training rows, and each row's target among them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from malsight.arrays import Floats, Ints, Mask, Texts
from malsight.datasets.corpus import Corpus
from malsight.models.classes import Classes, HeadOutput

_MIN_FAMILY_GROUPS = 3  # a rarer family is trained as malware without a family


def get_true_families(corpus: Corpus) -> Texts:
    """Return the ground truth for naming families.

    Args:
        corpus: The samples.

    Returns:
        Each row's family, or its class if several classes are malware, or else None.
    """
    is_malware = corpus.labels != corpus.benign
    families = np.full(len(corpus), None)
    if len(set(corpus.labels[is_malware])) > 1:
        families[is_malware] = corpus.labels[is_malware]
    has_family = is_malware & (corpus.families != "")
    families[has_family] = corpus.families[has_family]
    return families


@dataclass(frozen=True, eq=False)
class Targets:
    """What one stage of a model is trained to predict for each row of a corpus."""

    corpus: Corpus
    classes: Classes
    labels: Texts
    families: Texts
    model_targets: Targets | None = None
    """The complete model's targets, if these are the binary targets of its first stage."""

    def get_class_mask(self, rows: Ints) -> Mask:
        """Return a mask over the outputs for each of `rows`: those that belong to its class."""
        output_labels = np.array([output.label for output in self.classes.outputs], object)
        return np.asarray(self.labels[rows, None] == output_labels)

    def get_family_mask(self, rows: Ints) -> Mask:
        """Return a mask over the outputs for each of `rows`: its family's, or else its class's."""
        output_families = np.array([output.family for output in self.classes.outputs], object)
        class_mask = self.get_class_mask(rows)
        family_mask = class_mask & (self.families[rows, None] == output_families)
        return np.where(family_mask.any(axis=1, keepdims=True), family_mask, class_mask)

    def get_output_indices(self, rows: Ints) -> Ints:
        """Return the index of the target output for each of `rows`, or -1 if it has none."""
        indices = {
            (output.label, output.family): index
            for index, output in enumerate(self.classes.outputs)
        }
        row_outputs = [
            indices.get((label, family), indices.get((label, None), -1))
            for label, family in zip(self.labels[rows], self.families[rows], strict=True)
        ]
        return np.array(row_outputs, np.intp)

    def compute_weights(self, rows: Ints, balance: bool) -> Floats:
        """Compute sample weights.

        Args:
            rows: The training rows.
            balance: Whether each class gets the same total weight.

        Returns:
            A weight for each row, with a mean of 1.
        """
        if not balance:
            return np.ones(len(rows))
        labels = self.labels[rows]
        class_sizes = Counter(labels)
        return np.array([len(rows) / len(class_sizes) / class_sizes[label] for label in labels])


def build_targets(corpus: Corpus, train: Ints) -> Targets:
    """Build the targets of a complete model.

    Args:
        corpus: The samples.
        train: The training rows.

    Returns:
        Targets with an output for each class, and for each family that has enough groups.
    """
    families = get_true_families(corpus)
    distinct_triples = set(
        zip(corpus.labels[train], families[train], corpus.groups[train].tolist(), strict=True)
    )
    group_counts = Counter((label, family) for label, family, _ in distinct_triples)
    outputs = set()
    for (label, family), group_count in group_counts.items():
        has_own_output = group_count >= _MIN_FAMILY_GROUPS or family == label
        outputs.add(HeadOutput(label, family if has_own_output else None))
    sorted_outputs = sorted(
        outputs,
        key=lambda output: (output.label != corpus.benign, output.label, output.family or ""),
    )
    return Targets(corpus, Classes(tuple(sorted_outputs), corpus.benign), corpus.labels, families)


def build_first_stage_targets(
    corpus: Corpus, train: Ints, classes_as_families: bool = False
) -> Targets:
    """Build the targets of a recipe's own head.

    Args:
        corpus: The samples.
        train: The training rows.
        classes_as_families: Whether several classes of malware count as families too.

    Returns:
        Binary targets if there is a benign class and the rows have families, which a second stage
        then predicts. Otherwise the complete model's targets.
    """
    model_targets = build_targets(corpus, train)
    benign = corpus.benign
    outputs = model_targets.classes.outputs
    has_families = classes_as_families or any(corpus.families[train])
    if benign is None or len(outputs) == 2 or not has_families:
        return model_targets
    malware = outputs[1].label
    labels = np.array([malware], object).repeat(len(corpus))
    labels[corpus.labels == benign] = benign
    classes = Classes((HeadOutput(benign), HeadOutput(malware)), benign)
    return Targets(corpus, classes, labels, np.full(len(corpus), None), model_targets)
