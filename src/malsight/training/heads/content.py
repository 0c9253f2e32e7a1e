"""Fit the `boosted` head on atlas version 3: trees, tokens, the signature and a screen.

The trees see neither tokens nor the signature. Each of those adds its own term to the log-odds,
which keeps the first non-negative and the second bounded.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from malsight.arrays import Features, Floats, Ints, Mask
from malsight.datasets.cache import render_corpus
from malsight.datasets.splits import Split
from malsight.datasets.targets import Targets
from malsight.features.pe.content import MAX_POINTS, POINTS_PER_LOG_ODDS, TokenWeights
from malsight.images.atlas3 import Atlas3Renderer, get_first_pixel
from malsight.models.content_head import ContentDetectorHead
from malsight.models.screening import create_model_renderer
from malsight.parsers.pe.authenticode.roots import load_microsoft_roots
from malsight.progress import log_warning
from malsight.recipes import Recipe
from malsight.recipes.heads import BoostedSettings
from malsight.recipes.loading import with_settings
from malsight.text import format_count
from malsight.training.context import FitContext
from malsight.training.cross_fit import CrossFitter, ProbabilitiesByRow
from malsight.training.heads.boosting import BoostedTrainer, FittedDetector, fit_detector
from malsight.training.heads.screen import (
    MIN_DETECTION_COUNT,
    SCREEN_COLUMNS,
    HeldOutScreenScores,
    fit_screen,
)
from malsight.training.heads.token_weights import NO_TOKEN_WEIGHTS, TokenTrainer, get_item_tokens
from malsight.training.heads.trainer import FittedHead
from malsight.training.heads.tree_export import TreeNodes, pack_trees
from malsight.training.held_out import HeldOutPredictions
from malsight.training.sample_weights import (
    compute_diversity_weights,
    find_stub_malware,
    find_stubs,
)

_SIGNATURE_DIRECTIONS = (1.0, 0.5, -1.0)  # for the features invalid, untrusted and trusted


class ContentTrainer(BoostedTrainer):
    """On records, or without a benign class, it is the plain `BoostedTrainer`."""

    def fit_estimator(
        self, recipe: Recipe, targets: Targets, features: Features, rows: Ints, seed: int
    ) -> Any:
        """Fit the trees, with stock stubs as benign, and with diversity weights."""
        if not _has_content(targets):
            return super().fit_estimator(recipe, targets, features, rows, seed)
        assert isinstance(recipe.head, BoostedSettings)
        is_malware = _find_true_malware(targets)[rows]
        weights = _compute_weights(recipe, targets, rows)
        groups = targets.corpus.groups[rows]
        return fit_detector(recipe.head, features, is_malware, weights, groups, seed)

    def fit(self, context: FitContext, recipe: Recipe, split: Split) -> FittedHead:
        """Fit the trees as usual, add the other parts, and score the whole out of fold."""
        corpus = context.corpus
        if corpus.benign is None or corpus.is_record.any():
            return super().fit(context, recipe, split)
        if stub_count := int(find_stub_malware(corpus)[split.train].sum()):
            log_warning(
                f"the program of {format_count(stub_count, 'malware sample')} is a stock "
                "installer, self-extractor or interpreter, and is learned as benign"
            )
        fitted = super().fit(context, with_settings(recipe, {"training.cross_fit": 0}), split)
        recipe = with_settings(recipe, fitted.search.settings)
        return _ContentFit(self, context, recipe, fitted, split).add_content_parts()


@dataclass(frozen=True)
class _ContentFit:
    """The steps after the final trees have been fitted."""

    trainer: ContentTrainer
    context: FitContext
    recipe: Recipe
    fitted: FittedHead
    split: Split

    def add_content_parts(self) -> FittedHead:
        """Return `fitted` with every part, and with a renderer that draws every tile."""
        rows = self.split.train
        token_weights = self._fit_tokens(rows)
        effect_trees = [_build_token_tree(), *map(_build_flag_tree, self._signature_effects)]
        columns = [get_first_pixel("tokens"), *self._signature_columns]
        roots = load_microsoft_roots().encode() if self._uses_signature else b""
        head = ContentDetectorHead(
            **_append_trees(self.fitted.head.get_arrays(), effect_trees, columns),
            token_hashes=token_weights.hashes,
            token_weights=token_weights.weights,
            trusted_roots=np.frombuffer(roots, np.uint8),
        )
        trained = self.fitted.trained_encoder
        renderer = create_model_renderer(trained.renderer.settings, head)
        images = render_corpus(self.context.workspace, self.context.corpus, renderer)
        trained = replace(trained, renderer=renderer, images=images)
        cross_fitter = CrossFitter(
            self.context, self.recipe, self._targets, rows, self._fit_predict
        )
        out_of_fold = cross_fitter.predict_out_of_fold()
        fitted = replace(self.fitted, trained_encoder=trained, head=head, out_of_fold=out_of_fold)
        return self._add_screen(fitted, head) if self._uses_screen else fitted

    @property
    def _targets(self) -> Targets:
        return self.fitted.trained_encoder.targets

    @property
    def _settings(self) -> BoostedSettings:
        assert isinstance(self.recipe.head, BoostedSettings)
        return self.recipe.head

    @property
    def _renderer(self) -> Atlas3Renderer:
        renderer = self.fitted.trained_encoder.renderer
        assert isinstance(renderer, Atlas3Renderer)
        return renderer

    @cached_property
    def _is_malware(self) -> Mask:
        return _find_true_malware(self._targets)

    @cached_property
    def _benign_stub_rows(self) -> Ints:
        corpus = self.context.corpus
        is_benign_stub = find_stubs(corpus) & (corpus.labels == corpus.benign)
        return np.asarray(self.split.train[is_benign_stub[self.split.train]])

    @cached_property
    def _uses_signature(self) -> bool:
        renderer = self._renderer
        is_drawn = renderer.is_tile_selected("signature") and not renderer.settings.disarmed
        return is_drawn and self._settings.signature_effect > 0 and "pe" in self._file_types

    @cached_property
    def _uses_screen(self) -> bool:
        has_enough_malware = self._is_malware[self.split.train].sum() >= MIN_DETECTION_COUNT
        return bool(self._settings.screen and has_enough_malware and self._file_types == {"pe"})

    @cached_property
    def _file_types(self) -> set[str]:
        return set(self.context.corpus.types[self.split.train])

    @property
    def _signature_effects(self) -> Floats:
        max_effect = self._settings.signature_effect if self._uses_signature else 0.0
        return max_effect * np.array(_SIGNATURE_DIRECTIONS)

    @property
    def _signature_columns(self) -> Ints:
        return get_first_pixel("signature") + np.arange(len(_SIGNATURE_DIRECTIONS))

    @cached_property
    def _token_trainer(self) -> TokenTrainer:
        context = self.context
        return TokenTrainer(context.corpus, self.split.train, self._is_malware, context.seed)

    @cached_property
    def _screen_scores(self) -> HeldOutScreenScores:
        return HeldOutScreenScores()

    def _load_features(self, items: Ints) -> Features:
        """Return flattened atlases without the tiles `signature` and `tokens`."""
        return self.fitted.trained_encoder.load_features(self.context, self.fitted.encoder, items)

    def _load_tree_features(self, items: Ints) -> Features:
        features = self._load_features(items)
        columns = self.fitted.search.features
        return features if columns is None else features[:, columns]

    def _fit_tokens(self, rows: Ints) -> TokenWeights:
        if not (self._settings.token_weight and self._renderer.is_tile_selected("tokens")):
            return NO_TOKEN_WEIGHTS
        row_weights = np.zeros(len(self.context.corpus))
        row_weights[rows] = _compute_weights(self.recipe, self._targets, rows)
        return self._token_trainer.fit_weights(rows, row_weights, self._settings.token_weight)

    def _fit_screen(self, rows: Ints) -> FittedDetector:
        corpus = self.context.corpus
        items, item_rows = corpus.select_training_items(rows)
        return fit_screen(
            self._load_features(items),
            self._is_malware[item_rows],
            _compute_weights(self.recipe, self._targets, item_rows),
            corpus.groups[item_rows],
            self.context.seed,
        )

    def _fit_predict(self, fold: Split) -> Floats:
        """Fit every part on a fold, and predict its validation rows without the screen."""
        # Stubs of one kind share a source. Holding that out would raise the threshold for the sake
        # of a stub that the final model knows, so every fold trains on the benign stubs.
        fold = Split(np.union1d(fold.train, self._benign_stub_rows), fold.validation)
        items, item_rows = self.context.corpus.select_training_items(fold.train)
        trees = self.trainer.fit_estimator(
            self.recipe,
            self._targets,
            self._load_tree_features(items),
            item_rows,
            self.context.seed,
        )
        token_weights = self._fit_tokens(fold.train)
        if self._uses_screen:
            self._record_screen_scores(self._fit_screen(fold.train), fold.validation)

        def predict_items(items: Ints) -> Floats:
            log_odds = trees.predict_log_odds(self._load_tree_features(items))
            log_odds += self._compute_content_log_odds(token_weights, items)
            return np.stack([expit(-log_odds), expit(log_odds)], axis=1)

        return self.fitted.trained_encoder.predict_with_members(predict_items, fold.validation)

    def _compute_content_log_odds(self, token_weights: TokenWeights, items: Ints) -> Floats:
        corpus = self.context.corpus
        assert corpus.atlases
        points = [token_weights.compute_points(get_item_tokens(corpus, item)) for item in items]
        images = corpus.atlases.images.reshape(len(corpus.atlases.images), -1)
        flags = images[corpus.item_slots[items, None], self._signature_columns] > 0
        return np.asarray(np.array(points) / POINTS_PER_LOG_ODDS + flags @ self._signature_effects)

    def _record_screen_scores(self, screen: FittedDetector, rows: Ints) -> None:
        def predict_items(items: Ints) -> Floats:
            return screen.predict_probabilities(self._load_features(items)[:, SCREEN_COLUMNS])

        probabilities = self.fitted.trained_encoder.predict_with_members(predict_items, rows)
        self._screen_scores.add_scores(rows, probabilities[:, 1])

    def _add_screen(self, fitted: FittedHead, head: ContentDetectorHead) -> FittedHead:
        """Add the screen if the held-out rows show a cut-off, and apply it to their scores."""
        screen = self._fit_screen(self.split.train)
        validation_rows = self.split.validation
        self._record_screen_scores(screen, validation_rows)
        held_out = HeldOutPredictions(
            self._targets,
            np.array([*validation_rows, *fitted.out_of_fold], np.intp),
            np.vstack([fitted.predict_rows(validation_rows), *fitted.out_of_fold.values()]),
        )
        cutoff = self._screen_scores.select_cutoff(held_out, self.recipe.fpr)
        if cutoff is None:
            return fitted
        arrays = screen.export_head(SCREEN_COLUMNS).get_arrays() | {"cutoff": np.array(cutoff)}
        fields: dict[str, Any] = {f"screen_{name}": array for name, array in arrays.items()}
        head = replace(head, **fields)
        return replace(fitted, head=head, out_of_fold=self._clear_rows(fitted.out_of_fold, cutoff))

    def _clear_rows(self, predictions: ProbabilitiesByRow, cutoff: float) -> ProbabilitiesByRow:
        rows = np.array(list(predictions), np.intp)
        scores = self._screen_scores.get_scores(rows)
        cleared = {
            row: np.array([1 - score, score])
            for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
            if score < cutoff
        }
        return predictions | cleared


def _has_content(targets: Targets) -> bool:
    return targets.classes.benign is not None and not targets.corpus.is_record.any()


def _find_true_malware(targets: Targets) -> Mask:
    corpus = targets.corpus
    return np.asarray((corpus.labels != corpus.benign) & ~find_stub_malware(corpus))


def _compute_weights(recipe: Recipe, targets: Targets, rows: Ints) -> Floats:
    class_weights = targets.compute_weights(rows, recipe.training.balance)
    return class_weights * compute_diversity_weights(targets.corpus, rows)


def _build_token_tree() -> TreeNodes:
    return _build_lookup_tree(np.arange(MAX_POINTS + 1) / POINTS_PER_LOG_ODDS)


def _build_flag_tree(effect: float) -> TreeNodes:
    return _build_lookup_tree(np.array([0, effect]))


def _build_lookup_tree(values: Floats) -> TreeNodes:
    """Return a complete tree that maps a pixel to its entry in `values`, or else to the last.

    The length of `values` is a power of two. As a tree, the term has exact Shapley values.
    """
    leaf_count = len(values)
    nodes = np.arange(2 * leaf_count - 1)
    level_sizes = 2 ** np.floor(np.log2(nodes + 1))
    positions = nodes + 1 - level_sizes
    return TreeNodes(
        is_leaf=nodes >= leaf_count - 1,
        features=np.zeros(len(nodes), np.intp),
        thresholds=(positions + 0.5) * leaf_count / level_sizes - 0.5,
        missing_right=np.zeros(len(nodes), bool),
        children=np.stack([2 * nodes + 1, 2 * nodes + 2], axis=1),
        values=np.append(np.zeros(leaf_count - 1), values)[:, None],
    )


def _append_trees(
    arrays: dict[str, np.ndarray], trees: list[TreeNodes], columns: list[int]
) -> dict[str, Any]:
    """Add `trees` to a detector's `arrays`. Each tree tests only its own one of `columns`."""
    numbered = [tree._replace(features=tree.features + index) for index, tree in enumerate(trees)]
    added = pack_trees(numbered, np.array(columns), allow_missing=False)
    for name in ("roots", "links"):
        offsets = np.where(added[name] < 0, -len(arrays["leaves"]), len(arrays["features"]))
        added[name] = (added[name] + offsets).astype(np.int32)
    return {name: np.concatenate([arrays[name], added[name]]) for name in added}
