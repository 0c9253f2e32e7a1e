"""The `[encoder]` table."""

from typing import Annotated, Literal

from msgspec import Meta

from malsight.recipes.settings import Count, SettingsTable
from malsight.text import find_closest_match

BACKBONES = ("alexnet", "googlenet", "squeezenet", "mobilenetv2", "vgg16")

BlockChannels = Annotated[tuple[Count, ...], Meta(min_length=1)]


class BackboneSettings(SettingsTable, frozen=True, tag_field="kind", tag="backbone"):
    """An image network without its last layer."""

    name: str = "mobilenetv2"
    pretrained: bool = True
    weights: str = ""
    frozen: bool = False
    feature_map: bool = False

    def __post_init__(self) -> None:
        if ":" not in self.name and self.name not in BACKBONES:
            raise ValueError(
                f"name '{self.name}' is not built in (the nearest is "
                f"'{find_closest_match(self.name, BACKBONES)}'), timm:NAME or "
                "package.module:function"
            )


class BlocksSettings(SettingsTable, frozen=True, tag_field="kind", tag="blocks"):
    """Blocks of convolution, batch norm, ReLU and pooling, in two dimensions or three."""

    channels: BlockChannels = (16, 32, 64)
    convolutions: Count = 2


class HrtSettings(SettingsTable, frozen=True, tag_field="kind", tag="hrt"):
    """ResNet-50 beside a patch transformer."""

    branches: Literal["both", "resnet", "transformer"] = "both"
    pretrained: bool = True
    weights: str = ""
    features: Count = 128
    patch: Count = 4
    width: Count = 96
    depth: Count = 4
    heads: Count = 4

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")


class GatedSettings(SettingsTable, frozen=True, tag_field="kind", tag="gated"):
    """A backbone that is trained from scratch, with an attention after its first block."""

    name: Literal[
        "lenet5", "alexnet", "vgg16", "vgg19", "mobilenetv1", "efficientnet-b0", "inception-v3"
    ] = "vgg16"
    attention: Literal["fbam", "none", "se", "cbam", "coordinate", "sacnn", "constant"] = "fbam"
    bins: Annotated[int, Meta(ge=2, le=65536)] = 256
    gates: Literal["both", "spatial", "channel"] = "both"
    frequency: bool = True
    scale: Annotated[float, Meta(gt=0)] = 255.0
    """The network's input for a pixel of 255."""


class PixelsSettings(SettingsTable, frozen=True, tag_field="kind", tag="pixels"):
    """No network: each value that the renderer returns is a feature."""


EncoderSettings = BackboneSettings | BlocksSettings | HrtSettings | GatedSettings | PixelsSettings
