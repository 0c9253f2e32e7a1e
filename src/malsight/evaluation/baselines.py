"""Cheap methods that a recipe must outperform to justify its cost."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from malsight.arrays import Floats, Ints
from malsight.datasets.cache import FEATURE_NAMESPACE, build_item_cache
from malsight.datasets.corpus import Corpus
from malsight.datasets.distances import find_nearest_fingerprints
from malsight.datasets.fingerprints import compute_fingerprint
from malsight.datasets.sample_batch import load_feature_set
from malsight.datasets.targets import build_targets
from malsight.evaluation.experiment import Experiment
from malsight.evaluation.predictions import FoldResult, Scorer
from malsight.evaluation.protocol import Fold
from malsight.images import render_thumbnail
from malsight.images.preprocessing import disarm_sample
from malsight.models.classes import Classes, HeadOutput
from malsight.models.thresholds import compute_threshold
from malsight.parsers.entropy import compute_histogram
from malsight.samples import Sample

_TREE_COUNT = 300
_THUMBNAIL_SIZE = 32
_HALF_CONFIDENCE_DISTANCE = 100


class Baseline(Protocol):
    """A method without settings."""

    def supports_types(self, file_types: set[str]) -> bool:
        """Return whether the method applies to any of `file_types`."""

    def fit(self, experiment: Experiment, fold: Fold) -> Scorer:
        """Return the method trained on `fold` of `experiment`, without a threshold."""


@dataclass(frozen=True)
class _ForestBaseline:
    """A random forest on a fixed feature vector.

    Attributes:
        store_key: Identifies the features in stores, so it must never change.
        extract_features: Returns the vector of a sample.
        min_leaf_size: The forest's `min_samples_leaf`.
        file_types: The types that the features describe; all if empty.
    """

    store_key: str
    extract_features: Callable[[Sample], Floats]
    min_leaf_size: int = 1
    file_types: tuple[str, ...] = ()

    def supports_types(self, file_types: set[str]) -> bool:
        return not self.file_types or not file_types.isdisjoint(self.file_types)

    def fit(self, experiment: Experiment, fold: Fold) -> Scorer:
        corpus = experiment.corpus
        is_disarmed = bool(corpus.is_disarmed.any())

        def extract_features(sample: Sample) -> Floats:
            return self.extract_features(disarm_sample(sample) if is_disarmed else sample)

        cache = build_item_cache(
            experiment.workspace,
            corpus,
            extract_features,
            shape=extract_features(corpus.read_sample(0)).shape,
            dtype=np.float32,
            namespace=FEATURE_NAMESPACE,
            key=f"disarmed {self.store_key}" if is_disarmed else self.store_key,
        )
        items, rows = corpus.select_training_items(fold.split.train)
        forest = RandomForestClassifier(
            _TREE_COUNT, min_samples_leaf=self.min_leaf_size, n_jobs=-1, random_state=fold.seed
        )
        forest.fit(cache.read_batch(items), corpus.labels[rows])
        forest.set_params(n_jobs=1)  # latency is measured on one thread

        def predict_items(items: Ints) -> Floats:
            return np.asarray(forest.predict_proba(cache.read_batch(items)))

        return Scorer(
            classes=Classes(tuple(map(HeadOutput, forest.classes_)), corpus.benign),
            types=corpus.find_learnable_types(fold.split.train),
            extract_features=extract_features,
            predict_batch=forest.predict_proba,
            get_cached_predictor=lambda corpus: predict_items,
        )


class _NearestNeighborBaseline:
    """Predicts the nearest training sample's class, with a confidence that falls with distance."""

    def supports_types(self, file_types: set[str]) -> bool:
        return True

    def fit(self, experiment: Experiment, fold: Fold) -> Scorer:
        corpus = experiment.corpus
        rows = fold.split.train
        targets = build_targets(corpus, rows)
        classes = targets.classes
        row_outputs = targets.get_output_indices(rows)
        references = corpus.fingerprints[rows].tolist()
        labels = [output.label for output in classes.outputs]
        uniform_prior = np.array(
            [1 / labels.count(label) / len(classes.labels) for label in labels]
        )

        def predict_batch(fingerprints: list[str]) -> Floats:
            nearest = find_nearest_fingerprints(fingerprints, references)
            confidences = 1 / (1 + nearest.distances[:, None] / _HALF_CONFIDENCE_DISTANCE)
            one_hot = np.eye(len(labels))[row_outputs[nearest.indices]]
            return np.asarray(confidences * one_hot + (1 - confidences) * uniform_prior)

        return Scorer(
            classes, corpus.find_learnable_types(rows), compute_fingerprint, predict_batch
        )


def _extract_size(sample: Sample) -> Floats:
    return np.array([len(sample.unpadded)], float)


def _extract_byte_histogram(sample: Sample) -> Floats:
    data = sample.unpadded if sample.image is None else memoryview(sample.image.tobytes())
    return compute_histogram(data) / max(len(data), 1)


def _extract_thumbnail(sample: Sample) -> Floats:
    return render_thumbnail(sample, _THUMBNAIL_SIZE).ravel().astype(float)


def _run_extractor(identifier: str, sample: Sample) -> Floats:
    """Return the values of a registered extractor, with 0 for a missing value."""
    return np.nan_to_num(load_feature_set((identifier,)).extract(sample))


BASELINES: dict[str, Baseline] = {
    "file size alone": _ForestBaseline("file_size", _extract_size, min_leaf_size=10),
    "TLSH nearest neighbour": _NearestNeighborBaseline(),
    "byte histogram, forest": _ForestBaseline("byte_histogram", _extract_byte_histogram),
    "32x32 byteplot, forest": _ForestBaseline("small_byteplot", _extract_thumbnail),
    "PE header fields, forest": _ForestBaseline(
        "header_fields", partial(_run_extractor, "header_fields:1"), file_types=("pe",)
    ),
    "document structure, forest": _ForestBaseline(
        "document_structure",
        partial(_run_extractor, "document_structure:1"),
        file_types=("pdf", "ole2", "ooxml"),
    ),
}


def select_baselines(corpus: Corpus) -> list[str]:
    """Return the names of the baselines for `corpus`'s file types; none if a sample lacks bytes."""
    is_user_sample = corpus.parts != "extra"
    if not corpus.has_bytes[is_user_sample].all():
        return []
    file_types = set(corpus.types[is_user_sample])
    return [name for name, baseline in BASELINES.items() if baseline.supports_types(file_types)]


def run_baseline(name: str, experiment: Experiment, fpr: float, fold: Fold) -> FoldResult:
    """Train and test a baseline, with a threshold from the validation rows as for a recipe.

    Args:
        name: A key of `BASELINES`.
        experiment: The corpus and the workspace.
        fpr: The false positive rate to set the threshold for.
        fold: The fold.

    Returns:
        The fold's result.
    """
    corpus = experiment.corpus
    start_time = time.perf_counter()
    scorer = BASELINES[name].fit(experiment, fold)
    benign_rows_by_digest = {
        corpus.digests[row]: int(row)
        for row in fold.split.validation
        if corpus.labels[row] == corpus.benign
    }
    if benign_rows_by_digest:
        probabilities = scorer.predict_rows(corpus, np.array(list(benign_rows_by_digest.values())))
        scores = np.sort(scorer.classes.compute_scores(probabilities))
        scorer = replace(scorer, threshold=compute_threshold(scores, fpr))
    costs = {"training_seconds": time.perf_counter() - start_time}
    return experiment.evaluate_scorer(scorer, fold, costs)
