"""Render a model's samples, and stop after the cheap tiles for those that its screen clears."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from malsight.arrays import Floats
from malsight.images import Renderer, create_renderer
from malsight.images.atlas import WIDTH
from malsight.images.atlas3 import Atlas3Renderer
from malsight.models.content_head import ContentDetectorHead
from malsight.models.heads import Head
from malsight.models.stages import TwoStageHead
from malsight.recipes.renderers import AtlasSettings, RendererSettings
from malsight.samples import Sample


def create_model_renderer(settings: RendererSettings, head: Head) -> Renderer:
    """Create the renderer of a model.

    Args:
        settings: Its `[renderer]` table.
        head: Its head, which may hold token weights and trusted roots.

    Returns:
        The renderer.
    """
    detector = _get_content_detector(head)
    if detector is None or not isinstance(settings, AtlasSettings) or settings.version != 3:
        return create_renderer(settings)
    return Atlas3Renderer(settings, detector.create_extractors())


class ScreenedPredictor:
    """Gives the scores of rendering every tile and running the head, with less work."""

    def __init__(self, renderer: Atlas3Renderer, head: Head, detector: ContentDetectorHead) -> None:
        assert detector.screen is not None
        self._renderer = renderer
        self._head = head
        self._detector = detector
        self._screen = detector.screen
        used_rows = set((self._screen.features // WIDTH).tolist())
        tile_names = tuple(
            name
            for name, tile in renderer.tiles.items()
            if renderer.is_tile_selected(name) and not used_rows.isdisjoint(tile.rows)
        )
        settings = structs.replace(renderer.settings, tiles=tile_names)
        self._screen_renderer = Atlas3Renderer(settings, detector.create_extractors())

    def predict_samples(
        self, samples: Sequence[Sample], threshold: float, output_count: int
    ) -> Floats:
        """Predict probabilities.

        Args:
            samples: Samples that the model supports.
            threshold: A sample that scores no more than this may get any family.
            output_count: The number of outputs.

        Returns:
            For each sample, the probability of each output.
        """
        features = self._screen_renderer.render_batch(samples).reshape(len(samples), -1)
        probabilities = np.zeros((len(samples), output_count))
        probabilities[:, :2] = self._screen.predict_probabilities(features)
        scores = probabilities[:, 1]
        rows = np.flatnonzero(~self._detector.find_cleared_rows(scores) | (scores > threshold))
        if len(rows):
            images = self._renderer.render_batch([samples[row] for row in rows.tolist()])
            features = images.reshape(len(rows), -1)
            probabilities[rows] = self._head.predict_with_threshold(features, threshold)
        return probabilities


def create_screened_predictor(renderer: Renderer, head: Head) -> ScreenedPredictor | None:
    """Create the fast path of a model.

    Args:
        renderer: The result of `create_model_renderer`.
        head: The model's head.

    Returns:
        The predictor, or None if the head has no screen.
    """
    detector = _get_content_detector(head)
    if detector is None or detector.screen is None or not isinstance(renderer, Atlas3Renderer):
        return None
    return ScreenedPredictor(renderer, head, detector)


def _get_content_detector(head: Head) -> ContentDetectorHead | None:
    detector = head.first if isinstance(head, TwoStageHead) else head
    return detector if isinstance(detector, ContentDetectorHead) else None
