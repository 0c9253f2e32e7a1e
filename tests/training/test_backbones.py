import numpy as np
import pytest
import timm
import torch
import torchvision

from malsight.errors import RecipeError
from malsight.recipes import load_recipe
from malsight.recipes.encoders import BACKBONES
from malsight.training.networks.build import build_network
from malsight.training.networks.export import export_graph


def build_backbone_network(name, size=64, **settings):
    settings = {"encoder.name": name, "pretrained": False} | settings
    return build_network(load_recipe("grayscale", settings), (1, size, size), 2, seed=0)


@pytest.mark.parametrize("name", [*BACKBONES, "timm:test_vit"])
def test_backbone_export_matches_pytorch(name):
    encoder = build_backbone_network(name).encoder
    image = np.random.default_rng(0).integers(0, 256, (1, 64, 64), np.uint8)
    expected = encoder(torch.from_numpy(image)[None])[0].detach().numpy()
    actual = export_graph(encoder, image.shape).encode(image[None])[0]
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("name", "create_model"),
    [
        ("squeezenet", torchvision.models.squeezenet1_1),
        ("mobilenetv2", lambda: timm.create_model("mobilenetv2_100")),
    ],
)
def test_weights_come_from_a_local_file(tmp_path, name, create_model):
    source = create_model()
    torch.save(source.state_dict(), tmp_path / "w.pth")
    loaded = build_backbone_network(name, weights=str(tmp_path / "w.pth"))
    assert torch.equal(next(loaded.parameters()), next(source.parameters()))


def test_unavailable_weights_are_an_error(monkeypatch):
    def fail_download(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", fail_download)
    with pytest.raises(RecipeError, match=r"no network.*encoder.pretrained"):
        build_backbone_network("squeezenet", pretrained=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [("timm:nonesuch", "no network called"), ("no.such:net", "No module"), ("alexnet", "8x8")],
)
def test_an_unusable_encoder_is_named(name, message):
    with pytest.raises(RecipeError, match=message):
        build_backbone_network(name, size=8)
