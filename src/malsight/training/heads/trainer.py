"""The interface of every head's trainer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from malsight.arrays import Floats, Ints
from malsight.datasets.splits import Split
from malsight.errors import ModelError
from malsight.models.encoders import Encoder
from malsight.models.heads import Head
from malsight.recipes import Recipe
from malsight.training.context import FitContext
from malsight.training.encoders import NetworkCost, TrainedEncoder
from malsight.training.searching import SearchResult

_EXPORT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class FittedHead:
    """A head, and the exported encoder whose features it reads.

    Attributes:
        out_of_fold: For training rows, the probabilities from a head that was fitted without them.
    """

    trained_encoder: TrainedEncoder
    encoder: Encoder
    head: Head
    cost: NetworkCost
    search: SearchResult
    out_of_fold: dict[int, Floats] = field(default_factory=dict)
    is_int8: bool = False

    def predict_rows(self, rows: Ints) -> Floats:
        """Predict rows as a scan does, by their highest-scoring item.

        Args:
            rows: Indices of rows.

        Returns:
            One row of probabilities for each.
        """
        return self.trained_encoder.predict_with_members(self.predict_items, rows)

    def predict_items(self, items: Ints) -> Floats:
        """Predict items, without their members.

        Args:
            items: Indices of items.

        Returns:
            One row of probabilities for each.
        """
        return self.trained_encoder.predict_items(self.encoder, self.head, items)


class Trainer(ABC):
    """Fits one kind of head, with its encoder and any search that the recipe asks for.

    Attributes:
        shares_encoder: Whether recipes that differ only in `[head]` can use one trained encoder.
    """

    shares_encoder: ClassVar[bool]

    @abstractmethod
    def fit(self, context: FitContext, recipe: Recipe, split: Split) -> FittedHead:
        """Fit the encoder and the head.

        Args:
            context: The fit's context.
            recipe: The recipe.
            split: The rows to train and search on, and those that only early stopping may use.

        Returns:
            Both, exported.

        Raises:
            ModelError: If the export predicts differently from what was trained.
        """

    @abstractmethod
    def search(self, context: FitContext, recipe: Recipe, rows: Ints) -> SearchResult:
        """Run the recipe's search, as `tune` does.

        Args:
            context: The fit's context.
            recipe: The recipe.
            rows: The rows that the search may use.

        Returns:
            The best candidate, and the history.
        """

    def require_storable(self, recipe: Recipe) -> None:  # noqa: B027
        """Check that a model file can hold the head.

        Args:
            recipe: The recipe.

        Raises:
            RecipeError: If it cannot.
        """


def verify_export(expected: Floats, actual: Floats) -> None:
    """Compare an export's probabilities with those of what was trained.

    Args:
        expected: The probabilities before the export.
        actual: Those after it.

    Raises:
        ModelError: If any sum of a row's probabilities, such as its score, differs by over 1e-4.
    """
    max_difference = float(np.abs(expected - actual).sum(axis=1).max()) / 2
    if not max_difference <= _EXPORT_TOLERANCE:  # also true for NaN
        raise ModelError(
            f"the exported model's scores differ from the trained ones by {max_difference:.2g}, "
            f"more than {_EXPORT_TOLERANCE:g}; it was not saved"
        )
