"""Fit the forest that predicts a family, and the confidence that reporting one requires."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from malsight.arrays import Floats, Ints
from malsight.datasets.splits import Split, Splitter
from malsight.datasets.targets import Targets
from malsight.models.classes import Classes
from malsight.models.heads import Head
from malsight.models.stages import TwoStageHead, VotingHead
from malsight.progress import suppress_logs
from malsight.recipes import Recipe
from malsight.training.context import FitContext
from malsight.training.heads import FittedHead
from malsight.training.heads.votes import fit_voting_head, subsample_by_output
from malsight.training.sample_weights import find_stub_malware

_MIN_PRECISION = 0.9
_MIN_CONFIDENCE = 0.5
_MAX_VALIDATION_ROWS = 20_000
_BATCH_SIZE = 1024
_DEFAULT_TREE_COUNT = 100


class CompleteHead(NamedTuple):
    """A head with all its stages, its outputs, and the probability that a family must exceed."""

    head: Head
    classes: Classes
    family_confidence: float


class _FamilyPrediction(NamedTuple):
    confidence: float
    is_correct: bool


@dataclass(frozen=True)
class _FamilyForestTrainer:
    """Fits and tests the second stage, on the first stage's encoder."""

    recipe: Recipe
    fitted: FittedHead
    targets: Targets
    seed: int

    def fit_forest(self, rows: Ints) -> VotingHead:
        """Fit on malware `rows`. The forest's outputs are the model's, without the benign one."""
        targets = self.targets
        rows = subsample_by_output(rows, targets.get_output_indices(rows), self.seed)
        items, parent_rows = targets.corpus.select_training_items(rows)
        return fit_voting_head(
            self.fitted.trained_encoder.encode_rows(self.fitted.encoder, items),
            targets.get_output_indices(parent_rows) - 1,
            len(targets.classes.outputs) - 1,
            getattr(self.recipe.head, "family_trees", _DEFAULT_TREE_COUNT),
            self.seed,
            self.recipe.has_raw_features,
        )

    def evaluate_forest(self, forest: VotingHead, rows: Ints) -> Iterator[_FamilyPrediction]:
        """Yield the predictions of `forest` for the `rows` that have a family."""
        for start in range(0, len(rows), _BATCH_SIZE):
            batch = rows[start : start + _BATCH_SIZE]
            features = self.fitted.trained_encoder.encode_rows(self.fitted.encoder, batch)
            probabilities = np.pad(forest.predict_probabilities(features), ((0, 0), (1, 0)))
            yield from _evaluate_families(self.targets, batch, probabilities)


def fit_families(
    context: FitContext, recipe: Recipe, fitted: FittedHead, split: Split
) -> CompleteHead:
    """Add a family stage to a head that only detects, and set the family confidence.

    Args:
        context: The fit's context.
        recipe: The recipe.
        fitted: The encoder and the first stage.
        split: The training and validation rows.

    Returns:
        The complete head.
    """
    corpus = context.corpus
    is_malware = (corpus.labels != corpus.benign) & ~find_stub_malware(corpus)
    train_rows = split.train[is_malware[split.train]]
    validation_rows = split.validation[is_malware[split.validation]]
    rng = np.random.default_rng(context.seed)
    validation_rows = rng.permutation(validation_rows)[:_MAX_VALIDATION_ROWS]
    targets = fitted.trained_encoder.targets.model_targets
    if targets is None:
        return _finalize_single_stage(fitted, validation_rows)

    trainer = _FamilyForestTrainer(recipe, fitted, targets, context.seed)
    forest = trainer.fit_forest(train_rows)
    predictions = list(trainer.evaluate_forest(forest, validation_rows))
    if recipe.training.cross_fit:
        splitter = Splitter(corpus, "group")
        with suppress_logs(logging.ERROR):
            folds = splitter.split_folds(train_rows, recipe.training.cross_fit, context.seed)
        for fold in folds:
            if len(fold.train):
                fold_forest = trainer.fit_forest(fold.train)
                predictions.extend(trainer.evaluate_forest(fold_forest, fold.validation))
    head = TwoStageHead(fitted.head, forest)
    return CompleteHead(head, targets.classes, _find_min_confidence(predictions))


def _finalize_single_stage(fitted: FittedHead, validation_rows: Ints) -> CompleteHead:
    """Set the family confidence of a head whose own outputs are the families."""
    targets = fitted.trained_encoder.targets
    rows = np.array([*validation_rows, *fitted.out_of_fold], np.intp)
    probabilities = np.vstack([fitted.predict_rows(validation_rows), *fitted.out_of_fold.values()])
    predictions = list(_evaluate_families(targets, rows, probabilities))
    return CompleteHead(fitted.head, targets.classes, _find_min_confidence(predictions))


def _evaluate_families(
    targets: Targets, rows: Ints, probabilities: Floats
) -> Iterator[_FamilyPrediction]:
    """Yield a prediction for each row that has both a true and a predicted family."""
    families, confidences = targets.classes.predict_families(probabilities)
    for expected, predicted, confidence in zip(
        targets.families[rows], families, confidences, strict=True
    ):
        if expected and predicted:
            yield _FamilyPrediction(float(confidence), predicted == expected)


def _find_min_confidence(predictions: list[_FamilyPrediction]) -> float:
    """Return the lowest confidence, from 0.5 up, above which 90% of `predictions` are correct."""
    candidates = sorted(
        prediction for prediction in predictions if prediction.confidence > _MIN_CONFIDENCE
    )
    min_confidence = _MIN_CONFIDENCE
    correct_count = sum(1 for prediction in candidates if prediction.is_correct)
    for dropped_count, prediction in enumerate(candidates):
        if correct_count >= _MIN_PRECISION * (len(candidates) - dropped_count):
            break
        min_confidence = prediction.confidence
        if prediction.is_correct:
            correct_count -= 1
    return min_confidence
