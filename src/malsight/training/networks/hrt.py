"""HRT-Net: a ResNet-50 branch for local features, and a transformer branch for global ones."""

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from malsight.arrays import Ints
from malsight.errors import RecipeError
from malsight.recipes.encoders import BackboneSettings, HrtSettings
from malsight.training.networks.backbones import IMAGENET_MEAN, IMAGENET_STD, build_backbone
from malsight.training.networks.encoder import EncoderModule


class PatchTransformer(nn.Module):
    """Transformer blocks over patches, each followed by a convolution over the patches' grid."""

    def __init__(self, settings: HrtSettings, grid_size: int) -> None:
        super().__init__()
        width = settings.width
        self.grid_size = grid_size
        self.patches = nn.Conv2d(3, width, settings.patch, settings.patch)
        self.positions = nn.Parameter(0.02 * torch.randn(grid_size * grid_size, width))
        self.blocks = nn.ModuleList(
            Block(width, settings.heads, 2.0) for _ in range(settings.depth)
        )
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=1) for _ in self.blocks
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        """Return the flattened tokens of each image."""
        tokens = self.patches(images).flatten(2).mT + self.positions
        for block, convolution in zip(self.blocks, self.convolutions, strict=True):
            tokens = block(tokens)
            planes = tokens.mT.unflatten(2, (self.grid_size, self.grid_size))
            tokens = tokens + convolution(planes).flatten(2).mT
        features: Tensor = self.norm(tokens).flatten(1)
        return features


class ParallelBranches(nn.Module):
    """ParallelBranches that each end in a dense layer, with their outputs concatenated."""

    def __init__(self, branches: list[tuple[nn.Module, nn.Linear]]) -> None:
        super().__init__()
        self.output_layers = [layer for _, layer in branches]
        self.branches = nn.ModuleList(nn.Sequential(*branch) for branch in branches)

    def forward(self, images: Tensor) -> Tensor:
        """Concatenate the branches' outputs."""
        return torch.cat([branch(images) for branch in self.branches], dim=1)

    def select_features(self, feature_indices: Ints) -> ParallelBranches:
        """Remove the computation of all other features.

        Args:
            feature_indices: The features to keep, ascending.

        Returns:
            The branches that compute any of them, with narrower output layers.
        """
        branches = []
        offset = 0
        for branch, layer in zip(self.branches, self.output_layers, strict=True):
            indices = feature_indices - offset
            indices = indices[(indices >= 0) & (indices < layer.out_features)]
            offset += layer.out_features
            if len(indices):
                state = {name: tensor[indices] for name, tensor in layer.state_dict().items()}
                pruned_layer = nn.Linear(layer.in_features, len(indices))
                pruned_layer.load_state_dict(state)
                branches.append((branch.get_submodule("0"), pruned_layer))
        return ParallelBranches(branches)


def build_hrt(settings: HrtSettings, shape: tuple[int, ...]) -> EncoderModule:
    """Build an `hrt` encoder: ResNet-50 beside a patch transformer, or either alone.

    Args:
        settings: The `[encoder]` table.
        shape: The shape of one image.

    Returns:
        The encoder.

    Raises:
        RecipeError: If the images are volumes, or smaller than one patch.
    """
    grid_size = shape[-1] // settings.patch
    if len(shape) != 3 or not grid_size:
        raise RecipeError("the hrt encoder takes 2-D images, no smaller than encoder.patch")
    branches: list[tuple[nn.Module, nn.Linear]] = []
    if settings.branches != "transformer":
        resnet = BackboneSettings("timm:resnet50.a1_in1k", settings.pretrained, settings.weights)
        body = build_backbone(resnet, shape).body
        branches.append((body, nn.Linear(2048, settings.features)))
    if settings.branches != "resnet":
        output_layer = nn.Linear(grid_size * grid_size * settings.width, settings.features)
        branches.append((PatchTransformer(settings, grid_size), output_layer))
    return EncoderModule(ParallelBranches(branches), IMAGENET_MEAN, IMAGENET_STD)
