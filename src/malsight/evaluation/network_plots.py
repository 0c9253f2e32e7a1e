"""Plots the internals of a PyTorch network: Grad-CAM, and the effect of its attention."""

from contextlib import ExitStack
from itertools import chain, zip_longest
from pathlib import Path
from typing import SupportsFloat

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor, nn

from malsight.arrays import Floats, Ints, Pixels
from malsight.parsers.entropy import compute_entropy
from malsight.parsers.image_files import encode_png
from malsight.reporting import charts
from malsight.reporting.images import ReportImage
from malsight.training.networks.attention import FrequencyAttention
from malsight.training.networks.encoder import Network
from malsight.training.networks.trained import TrainedNetwork

_GRAD_CAM_SAMPLE_COUNT = 6
_ATTENTION_SAMPLE_COUNT = 16
_IMAGE_WIDTH = 176


def compute_grad_cam(network: Network, image: Pixels, outputs: Ints) -> Floats:
    """Compute Grad-CAM at the last convolution whose output has a spatial extent.

    Args:
        network: The network.
        image: Its input, with channels first.
        outputs: The indices of the logits to explain.

    Returns:
        A heat map from 0 to 1, with the image's spatial shape.
    """
    activations: list[Tensor] = []

    def record_activation(layer: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        if max(output.shape[2:]) == 1:
            return None
        activations.append(output.requires_grad_())
        return output.clone()  # the next layer may operate in place

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Conv3d):
                hooks.enter_context(layer.register_forward_hook(record_activation))
        logits = network.eval()(torch.tensor(image)[None])[0]
    if not activations:
        return np.zeros(image.shape[1:])
    (gradient,) = torch.autograd.grad(logits[outputs].logsumexp(0), activations[-1])
    weights = gradient.mean(dim=tuple(range(2, gradient.dim())), keepdim=True)
    heat_map = (weights * activations[-1]).sum(dim=1, keepdim=True).relu().detach()
    mode = "bilinear" if heat_map.dim() == 4 else "trilinear"
    heat_map = nn.functional.interpolate(heat_map, image.shape[1:], mode=mode)[0, 0]
    return (heat_map / heat_map.max().clamp(min=1e-30)).numpy()


def render_grad_cam_images(trained: TrainedNetwork, test_rows: Ints) -> list[ReportImage]:
    """Overlay Grad-CAM for the true class on a few samples, the same ones for every model.

    Args:
        trained: The network.
        test_rows: The samples to choose from. The classes alternate.

    Returns:
        An image for each chosen sample.
    """
    targets = trained.targets
    corpus = targets.corpus
    shuffled_rows = np.random.default_rng(0).permutation(test_rows)
    class_rows = [
        shuffled_rows[corpus.labels[shuffled_rows] == label][:_GRAD_CAM_SAMPLE_COUNT]
        for label in targets.classes.labels
    ]
    interleaved_rows = [row for row in chain(*zip_longest(*class_rows)) if row is not None]
    images = []
    for row in interleaved_rows[:_GRAD_CAM_SAMPLE_COUNT]:
        image = trained.images.read_batch([row])[0]
        outputs = np.flatnonzero(targets.get_class_mask(np.array([row]))[0])
        heat_map = compute_grad_cam(trained.network, image, outputs)
        colors = np.moveaxis(colormaps["inferno"](heat_map)[..., :3], -1, 0)
        overlay = (0.45 * image.mean(axis=0) + 0.55 * 255 * colors).astype(np.uint8)
        caption = f"{corpus.labels[row]}: {Path(corpus.paths[row]).name}"
        images.append(ReportImage(caption, encode_png(overlay), _IMAGE_WIDTH, captioned=True))
    return images


def plot_attention(trained: TrainedNetwork, test_rows: Ints) -> list[ReportImage]:
    """Plot the features before and after a network's first frequency attention.

    Args:
        trained: The network.
        test_rows: The samples to choose from.

    Returns:
        The charts, or none if the network has no such layer.
    """
    layers = [layer for layer in trained.network.modules() if isinstance(layer, FrequencyAttention)]
    if not layers:
        return []
    inputs, outputs = _record_layer(trained, layers[0], test_rows)
    features = {"before": inputs, "after": outputs}
    edges = np.histogram_bin_edges(np.append(inputs, outputs), 256)
    histograms = {name: np.histogram(values, edges)[0] for name, values in features.items()}
    densities = {name: (edges[:-1], counts / len(inputs)) for name, counts in histograms.items()}
    is_nonzero = inputs != 0
    factor_counts, factor_edges = np.histogram(outputs[is_nonzero] / inputs[is_nonzero], 60)
    factor_density = factor_edges[:-1], factor_counts / (factor_counts.sum() or 1)
    images = [
        charts.draw_line_chart(
            "Distribution of the features", "Value", "Share", densities, yscale="log"
        ),
        charts.draw_line_chart("The gate", "Factor", "Share", {"gate": factor_density}),
    ]
    statistics: dict[str, dict[str, SupportsFloat]] = {
        "Variance": {name: values.var() for name, values in features.items()},
        "Entropy in bits, over the same bins": {
            name: compute_entropy(counts) for name, counts in histograms.items()
        },
        "Sparsity: share within 0.01 of zero": {
            name: np.mean(abs(values) < 0.01) for name, values in features.items()
        },
    }
    for title, values_by_name in statistics.items():
        bar_values = {name: (float(value), 0.0) for name, value in values_by_name.items()}
        images.append(charts.draw_bar_chart(title, bar_values))
    return images


def _record_layer(trained: TrainedNetwork, layer: nn.Module, rows: Ints) -> tuple[Floats, Floats]:
    """Run the network on a few rows, and return the layer's flattened inputs and outputs."""
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []

    def record_call(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        inputs.append(arguments[0])
        outputs.append(output)

    with layer.register_forward_hook(record_call), torch.no_grad():
        for row in np.random.default_rng(0).permutation(rows)[:_ATTENTION_SAMPLE_COUNT]:
            trained.network(torch.from_numpy(trained.images.read_batch([row])))
    return torch.cat(inputs).numpy().ravel(), torch.cat(outputs).numpy().ravel()
