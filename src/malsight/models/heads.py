"""Heads convert features to probabilities. They are plain arrays, evaluated with NumPy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Features, Floats, Ints, Mask


class TreeStructure(Protocol):
    """The branches of a tree ensemble. A negative link leads to leaf `~link`."""

    @property
    def features(self) -> NDArray[np.int32]:
        """The index of the feature that each branch tests."""

    @property
    def links(self) -> NDArray[np.int32]:
        """The two children of each branch."""

    def choose_links(self, feature_row: Features) -> Ints:
        """Evaluate every branch on one sample.

        Args:
            feature_row: The sample's features.

        Returns:
            For each branch, the index (0 or 1) of the link that the sample follows.
        """


class TreeSum(NamedTuple):
    """A function that is the sum of one leaf value from each of some trees."""

    trees: TreeStructure
    roots: list[int]
    leaf_values: Floats


@dataclass(frozen=True, eq=False)
class Head(ABC):
    """The last part of a model. The names of its fields are keys in the model file.

    Attributes:
        kind: Its name in the manifest.
        resolution: What is added to probabilities before taking odds, to keep those finite.
    """

    kind: ClassVar[str]
    resolution: ClassVar[float] = 1e-300

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        """Collect the arrays to store.

        Returns:
            Each field that is not None, by its name.
        """
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    @abstractmethod
    def validate(self, feature_count: int, output_count: int) -> None:
        """Check the arrays, which may come from an untrusted file.

        Args:
            feature_count: The encoder's width.
            output_count: The number of outputs.

        Raises:
            ValueError: If the arrays are not a head of these dimensions.
        """

    @abstractmethod
    def predict_probabilities(self, features: Features) -> Floats:
        """Predict probabilities. No row affects another.

        Args:
            features: One row for each sample.

        Returns:
            For each row, the probability of each output.
        """

    def predict_with_threshold(self, features: Features, threshold: float) -> Floats:
        """Predict probabilities, and skip work on the families of undetected samples.

        Args:
            features: One row for each sample.
            threshold: A row that scores no more than this may get any family.

        Returns:
            For each row, the probability of each output.
        """
        return self.predict_probabilities(features)

    def to_tree_sum(self, output_mask: Mask) -> TreeSum | None:
        """Express the head as a sum of trees, for exact Shapley values.

        Args:
            output_mask: The outputs to explain.

        Returns:
            The trees whose sum is the probability or the log-odds of those outputs, or None if
            the head is not made of trees.
        """
        return None

    def select_stage(self, feature_row: Features) -> Head:
        """Find the part of the head that decides a sample's score.

        Args:
            feature_row: The sample's features.

        Returns:
            A first stage that clears the sample, or else this head.
        """
        return self

    def find_used_features(self) -> Ints | None:
        """Find the features that the head reads.

        Returns:
            Their indices, ascending, or None if it reads all.
        """
        return None


@dataclass(frozen=True, eq=False)
class DenseHead(Head):
    """One dense layer and a softmax."""

    kind: ClassVar[str] = "dense"
    weights: Floats
    bias: Floats

    def validate(self, feature_count: int, output_count: int) -> None:
        """Check the shapes, and that all weights are finite."""
        has_weight_shape = self.weights.shape == (output_count, feature_count)
        if not has_weight_shape or self.bias.shape != (output_count,):
            raise ValueError("the head does not fit the encoder and the classes")
        if not (np.isfinite(self.weights).all() and np.isfinite(self.bias).all()):
            raise ValueError("the head's weights are not all finite")

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the softmax of the layer's output."""
        # In float64, so that confident scores stay distinct instead of all rounding to 1. Not a
        # matrix product, whose summation order depends on the batch.
        products = [np.einsum("of,f->o", self.weights, row, dtype=np.float64) for row in features]
        logits = np.array(products) + self.bias
        odds: Floats = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))
