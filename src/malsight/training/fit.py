"""One fit: from a recipe, training rows and validation rows to a model."""

from dataclasses import dataclass

from malsight.arrays import Ints
from malsight.datasets.splits import Split
from malsight.models import Predictor
from malsight.recipes import Recipe
from malsight.recipes.loading import with_settings
from malsight.training.assembly import assemble_model
from malsight.training.context import FitContext
from malsight.training.encoders import TrainedEncoder
from malsight.training.families import fit_families
from malsight.training.heads import get_trainer
from malsight.training.held_out import HeldOutPredictions
from malsight.training.row_selection import select_training_rows
from malsight.training.searching import SearchResult


@dataclass(frozen=True)
class FitResult:
    """A model, with the details of its training that reports and checks need.

    Attributes:
        split: The rows that were used, which may differ from those that were passed.
    """

    model: Predictor
    trained_encoder: TrainedEncoder
    search: SearchResult
    held_out: HeldOutPredictions
    split: Split


def fit_model(context: FitContext, recipe: Recipe, split: Split, test_rows: Ints) -> FitResult:
    """Fit a model.

    Args:
        context: The fit's context.
        recipe: The recipe.
        split: The rows to train and search on, and those for early stopping and thresholds.
        test_rows: The rows that the model will be tested on. Built-in programs that share a
            source or a group with them are not used.

    Returns:
        The model, without a projection, and the details of its training.
    """
    recipe, split = select_training_rows(context, recipe, split, test_rows)
    fitted = get_trainer(recipe).fit(context, recipe, split)
    if recipe.training.int8 and recipe.has_network:
        from malsight.training.networks.quantization import try_int8

        fitted = try_int8(fitted, split, recipe.fpr)
    recipe = with_settings(recipe, fitted.search.settings)
    complete = fit_families(context, recipe, fitted, split)
    model, held_out = assemble_model(recipe, fitted, complete, split, context.seed)
    return FitResult(model, fitted.trained_encoder, fitted.search, held_out, split)
