"""The base trainer of heads that are fitted after their encoder, on its features."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from malsight.arrays import Features, Floats, Ints
from malsight.datasets.splits import Split
from malsight.datasets.targets import Targets, build_first_stage_targets
from malsight.datasets.workspace import compute_recipe_key
from malsight.models.heads import Head
from malsight.recipes import Recipe
from malsight.recipes.loading import with_settings
from malsight.text import parse_pairs
from malsight.training.context import FitContext
from malsight.training.cross_fit import CrossFitter
from malsight.training.encoder_training import train_encoder
from malsight.training.encoders import TrainedEncoder, select_verification_rows
from malsight.training.heads.trainer import FittedHead, Trainer, verify_export
from malsight.training.optimizers import Journal
from malsight.training.searching import (
    SearchResult,
    SettingValues,
    search_features,
    search_settings,
    subsample_search_rows,
)

type RowLoader = Callable[[Ints], Features]


class FittedEstimator(Protocol):
    """A fitted classifier, before it is exported."""

    def predict_probabilities(self, features: Features) -> Floats:
        """Predict probabilities.

        Args:
            features: One row for each sample, with the columns that it was fitted on.

        Returns:
            For each row, the probability of each output.
        """

    def export_head(self, columns: Ints) -> Head:
        """Export the classifier.

        Args:
            columns: The encoder's index of each column that it was fitted on.

        Returns:
            A head that reads the encoder's features.
        """


class FeatureTrainer(Trainer):
    """Trains the encoder, searches, fits the estimator, and exports both.

    Attributes:
        is_binary: Whether several classes of malware are left to the second stage, as families are.
    """

    shares_encoder = True
    is_binary: ClassVar[bool] = False

    @abstractmethod
    def fit_estimator(
        self, recipe: Recipe, targets: Targets, features: Features, rows: Ints, seed: int
    ) -> FittedEstimator:
        """Fit the estimator.

        Args:
            recipe: The recipe.
            targets: What each row of the corpus should be predicted as.
            features: One row for each training item.
            rows: The corpus row of each training item.
            seed: The seed of every random choice.

        Returns:
            The estimator.
        """

    def fit_batches(
        self, recipe: Recipe, targets: Targets, load_rows: RowLoader, rows: Ints, seed: int
    ) -> FittedEstimator:
        """Fit the estimator on features that are not loaded yet. By default, load them all.

        Args:
            recipe: The recipe.
            targets: What each row of the corpus should be predicted as.
            load_rows: Returns the features of some training items, by their positions in `rows`.
            rows: The corpus row of each training item.
            seed: The seed of every random choice.

        Returns:
            The estimator.
        """
        return self.fit_estimator(recipe, targets, load_rows(np.arange(len(rows))), rows, seed)

    def fit(self, context: FitContext, recipe: Recipe, split: Split) -> FittedHead:
        """Fit the encoder and the head, and score the training rows out of fold."""
        targets = build_first_stage_targets(context.corpus, split.train, self.is_binary)
        search_split = _reserve_search_rows(context, recipe, split.train)
        encoder_split = Split(search_split.train, split.validation) if search_split else split
        trained = train_encoder(context, recipe, encoder_split, targets)
        encoder = trained.export(context)
        load_features = partial(trained.load_features, context, encoder)

        search_result = SearchResult()
        if search_split and recipe.search.runs_in_training:
            search_result = self._run_search(context, recipe, trained, load_features, search_split)
        recipe = with_settings(recipe, search_result.settings)
        selected_columns = search_result.features

        def load_selected_features(items: Ints) -> Features:
            features = load_features(items)
            return features if selected_columns is None else features[:, selected_columns]

        def fit_rows(rows: Ints) -> FittedEstimator:
            items, parent_rows = context.corpus.select_training_items(rows)

            def load_rows(positions: Ints) -> Features:
                return load_selected_features(items[positions])

            return self.fit_batches(recipe, targets, load_rows, parent_rows, context.seed)

        def fit_predict(fold: Split) -> Floats:
            fold_estimator = fit_rows(fold.train)
            return trained.predict_with_members(
                lambda items: fold_estimator.predict_probabilities(load_selected_features(items)),
                fold.validation,
            )

        estimator = fit_rows(split.train)
        columns = np.arange(encoder.width) if selected_columns is None else selected_columns
        head = estimator.export_head(columns)
        fitted = FittedHead(trained, encoder, head, trained.compute_cost(), search_result)
        fitted = _prune_encoder(context, fitted, estimator, columns)
        rows = select_verification_rows(np.concatenate(split))
        expected = estimator.predict_probabilities(load_selected_features(rows))
        verify_export(expected, fitted.predict_items(rows))
        cross_fitter = CrossFitter(context, recipe, targets, split.train, fit_predict)
        return replace(fitted, out_of_fold=cross_fitter.predict_out_of_fold())

    def search(self, context: FitContext, recipe: Recipe, rows: Ints) -> SearchResult:
        """Run one fit with the search enabled, because the search needs a trained encoder."""
        split = context.splitter.split_validation(rows, recipe.training.validation, context.seed)
        recipe = with_settings(recipe, {"search.in_training": True, "training.cross_fit": 0})
        return self.fit(context, recipe, split).search

    def _run_search(
        self,
        context: FitContext,
        recipe: Recipe,
        trained: TrainedEncoder,
        load_features: Callable[[Ints], Features],
        split: Split,
    ) -> SearchResult:
        search = recipe.search
        targets = trained.targets
        split = subsample_search_rows(context, search, split)
        journal = Journal(
            context.workspace.get_path("journal", trained.key, compute_recipe_key(recipe), split)
        )
        search_recipe = with_settings(recipe, parse_pairs(search.settings))
        train_features = load_features(split.train)
        validation_features = load_features(split.validation)

        def compute_error_rate(candidate: Recipe, columns: Ints | slice) -> float:
            estimator = self.fit_estimator(
                candidate, targets, train_features[:, columns], split.train, context.seed
            )
            probabilities = estimator.predict_probabilities(validation_features[:, columns])
            predicted_labels = targets.classes.predict_labels(probabilities)
            return float(np.mean(targets.labels[split.validation] != predicted_labels))

        def evaluate_settings(settings: SettingValues) -> float:
            return compute_error_rate(with_settings(search_recipe, settings), slice(None))

        if search.select_features:
            evaluate_columns = partial(compute_error_rate, search_recipe)
            feature_count = train_features.shape[1]
            return search_features(context, search, evaluate_columns, feature_count, journal)
        return search_settings(context, search, evaluate_settings, journal)


def _reserve_search_rows(context: FitContext, recipe: Recipe, train_rows: Ints) -> Split | None:
    """Hold out the rows that score a search's candidates, if the recipe has a search.

    On the encoder's own training rows every candidate looks perfect, and a search on the
    validation rows would bias the threshold. The rows are also held out with the optimizer `none`,
    so that all arms of a comparison have the same encoder.
    """
    search = recipe.search
    if search.runs_in_training or (search.in_training and not recipe.frozen):
        return context.splitter.split_validation(train_rows, search.validation, context.seed)
    return None


def _prune_encoder(
    context: FitContext, fitted: FittedHead, estimator: FittedEstimator, columns: Ints
) -> FittedHead:
    """Return an equivalent model whose encoder skips unused features, if it can."""
    used_features = fitted.head.find_used_features()
    if used_features is None or not 0 < len(used_features) < fitted.encoder.width:
        return fitted
    pruned = fitted.trained_encoder.prune(used_features)
    if pruned is None:
        return fitted
    head = estimator.export_head(np.searchsorted(used_features, columns))
    return replace(fitted, encoder=pruned.export(context), head=head, cost=pruned.compute_cost())
