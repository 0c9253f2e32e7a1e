"""Convert scikit-learn's and LightGBM's trees to the arrays of a tree head."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Features, Floats, Ints, Mask
from malsight.models.trees import round_down_to_float32

# LightGBM reads a feature of at most this magnitude as 0, and splits at plus and minus it.
_LIGHTGBM_ZERO_THRESHOLD = float(np.float32(1e-35))


class TreeNodes(NamedTuple):
    """One tree, as one entry for each node. The root is first, and parents precede children."""

    is_leaf: Mask
    features: Ints
    thresholds: Floats
    missing_right: Mask
    children: Ints
    values: Floats


def convert_forest(
    forest: Any, seen_outputs: Ints, output_count: int, hard_voting: bool = False
) -> Iterator[TreeNodes]:
    """Convert a scikit-learn forest classifier.

    Args:
        forest: The fitted forest.
        seen_outputs: The output that each of its classes stands for.
        output_count: The number of outputs.
        hard_voting: Whether each leaf gives all its weight to its most probable output.

    Yields:
        Each tree, with the probability of each output as its values.
    """
    for estimator in forest.estimators_:
        tree = estimator.tree_
        probabilities = tree.value[:, 0]
        if hard_voting:
            probabilities = np.eye(len(seen_outputs))[probabilities.argmax(axis=1)]
        values = np.zeros((tree.node_count, output_count))
        values[:, seen_outputs] = probabilities
        yield convert_sklearn_tree(tree, values)


def convert_sklearn_tree(tree: Any, values: Floats) -> TreeNodes:
    """Convert one scikit-learn tree.

    Args:
        tree: An estimator's `tree_`.
        values: One row for each node, to replace its own values.

    Returns:
        The tree.
    """
    return TreeNodes(
        is_leaf=tree.children_left < 0,
        features=tree.feature,
        thresholds=tree.threshold,
        missing_right=tree.missing_go_to_left == 0,
        children=np.stack([tree.children_left, tree.children_right], axis=1),
        values=values,
    )


def convert_lightgbm_trees(booster: Any) -> Iterator[TreeNodes]:
    """Convert a binary LightGBM booster that has only numerical splits.

    Args:
        booster: The fitted booster.

    Yields:
        Each tree, with log-odds as its values.
    """
    for tree_info in booster.dump_model()["tree_info"]:
        nodes = [tree_info["tree_structure"]]
        children = []
        for node in nodes:  # breadth first: the list grows during the loop
            children.append((len(nodes), len(nodes) + 1))
            if "left_child" in node:
                nodes.extend([node["left_child"], node["right_child"]])
        yield TreeNodes(
            is_leaf=np.array(["leaf_value" in node for node in nodes]),
            features=np.array([node.get("split_feature", 0) for node in nodes]),
            thresholds=np.array([_get_lightgbm_threshold(node) for node in nodes]),
            missing_right=np.array([_is_missing_right(node) for node in nodes]),
            children=np.array(children),
            values=np.array([[node.get("leaf_value", 0.0)] for node in nodes]),
        )


def _get_lightgbm_threshold(node: dict[str, Any]) -> float:
    threshold = float(node.get("threshold", 0.0))
    if threshold == -_LIGHTGBM_ZERO_THRESHOLD:  # a feature that equals it counts as 0, so is above
        return float(np.nextafter(threshold, -1))
    return threshold


def _is_missing_right(node: dict[str, Any]) -> bool:
    if node.get("missing_type") == "NaN":
        return not node["default_left"]
    # LightGBM reads NaN as 0 in a feature that was never missing in training.
    return bool(node.get("threshold", 0.0) < 0)


def find_varying_columns(features: Features) -> Ints:
    """Find the columns that are not constant. Constant ones would waste a split's candidates.

    Args:
        features: One row for each sample. NaN counts as a value of its own.

    Returns:
        Their indices, or the first column if all are constant.
    """
    maxima = np.fmax.reduce(features, axis=0)  # which ignores NaN, where `min` propagates it
    is_varying = (maxima != features.min(axis=0)) & ~np.isnan(maxima)
    return np.flatnonzero(is_varying) if is_varying.any() else np.arange(1)


def pack_trees(
    trees: Iterable[TreeNodes], columns: Ints, allow_missing: bool
) -> dict[str, NDArray[Any]]:
    """Concatenate trees.

    Args:
        trees: The trees.
        columns: The encoder's index of each column that they were fitted on.
        allow_missing: Whether to include each branch's direction for NaN.

    Returns:
        The fields of a tree head.
    """
    roots = []
    features = []
    thresholds = []
    missing_right = []
    links = []
    leaves = []
    branch_offset = 0
    leaf_offset = 0
    for tree in trees:
        is_branch = ~tree.is_leaf
        leaf_indices = leaf_offset + tree.is_leaf.cumsum() - 1
        branch_indices = branch_offset + is_branch.cumsum() - 1
        node_links = np.where(tree.is_leaf, ~leaf_indices, branch_indices)
        roots.append(node_links[0])
        features.append(columns[tree.features[is_branch]])
        thresholds.append(round_down_to_float32(tree.thresholds[is_branch]))
        missing_right.append(tree.missing_right[is_branch])
        links.append(node_links[tree.children[is_branch]])
        leaves.append(tree.values[tree.is_leaf])
        branch_offset += len(features[-1])
        leaf_offset += len(leaves[-1])
    arrays: dict[str, NDArray[Any]] = {
        "roots": np.array(roots, np.int32),
        "features": np.concatenate(features).astype(np.int32),
        "thresholds": np.concatenate(thresholds),
        "links": np.concatenate(links).astype(np.int32),
        "leaves": np.concatenate(leaves).astype(np.float32),
    }
    if allow_missing:
        arrays["missing_right"] = np.concatenate(missing_right)
    return arrays
