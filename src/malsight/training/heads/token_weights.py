"""Fit the weights of tokens: a logistic regression in which no weight is negative."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit
from threadpoolctl import threadpool_limits

from malsight.arrays import Floats, Ints, Mask
from malsight.datasets.builtin import read_common_tokens
from malsight.datasets.corpus import Corpus
from malsight.features.pe.content import TokenHashes, TokenWeights

_MIN_MALWARE_GROUPS = 3  # a rarer token would identify a sample, and not generalize
_MAX_ROWS_PER_CLASS = 10_000
_MAX_CANDIDATES = 200_000
_L2_PENALTY = 3.0
_ITERATION_COUNT = 40
_INTERCEPT_SCALE = 10  # conditions the problem: the intercept is far larger than any weight
_MIN_WEIGHT = 0.002

NO_TOKEN_WEIGHTS = TokenWeights(np.empty(0, np.uint32), np.empty(0, np.float32))


class TokenTrainer:
    """Holds the token matrix of the training rows, and fits on any subset of them."""

    def __init__(self, corpus: Corpus, rows: Ints, is_malware: Mask, seed: int) -> None:
        """Build the matrix.

        Args:
            corpus: A corpus that was loaded with atlas version 3.
            rows: The training rows. The built-in programs have no tokens of their own; if they are
                among the rows, the tokens that are common in them get no weight.
            is_malware: The label of each row of the corpus.
            seed: The seed of the subset that a large class is reduced to.
        """
        self._corpus = corpus
        self._is_malware = is_malware
        file_rows = np.random.default_rng(seed).permutation(rows[corpus.has_bytes[rows]])
        malware_rows = file_rows[is_malware[file_rows]][:_MAX_ROWS_PER_CLASS]
        benign_rows = file_rows[~is_malware[file_rows]][:_MAX_ROWS_PER_CLASS]
        items, self._rows = corpus.select_training_items(np.append(malware_rows, benign_rows))
        token_sets = [get_item_tokens(corpus, item) for item in items]
        malware_sets = [token_sets[index] for index in np.flatnonzero(is_malware[self._rows])]
        self._hashes = _select_candidates(malware_sets, bool(corpus.is_builtin[rows].any()))
        vocabulary = TokenWeights(self._hashes, np.zeros(len(self._hashes), np.float32))
        columns = [vocabulary.find_indices(tokens).astype(np.int32) for tokens in token_sets]
        offsets = np.cumsum([0, *map(len, columns)])
        values = np.ones(offsets[-1], np.float32)
        self._matrix = sparse.csr_array(
            (values, np.concatenate([np.empty(0, np.int32), *columns]), offsets),
            shape=(len(items), len(self._hashes)),
        )

    def fit_weights(self, rows: Ints, row_weights: Floats, scale: float) -> TokenWeights:
        """Fit the weights.

        Args:
            rows: A subset of the training rows. No other row affects which tokens are used.
            row_weights: The weight of each row of the corpus.
            scale: The factor by which the fitted log-odds are multiplied.

        Returns:
            The tokens whose weight is not negligible.
        """
        indices = np.flatnonzero(np.isin(self._rows, rows))
        item_rows = self._rows[indices]
        is_malware = self._is_malware[item_rows]
        if is_malware.all() or not is_malware.any():
            return NO_TOKEN_WEIGHTS
        matrix = self._matrix[indices]
        group_counts = _count_groups(matrix[is_malware], self._corpus.groups[item_rows[is_malware]])
        columns = np.flatnonzero(group_counts >= _MIN_MALWARE_GROUPS)
        if not len(columns):
            return NO_TOKEN_WEIGHTS
        weights = _fit_non_negative(matrix[:, columns], is_malware, row_weights[item_rows])
        is_kept = weights >= _MIN_WEIGHT
        scaled_weights = (scale * weights[is_kept]).astype(np.float32)
        return TokenWeights(self._hashes[columns[is_kept]], scaled_weights)


def get_item_tokens(corpus: Corpus, item: int) -> TokenHashes:
    """Return the token hashes of `item`, in a `corpus` that was loaded with atlas version 3."""
    assert corpus.atlases
    return corpus.atlases.get_tokens(corpus.item_slots[item])


def _select_candidates(malware_sets: list[TokenHashes], exclude_common: bool) -> TokenHashes:
    """Return the most frequent of the tokens that enough malware items have, ascending."""
    all_tokens = np.concatenate([np.empty(0, np.uint32), *malware_sets])
    hashes, item_counts = np.unique(all_tokens, return_counts=True)
    is_candidate = item_counts >= _MIN_MALWARE_GROUPS
    if exclude_common and is_candidate.any():
        is_candidate[is_candidate] = ~np.isin(hashes[is_candidate], read_common_tokens())
    order = np.argsort(-item_counts[is_candidate], kind="stable")
    return np.sort(hashes[is_candidate][order[:_MAX_CANDIDATES]])


def _count_groups(matrix: sparse.csr_array, groups: Ints) -> Ints:
    """Return, for each column, the number of distinct `groups` among the rows that have it."""
    _, group_indices = np.unique(groups, return_inverse=True)
    membership = sparse.csr_array(
        (np.ones(len(groups), np.float32), (group_indices, np.arange(len(groups))))
    )
    return np.bincount((membership @ matrix).indices, minlength=matrix.shape[1])


def _fit_non_negative(matrix: sparse.csr_array, is_malware: Mask, row_weights: Floats) -> Floats:
    """Return the coefficients of a penalized logistic regression, without its intercept."""
    signs = np.where(is_malware, -1, 1)

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        weights = parameters[1:]
        log_odds = matrix @ weights.astype(np.float32) + _INTERCEPT_SCALE * parameters[0]
        residuals = row_weights * (expit(log_odds) - is_malware)
        loss = (row_weights * np.logaddexp(0, signs * log_odds)).sum()
        penalty = _L2_PENALTY / 2 * np.square(weights).sum()
        gradient = matrix.T @ residuals.astype(np.float32) + _L2_PENALTY * weights
        return float(loss + penalty), np.append(_INTERCEPT_SCALE * residuals.sum(), gradient)

    lower_bounds = np.append(-np.inf, np.zeros(matrix.shape[1]))
    with threadpool_limits(1):  # threads would sum in any order, and gain nothing on vectors
        result = minimize(
            compute_loss,
            np.zeros(len(lower_bounds)),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(lower_bounds, np.inf),
            options={"maxiter": _ITERATION_COUNT},
        )
    return np.asarray(result.x[1:])
