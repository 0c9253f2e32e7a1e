"""Exact Shapley values of a sum of trees, relative to one reference sample."""

from math import factorial

import numpy as np

from malsight.arrays import Floats
from malsight.models.heads import TreeStructure

type _FeatureIndices = tuple[int, ...]


def compute_shapley_values(
    trees: TreeStructure, roots: list[int], leaf_values: Floats, sample: Floats, reference: Floats
) -> Floats:
    """Divide the difference between two samples' sums of leaf values among the features.

    The traversal forks only at nodes where the samples take different branches. A leaf that
    requires some features from `sample` and others from `reference` is a unanimity game, whose
    Shapley values have a closed form.

    Args:
        trees: The nodes of the ensemble.
        roots: The root nodes of the trees to sum.
        leaf_values: The value of each leaf.
        sample: The features of the sample to explain.
        reference: The features of the reference sample.

    Returns:
        The Shapley value of each feature.
    """
    shapley_values = np.zeros(len(sample))
    sample_branches = trees.choose_links(sample)
    reference_branches = trees.choose_links(reference)
    stack: list[tuple[int, _FeatureIndices, _FeatureIndices]] = [(root, (), ()) for root in roots]
    while stack:
        node, sample_features, reference_features = stack.pop()
        if node < 0:  # a leaf is stored as the complement of its index
            sample_count = len(sample_features)
            reference_count = len(reference_features)
            ordering_count = factorial(sample_count) * factorial(reference_count)
            ordering_fraction = ordering_count / factorial(sample_count + reference_count)
            weight = leaf_values[~node] * ordering_fraction
            shapley_values[list(sample_features)] += weight / max(sample_count, 1)
            shapley_values[list(reference_features)] -= weight / max(reference_count, 1)
            continue
        feature = int(trees.features[node])
        children = trees.links[node].tolist()
        sample_child = children[sample_branches[node]]
        reference_child = children[reference_branches[node]]
        if sample_branches[node] == reference_branches[node] or feature in sample_features:
            stack.append((sample_child, sample_features, reference_features))
        elif feature in reference_features:
            stack.append((reference_child, sample_features, reference_features))
        else:
            stack.append((sample_child, (*sample_features, feature), reference_features))
            stack.append((reference_child, sample_features, (*reference_features, feature)))
    return shapley_values
