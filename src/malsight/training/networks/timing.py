"""Time a network on this machine, to estimate a long run."""

import time

import torch

from malsight.images import create_renderer
from malsight.recipes import Recipe
from malsight.recipes.loading import with_settings
from malsight.training.networks.build import build_network
from malsight.training.networks.device import use_mixed_precision

_BATCH_SIZE = 4


def measure_seconds_per_image(recipe: Recipe, device_name: str) -> float:
    """Time a forward and a backward pass of an untrained network.

    Args:
        recipe: A recipe with a network.
        device_name: The training device.

    Returns:
        The seconds for one image. For a frozen encoder, that is the time to encode it.
    """
    if hasattr(recipe.encoder, "pretrained"):
        recipe = with_settings(recipe, {"encoder.pretrained": False, "encoder.weights": ""})
    shape = create_renderer(recipe.renderer).shape
    device = torch.device(device_name)
    network = build_network(recipe, shape, 2, seed=0).to(device).train()
    images = torch.zeros(_BATCH_SIZE, *shape, dtype=torch.uint8, device=device)

    def measure_step() -> float:
        start_time = time.perf_counter()
        with use_mixed_precision(device, shape):
            loss = network(images).float().sum()
        loss.backward()
        loss.item()  # waits for a GPU
        return time.perf_counter() - start_time

    measure_step()  # a warm-up
    return measure_step() / _BATCH_SIZE
