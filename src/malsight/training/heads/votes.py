"""Fit a forest of extremely randomized trees, whose cost barely depends on its outputs."""

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from malsight.arrays import Features, Floats, Ints
from malsight.models.stages import VotingHead
from malsight.parallel import map_in_threads
from malsight.progress import track_progress
from malsight.training.heads.tree_export import (
    TreeNodes,
    convert_sklearn_tree,
    find_varying_columns,
    pack_trees,
)

_MAX_ROWS = 60_000
_MAX_TOTAL_LEAVES = 400_000  # bounds the model's size
_MIN_TREE_LEAVES = 1000
_MAX_TREE_LEAVES = _MAX_TOTAL_LEAVES // 10
_LEAVES_PER_OUTPUT = 4
_MAX_ONE_HOT_OUTPUTS = 32
_RANDOM_CODE_LENGTH = 16


def subsample_by_output(rows: Ints, labels: Ints, seed: int) -> Ints:
    """Limit the number of rows, by capping the most frequent outputs.

    Args:
        rows: Row indices.
        labels: The index of each row's output.
        seed: The seed of the random choice.

    Returns:
        All of `rows`, or a sorted subset of 60,000.
    """
    if len(rows) <= _MAX_ROWS:
        return rows
    order = np.lexsort([np.random.default_rng(seed).random(len(rows)), labels])
    sorted_labels = labels[order]
    ranks_within_output = np.arange(len(rows)) - sorted_labels.searchsorted(sorted_labels)
    selected = np.argsort(ranks_within_output, kind="stable")[:_MAX_ROWS]
    subset: Ints = rows.take(order[selected])
    return np.sort(subset)


def fit_voting_head(
    features: Features,
    labels: Ints,
    output_count: int,
    tree_count: int,
    seed: int,
    allow_missing: bool = False,
    feature_share: float = 0.0,
) -> VotingHead:
    """Fit the forest.

    Each output has a code vector, and a tree splits to reduce the variance of its rows' codes. Few
    outputs get one-hot codes, which gives the Gini criterion. Many get random signs.

    Args:
        features: One row for each sample.
        labels: The index of each row's output.
        output_count: The number of outputs.
        tree_count: The most trees. Fewer are fitted if the model would be too large.
        seed: The seed of every random choice.
        allow_missing: Whether the features may be NaN, now or in a scan.
        feature_share: The fraction of the features that a split tries, or 0 for their square root.

    Returns:
        The forest.
    """
    columns = find_varying_columns(features)
    values = np.asfortranarray(features[:, columns], np.float32)
    max_leaves = min(max(_LEAVES_PER_OUTPUT * output_count, _MIN_TREE_LEAVES), _MAX_TREE_LEAVES)
    tree_count = max(min(tree_count, _MAX_TOTAL_LEAVES // min(max_leaves, len(labels))), 1)

    def fit_tree(tree_index: int) -> TreeNodes:
        rng = np.random.default_rng([seed, tree_index])
        if output_count <= _MAX_ONE_HOT_OUTPUTS:
            codes = np.eye(output_count)
        else:
            codes = rng.choice([-1.0, 1.0], (output_count, _RANDOM_CODE_LENGTH))
        regressor = ExtraTreeRegressor(
            max_features=feature_share or "sqrt",
            max_leaf_nodes=max_leaves,
            random_state=int(rng.integers(1 << 31)),
        )
        regressor.fit(values, codes[labels])
        node_count = regressor.tree_.node_count
        votes = _compute_votes(regressor.apply(values), labels, node_count, output_count)
        return convert_sklearn_tree(regressor.tree_, votes)

    trees = track_progress(
        map_in_threads(fit_tree, range(tree_count)), "Fitting the family forest", tree_count
    )
    arrays = pack_trees(trees, columns, allow_missing)
    return VotingHead(**arrays, outputs=np.array(output_count, np.int32))


def _compute_votes(row_nodes: Ints, labels: Ints, node_count: int, output_count: int) -> Floats:
    """Return each leaf node's most frequent label, and the fraction of its rows that have it."""
    pairs, pair_counts = np.unique(row_nodes * output_count + labels, return_counts=True)
    ascending_order = np.argsort(pair_counts, kind="stable")
    nodes, pair_labels = np.divmod(pairs[ascending_order], output_count)
    fractions = pair_counts[ascending_order] / np.bincount(row_nodes)[nodes]
    votes = np.zeros((node_count, 2))
    votes[nodes] = np.stack([pair_labels, fractions], axis=1)  # the last assignment wins
    return votes
