"""Counts the test samples that duplicate training samples."""

from collections.abc import Mapping

import numpy as np

from malsight.arrays import Ints
from malsight.datasets.corpus import Corpus
from malsight.datasets.distances import find_nearest_fingerprints
from malsight.datasets.groups import MAX_EXACT_FINGERPRINTS, find_groups
from malsight.evaluation.documents import TrainingOverlap


def count_overlap(
    corpus: Corpus, test_rows: Ints, training_fingerprints: Mapping[str, str]
) -> TrainingOverlap:
    """Count exact and near duplicates.

    Args:
        corpus: The samples.
        test_rows: The test samples.
        training_fingerprints: The fingerprint of each training sample, by its digest.

    Returns:
        The number of exact duplicates, and the number of near-duplicates among the rest.
    """
    queries = [
        corpus.fingerprints[row]
        for row in test_rows
        if corpus.digests[row] not in training_fingerprints
    ]
    references = list(training_fingerprints.values())
    if len(queries) * len(references) <= MAX_EXACT_FINGERPRINTS**2:
        is_near = find_nearest_fingerprints(queries, references).is_near_duplicate
    else:  # grouping takes linear time, but also counts chains of near-duplicates
        fingerprints = queries + references
        groups = find_groups([""] * len(fingerprints), fingerprints)
        is_near = np.isin(groups[: len(queries)], groups[len(queries) :])
    return TrainingOverlap(copies=len(test_rows) - len(queries), near_copies=int(is_near.sum()))


def describe_overlap(overlap: TrainingOverlap) -> str:
    """Return `overlap` as a note."""
    return (
        f"of the test samples, {overlap.copies:,} are copies and {overlap.near_copies:,} "
        "more are near-copies of training samples"
    )
