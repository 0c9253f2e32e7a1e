"""Build the network that a recipe describes, and estimate its costs."""

from collections.abc import Callable
from typing import Any

import torch
from msgspec import structs
from timm.layers.cbam import CbamModule
from timm.layers.squeeze_excite import SEModule
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from malsight.errors import RecipeError
from malsight.recipes import Recipe, encoders
from malsight.training.encoders import NetworkCost
from malsight.training.networks import attention
from malsight.training.networks.backbones import build_backbone
from malsight.training.networks.blocks import build_blocks
from malsight.training.networks.device import require_memory, uses_bfloat16
from malsight.training.networks.encoder import EncoderModule, Network
from malsight.training.networks.gated import build_gated
from malsight.training.networks.hrt import build_hrt

_ENCODER_BUILDERS: dict[type, Callable[[Any, tuple[int, ...]], EncoderModule]] = {
    encoders.BackboneSettings: build_backbone,
    encoders.BlocksSettings: build_blocks,
    encoders.GatedSettings: build_gated,
    encoders.HrtSettings: build_hrt,
    encoders.PixelsSettings: lambda settings, shape: EncoderModule(nn.Identity()),
}
# An attention's operations on each input value, which torch's counter omits. FBAM's are two for
# the range, two to bin, two to count, one for the mean, three for the variance, and two gates.
_ATTENTION_FLOPS_PER_VALUE: dict[type, int] = {
    attention.FrequencyAttention: 12,
    attention.ConstantGate: 1,
    attention.CoordinateAttention: 4,
    attention.MaskedPooling: 4,
    SEModule: 2,
    CbamModule: 6,
}
_BYTES_PER_FROZEN_WEIGHT = 4
_BYTES_PER_TRAINED_WEIGHT = 20  # the weight, its gradient, two moments and its best value


def build_network(recipe: Recipe, shape: tuple[int, ...], output_count: int, seed: int) -> Network:
    """Build an untrained network.

    Args:
        recipe: The recipe.
        shape: The shape of one image.
        output_count: The width of the dense layer.
        seed: The seed of the initial weights.

    Returns:
        The network.

    Raises:
        RecipeError: If the encoder cannot be built, or cannot take images of `shape`.
    """
    torch.manual_seed(seed)
    encoder = _ENCODER_BUILDERS[type(recipe.encoder)](recipe.encoder, shape).eval()
    try:
        with torch.no_grad():
            feature_count = encoder(torch.zeros(1, *shape, dtype=torch.uint8)).shape[1]
    except (RuntimeError, ValueError, AssertionError) as error:
        size = "x".join(map(str, shape))
        raise RecipeError(
            f"the encoder cannot take images of {size}; change the renderer's size (", error, ")"
        ) from error
    dropout = getattr(recipe.head, "dropout", 0.0)
    return Network(encoder, feature_count, output_count, dropout, recipe.frozen)


def require_training_memory(
    recipe: Recipe, shape: tuple[int, ...], batch_size: int, device: torch.device
) -> None:
    """Check that training a network fits in memory, without allocating it.

    Args:
        recipe: The recipe.
        shape: The shape of one image.
        batch_size: The number of images in a batch.
        device: The training device.

    Raises:
        CandidateError: If the weights and the saved activations exceed the free memory.
    """
    settings = recipe.encoder
    if hasattr(settings, "pretrained"):
        settings = structs.replace(settings, pretrained=False, weights="")
    saved_storages = {}

    def record_activation(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, nn.Parameter):
            saved_storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(record_activation, lambda tensor: tensor)
    try:
        with torch.device("meta"), hooks:
            encoder = _ENCODER_BUILDERS[type(settings)](settings, shape)
            encoder.requires_grad_(not recipe.frozen)
            encoder(torch.zeros(batch_size, *shape, dtype=torch.uint8))
    except Exception:  # not every module runs on meta tensors; `build_network` reports real errors
        return
    bytes_per_weight = _BYTES_PER_FROZEN_WEIGHT if recipe.frozen else _BYTES_PER_TRAINED_WEIGHT
    weight_size = count_parameters(encoder) * bytes_per_weight
    activation_size = sum(storage.nbytes() for storage in saved_storages.values())
    if uses_bfloat16(device, shape):
        activation_size //= 2
    remedy = "lower training.batch_size, or the size of the images or the network"
    require_memory(weight_size + activation_size, device, "training this network", remedy)


def count_parameters(module: nn.Module) -> int:
    """Count a module's parameters.

    Args:
        module: The module.

    Returns:
        The number of weights, frozen or not.
    """
    return sum(parameter.numel() for parameter in module.parameters())


def compute_network_cost(network: nn.Module, shape: tuple[int, ...]) -> NetworkCost:
    """Count a network's parameters and operations.

    Args:
        network: A network or an encoder.
        shape: The shape of one image.

    Returns:
        The counts. The operations are for one image, with a multiply-add counted as two.
    """
    attention_flops = []

    def count_attention_flops(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        attention_flops.append(_ATTENTION_FLOPS_PER_VALUE[type(module)] * inputs[0].numel())

    hooks = [
        module.register_forward_pre_hook(count_attention_flops)
        for module in network.modules()
        if type(module) in _ATTENTION_FLOPS_PER_VALUE
    ]
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, *shape, dtype=torch.uint8))
    for hook in hooks:
        hook.remove()
    return NetworkCost(count_parameters(network), counter.get_total_flops() + sum(attention_flops))
