"""Passes features to a model as `float32` values, without quantizing them to pixels."""

from collections.abc import Mapping, Sequence
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from malsight.features import FeatureSet, FeatureValue
from malsight.images.renderer import FeatureRenderer
from malsight.recipes.renderers import FeaturesSettings
from malsight.samples import Sample


class FeatureVectorRenderer(FeatureRenderer):
    """Renders the values of some extractors as one row. A missing value is NaN."""

    dtype = np.dtype(np.float32)

    def __init__(self, settings: FeaturesSettings) -> None:
        """Load the extractors.

        Args:
            settings: The `[renderer]` table.

        Raises:
            RecipeError: An extractor is unknown, or is listed twice.
        """
        self.settings = settings
        self.feature_set = FeatureSet(settings.extractors, disarmed=settings.disarmed)
        self.supports_records = self.feature_set.supports_records

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return 1, 1, len(self.feature_set.features)

    @property
    @override
    def feature_names(self) -> Mapping[int, str]:
        return dict(enumerate(self.feature_set.names))

    @override
    def render(self, sample: Sample) -> NDArray[Any]:
        return self.feature_set.extract(sample).reshape(self.shape)

    @override
    def render_batch(self, samples: Sequence[Sample]) -> NDArray[Any]:
        return self.feature_set.extract_batch(samples).reshape(len(samples), *self.shape)

    @override
    def apply_mask(self, arrays: NDArray[Any]) -> NDArray[Any]:
        arrays[..., ~self.feature_set.visible_mask] = np.nan
        return arrays

    @override
    def list_features(self, sample: Sample) -> list[FeatureValue]:
        return list(self.feature_set.iter_values(sample))
