"""The labels and weights that a detector of programs trains on."""

import numpy as np

from malsight.arrays import Floats, Ints, Mask, Texts
from malsight.datasets.corpus import Corpus
from malsight.images.atlas3 import Atlas3Renderer

_FULL_WEIGHT_SIZE = 10  # a larger source or family gains weight only with the root of its size


def find_stubs(corpus: Corpus) -> Mask:
    """Find the stock stubs of installers, self-extractors and interpreters.

    Args:
        corpus: The samples.

    Returns:
        For each row, whether it or its unpacked form is one. All are false without atlas version 3.
    """
    is_stub = np.zeros(len(corpus), bool)
    atlases = corpus.atlases
    if atlases and atlases.images.shape[1:] == Atlas3Renderer.shape:
        items, rows = corpus.select_training_items(np.arange(len(corpus)))
        stub_row = Atlas3Renderer.tiles["stub"].rows.start
        is_stub[rows[atlases.images[corpus.item_slots[items], 0, stub_row, 0] > 0]] = True
    return is_stub


def find_stub_malware(corpus: Corpus) -> Mask:
    """Find the malware whose program is a stock stub, so that only its payload is malicious.

    Args:
        corpus: The samples.

    Returns:
        For each row, whether it is such malware. None is without a benign class, or in a class
        that has mostly stubs: nothing else could then be learned of it.
    """
    if corpus.benign is None:
        return np.zeros(len(corpus), bool)
    is_stub: Mask = find_stubs(corpus) & (corpus.labels != corpus.benign)
    for label in set(corpus.labels[is_stub]):
        in_class = corpus.labels == label
        if is_stub[in_class].mean() >= 0.5:
            is_stub[in_class] = False
    return is_stub


def compute_diversity_weights(corpus: Corpus, rows: Ints) -> Floats:
    """Weigh samples so that no group of near-duplicates, source or family dominates its class.

    Args:
        corpus: The samples.
        rows: The training rows. They may repeat.

    Returns:
        A weight for each of `rows`. The mean is 1 among the benign rows, and among the others.
    """
    weights = _count_equal_values(corpus.groups[rows]) ** -0.5
    is_benign = corpus.labels[rows] == corpus.benign
    for in_class in (is_benign, ~is_benign):
        if in_class.any():
            class_rows = rows[in_class]
            weights[in_class] *= np.minimum(
                _compute_size_factors(corpus.sources[class_rows]),
                _compute_size_factors(corpus.families[class_rows]),
            )
            weights[in_class] /= weights[in_class].mean()
    return np.asarray(weights)


def _compute_size_factors(categories: Texts) -> Floats:
    """Return a factor of at most 1 for each row. A row without a category gets 1."""
    factors = np.sqrt(_FULL_WEIGHT_SIZE / _count_equal_values(categories.astype(str)))
    return np.where(categories == "", 1.0, factors.clip(max=1))


def _count_equal_values(values: np.ndarray) -> Ints:
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[indices]
