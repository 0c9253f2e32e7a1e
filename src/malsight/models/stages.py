"""Heads that classify in two stages: first malware or benign, and then the family."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Features, Floats, Mask
from malsight.models.heads import Head, TreeSum
from malsight.models.trees import TreeHead


def compute_sigmoid(log_odds: Floats) -> Floats:
    """Convert log-odds to probabilities, without overflow.

    Args:
        log_odds: An array of any shape.

    Returns:
        The probabilities.
    """
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


@dataclass(frozen=True, eq=False)
class DetectorHead(TreeHead):
    """Trees whose leaves sum to the log-odds of malware. Its outputs are benign and malware."""

    kind: ClassVar[str] = "detector"
    resolution: ClassVar[float] = 1e-300

    def validate(self, feature_count: int, output_count: int) -> None:
        """Check for one value in each leaf, and two outputs."""
        super().validate(feature_count, 1)
        if output_count != 2:
            raise ValueError(f"a detector has 2 outputs, but the classes have {output_count}")

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the probabilities of benign and malware."""
        log_odds = self.leaves.take(self.find_leaf_indices(features)).sum(axis=1, dtype=np.float64)
        scores = compute_sigmoid(log_odds)
        return np.stack([1 - scores, scores], axis=1)

    def to_tree_sum(self, output_mask: Mask) -> TreeSum:
        """Return all trees, whose sum is the log-odds of malware."""
        return TreeSum(self, self.roots.tolist(), self.leaves[:, 0])


@dataclass(frozen=True, eq=False)
class VotingHead(TreeHead):
    """A forest whose size does not depend on the number of outputs.

    A leaf holds only its most probable output and that output's probability. The remainder of its
    vote is spread evenly over all outputs.

    Attributes:
        outputs: The number of outputs, as a scalar.
    """

    kind: ClassVar[str] = "votes"
    outputs: NDArray[np.int32]

    def validate(self, feature_count: int, output_count: int) -> None:
        """Check that each leaf holds an output's index and a probability."""
        super().validate(feature_count, 2)
        output_indices, weights = self.leaves.T
        has_valid_index = (output_indices >= 0) & (output_indices < output_count)
        has_valid_weight = (weights >= 0) & (weights <= 1)
        if self.outputs.tolist() != output_count or not (has_valid_index & has_valid_weight).all():
            raise ValueError("the forest does not fit the classes")

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the mean of the trees' votes."""
        row_count = len(features)
        output_count = int(self.outputs)
        output_indices, weights = np.moveaxis(
            self.leaves.take(self.find_leaf_indices(features), 0), 2, 0
        )
        flat_indices = output_indices.astype(np.intp) + output_count * np.arange(row_count)[:, None]
        sums = np.bincount(flat_indices.ravel(), weights.ravel(), row_count * output_count)
        means = sums.reshape(row_count, output_count) / len(self.roots)
        remainders = (1 - means.sum(axis=1, keepdims=True)).clip(0)
        return np.asarray(means + remainders / output_count)

    def to_tree_sum(self, output_mask: Mask) -> TreeSum:
        """Return all trees, whose sum is the probability of the outputs in `output_mask`."""
        output_indices, weights = self.leaves.T
        direct_votes = weights * output_mask[output_indices.astype(np.intp)]
        values = direct_votes + (1 - weights) * output_mask.mean()
        return TreeSum(self, self.roots.tolist(), values / len(self.roots))


@dataclass(frozen=True, eq=False)
class TwoStageHead(Head):
    """A binary head, and a forest for the family. The benign output is first.

    Attributes:
        first: The head whose outputs are benign and malware.
        families: The forest that divides the probability of malware among the families.
    """

    first: Head
    families: VotingHead

    @property
    def kind(self) -> str:  # type: ignore[override]
        """The first stage's kind."""
        return self.first.kind

    @property
    def resolution(self) -> float:  # type: ignore[override]
        """The first stage's resolution."""
        return self.first.resolution

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the first stage's arrays, and the forest's under `families/`."""
        arrays = self.first.get_arrays()
        for name, array in self.families.get_arrays().items():
            arrays[f"families/{name}"] = array
        return arrays

    def validate(self, feature_count: int, output_count: int) -> None:
        """Check both stages."""
        self.first.validate(feature_count, 2)
        self.families.validate(feature_count, output_count - 1)

    def predict_probabilities(self, features: Features) -> Floats:
        """Run both stages on every row."""
        return self.predict_with_threshold(features, -1.0)

    def predict_with_threshold(self, features: Features, threshold: float) -> Floats:
        """Run the forest only on the rows that score above `threshold`."""
        probabilities = np.zeros((len(features), 1 + int(self.families.outputs)))
        probabilities[:, :2] = self.first.predict_probabilities(features)
        rows = np.flatnonzero(probabilities[:, 1] > threshold)
        if len(rows):
            votes = self.families.predict_probabilities(features[rows])
            probabilities[rows, 1:] = _divide_scores(probabilities[rows, 1:2], votes)
        return probabilities

    def select_stage(self, feature_row: Features) -> Head:
        """Return the part of the first stage that scores the sample, with the same families."""
        return TwoStageHead(self.first.select_stage(feature_row), self.families)

    def to_tree_sum(self, output_mask: Mask) -> TreeSum | None:
        """Return the first stage's trees for malware."""
        return self.first.to_tree_sum(np.array([False, True]))


def _divide_scores(scores: Floats, votes: Floats) -> Floats:
    """Divide a column of scores in proportion to `votes`, into terms that sum to them exactly."""
    ulps = np.spacing(scores)  # multiples of these add without rounding
    terms: Floats = np.floor(scores / ulps * votes * (1 - 1e-9)) * ulps
    terms[np.arange(len(terms)), votes.argmax(axis=1)] += scores[:, 0] - terms.sum(axis=1)
    return terms
