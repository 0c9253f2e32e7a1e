"""Train a recipe's encoder. torch is imported only if it has a network."""

from malsight.datasets.cache import render_corpus
from malsight.datasets.splits import Split
from malsight.datasets.targets import Targets
from malsight.datasets.workspace import compute_cache_key
from malsight.recipes import Recipe
from malsight.training.context import FitContext
from malsight.training.encoders import TrainedEncoder, fit_renderer


def train_encoder(
    context: FitContext, recipe: Recipe, split: Split, targets: Targets
) -> TrainedEncoder:
    """Fit the renderer and any network.

    Args:
        context: The fit's context.
        recipe: The recipe.
        split: The rows to train on, and those for early stopping.
        targets: What a network learns to predict.

    Returns:
        The encoder.
    """
    renderer = fit_renderer(context, recipe, split.train)
    if recipe.has_network:
        from malsight.training.networks.trained import train_network

        return train_network(context, recipe, renderer, split, targets)
    images = render_corpus(context.workspace, context.corpus, renderer)
    key = compute_cache_key(context.corpus.key, renderer.settings)
    return TrainedEncoder(renderer=renderer, images=images, targets=targets, key=key)
