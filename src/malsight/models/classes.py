"""The meaning of a head's outputs, and their reduction to a score, a label and a family."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from malsight.arrays import Floats, Mask, Texts


class HeadOutput(Struct, frozen=True):
    """One output of a head: a class, or one family within a class."""

    label: str
    family: str | None = None


class Classes(Struct, frozen=True, dict=True):
    """A head's outputs, and the label that means benign, if there is one."""

    outputs: tuple[HeadOutput, ...]
    benign: str | None

    def __post_init__(self) -> None:
        if len(self.labels) < 2:
            raise ValueError("the outputs have fewer than two labels")
        if self.benign is not None and self.benign not in self.labels:
            raise ValueError(f"no output has the benign label '{self.benign}'")

    @cached_property
    def labels(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted({output.label for output in self.outputs})

    @cached_property
    def families(self) -> list[str]:
        """The distinct families, sorted."""
        return sorted({output.family for output in self.outputs if output.family})

    @cached_property
    def malicious(self) -> Mask:
        """For each output, whether it is not benign."""
        return np.array([output.label != self.benign for output in self.outputs])

    def compute_scores(self, probabilities: Floats) -> Floats:
        """Compute the probability of malware.

        It is a sum, not 1 minus the benign probability, so that small scores keep their digits.

        Args:
            probabilities: One row for each sample, and one column for each output.

        Returns:
            The score of each row.
        """
        return np.asarray(np.minimum((probabilities * self.malicious).sum(axis=1), 1.0))

    def sum_by_label(self, probabilities: Floats) -> Floats:
        """Sum the probabilities of the outputs that share a label.

        Args:
            probabilities: One row for each sample, and one column for each output.

        Returns:
            One row for each sample, and one column for each of `labels`.
        """
        label_indices = np.searchsorted(self.labels, [output.label for output in self.outputs])
        sums = np.zeros((len(self.labels), len(probabilities)))
        np.add.at(sums, label_indices, probabilities.T)
        return sums.T

    def predict_labels(self, probabilities: Floats) -> Texts:
        """Predict labels.

        Args:
            probabilities: One row for each sample, and one column for each output.

        Returns:
            The most probable label of each row.
        """
        label_indices = self.sum_by_label(probabilities).argmax(axis=1)
        return np.asarray(np.array(self.labels, object)[label_indices])

    def predict_families(self, probabilities: Floats) -> tuple[list[str | None], Floats]:
        """Predict families.

        Args:
            probabilities: One row for each sample, and one column for each output.

        Returns:
            The most probable family of each row, and its probability given malware.
        """
        malware_probabilities = probabilities * self.malicious
        totals = malware_probabilities.sum(axis=1)
        output_indices = malware_probabilities.argmax(axis=1)
        families = [
            self.outputs[index].family if total else None
            for index, total in zip(output_indices, totals, strict=True)
        ]
        return families, malware_probabilities.max(axis=1) / np.where(totals, totals, 1)
