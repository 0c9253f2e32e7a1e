"""Describes the effect of each named feature on a score."""

import math
from dataclasses import dataclass, replace

from malsight.analysis.explain.attribution import Attribution
from malsight.text import format_list

_MAX_NAME_COUNT = 6
_MAX_RANGE_COUNT = 64
_MIN_EFFECT = 0.005


@dataclass(frozen=True)
class FeatureEffect:
    """A named feature of a sample, and its effect on the score.

    Attributes:
        name: The feature's name, such as `imports.inject`.
        value: Its value in the sample, or None if it is missing.
        typical: Its value in the median benign image, or None if it is missing.
        effect: Its Shapley value in log-odds, relative to that image.
        text: A phrase that describes `value`.
        typical_text: `typical`, formatted for display.
        pixels: Its indices in the flattened image.
        ranges: The offset and length of each byte range that it is computed from.
    """

    name: str
    value: float | None
    typical: float | None
    effect: float
    text: str
    typical_text: str
    pixels: list[int]
    ranges: list[tuple[int, int]]


def list_feature_effects(attribution: Attribution) -> list[FeatureEffect]:
    """List the effect of every feature in the model's image.

    Args:
        attribution: The attribution of a sample's score.

    Returns:
        The features in pixel order. The list is empty if the model's pixels have no names.
    """
    renderer = attribution.model.renderer
    typical_image = attribution.model.bundle.median_image
    if typical_image is None:
        return []
    effects = []
    for item in renderer.list_features(attribution.sample):
        typical_element = float(typical_image.flat[item.index])
        typical_value = item.value
        if typical_element != attribution.image.flat[item.index]:
            typical_value = renderer.decode_element(item.feature, typical_element)
        text = item.feature.describe_value(item.value)
        if item.evidence.names:
            text += f": {format_list(item.evidence.names, _MAX_NAME_COUNT)}"
        spans = item.evidence.spans[:_MAX_RANGE_COUNT]
        effects.append(
            FeatureEffect(
                name=item.name,
                value=None if math.isnan(item.value) else item.value,
                typical=None if math.isnan(typical_value) else typical_value,
                effect=float(attribution.heat_map.flat[item.index]),
                text=text,
                typical_text=renderer.format_element(item.feature, typical_element),
                pixels=[item.index],
                ranges=[(span.start, len(span)) for span in spans],
            )
        )
    return effects


def select_strongest_features(features: list[FeatureEffect], max_count: int) -> list[FeatureEffect]:
    """Select the features with the largest absolute effects.

    Features with the same text are merged. A third of `max_count` is reserved for features whose
    sign is opposite to that of the strongest.

    Args:
        features: The features to select from.
        max_count: The maximum number of features.

    Returns:
        The selected features, strongest first.
    """
    ranked = [feature for feature in _merge_by_text(features) if abs(feature.effect) >= _MIN_EFFECT]
    ranked.sort(key=lambda feature: -abs(feature.effect))
    opposing = [feature for feature in ranked if feature.effect * ranked[0].effect < 0]
    reserved = opposing[: max_count // 3]
    remaining = [feature for feature in ranked if feature not in reserved]
    selected = [*reserved, *remaining][:max_count]
    return [feature for feature in ranked if feature in selected]


def _merge_by_text(features: list[FeatureEffect]) -> list[FeatureEffect]:
    features_by_text: dict[str, FeatureEffect] = {}
    for feature in features:
        previous = features_by_text.get(feature.text)
        if previous is None:
            features_by_text[feature.text] = feature
            continue
        features_by_text[feature.text] = replace(
            previous,
            effect=previous.effect + feature.effect,
            pixels=previous.pixels + feature.pixels,
        )
    return list(features_by_text.values())
