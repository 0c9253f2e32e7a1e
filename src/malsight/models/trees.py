"""A tree ensemble as plain arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Features, Floats, Ints, Mask
from malsight.models.heads import Head, TreeSum


class _NodeTable(NamedTuple):
    """The trees, laid out for `take`.

    Node n has the entries 2n and 2n + 1, so that adding a comparison's result selects a link.
    The leaves follow the branches, and link to themselves.
    """

    roots: Ints
    features: Ints
    thresholds: NDArray[np.float32]
    links: Ints
    missing_right: Mask | None


@dataclass(frozen=True, eq=False)
class TreeHead(Head):
    """A forest whose probabilities are the mean of its trees' leaves.

    A link of 0 or more leads to that branch, and a negative one to leaf `~link`. Every link
    leads to a later branch than its own, so no traversal can loop.

    Attributes:
        roots: The link to each tree's root.
        features: The index of the feature that each branch tests.
        thresholds: The threshold of each branch.
        links: For each branch, the link for a feature at most the threshold, and that for above.
        leaves: One row of values for each leaf.
        missing_right: For each branch, whether a NaN follows the second link. None if the
            features are never missing.
    """

    kind: ClassVar[str] = "trees"
    resolution: ClassVar[float] = 1e-3  # a forest's vote is often unanimous
    roots: NDArray[np.int32]
    features: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    links: NDArray[np.int32]
    leaves: NDArray[np.float32]
    missing_right: Mask | None = field(default=None, kw_only=True)

    def validate(self, feature_count: int, output_count: int) -> None:
        """Check shapes, dtypes and indices, and that no link leads backwards."""
        if not (self._has_valid_layout(output_count) and self._has_valid_values(feature_count)):
            raise ValueError("the trees do not fit the encoder and the classes")
        branch_indices = np.arange(len(self.features))[:, None]
        if ((self.links >= 0) & (self.links <= branch_indices)).any():
            raise ValueError("a tree's links loop")

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the mean of the leaves that each row reaches."""
        return self._average_leaves(self.find_leaf_indices(features))

    def to_tree_sum(self, output_mask: Mask) -> TreeSum:
        """Return all trees, whose sum is the probability of the outputs in `output_mask`."""
        return TreeSum(self, self.roots.tolist(), self.leaves @ output_mask / len(self.roots))

    def find_used_features(self) -> Ints:
        """Return the features that any branch tests."""
        return np.unique(self.features).astype(np.intp)

    def choose_links(self, feature_row: Features) -> Ints:
        """Evaluate every branch on one sample.

        Args:
            feature_row: The sample's features.

        Returns:
            For each branch, the index (0 or 1) of the link that the sample follows.
        """
        values = feature_row[self.features]
        goes_right = values > self.thresholds
        if self.missing_right is not None:
            goes_right |= np.isnan(values) & self.missing_right
        return np.asarray(goes_right, np.intp)

    def find_leaf_indices(self, features: Features) -> Ints:
        """Traverse all trees, for all rows at once.

        Args:
            features: One row for each sample.

        Returns:
            For each row, the index of the leaf that it reaches in each tree.
        """
        roots, node_features, thresholds, links, missing_right = self._node_table
        row_count, width = features.shape
        flat_features = features.ravel()
        first_leaf = 2 * len(self.features)
        nodes = np.tile(roots, row_count)
        row_offsets = np.arange(0, row_count * width, width).repeat(len(roots))
        final_nodes = nodes.copy()
        active = np.arange(len(nodes))
        # Dropping the finished traversals costs as much as a step, so it is not done after each.
        for step_count in chain([2, 6], repeat(4)):
            for _ in range(step_count):
                values = flat_features.take(node_features.take(nodes) + row_offsets)
                goes_right = values > thresholds.take(nodes)
                if missing_right is not None:
                    goes_right |= np.isnan(values) & missing_right.take(nodes)
                nodes = links.take(nodes + goes_right)
            final_nodes[active] = nodes
            unfinished = (nodes < first_leaf).nonzero()[0]
            if not len(unfinished):
                break
            active = active.take(unfinished)
            nodes = nodes.take(unfinished)
            row_offsets = row_offsets.take(unfinished)
        return ((final_nodes - first_leaf) >> 1).reshape(row_count, len(roots))

    def _average_leaves(self, leaf_indices: Ints) -> Floats:
        """Sum the leaves of each row of `leaf_indices`, and normalize each sum to 1."""
        sums = np.array(
            [self.leaves.take(row, 0).sum(axis=0, dtype=np.float64) for row in leaf_indices]
        )
        return np.asarray(sums / sums.sum(axis=1, keepdims=True))

    def _has_valid_layout(self, output_count: int) -> bool:
        branch_count = len(self.features)
        layouts: list[tuple[NDArray[Any], tuple[int, ...], str]] = [
            (self.roots, (max(len(self.roots), 1),), "i"),
            (self.features, (branch_count,), "i"),
            (self.thresholds, (branch_count,), "f"),
            (self.links, (branch_count, 2), "i"),
            (self.leaves, (len(self.leaves), output_count), "f"),
        ]
        if self.missing_right is not None:
            layouts.append((self.missing_right, (branch_count,), "b"))
        return all(
            array.shape == shape and array.dtype.kind == dtype_kind
            for array, shape, dtype_kind in layouts
        )

    def _has_valid_values(self, feature_count: int) -> bool:
        all_links = np.append(self.roots, self.links)
        return bool(
            ((self.features >= 0) & (self.features < feature_count)).all()
            and ((all_links >= -len(self.leaves)) & (all_links < len(self.features))).all()
            and np.isfinite(self.leaves).all()
            and not np.isnan(self.thresholds).any()
        )

    @cached_property
    def _node_table(self) -> _NodeTable:
        branch_count = len(self.features)
        leaf_count = len(self.leaves)

        def convert_links(links: Ints) -> Ints:
            return 2 * np.where(links < 0, branch_count + ~links, links)

        def expand_to_nodes(branch_values: NDArray[Any]) -> NDArray[Any]:
            return np.pad(branch_values, (0, leaf_count)).repeat(2)

        leaf_links = (~np.arange(leaf_count)).repeat(2)
        return _NodeTable(
            convert_links(self.roots.astype(np.intp)),
            expand_to_nodes(self.features.astype(np.intp)),
            expand_to_nodes(self.thresholds),
            convert_links(np.append(self.links.astype(np.intp), leaf_links)),
            None if self.missing_right is None else expand_to_nodes(self.missing_right),
        )


def round_down_to_float32(thresholds: Floats) -> NDArray[np.float32]:
    """Convert thresholds so that every `float32` feature stays on the same side of each.

    Args:
        thresholds: Values that may be beyond the range of `float32`.

    Returns:
        For each, the largest `float32` that is not above it.
    """
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(np.float32)
        return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
