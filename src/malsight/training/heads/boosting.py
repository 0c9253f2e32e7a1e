"""Fit the `boosted` head: boosted trees, averaged with a forest if the data set is small."""

import sys
from dataclasses import dataclass, replace
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.ensemble import ExtraTreesClassifier

from malsight.arrays import Features, Floats, Ints, Mask
from malsight.datasets.targets import Targets
from malsight.errors import MalsightError
from malsight.models.stages import DetectorHead, VotingHead
from malsight.parallel import count_cores
from malsight.progress import log_status, show_progress_bar
from malsight.recipes import Recipe
from malsight.recipes.heads import BoostedSettings, LightGBMSettings
from malsight.training.heads.feature_trainer import FeatureTrainer, FittedEstimator, RowLoader
from malsight.training.heads.tree_export import (
    convert_forest,
    convert_lightgbm_trees,
    find_varying_columns,
    pack_trees,
)
from malsight.training.heads.votes import fit_voting_head, subsample_by_output

MIN_LARGE_CLASS_SIZE = 3000
"""A data set is large if its minority class has this many rows."""

_MIN_MEDIUM_CLASS_SIZE = 500
_MEDIUM_DATA_DEPTH = 8
_MEDIUM_DATA_LEAVES = 31
_MEDIUM_DATA_FOREST_WEIGHT = 0.25
_SMALL_DATA_TREES = 400
_SMALL_DATA_DEPTH = 2  # deeper trees memorize the toolchains of a few hundred samples
_SMALL_DATA_FOREST_WEIGHT = 0.5
_MAX_TREES = 1000
_MAX_LEAVES = 255
_EARLY_STOPPING_ROUNDS = 20
_EARLY_STOPPING_FRACTION = 0.1
_MAX_EARLY_STOPPING_ROWS = 50_000
_MIN_VALUES_FOR_THREADS = 20_000_000  # below, threads gain little, and may spin beside torch's
_FOREST_MAX_LEAVES = 1000
_FOREST_MAX_ROWS = 30_000
_FOREST_MAX_FEATURES = 6
# The forest's probability maps linearly to log-odds from -10 to 10. That keeps the score a sum of
# leaves, whose Shapley values are exact.
_FOREST_LOG_ODDS_RANGE = 20


@dataclass(frozen=True)
class FittedDetector:
    """A LightGBM booster and an optional forest, whose log-odds are averaged.

    Attributes:
        varying_columns: The columns of the features that both were fitted on.
        allow_missing: Whether the features may be NaN.
    """

    booster: Any
    forest: Any
    forest_weight: float
    varying_columns: Ints
    allow_missing: bool

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the probabilities of benign and malware, computed by the libraries."""
        log_odds = self.predict_log_odds(features)
        return np.stack([expit(-log_odds), expit(log_odds)], axis=1)

    def predict_log_odds(self, features: Features) -> Floats:
        """Return the log-odds of malware for each row of `features`."""
        features = features[:, self.varying_columns].astype(np.float32)
        log_odds = self.booster.predict(features, raw_score=True, num_threads=1)
        if self.forest_weight:
            forest_scores = self.forest.predict_proba(features)[:, 1]
            forest_log_odds = _FOREST_LOG_ODDS_RANGE * (forest_scores - 0.5)
            log_odds += self.forest_weight * (forest_log_odds - log_odds)
        return np.asarray(log_odds)

    def export_head(self, columns: Ints) -> DetectorHead:
        """Export both ensembles as one sum of trees."""
        trees = [
            tree._replace(values=(1 - self.forest_weight) * tree.values)
            for tree in convert_lightgbm_trees(self.booster)
        ]
        if self.forest_weight:
            scale = self.forest_weight * _FOREST_LOG_ODDS_RANGE / len(self.forest.estimators_)
            for tree in convert_forest(self.forest, np.arange(2), 2):
                trees.append(tree._replace(values=scale * (tree.values[:, 1:] - 0.5)))
        return DetectorHead(**pack_trees(trees, columns[self.varying_columns], self.allow_missing))


@dataclass(frozen=True)
class _FittedFamilyForest:
    """The only stage of a model without a benign class."""

    forest: VotingHead

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the forest's probabilities."""
        return self.forest.predict_probabilities(features)

    def export_head(self, columns: Ints) -> VotingHead:
        """Return the forest, with its feature indices mapped through `columns`."""
        return replace(self.forest, features=columns[self.forest.features].astype(np.int32))


class BoostedTrainer(FeatureTrainer):
    """Fits a detector, which distinguishes only malware from benign files."""

    is_binary = True

    def fit_estimator(
        self, recipe: Recipe, targets: Targets, features: Features, rows: Ints, seed: int
    ) -> FittedEstimator:
        """Fit a detector or, without a benign class, a family forest."""
        assert isinstance(recipe.head, BoostedSettings)
        classes = targets.classes
        if classes.benign is None:
            return fit_family_forest(
                recipe, targets, features.__getitem__, rows, seed, recipe.head.feature_share
            )
        return fit_detector(
            recipe.head,
            features,
            classes.malicious[targets.get_output_indices(rows)],
            targets.compute_weights(rows, recipe.training.balance),
            targets.corpus.groups[rows],
            seed,
            recipe.has_raw_features,
        )


def fit_family_forest(
    recipe: Recipe,
    targets: Targets,
    load_rows: RowLoader,
    rows: Ints,
    seed: int,
    feature_share: float = 0.0,
) -> FittedEstimator:
    """Fit the only stage of a model without a benign class.

    Args:
        recipe: A recipe whose head has `family_trees`.
        targets: What each row of the corpus should be predicted as.
        load_rows: Returns the features of some training items, by their positions in `rows`.
        rows: The corpus row of each training item.
        seed: The seed of every random choice.
        feature_share: The fraction of the features that a split tries, or 0 for their square root.

    Returns:
        The forest.
    """
    assert isinstance(recipe.head, BoostedSettings | LightGBMSettings)
    labels = targets.get_output_indices(rows)
    positions = subsample_by_output(np.arange(len(rows)), labels, seed)
    forest = fit_voting_head(
        load_rows(positions),
        labels[positions],
        len(targets.classes.outputs),
        recipe.head.family_trees,
        seed,
        recipe.has_raw_features,
        feature_share,
    )
    return _FittedFamilyForest(forest)


@dataclass(frozen=True)
class _DetectorData:
    """The training data of a detector."""

    features: Features
    varying_columns: Ints
    is_malware: Mask
    weights: Floats

    @property
    def minority_size(self) -> int:
        """The number of rows in the smaller class."""
        malware_count = int(np.count_nonzero(self.is_malware))
        return min(malware_count, len(self.is_malware) - malware_count)

    @property
    def is_large(self) -> bool:
        """Whether there are enough rows for deep trees and early stopping."""
        return self.minority_size >= MIN_LARGE_CLASS_SIZE

    @property
    def default_forest_weight(self) -> float:
        """The forest's share of the log-odds, which falls as the boosted trees get more data."""
        if self.is_large:
            return 0.0
        is_medium = self.minority_size >= _MIN_MEDIUM_CLASS_SIZE
        return _MEDIUM_DATA_FOREST_WEIGHT if is_medium else _SMALL_DATA_FOREST_WEIGHT


def fit_detector(
    settings: BoostedSettings,
    features: Features,
    is_malware: Mask,
    weights: Floats,
    groups: Ints,
    seed: int,
    allow_missing: bool = False,
) -> FittedDetector:
    """Fit a detector. A large data set gets deeper trees, and early stopping on held-out groups.

    Args:
        settings: The `[head]` table.
        features: One row for each sample.
        is_malware: The label of each row.
        weights: The weight of each row.
        groups: The group of each row.
        seed: The seed of every random choice.
        allow_missing: Whether the features may be NaN, now or in a scan.

    Returns:
        The detector.

    Raises:
        MalsightError: If LightGBM cannot be loaded.
    """
    data = _DetectorData(features, find_varying_columns(features), is_malware, weights)
    rng = np.random.default_rng(seed)
    is_validation = np.zeros(len(is_malware), bool)
    if data.is_large and not settings.trees:
        is_validation = _select_early_stopping_rows(is_malware, groups, rng)
    parameters = _build_lightgbm_parameters(settings, data, seed, allow_missing)
    booster = _train_booster(settings, data, parameters, is_validation)

    forest_weight = settings.forest_weight
    if forest_weight is None:
        forest_weight = data.default_forest_weight
    forest = _fit_forest(settings, data, rng, seed) if forest_weight else None
    return FittedDetector(booster, forest, forest_weight, data.varying_columns, allow_missing)


def _build_lightgbm_parameters(
    settings: BoostedSettings, data: _DetectorData, seed: int, allow_missing: bool
) -> dict[str, Any]:
    parameters: dict[str, Any] = {
        "objective": "binary",
        "learning_rate": settings.shrinkage,
        "min_data_in_bin": 1,
        "bin_construct_sample_cnt": 50_000,
        "lambda_l2": 1.0,
        "use_missing": allow_missing,
        "num_threads": 1 if data.features.size < _MIN_VALUES_FOR_THREADS else count_cores(),
        "deterministic": True,
        "force_col_wise": True,
        "seed": seed,
        "verbosity": -1,
    }
    min_leaf_size = max(data.minority_size // 10, 1)
    # Sampling features for each tree saves time; sampling for each split suits shallow trees.
    if data.is_large:
        depth = settings.depth
        parameters["feature_fraction"] = settings.feature_share or 0.3
        parameters["min_data_in_leaf"] = min(min_leaf_size, 20)
        parameters["max_bin"] = 63
    elif data.minority_size >= _MIN_MEDIUM_CLASS_SIZE:
        # Random thresholds let deeper trees generalize from a few thousand samples.
        depth = settings.depth or _MEDIUM_DATA_DEPTH
        parameters["extra_trees"] = True
        parameters["feature_fraction"] = settings.feature_share or 0.15
        parameters["min_data_in_leaf"] = 10
        parameters["max_bin"] = 31
        leaf_count = 2 ** min(depth, 12) if settings.depth else _MEDIUM_DATA_LEAVES
        return parameters | {"max_depth": depth, "num_leaves": leaf_count}
    else:
        depth = settings.depth or _SMALL_DATA_DEPTH
        parameters["feature_fraction_bynode"] = settings.feature_share or 0.1
        parameters["min_data_in_leaf"] = min(min_leaf_size, 10)
        parameters["max_bin"] = 255
    parameters["max_depth"] = depth
    if depth:
        parameters["num_leaves"] = 2 ** min(depth, 12)
    else:
        parameters["num_leaves"] = min(int(data.minority_size**0.5 / 3), _MAX_LEAVES)
    return parameters


def _select_early_stopping_rows(is_malware: Mask, groups: Ints, rng: np.random.Generator) -> Mask:
    """Select random groups, or none if that would leave either side without both classes."""
    fraction = min(_EARLY_STOPPING_FRACTION, _MAX_EARLY_STOPPING_ROWS / len(is_malware))
    is_selected: Mask = (rng.random(groups.max() + 1) < fraction)[groups]
    for mask in (is_selected, ~is_selected):
        if len(np.unique(is_malware[mask])) < 2:
            return np.zeros_like(is_selected)
    return is_selected


def _train_booster(
    settings: BoostedSettings, data: _DetectorData, parameters: dict[str, Any], is_validation: Mask
) -> Any:
    lightgbm = import_lightgbm()
    stops_early = bool(is_validation.any())
    tree_count = settings.trees
    if not tree_count:
        tree_count = _MAX_TREES if stops_early else _SMALL_DATA_TREES
    train_set = _create_lightgbm_dataset(data, np.flatnonzero(~is_validation), parameters)
    if data.is_large:
        log_status(f"Boosting up to {tree_count:,} trees of {parameters['num_leaves']} leaves")
    with show_progress_bar("Boosting", tree_count) as advance:
        callbacks = [lambda _: advance()]
        validation_sets = []
        if stops_early:
            callbacks.append(lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False))
            rows = np.flatnonzero(is_validation)
            validation_sets.append(_create_lightgbm_dataset(data, rows, parameters, train_set))
        return lightgbm.train(
            parameters, train_set, tree_count, validation_sets, callbacks=callbacks
        )


def _create_lightgbm_dataset(
    data: _DetectorData, rows: Ints, parameters: dict[str, Any], reference: Any = None
) -> Any:
    lightgbm = import_lightgbm()

    class RowSequence(lightgbm.Sequence):  # type: ignore[misc, name-defined]
        """Rows that LightGBM bins in batches, because all at once as floats might not fit."""

        def __len__(self) -> int:
            return len(rows)

        def __getitem__(self, index: Any) -> Floats:
            return np.asarray(data.features[rows[index]].take(data.varying_columns, -1), float)

    sequence = RowSequence()
    values = sequence if data.is_large else sequence[:].astype(np.float32)
    return lightgbm.Dataset(
        values, data.is_malware[rows], reference, data.weights[rows], params=parameters
    )


def _fit_forest(
    settings: BoostedSettings, data: _DetectorData, rng: np.random.Generator, seed: int
) -> Any:
    """Fit extremely randomized trees on a bounded random subset of each class."""
    is_malware = data.is_malware
    class_sizes = np.where(is_malware, is_malware.sum(), (~is_malware).sum())
    rows = np.flatnonzero(rng.random(len(is_malware)) < _FOREST_MAX_ROWS // 2 / class_sizes)
    forest = ExtraTreesClassifier(
        settings.forest_trees,
        max_features=min(_FOREST_MAX_FEATURES, len(data.varying_columns)),
        max_leaf_nodes=_FOREST_MAX_LEAVES,
        n_jobs=-1,
        random_state=seed,
    )
    forest.fit(data.features[rows][:, data.varying_columns], is_malware[rows], data.weights[rows])
    forest.set_params(n_jobs=1)  # threads would sum the trees in any order
    return forest


@cache
def import_lightgbm() -> ModuleType:
    """Import LightGBM.

    Returns:
        The module.

    Raises:
        MalsightError: If its native library cannot be loaded.
    """
    try:
        import lightgbm
    except OSError as error:  # its wheels for macOS and Linux do not include OpenMP's library
        remedy = "brew install libomp" if sys.platform == "darwin" else "install libgomp"
        raise MalsightError("LightGBM cannot load (", error, f"): {remedy}") from error
    return lightgbm
