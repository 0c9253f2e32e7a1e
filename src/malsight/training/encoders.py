"""An encoder that is ready for a head: the identity, or a trained network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs

from malsight.arrays import Features, Floats, Ints
from malsight.datasets.cache import RenderedArrays
from malsight.datasets.corpus import Corpus
from malsight.datasets.targets import Targets
from malsight.errors import RecipeError
from malsight.images import Renderer, create_renderer
from malsight.images.atlas import RECORD_TILES
from malsight.models.classes import Classes
from malsight.models.encoders import Encoder, PixelEncoder
from malsight.models.heads import Head
from malsight.parallel import map_in_threads
from malsight.progress import track_progress
from malsight.recipes import Recipe
from malsight.recipes.renderers import AtlasSettings
from malsight.text import format_list
from malsight.training.context import FitContext
from malsight.training.epoch import EpochMetrics

_VERIFICATION_ROW_COUNT = 32


class NetworkCost(NamedTuple):
    """A network's number of parameters, and its operations for one image."""

    parameters: int = 0
    flops: int = 0


@dataclass(frozen=True, kw_only=True)
class TrainedEncoder:
    """The identity encoder, and the base class of `TrainedNetwork`.

    Attributes:
        pictures: The rendered image of each item of the corpus.
        key: A cache key, equal for any two encoders that compute the same features.
        history: The metrics of each training epoch.
    """

    renderer: Renderer
    images: RenderedArrays
    targets: Targets
    key: str
    history: list[EpochMetrics] = field(default_factory=list)

    def export(self, context: FitContext) -> Encoder:
        """Export the encoder.

        Args:
            context: The fit's context.

        Returns:
            The encoder as a model runs it.
        """
        return PixelEncoder(self.renderer.shape)

    def load_features(self, context: FitContext, encoder: Encoder, rows: Ints) -> Features:
        """Return the features that a head trains on, from a cache if they are expensive.

        Args:
            context: The fit's context.
            encoder: The result of `export`, which is what a scan runs.
            rows: Indices of items.

        Returns:
            One row of features for each item.
        """
        return encoder.encode(self.images.read_batch(rows))

    def encode_rows(self, encoder: Encoder, rows: Ints) -> Features:
        """Run an exported encoder on threads.

        Args:
            encoder: Any export of this encoder, such as a pruned or a quantized one.
            rows: Indices of items.

        Returns:
            One row of features for each item.
        """
        return np.vstack(self._map_batches(lambda features: features, encoder, rows, "Encoding"))

    def predict_items(self, encoder: Encoder, head: Head, items: Ints) -> Floats:
        """Run an exported encoder and a head on threads.

        Args:
            encoder: Any export of this encoder.
            head: A head that reads its features.
            items: Indices of items.

        Returns:
            One row of probabilities for each item.
        """
        return np.vstack(self._map_batches(head.predict_probabilities, encoder, items, "Scoring"))

    def predict_with_members(self, predict: Callable[[Ints], Floats], rows: Ints) -> Floats:
        """Predict rows as a scan does, by their highest-scoring item.

        Args:
            predict: Returns the probabilities of items.
            rows: Indices of rows.

        Returns:
            One row of probabilities for each of `rows`.
        """
        targets = self.targets
        return predict_top_items(targets.corpus, targets.classes, self._file_types, predict, rows)

    def prune(self, used_features: Ints) -> TrainedEncoder | None:
        """Remove the computation of unused features.

        Args:
            used_features: The indices of the features to compute, ascending.

        Returns:
            An encoder of only those features, or None if that would save no work.
        """
        return None

    def compute_cost(self) -> NetworkCost:
        """Count the encoder's parameters and operations.

        Returns:
            The counts, which are 0 without a network.
        """
        return NetworkCost()

    def discard_checkpoint(self) -> None:
        """Delete the file that only a resumed run would need."""

    def _map_batches(
        self,
        transform: Callable[[Features], Features],
        encoder: Encoder,
        items: Ints,
        description: str,
    ) -> list[Features]:
        """Encode `items` in batches on threads, and apply `transform` to each batch's features."""

        def process_batch(batch: Ints) -> Features:
            return transform(encoder.encode(self.images.read_batch(batch)))

        batch_count = max(math.ceil(len(items) / encoder.batch_size), 1)
        batches = np.array_split(items, batch_count)
        return list(
            track_progress(map_in_threads(process_batch, batches), description, batch_count)
        )

    @cached_property
    def _file_types(self) -> list[str]:
        return sorted(set(self.targets.corpus.types))


def fit_renderer(context: FitContext, recipe: Recipe, rows: Ints) -> Renderer:
    """Create a recipe's renderer, with the settings that depend on the data.

    Args:
        context: The fit's context.
        recipe: The recipe.
        rows: The training rows.

    Returns:
        The renderer.

    Raises:
        RecipeError: If the corpus has records, and a tile needs a file's bytes.
    """
    corpus = context.corpus
    settings = recipe.renderer
    if corpus.is_disarmed.any():
        settings = structs.replace(settings, disarmed=True)
    if isinstance(settings, AtlasSettings) and corpus.is_record.any():
        if settings.tiles is None:
            settings = structs.replace(settings, tiles=RECORD_TILES)
        unavailable_tiles = set(settings.tiles or ()) - {*RECORD_TILES, *settings.omit}
        if unavailable_tiles:
            raise RecipeError(
                f"renderer.tiles: a record cannot give {format_list(sorted(unavailable_tiles))}"
            )
    samples = corpus.read_samples(rows[corpus.has_bytes[rows]])
    return create_renderer(create_renderer(settings).fit(samples))


def predict_top_items(
    corpus: Corpus,
    classes: Classes,
    file_types: Sequence[str],
    predict: Callable[[Ints], Floats],
    rows: Ints,
) -> Floats:
    """Predict each row by its highest-scoring item: the file itself, or one of its members.

    Args:
        corpus: The corpus.
        classes: The model's outputs. Without a benign class, members are ignored.
        file_types: The types of the members to score.
        predict: Returns the probabilities of items.
        rows: Indices of rows.

    Returns:
        One row of probabilities for each of `rows`.
    """
    if not len(rows):
        return np.empty((0, len(classes.outputs)))
    items, parent_rows = corpus.select_scanned_items(rows, file_types if classes.benign else ())
    probabilities = predict(items)
    if len(items) == len(rows):
        return probabilities
    ascending_order = np.argsort(classes.compute_scores(probabilities), kind="stable")
    top_indices = np.zeros(len(corpus), np.intp)
    top_indices[parent_rows[ascending_order]] = ascending_order  # the last assignment wins
    return np.asarray(probabilities[top_indices[rows]])


def select_verification_rows(rows: Ints) -> Ints:
    """Select the rows on which an export is compared with what was trained.

    Args:
        rows: The candidates.

    Returns:
        A small, deterministic random subset.
    """
    return np.random.default_rng(0).permutation(rows)[:_VERIFICATION_ROW_COUNT]
