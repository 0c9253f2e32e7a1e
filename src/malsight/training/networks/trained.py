"""Train a recipe's PyTorch network, and export its encoder."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from malsight.arrays import Features, Ints
from malsight.datasets.cache import ArrayCache, render_corpus
from malsight.datasets.splits import Split
from malsight.datasets.targets import Targets
from malsight.datasets.workspace import compute_cache_key, compute_encoder_key
from malsight.errors import CandidateError, ModelError
from malsight.images import Renderer
from malsight.io.files import write_file
from malsight.models.encoders import Encoder, OnnxEncoder
from malsight.parallel import Workers
from malsight.recipes import Recipe
from malsight.training.context import FitContext
from malsight.training.encoders import NetworkCost, TrainedEncoder, select_verification_rows
from malsight.training.networks.backbones import IMAGENET_MEAN, IMAGENET_STD
from malsight.training.networks.build import (
    build_network,
    compute_network_cost,
    count_parameters,
    require_training_memory,
)
from malsight.training.networks.device import require_memory
from malsight.training.networks.encoder import EncoderModule, Network
from malsight.training.networks.export import export_graph
from malsight.training.networks.hrt import ParallelBranches
from malsight.training.networks.loop import CHECKPOINT_FORMAT, TrainingLoop

# A weight, its best value and two moments, in both the old and the new file.
_CHECKPOINT_BYTES_PER_WEIGHT = 32
_RELATIVE_EXPORT_TOLERANCE = 1e-4
_INFERENCE_BATCH_SIZE = 4


@dataclass(frozen=True, kw_only=True)
class TrainedNetwork(TrainedEncoder):
    """A PyTorch encoder, with the dense layer that it was trained through."""

    network: Network
    checkpoint_path: Path

    def export(self, context: FitContext) -> OnnxEncoder:
        """Export to ONNX and verify. Folds and heads that share an encoder export it once."""
        path = context.workspace.get_path("graph", self.key)
        if not path.exists():
            write_file(path, export_graph(self.network.encoder, self.renderer.shape).onnx)
        encoder = OnnxEncoder(path.read_bytes())
        rows = select_verification_rows(np.arange(len(context.corpus)))
        expected = self.run_module(self.network.encoder, rows).numpy()
        max_difference = np.abs(encoder.encode(self.images.read_batch(rows)) - expected).max()
        if not max_difference <= _RELATIVE_EXPORT_TOLERANCE * np.abs(expected).max():
            raise ModelError(
                "the exported encoder's features differ from the trained ones by "
                f"{max_difference:.2g}"
            )
        return encoder

    def load_features(self, context: FitContext, encoder: Encoder, rows: Ints) -> Features:
        """Encode every item once into a cache on disk, and read `rows` from it."""
        size = np.dtype(np.float32).itemsize * encoder.width * len(rows)
        require_memory(2 * size, torch.device("cpu"), "the features", "lower renderer.size")
        local_workspace = replace(context.workspace, workers=Workers())  # the images are local

        def encode_item(item: int) -> Features:
            return np.asarray(encoder.encode(self.images.read_batch([item]))[0])

        cache = ArrayCache(
            local_workspace.get_path("features", self.key), (encoder.width,), np.float32
        )
        cache.fill(encode_item, context.corpus.item_count, local_workspace, "features")
        return cache.read_batch(rows)

    def prune(self, used_features: Ints) -> TrainedNetwork | None:
        """Prune an `hrt` encoder's branches. Other networks cannot be pruned."""
        body = self.network.encoder.body
        if not isinstance(body, ParallelBranches):
            return None
        encoder = EncoderModule(body.select_features(used_features), IMAGENET_MEAN, IMAGENET_STD)
        network = Network(encoder, len(used_features), output_count=1, dropout=0.0, frozen=True)
        return replace(self, network=network.eval(), key=compute_cache_key(self.key, used_features))

    def compute_cost(self) -> NetworkCost:
        """Count the encoder without the dense layer."""
        return compute_network_cost(self.network.encoder, self.renderer.shape)

    def discard_checkpoint(self) -> None:
        """Delete the checkpoint, if there is one."""
        self.checkpoint_path.unlink(missing_ok=True)

    @torch.no_grad()
    def run_module(self, module: torch.nn.Module, rows: Ints) -> torch.Tensor:
        """Run PyTorch on some images.

        Args:
            module: The network, or its encoder.
            rows: Indices of items.

        Returns:
            One row of outputs for each item.
        """
        batches = torch.from_numpy(self.images.read_batch(rows)).split(_INFERENCE_BATCH_SIZE)
        return torch.cat([module(batch) for batch in batches])


def train_network(
    context: FitContext, recipe: Recipe, renderer: Renderer, split: Split, targets: Targets
) -> TrainedNetwork:
    """Build a recipe's network, and train it unless it is a frozen encoder for another head.

    Args:
        context: The fit's context.
        recipe: The recipe.
        renderer: Its fitted renderer.
        split: The rows to train on, and those for early stopping.
        targets: What the network learns to predict.

    Returns:
        The network, in evaluation mode.

    Raises:
        CandidateError: If it does not fit in memory, or training diverges.
    """
    workspace = context.workspace
    device = torch.device(context.device)
    batch_size = min(recipe.training.batch_size, len(split.train))
    require_training_memory(recipe, renderer.shape, batch_size, device)
    network = build_network(recipe, renderer.shape, len(targets.classes.outputs), context.seed)
    needs_training = recipe.head.trains_with_encoder or not recipe.frozen
    key_parts: list[object] = [
        context.corpus.key,
        renderer.settings,
        compute_encoder_key(recipe),
        context.seed,
    ]
    if needs_training:
        checkpoint_size = count_parameters(network) * _CHECKPOINT_BYTES_PER_WEIGHT
        workspace.require_disk_space(checkpoint_size, "the checkpoints")
        key_parts.extend([recipe.training, split])
    if recipe.head.trains_with_encoder:
        key_parts.append(recipe.head)
    key = compute_cache_key(*key_parts)
    checkpoint_path = workspace.get_path("checkpoint", key, CHECKPOINT_FORMAT)
    images = render_corpus(workspace, context.corpus, renderer)

    history = []
    if needs_training:
        loop = TrainingLoop(network, images, targets, split, recipe.training, device, context.seed)
        try:
            history = loop.run(checkpoint_path)
        except torch.OutOfMemoryError as error:  # in a search, only this candidate fails
            raise CandidateError(
                f"{device} ran out of memory; lower training.batch_size"
            ) from error
    return TrainedNetwork(
        renderer=renderer,
        images=images,
        targets=targets,
        key=key,
        history=history,
        network=network.eval(),
        checkpoint_path=checkpoint_path,
    )
