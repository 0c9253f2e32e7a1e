"""The detector of atlas version 3: a first stage, and the parameters of two tiles."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from malsight.arrays import Features, Floats, Mask
from malsight.features import FeatureExtractor
from malsight.features.pe.content import TokenWeights, create_content_extractors
from malsight.models.heads import Head
from malsight.models.stages import DetectorHead


@dataclass(frozen=True, eq=False, kw_only=True)
class ContentDetectorHead(DetectorHead):
    """A detector behind a screen: a few trees on cheap features, which clear ordinary programs.

    A cleared program's score is the screen's. The `screen_` arrays are those of a `DetectorHead`,
    and are all None if there is no screen.

    Attributes:
        token_hashes: The hashes of the tokens that have a weight, ascending.
        token_weights: The log-odds that each adds.
        trusted_roots: The output of `TrustStore.encode`, or no bytes if signatures are ignored.
        screen_cutoff: The screen's score below which it clears a program, as a scalar.
    """

    kind: ClassVar[str] = "content"
    token_hashes: NDArray[np.uint32]
    token_weights: NDArray[np.float32]
    trusted_roots: NDArray[np.uint8]
    screen_roots: NDArray[np.int32] | None = None
    screen_features: NDArray[np.int32] | None = None
    screen_thresholds: NDArray[np.float32] | None = None
    screen_links: NDArray[np.int32] | None = None
    screen_leaves: NDArray[np.float32] | None = None
    screen_cutoff: Floats | None = None

    @cached_property
    def screen(self) -> DetectorHead | None:
        """The first stage, if there is one."""
        if self.screen_cutoff is None:
            return None
        names = ("roots", "features", "thresholds", "links", "leaves")
        return DetectorHead(**{name: getattr(self, f"screen_{name}") for name in names})

    def validate(self, feature_count: int, output_count: int) -> None:
        """Check both stages, the token weights and the roots' type."""
        super().validate(feature_count, output_count)
        if self.screen is not None:
            self.screen.validate(feature_count, output_count)
            if np.shape(self._cutoff) != () or not 0 <= self._cutoff <= 1:
                raise ValueError("screen_cutoff is not a number from 0 to 1")
        hashes = self.token_hashes
        if hashes.dtype != np.uint32 or hashes.ndim != 1 or (hashes[1:] <= hashes[:-1]).any():
            raise ValueError("token_hashes is not an ascending list of 32-bit integers")
        is_valid_weight = np.isfinite(self.token_weights) & (self.token_weights >= 0)
        if self.token_weights.shape != hashes.shape or not is_valid_weight.all():
            raise ValueError("token_weights does not have one weight of 0 or more for each hash")
        if self.trusted_roots.dtype != np.uint8:
            raise ValueError("trusted_roots is not an array of bytes")

    def predict_probabilities(self, features: Features) -> Floats:
        """Run the screen, and then the detector on the rows that it does not clear."""
        if self.screen is None:
            return self._detector.predict_probabilities(features)
        probabilities = self.screen.predict_probabilities(features)
        rows = np.flatnonzero(~self.find_cleared_rows(probabilities[:, 1]))
        if len(rows):
            probabilities[rows] = self._detector.predict_probabilities(features[rows])
        return probabilities

    def find_cleared_rows(self, screen_scores: Floats) -> Mask:
        """Return whether each of `screen_scores` is below the cut-off."""
        return np.asarray(screen_scores < self._cutoff)

    def select_stage(self, feature_row: Features) -> Head:
        """Return the screen if it clears the sample, and otherwise the detector without it."""
        if self.screen is None:
            return self
        scores = self.screen.predict_probabilities(feature_row[None])[:, 1]
        return self.screen if self.find_cleared_rows(scores)[0] else self._detector

    def create_extractors(self) -> list[FeatureExtractor]:
        """Return the extractors of the tiles `signature` and `tokens`."""
        token_weights = TokenWeights(self.token_hashes, self.token_weights)
        return create_content_extractors(token_weights, self.trusted_roots.tobytes())

    @cached_property
    def _detector(self) -> DetectorHead:
        return DetectorHead(self.roots, self.features, self.thresholds, self.links, self.leaves)

    @property
    def _cutoff(self) -> Floats:
        assert self.screen_cutoff is not None
        return self.screen_cutoff
