"""Image networks from timm, torchvision or the user's own module, without their last layer."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_model_data_config
from timm.models import load_state_dict
from torch import Tensor, nn
from torchvision import models

from malsight.errors import Parameter, RecipeError
from malsight.recipes.encoders import BackboneSettings
from malsight.recipes.functions import import_function
from malsight.training.networks.encoder import EncoderModule

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_TIMM_NAMES = {"mobilenetv2": "timm:mobilenetv2_100.ra_in1k", "vgg16": "timm:vgg16.tv_in1k"}


def build_backbone(settings: BackboneSettings, shape: tuple[int, ...]) -> EncoderModule:
    """Build a `backbone` encoder.

    Args:
        settings: The `[encoder]` table.
        shape: The shape of one image.

    Returns:
        The encoder, with the input normalization that it was pretrained with.

    Raises:
        RecipeError: If the network or its weights are unavailable, or the images are volumes.
    """
    if len(shape) != 3:
        raise RecipeError(f"encoder {settings.name} takes 2-D images, not volumes")
    if settings.weights and not Path(settings.weights).is_file():
        raise RecipeError(f"encoder.weights: {settings.weights} is not a file")
    name = _TIMM_NAMES.get(settings.name, settings.name)
    if name.startswith("timm:"):
        return _build_timm_encoder(name.removeprefix("timm:"), settings, shape[-1])
    if settings.feature_map:
        raise RecipeError("encoder.feature_map needs vgg16, mobilenetv2 or a timm: network")
    if name in _TORCHVISION_BUILDERS:
        body = _create_with_weights(lambda: _TORCHVISION_BUILDERS[name](settings), settings)
        return EncoderModule(body, IMAGENET_MEAN, IMAGENET_STD)
    return _build_user_encoder(settings)


def _create_with_weights(create: Callable[[], nn.Module], settings: BackboneSettings) -> nn.Module:
    try:
        with redirect_stdout(sys.stderr):  # torchvision announces a download on standard output
            return create()
    except Exception as error:  # hubs and checkpoint readers fail in many ways
        if not (settings.pretrained or settings.weights):
            raise RecipeError(f"encoder {settings.name}: ", error) from error
        raise RecipeError(
            f"cannot get the weights of {settings.name} (",
            error,
            "); give a file with ",
            Parameter("settings", {"encoder.weights": "FILE"}),
            ", or train from scratch with ",
            Parameter("settings", {"encoder.pretrained": "false"}),
        ) from error


def _build_timm_encoder(name: str, settings: BackboneSettings, image_size: int) -> EncoderModule:
    if not timm.is_model(name):
        raise RecipeError(f"encoder.name: timm has no network called {name}")
    config = timm.get_pretrained_cfg(name.partition(".")[0])
    size_options = {"img_size": image_size} if config and config.fixed_input_size else {}
    body = _create_with_weights(
        lambda: timm.create_model(
            name,
            pretrained=settings.pretrained or bool(settings.weights),
            pretrained_cfg_overlay={"file": settings.weights} if settings.weights else None,
            num_classes=0,
            **size_options,  # type: ignore[arg-type]
        ),
        settings,
    )
    data_config = resolve_model_data_config(body)
    if settings.feature_map:
        body = _FeatureMap(body)
    return EncoderModule(body, data_config["mean"], data_config["std"])


class _FeatureMap(nn.Module):
    """A timm network's last feature map, before any pooling to a vector."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        for name in ("pre_logits", "head"):  # VGG's dense layers are nine tenths of it
            setattr(network, name, nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        """Return the unpooled feature map."""
        features: Tensor = self.network.forward_features(images)
        return features


def _build_user_encoder(settings: BackboneSettings) -> EncoderModule:
    """Call the user's function, whose module must take three channels from 0 to 1."""
    create_network = import_function(settings.name)
    try:
        body = create_network()
        if not isinstance(body, nn.Module):
            raise TypeError("it does not return a torch.nn.Module")
        if settings.weights:
            body.load_state_dict(load_state_dict(settings.weights))
    except Exception as error:  # the user's own code
        raise RecipeError(f"encoder {settings.name}: ", error) from error
    return EncoderModule(body, (0.0,) * 3, (1.0,) * 3)


def _load_torchvision_model(name: str, settings: BackboneSettings, **options: bool) -> nn.Module:
    network: nn.Module = models.get_model(name, **options)
    if settings.weights:
        state = load_state_dict(settings.weights)
    elif settings.pretrained:
        state = models.get_model_weights(name).DEFAULT.get_state_dict(progress=False)
    else:
        # With torchvision's initialization, AlexNet and SqueezeNet need many more epochs.
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        return network
    state = {key: tensor for key, tensor in state.items() if not key.startswith("aux")}
    network.load_state_dict(state)
    return network


def _build_alexnet(settings: BackboneSettings) -> nn.Module:
    network = _load_torchvision_model("alexnet", settings)
    network.set_submodule("classifier.6", nn.Identity())
    return network


def _build_googlenet(settings: BackboneSettings) -> nn.Module:
    options = {"aux_logits": False, "init_weights": False, "transform_input": True}
    network = _load_torchvision_model("googlenet", settings, **options)
    network.set_submodule("fc", nn.Identity())
    return network


def _build_squeezenet(settings: BackboneSettings) -> nn.Module:
    features = _load_torchvision_model("squeezenet1_1", settings).get_submodule("features")
    return nn.Sequential(features, nn.AdaptiveAvgPool2d(1))


_TORCHVISION_BUILDERS = {
    "alexnet": _build_alexnet,
    "googlenet": _build_googlenet,
    "squeezenet": _build_squeezenet,
}
