"""Fit the `lightgbm` head: one LightGBM booster with fixed settings, as EMBER2024 trains it."""

from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from malsight.arrays import Features, Floats, Ints, Mask
from malsight.datasets.sample_batch import load_feature_set
from malsight.datasets.targets import Targets
from malsight.errors import RecipeError
from malsight.models.lightgbm_text import parse_lightgbm_model
from malsight.models.stages import DetectorHead
from malsight.parallel import count_cores
from malsight.progress import show_progress_bar
from malsight.recipes import Recipe
from malsight.recipes.heads import LightGBMSettings
from malsight.recipes.renderers import FeaturesSettings
from malsight.text import format_list
from malsight.training.heads.boosting import fit_family_forest, import_lightgbm
from malsight.training.heads.feature_trainer import FeatureTrainer, FittedEstimator, RowLoader

# LightGBM holds the sample that it derives bins from as float64. Its default is 200,000 rows.
_BIN_SAMPLE_SIZE = 50_000
_MIN_ROWS_FOR_THREADS = 10_000


@dataclass(frozen=True)
class FittedBooster:
    """A LightGBM booster, and whether its features may be NaN."""

    booster: Any
    allow_missing: bool

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the probabilities of benign and malware, computed by LightGBM."""
        scores = self.booster.predict(features.astype(np.float32), num_threads=1)
        return np.stack([1 - scores, scores], axis=1)

    def export_head(self, columns: Ints) -> DetectorHead:
        """Export the trees, with their feature indices mapped through `columns`."""
        head = parse_lightgbm_model(self.booster.model_to_string().encode()).head
        return replace(
            head,
            features=columns[head.features].astype(np.int32),
            leaves=head.leaves.astype(np.float32),
            missing_right=head.missing_right if self.allow_missing else None,
        )


class LightGBMTrainer(FeatureTrainer):
    """Reads the features in batches, so that only LightGBM's bins must fit in memory."""

    is_binary = True

    @override
    def fit_estimator(
        self, recipe: Recipe, targets: Targets, features: Features, rows: Ints, seed: int
    ) -> FittedEstimator:
        return self.fit_batches(recipe, targets, features.__getitem__, rows, seed)

    @override
    def fit_batches(
        self, recipe: Recipe, targets: Targets, load_rows: RowLoader, rows: Ints, seed: int
    ) -> FittedEstimator:
        if targets.classes.benign is None:
            return fit_family_forest(recipe, targets, load_rows, rows, seed)
        is_malware = targets.classes.malicious[targets.get_output_indices(rows)]
        return fit_lightgbm(recipe, load_rows, is_malware, seed)


def build_lightgbm_parameters(recipe: Recipe, seed: int = 0) -> dict[str, Any]:
    """Translate a recipe to LightGBM's parameters.

    Args:
        recipe: A recipe with a `lightgbm` head.
        seed: The seed of every random choice.

    Returns:
        The parameters that decide the model.

    Raises:
        RecipeError: If `head.categorical` is invalid.
    """
    settings = recipe.head
    assert isinstance(settings, LightGBMSettings)
    return {
        "objective": "binary",
        "num_iterations": settings.trees,
        "learning_rate": settings.shrinkage,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": settings.min_leaf_rows,
        "bagging_fraction": settings.row_share,
        "bagging_freq": 1,
        "feature_fraction": settings.feature_share,
        "feature_fraction_bynode": settings.feature_share,
        "lambda_l2": settings.l2,
        "is_unbalance": recipe.training.balance,
        "categorical_column": find_categorical_columns(recipe),
        "seed": seed,
        "verbosity": -1,
    }


def fit_lightgbm(
    recipe: Recipe, load_rows: RowLoader, is_malware: Mask, seed: int
) -> FittedBooster:
    """Fit a detector.

    Args:
        recipe: A recipe with a `lightgbm` head.
        load_rows: The source of the features.
        is_malware: The label of each row.
        seed: The seed of every random choice.

    Returns:
        The detector.

    Raises:
        MalsightError: If LightGBM cannot be loaded.
        RecipeError: If `head.categorical` is invalid.
    """
    lightgbm = import_lightgbm()
    positions = np.arange(len(is_malware))

    class RowSequence(lightgbm.Sequence):  # type: ignore[misc, name-defined]
        def __len__(self) -> int:
            return len(positions)

        def __getitem__(self, index: int | slice) -> Floats:
            if isinstance(index, slice):
                return np.asarray(load_rows(positions[index]), float)
            return np.asarray(load_rows(positions[[index]])[0], float)

    parameters = build_lightgbm_parameters(recipe, seed) | {
        "bin_construct_sample_cnt": _BIN_SAMPLE_SIZE,
        "use_missing": recipe.has_raw_features,
        "num_threads": 1 if len(positions) < _MIN_ROWS_FOR_THREADS else count_cores(),
        "deterministic": True,
        "force_col_wise": True,
    }
    # A leaf that needs more rows than a class has could never isolate that class.
    minority_size = int(np.bincount(is_malware, minlength=2).min())
    parameters["min_data_in_leaf"] = min(parameters["min_data_in_leaf"], max(minority_size // 2, 1))
    tree_count = parameters.pop("num_iterations")
    dataset = lightgbm.Dataset(RowSequence(), is_malware, params=parameters)
    with show_progress_bar("Boosting", tree_count) as advance:
        booster = lightgbm.train(parameters, dataset, tree_count, callbacks=[lambda _: advance()])
    return FittedBooster(booster, recipe.has_raw_features)


def find_categorical_columns(recipe: Recipe) -> list[int]:
    """Find the columns that `head.categorical` names.

    Args:
        recipe: A recipe with a `lightgbm` head.

    Returns:
        Their indices in the renderer's output.

    Raises:
        RecipeError: If the renderer has no such feature, or a search selects features.
    """
    assert isinstance(recipe.head, LightGBMSettings)
    if recipe.head.categorical and recipe.search.select_features:
        raise RecipeError("search.select_features needs an empty head.categorical")
    names = []
    if isinstance(recipe.renderer, FeaturesSettings):
        names = load_feature_set(recipe.renderer.extractors).names
    unknown_names = [name for name in recipe.head.categorical if name not in names]
    if unknown_names:
        raise RecipeError(
            f"head.categorical: renderer.extractors has no feature {format_list(unknown_names)}"
        )
    return [names.index(name) for name in recipe.head.categorical]
