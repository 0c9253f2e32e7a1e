import math
from collections import Counter
from itertools import product

import numpy as np
import onnxruntime
import pytest
import torch

from malsight import FrequencyAttention
from malsight.evaluation.network_plots import compute_grad_cam
from malsight.recipes import load_recipe
from malsight.training.networks.build import build_network, compute_network_cost
from malsight.training.networks.encoder import EncoderModule, Network
from malsight.training.networks.export import export_graph, to_onnx

FEATURES = torch.randn(3, 4, 5, 6, generator=torch.Generator().manual_seed(0)).relu()


def compute_reference_attention(x, bins, spatial=True, channel=True, frequency=True):
    """Evaluate equations 1 to 8 of the paper for one sample, with the paper's symbols."""
    channels, height, width = x.shape
    indices = list(product(range(channels), range(height), range(width)))
    binned = {p: min(int((x[p] - x.min()) / (x.max() - x.min()) * bins), bins - 1) for p in indices}
    bin_counts = Counter(binned.values())
    xf = {
        p: bin_counts[binned[p]] / sum(bin_counts.values()) if frequency else x[p] for p in indices
    }
    y = np.empty(x.shape)
    for c, i, j in indices:
        s = sum(xf[k, i, j] for k in range(channels)) / channels
        plane = [xf[c, a, b] for a in range(height) for b in range(width)]
        mean = sum(plane) / len(plane)
        z = sum((value - mean) ** 2 for value in plane) / len(plane)
        spatial_gate = 1 / (1 + math.exp(-s)) if spatial else 1
        channel_gate = 1 / (1 + math.exp(-z)) if channel else 1
        y[c, i, j] = x[c, i, j] * spatial_gate * channel_gate
    return y


@pytest.mark.parametrize(
    "options", [(256,), (8,), (8, False), (8, True, False), (8, True, True, False)]
)
def test_attention_matches_the_papers_equations_for_each_sample(options):
    expected = np.array(
        [compute_reference_attention(sample.numpy(), *options) for sample in FEATURES]
    )
    assert FrequencyAttention(*options)(FEATURES).numpy() == pytest.approx(expected, abs=1e-6)


def test_onnx_export_agrees_at_any_batch_size():
    session = onnxruntime.InferenceSession(to_onnx(FrequencyAttention(), FEATURES[:2]))
    for batch in (FEATURES[:1], FEATURES):
        expected = np.array([compute_reference_attention(sample.numpy(), 256) for sample in batch])
        (actual,) = session.run(None, {"pictures": batch.numpy()})
        assert actual == pytest.approx(expected, abs=1e-6)


def test_constant_input_has_a_finite_gradient_and_no_parameters():
    module = FrequencyAttention()
    constant = torch.full((1, 2, 3, 3), 7.0, requires_grad=True)
    module(constant).sum().backward()
    assert not list(module.parameters())
    assert torch.allclose(constant.grad, torch.tensor(1.0).sigmoid() / 2)


def build_gated_network(size=96, **settings):
    settings = {f"encoder.{key}": value for key, value in settings.items()}
    return build_network(load_recipe("fbam", settings), (3, size, size), 2, seed=0)


def test_alexnet_has_the_papers_size():
    assert (
        round(
            compute_network_cost(build_gated_network(224, name="alexnet"), (3, 224, 224)).parameters
            / 1e6,
            2,
        )
        == 7.19
    )


@pytest.mark.parametrize(
    ("name", "attention"),
    [
        ("alexnet", "fbam"),
        ("lenet5", "cbam"),
        ("lenet5", "constant"),
        ("vgg16", "sacnn"),
        ("vgg19", "none"),
        ("mobilenetv1", "coordinate"),
        ("efficientnet-b0", "se"),
        ("inception-v3", "fbam"),
    ],
)
def test_each_backbone_and_attention_learns_and_exports(name, attention):
    network = build_gated_network(name=name, attention=attention)
    images = torch.randint(256, (2, 3, 96, 96), dtype=torch.uint8)
    network.train()(images).sum().backward()
    assert all(weights.grad is not None for weights in network.parameters())
    expected = network.eval().encoder(images)[0].detach().numpy()
    actual = export_graph(network.encoder, (3, 96, 96)).encode(images[:1].numpy())[0]
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize("dimensions", [2, 3])
def test_grad_cam_finds_the_bright_corner(dimensions):
    convolution = torch.nn.Conv2d if dimensions == 2 else torch.nn.Conv3d
    layer = convolution(1, 1, 1, bias=False)
    network = Network(EncoderModule(layer), 8**dimensions, 2, 0, frozen=True)
    torch.nn.init.ones_(layer.weight)
    torch.nn.init.ones_(network.dense.weight)
    image = np.zeros((1, *[8] * dimensions), np.uint8)
    image[..., :2, :2] = 255
    assert np.array_equal(compute_grad_cam(network, image, np.array([1])) > 0.5, image[0] > 0)
