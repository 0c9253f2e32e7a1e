"""Feature extractors, which convert a sample to named float32 values."""

from malsight.features.extractor import Evidence, FeatureExtractor
from malsight.features.feature import Feature, Scale
from malsight.features.feature_set import FeatureSet, FeatureValue
from malsight.features.registry import EXTRACTORS, load_extractor

__all__ = [
    "EXTRACTORS",
    "Evidence",
    "Feature",
    "FeatureExtractor",
    "FeatureSet",
    "FeatureValue",
    "Scale",
    "load_extractor",
]
