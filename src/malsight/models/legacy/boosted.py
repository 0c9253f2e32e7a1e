"""The head of format 1's `atlas` models: boosted trees for the score, a forest for the family."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Features, Floats, Mask
from malsight.models.heads import TreeSum
from malsight.models.stages import compute_sigmoid
from malsight.models.trees import TreeHead


@dataclass(frozen=True, eq=False)
class BoostedHead(TreeHead):
    """Both ensembles in one set of arrays, so that one traversal serves both.

    The first `detectors` trees sum to the log-odds of malware, in column `benign` of their
    leaves. The other trees divide the probability of malware among the other outputs.
    """

    kind: ClassVar[str] = "boosted"
    resolution: ClassVar[float] = 1e-300
    detectors: NDArray[np.int32]
    benign: NDArray[np.int32]

    def validate(self, feature_count: int, output_count: int) -> None:
        """Also check `detectors` and `benign`."""
        super().validate(feature_count, output_count)
        has_both_ensembles = 0 < self._detector_count < len(self.roots)
        if not (has_both_ensembles and 0 <= self._benign_index < output_count):
            raise ValueError("the boosted trees do not fit the classes")

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the detectors' score, divided among the outputs by the forest."""
        leaf_indices = self.find_leaf_indices(features)
        detector_leaves = leaf_indices[:, : self._detector_count]
        forest_leaves = leaf_indices[:, self._detector_count :]
        scores = compute_sigmoid(self._leaf_log_odds.take(detector_leaves).sum(axis=1))
        probabilities: Floats = self._average_leaves(forest_leaves) * scores[:, None]
        probabilities[:, self._benign_index] = 1 - scores
        return probabilities

    def to_tree_sum(self, output_mask: Mask) -> TreeSum:
        """Return the detectors, whose sum is the log-odds of malware."""
        return TreeSum(self, self.roots[: self._detector_count].tolist(), self._leaf_log_odds)

    @cached_property
    def _leaf_log_odds(self) -> Floats:
        return self.leaves[:, self._benign_index].astype(np.float64)

    @cached_property
    def _detector_count(self) -> int:
        return int(self.detectors.item())

    @cached_property
    def _benign_index(self) -> int:
        return int(self.benign.item())
