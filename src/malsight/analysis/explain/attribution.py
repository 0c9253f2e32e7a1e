"""Attributes a model's score to pixels, and then to byte ranges."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from malsight.analysis.explain.shapley import compute_shapley_values
from malsight.arrays import Floats, Mask, Pixels
from malsight.images.renderer import PixelGroup
from malsight.models import Predictor
from malsight.parallel import map_in_threads
from malsight.parsers.annotations import list_structural_offsets
from malsight.samples import Sample

# Each candidate range costs one inference, which is far slower for a network than for trees.
_MAX_SHAPLEY_CANDIDATES = 250
_MAX_OCCLUSION_CANDIDATES = 16
_MAX_SHAPLEY_RANGE_LENGTH = 1024
# With features of the whole file, each candidate also reads every byte again.
_MAX_REREAD_BYTES = 128 << 20


@dataclass(frozen=True)
class Attribution:
    """The pixels and byte ranges that one sample's score is attributed to."""

    model: Predictor
    sample: Sample

    @cached_property
    def image(self) -> Pixels:
        """The model's input."""
        return self.model.renderer.render(self.sample)

    @cached_property
    def is_exact(self) -> bool:
        """Whether the model is a sum of trees over pixels, which has exact Shapley values."""
        bundle = self.model.bundle
        return (
            bundle.median_image is not None
            and bundle.head.to_tree_sum(self._target_mask) is not None
        )

    @cached_property
    def heat_map(self) -> Floats:
        """The contribution of each pixel of `image` to the log-odds."""
        if self.is_exact:
            return self._compute_shapley_values().reshape(self.image.shape)
        heat_map = np.zeros(self.image.size)
        effects = map_in_threads(self._measure_occlusion_effect, self._segments)
        for segment, effect in zip(self._segments, effects, strict=True):
            pixel_count = len(heat_map[segment.pixels])
            heat_map[segment.pixels] = effect / pixel_count
        return heat_map.reshape(self.image.shape)

    def rank_ranges(self, max_count: int) -> list[tuple[range, float]]:
        """Find the byte ranges that raise the score most.

        Args:
            max_count: The maximum number of ranges.

        Returns:
            Disjoint ranges, each with the log-odds lost by zeroing it alone, in descending order.
        """
        candidates = self._select_candidate_ranges()
        buffer = bytearray(self.sample.data)
        effects = {span: self._measure_zeroing_effect(buffer, span) for span in candidates}
        selected: list[range] = []
        for span in sorted(candidates, key=lambda span: (-effects[span], len(span))):
            overlaps = any(
                other.start < span.stop and span.start < other.stop for other in selected
            )
            if effects[span] > 0 and not overlaps:
                selected.append(span)
        return [(span, effects[span]) for span in selected[:max_count]]

    @cached_property
    def _segments(self) -> list[PixelGroup]:
        """Groups of pixels, each with the byte ranges that it is rendered from."""
        return self.model.renderer.get_pixel_groups(self.sample)

    @cached_property
    def _target_mask(self) -> Mask:
        """The outputs to explain: every malicious class, or else the most probable family."""
        if self.model.classes.benign is not None:
            return self.model.classes.malicious
        probabilities = self.model.predict_probabilities(self.image[None])[0]
        return np.asarray(np.arange(len(probabilities)) == probabilities.argmax())

    @cached_property
    def _original_log_odds(self) -> float:
        return self._compute_log_odds(self.image)

    @cached_property
    def _preserved_offsets(self) -> list[int]:
        """The bytes that are never zeroed, so that the sample keeps its length and layout."""
        last_offset = len(self.sample.unpadded) - 1
        return [last_offset, *list_structural_offsets(self.sample.metadata)]

    def _compute_log_odds(self, image: Pixels) -> float:
        """Return the target's log-odds, which do not saturate as a probability near 1 does."""
        probabilities = self.model.predict_probabilities(image[None], threshold=1)[0]
        epsilon = self.model.bundle.head.resolution
        target_probability = probabilities[self._target_mask].sum() + epsilon
        other_probability = probabilities[~self._target_mask].sum() + epsilon
        return float(np.log(target_probability / other_probability))

    def _compute_shapley_values(self) -> Floats:
        bundle = self.model.bundle
        assert bundle.median_image is not None
        features, reference = bundle.encoder.encode(np.stack([self.image, bundle.median_image]))
        additive_head = bundle.head.select_stage(features).to_tree_sum(self._target_mask)
        assert additive_head is not None
        return compute_shapley_values(*additive_head, features, reference)

    def _measure_occlusion_effect(self, segment: PixelGroup) -> float:
        """Return the log-odds lost by setting the pixels of `segment` to zero."""
        if not self.image.ravel()[segment.pixels].any():
            return 0.0
        occluded_image = self.image.copy()
        occluded_image.ravel()[segment.pixels] = 0
        return self._original_log_odds - self._compute_log_odds(occluded_image)

    def _select_candidate_ranges(self) -> list[range]:
        """Return the ranges whose pixels have the highest positive contributions."""
        # Hundreds of features may share the whole file as their range, which is split only once.
        contributions: dict[tuple[range, ...], float] = defaultdict(float)
        for segment in self._segments:
            contribution = self.heat_map.ravel()[segment.pixels].clip(0).sum()
            contributions[tuple(segment.spans)] += contribution
        estimates: dict[range, float] = defaultdict(float)
        for spans, contribution in contributions.items():
            chunks = [chunk for span in spans for chunk in self._split_range(span)]
            for chunk in chunks:
                estimates[chunk] += contribution / len(chunks)
        candidates = [span for span, estimate in estimates.items() if estimate > 0]
        candidates.sort(key=lambda span: -estimates[span])
        max_count = _MAX_SHAPLEY_CANDIDATES if self.is_exact else _MAX_OCCLUSION_CANDIDATES
        file_size = max(len(self.sample.unpadded), 1)
        if any(len(span) >= file_size for spans in contributions for span in spans):
            affordable_count = max(_MAX_REREAD_BYTES // file_size, _MAX_OCCLUSION_CANDIDATES)
            max_count = min(max_count, affordable_count)
        return candidates[:max_count]

    def _split_range(self, span: range) -> list[range]:
        step = _MAX_SHAPLEY_RANGE_LENGTH if self.is_exact else len(span)
        return [span[start : start + step] for start in range(0, len(span), step)]

    def _measure_zeroing_effect(self, buffer: bytearray, span: range) -> float:
        """Return the log-odds lost by zeroing `span` in `buffer`, which is then restored."""
        original = self.sample.data
        buffer[span.start : span.stop] = bytes(len(span))
        for offset in self._preserved_offsets:
            buffer[offset : offset + 1] = original[offset : offset + 1]
        image = self.model.renderer.render(self.sample.create_variant(buffer))
        buffer[span.start : span.stop] = original[span.start : span.stop]
        return self._original_log_odds - self._compute_log_odds(image)
