"""The FBAM paper's networks: a backbone from scratch, an attention inside it, and a dense head."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import timm
import torch
from timm.layers.cbam import CbamModule
from timm.layers.squeeze_excite import SEModule
from torch import nn

from malsight.errors import RecipeError
from malsight.recipes.encoders import GatedSettings
from malsight.training.networks import attention
from malsight.training.networks.encoder import EncoderModule

type Layers = list[nn.Module]
_HEAD_WIDTHS = (512, 256, 128)


def _build_convolution(
    in_channels: int, out_channels: int, kernel_size: int, **options: Any
) -> Layers:
    return [nn.Conv2d(in_channels, out_channels, kernel_size, **options), nn.ReLU()]


def _build_lenet5() -> tuple[Layers, Layers]:
    stem = [*_build_convolution(3, 6, 5), nn.AvgPool2d(2)]
    trunk = [*_build_convolution(6, 16, 5), nn.AvgPool2d(2)]
    return stem, trunk


def _build_alexnet() -> tuple[Layers, Layers]:
    """Build AlexNet with its original widths, which torchvision's lacks."""
    trunk = [*_build_convolution(96, 256, 5, padding=2), nn.MaxPool2d(3, 2)]
    for in_channels, out_channels in pairwise((256, 384, 384, 256)):
        trunk += _build_convolution(in_channels, out_channels, 3, padding=1)
    trunk.append(nn.MaxPool2d(3, 2))
    stem = [*_build_convolution(3, 96, 11, stride=4), nn.MaxPool2d(3, 2)]
    return stem, trunk


def _build_vgg(name: str) -> tuple[Layers, Layers]:
    layers = list(timm.create_model(name, mlp_ratio=1 / 4096).get_submodule("features").children())
    return layers[:5], layers[5:]


def _build_mobile_network(name: str) -> tuple[Layers, Layers]:
    network: Any = timm.create_model(name)
    first_block, *other_blocks = network.blocks
    stem = [network.conv_stem, network.bn1, first_block]
    trunk = [*other_blocks, network.conv_head, network.bn2]
    return stem, trunk


def _build_inception() -> tuple[Layers, Layers]:
    layers = timm.create_model("inception_v3").named_children()
    return [layer for name, layer in layers if name.startswith(("Conv", "Pool", "Mixed"))], []


# Each returns the stem, which precedes the attention, and the trunk, which follows it.
_BACKBONE_BUILDERS: dict[str, Callable[[], tuple[Layers, Layers]]] = {
    "lenet5": _build_lenet5,
    "alexnet": _build_alexnet,
    "vgg16": partial(_build_vgg, "vgg16"),
    "vgg19": partial(_build_vgg, "vgg19"),
    "mobilenetv1": partial(_build_mobile_network, "mobilenetv1_100"),
    "efficientnet-b0": partial(_build_mobile_network, "efficientnet_b0"),
    "inception-v3": _build_inception,
}


def _build_attention(settings: GatedSettings, channels: int) -> nn.Module:
    match settings.attention:
        case "fbam":
            spatial = settings.gates != "channel"
            channel = settings.gates != "spatial"
            return attention.FrequencyAttention(settings.bins, spatial, channel, settings.frequency)
        case "se":
            return SEModule(channels)
        case "cbam":
            return CbamModule(channels, rd_channels=max(channels // 16, 1))
        case "coordinate":
            return attention.CoordinateAttention(channels)
        case "constant":
            return attention.ConstantGate()
    return nn.Identity()


def build_gated(settings: GatedSettings, shape: tuple[int, ...]) -> EncoderModule:
    """Build a `gated` encoder: a backbone with an attention after its first block.

    Args:
        settings: The `[encoder]` table.
        shape: The shape of one image.

    Returns:
        The encoder.

    Raises:
        RecipeError: If the images are volumes, or too small for the backbone.
    """
    stem, trunk = (nn.Sequential(*layers).eval() for layers in _BACKBONE_BUILDERS[settings.name]())
    try:
        with torch.no_grad():
            stem_output = stem(torch.zeros(1, 3, *shape[1:]))
            trunk_output = trunk(stem_output)
    except (RuntimeError, ValueError) as error:
        message = f"encoder {settings.name} needs 2-D images of a larger renderer.size"
        raise RecipeError(message) from error
    is_sacnn = settings.attention == "sacnn"
    head: Layers = []
    pooled_width = trunk_output.shape[1] if is_sacnn else trunk_output.numel()
    for in_features, out_features in pairwise((pooled_width, *_HEAD_WIDTHS)):
        head += [nn.Linear(in_features, out_features), nn.ReLU()]
    for layer in nn.Sequential(stem, trunk, *head).modules():
        # With torch's default initialization, the signal vanishes in a deep stack.
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    # Built last, so that one seed gives every attention the same initial backbone and head.
    gate = _build_attention(settings, stem_output.shape[1])
    pooling = attention.MaskedPooling(trunk_output.shape[1]) if is_sacnn else nn.Flatten()
    body = nn.Sequential(stem, gate, trunk, pooling, *head)
    return EncoderModule(body, (0.0,) * 3, (1 / settings.scale,) * 3)
