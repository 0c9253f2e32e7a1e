"""The volume paper's network of convolution blocks, in three dimensions or in two."""

from torch import nn

from malsight.recipes.encoders import BlocksSettings
from malsight.training.networks.encoder import EncoderModule

_LAYERS_BY_DIMENSIONS = {
    2: (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, nn.AdaptiveAvgPool2d),
    3: (nn.Conv3d, nn.BatchNorm3d, nn.MaxPool3d, nn.AdaptiveAvgPool3d),
}


def build_blocks(settings: BlocksSettings, shape: tuple[int, ...]) -> EncoderModule:
    """Build a `blocks` encoder.

    Args:
        settings: The `[encoder]` table.
        shape: The shape of one image, which decides the number of dimensions.

    Returns:
        The encoder.
    """
    in_channels, *sides = shape
    convolution, batch_norm, max_pool, average_pool = _LAYERS_BY_DIMENSIONS[len(sides)]
    layers: list[nn.Module] = []
    for out_channels in settings.channels:
        for _ in range(settings.convolutions):
            layers.append(convolution(in_channels, out_channels, 3, padding=1, bias=False))
            layers.append(batch_norm(out_channels))
            layers.append(nn.ReLU())
            in_channels = out_channels
        if max(sides) > 1:
            layers.append(max_pool(tuple(min(side, 2) for side in sides)))
            sides = [max(side // 2, 1) for side in sides]
    return EncoderModule(nn.Sequential(*layers, average_pool(1)))
