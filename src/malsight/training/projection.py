"""Fit the parts of a model that `similar`, `cluster` and `explain` need."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from malsight.arrays import Floats, Ints
from malsight.models import Predictor
from malsight.models.projection import Projection, compress_features
from malsight.recipes import Recipe
from malsight.recipes.encoders import PixelsSettings
from malsight.training.encoders import TrainedEncoder

_MAX_ROWS_PER_CLASS = 300
_MAX_AXES = 112
_MAX_FAMILY_AXES = 64


def add_analysis_parts(
    model: Predictor, recipe: Recipe, trained: TrainedEncoder, rows: Ints
) -> Predictor:
    """Add a projection and, without a network, the median benign image.

    Args:
        model: The model.
        recipe: Its recipe.
        trained: Its encoder.
        rows: Its training rows, of which a random subset is used.

    Returns:
        A copy of `model` with those parts.
    """
    rows = np.random.default_rng(0).permutation(rows)
    is_benign = trained.targets.corpus.labels[rows] == model.classes.benign
    benign_rows = rows[is_benign][:_MAX_ROWS_PER_CLASS]
    malware_rows = rows[~is_benign][:_MAX_ROWS_PER_CLASS]

    features = trained.encode_rows(model.bundle.encoder, np.append(malware_rows, benign_rows))
    features = features.astype(float)
    compressed = None
    if recipe.has_raw_features:
        features = _impute_means(compress_features(features))
        compressed = np.array(True)
    center, axes = _fit_axes(features, len(malware_rows))
    family_axes = _create_family_axes(int(model.classes.malicious.sum()))
    projection = Projection(center, axes, family_axes, compressed)

    median_image = None
    if isinstance(recipe.encoder, PixelsSettings):
        reference_rows = benign_rows if len(benign_rows) else malware_rows
        median_image = _compute_median_image(trained.images.read_batch(reference_rows))
    return Predictor(replace(model.bundle, projection=projection, median_image=median_image))


def _fit_axes(features: Floats, malware_count: int) -> tuple[Floats, Floats]:
    """Return the mean of the malware, which is the first rows, and the scaled principal axes."""
    center = features[:malware_count].mean(axis=0)
    deviations = features.std(axis=0)
    median_deviation = np.median(deviations[deviations > 0]) if deviations.any() else 1
    scales = 1 / (deviations + median_deviation / 2)
    # With fewer axes than half the rows, no single sample can be reconstructed from them.
    axis_count = max(min(_MAX_AXES, len(features) // 2, features.shape[1]), 1)
    _, _, axes = randomized_svd((features - center) * scales, axis_count, random_state=0)
    return center.astype(np.float32), (axes * scales).astype(np.float32)


def _create_family_axes(family_count: int) -> Floats | None:
    if family_count <= _MAX_FAMILY_AXES:
        return None
    signs = np.random.default_rng(0).choice([-1, 1], (_MAX_FAMILY_AXES, family_count))
    return signs.astype(np.float32)


def _impute_means(features: Floats) -> Floats:
    """Replace each NaN with the mean of its column, or with 0 if the column has no value."""
    is_missing = np.isnan(features)
    value_counts = np.count_nonzero(~is_missing, axis=0)
    means = np.nansum(features, axis=0) / np.maximum(value_counts, 1)
    return np.where(is_missing, means, features)


def _compute_median_image(images: NDArray[Any]) -> NDArray[Any]:
    """Return the elementwise median, which is NaN where most of the images have NaN."""
    if images.dtype == np.uint8:
        return np.asarray(np.median(images, axis=0), np.uint8)
    is_mostly_present = np.isnan(images).mean(axis=0) <= 0.5
    median = np.full(images.shape[1:], np.nan, images.dtype)
    # A value that occurs: the mean of the middle two could be half a flag or half an enumeration.
    median[is_mostly_present] = np.nanquantile(
        images[:, is_mostly_present], 0.5, axis=0, method="lower"
    )
    return median
