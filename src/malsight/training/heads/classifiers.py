"""Fit the `classifier` head with scikit-learn, and export it."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn import (
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    pipeline,
    preprocessing,
    svm,
)

from malsight.arrays import Features, Floats, Ints
from malsight.datasets.targets import Targets
from malsight.errors import ModelError, RecipeError
from malsight.models.heads import Head
from malsight.models.projection import compress_features
from malsight.models.trees import TreeHead
from malsight.recipes import Recipe
from malsight.recipes.heads import STORABLE_METHODS, ClassifierSettings
from malsight.text import format_list
from malsight.training.heads.feature_trainer import FeatureTrainer
from malsight.training.heads.tree_export import convert_forest, pack_trees

_METHODS_WITH_MISSING_VALUES = (*STORABLE_METHODS, "xgboost")


@dataclass(frozen=True)
class FittedClassifier:
    """A scikit-learn estimator, extended to the outputs that had no training row.

    Attributes:
        seen_outputs: The output that each of the estimator's classes stands for.
        allow_missing: Whether the features may be NaN.
        preprocessor: The transformer before a method that cannot take raw features, or None.
    """

    settings: ClassifierSettings
    estimator: Any
    seen_outputs: Ints
    output_count: int
    allow_missing: bool
    preprocessor: Any

    def predict_probabilities(self, features: Features) -> Floats:
        """Return the estimator's probabilities, and 0 for the outputs that it did not see."""
        if self.preprocessor is not None:
            features = self.preprocessor.transform(features)
        probabilities = np.zeros((len(features), self.output_count))
        probabilities[:, self.seen_outputs] = self._predict_seen_outputs(features)
        return probabilities

    def export_head(self, columns: Ints) -> Head:
        """Export a forest as trees, and wrap any other method as a head that cannot be stored."""
        if self.settings.method not in STORABLE_METHODS:
            return _InMemoryHead(self, columns)
        hard_voting = self.settings.method == "bagging"
        trees = convert_forest(self.estimator, self.seen_outputs, self.output_count, hard_voting)
        return TreeHead(**pack_trees(trees, columns, self.allow_missing))

    def _predict_seen_outputs(self, features: Features) -> Floats:
        class_count = len(self.seen_outputs)
        if self.settings.method == "bagging":  # a majority vote, not a mean of probabilities
            votes = [tree.predict(features).astype(int) for tree in self.estimator.estimators_]
            return np.asarray(np.eye(class_count)[votes].mean(axis=0))
        if self.settings.method == "svm":  # the softmax of margins ranks, but is not calibrated
            margins = self.estimator.decision_function(features).reshape(len(features), -1)
            odds = np.exp(margins if class_count > 2 else margins * [-1, 1])
            return np.asarray(odds / odds.sum(axis=1, keepdims=True))
        return np.asarray(self.estimator.predict_proba(features))


@dataclass(frozen=True, eq=False)
class _InMemoryHead(Head):
    """A head for `evaluate` and `compare`, which a model file cannot hold."""

    kind: ClassVar[str] = "in memory"
    classifier: FittedClassifier
    columns: Ints

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        """Raise `ModelError`."""
        raise ModelError(f"a model file cannot hold the method {self.classifier.settings.method}")

    def validate(self, feature_count: int, output_count: int) -> None:
        """Raise `ModelError`."""
        self.get_arrays()

    def predict_probabilities(self, features: Features) -> Floats:
        """Run the classifier on its columns."""
        return self.classifier.predict_probabilities(features[:, self.columns])


class ClassifierTrainer(FeatureTrainer):
    """Fits one of scikit-learn's classifiers."""

    def fit_estimator(
        self, recipe: Recipe, targets: Targets, features: Features, rows: Ints, seed: int
    ) -> FittedClassifier:
        """Fit the recipe's `head.method`."""
        assert isinstance(recipe.head, ClassifierSettings)
        return fit_classifier(
            recipe.head,
            features,
            targets.get_output_indices(rows),
            targets.compute_weights(rows, recipe.training.balance),
            len(targets.classes.outputs),
            seed,
            recipe.has_raw_features,
        )

    def require_storable(self, recipe: Recipe) -> None:
        """Accept only the methods that export as trees."""
        assert isinstance(recipe.head, ClassifierSettings)
        if recipe.head.method not in STORABLE_METHODS:
            raise RecipeError(
                f"head.method {recipe.head.method} is for evaluate and compare: "
                f"a model file holds {format_list(STORABLE_METHODS)}"
            )


def fit_classifier(
    settings: ClassifierSettings,
    features: Features,
    labels: Ints,
    weights: Floats,
    output_count: int,
    seed: int,
    allow_missing: bool = False,
) -> FittedClassifier:
    """Fit a classifier.

    Args:
        settings: The `[head]` table.
        features: One row for each sample.
        labels: The index of each row's output.
        weights: The weight of each row.
        output_count: The number of outputs, some of which may have no row.
        seed: The seed of every random choice.
        allow_missing: Whether the features are raw floats, which may be NaN.

    Returns:
        The classifier.

    Raises:
        RecipeError: If the method is `xgboost`, and that is not installed.
    """
    seen_outputs, class_indices = np.unique(labels, return_inverse=True)
    preprocessor = None
    if allow_missing and settings.method not in _METHODS_WITH_MISSING_VALUES:
        preprocessor = pipeline.make_pipeline(
            preprocessing.FunctionTransformer(compress_features),
            impute.SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True),
        )
        features = preprocessor.fit_transform(features)
    estimator = _create_estimator(settings, len(labels), seed)
    # The linear and nearest-neighbor methods follow a scaler in a pipeline, and get no weights.
    fit_options = {} if isinstance(estimator, pipeline.Pipeline) else {"sample_weight": weights}
    with warnings.catch_warnings(action="ignore"):  # about many classes on few rows
        estimator.fit(features, class_indices, **fit_options)
    if settings.method in STORABLE_METHODS:
        estimator.set_params(n_jobs=1)  # threads would sum the trees in any order
    return FittedClassifier(
        settings, estimator, seen_outputs, output_count, allow_missing, preprocessor
    )


def _create_estimator(settings: ClassifierSettings, row_count: int, seed: int) -> Any:
    ensemble_options = {"n_estimators": settings.trees, "random_state": seed}
    match settings.method:
        case "forest" | "bagging":
            return ensemble.RandomForestClassifier(
                max_features="sqrt" if settings.method == "forest" else None,
                max_depth=settings.depth or None,
                min_samples_split=settings.min_split,
                n_jobs=-1,
                **ensemble_options,
            )
        case "gradient-boosting":
            return ensemble.GradientBoostingClassifier(max_features="sqrt", **ensemble_options)
        case "adaboost":
            return ensemble.AdaBoostClassifier(**ensemble_options)
        case "xgboost":
            try:
                from xgboost import XGBClassifier
            except ImportError as error:
                raise RecipeError("head.method xgboost needs: pip install xgboost") from error
            return XGBClassifier(max_bin=32, colsample_bynode=0.1, **ensemble_options)
        case "naive-bayes":
            return naive_bayes.GaussianNB()
    scaled_estimators = {
        "svm": svm.SVC(),
        "logistic": linear_model.LogisticRegression(max_iter=1000),
        "knn": neighbors.KNeighborsClassifier(min(5, row_count)),
    }
    scaler = preprocessing.StandardScaler()
    return pipeline.make_pipeline(scaler, scaled_estimators[settings.method])
