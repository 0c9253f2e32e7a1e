"""The wrappers around every network: input normalization, and a dense layer for training."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class EncoderModule(nn.Module):
    """A body with its normalization, so that the exported graph takes plain `uint8` images."""

    mean: Tensor
    scale: Tensor

    def __init__(
        self, body: nn.Module, mean: Sequence[float] = (0.0,), std: Sequence[float] = (1.0,)
    ) -> None:
        """Wrap `body`. With three values in `mean`, a gray image is broadcast to three channels."""
        super().__init__()
        self.body = body
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("scale", 1 / (255 * torch.tensor(std)), persistent=False)

    # The exported graph's symbols, and so a model's checksum, derive from this parameter's name.
    def forward(self, pictures: Tensor) -> Tensor:
        """Return one row of features for each `uint8` image."""
        shape = (-1,) + (1,) * (pictures.dim() - 2)
        inputs = (pictures.float() - self.mean.view(shape)) * self.scale.view(shape)
        features: Tensor = self.body(inputs)
        return features.flatten(1)


class Network(nn.Module):
    """An encoder, and the dense layer that it is trained through."""

    def __init__(
        self,
        encoder: EncoderModule,
        feature_count: int,
        output_count: int,
        dropout: float,
        frozen: bool,
    ) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_(False) if frozen else encoder
        self.dropout = nn.Dropout(dropout)
        self.dense = nn.Linear(feature_count, output_count)
        self.frozen = frozen

    def train(self, mode: bool = True) -> Network:
        """Set the training mode, but keep a frozen encoder in evaluation mode."""
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def forward(self, images: Tensor) -> Tensor:
        """Return one row of logits for each `uint8` image."""
        logits: Tensor = self.dense(self.dropout(self.encoder(images)))
        return logits
