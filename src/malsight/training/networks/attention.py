"""Attention modules for feature maps of the shape (batch, channels, height, width)."""

import torch
from torch import Tensor, nn


class FrequencyAttention(nn.Module):
    """The frequency-based attention (FBAM). It has no parameters, and fits any number of channels.

    Each value of a sample's feature map is replaced by how often its bin occurs in that map. The
    input is then scaled by the sigmoid of the frequencies' mean over channels, and by the sigmoid
    of their variance within each channel. `spatial`, `channel` and `frequency` switch these parts
    off, as the paper's ablation does.
    """

    def __init__(
        self, bins: int = 256, spatial: bool = True, channel: bool = True, frequency: bool = True
    ) -> None:
        super().__init__()
        self.bins = bins
        self.spatial = spatial
        self.channel = channel
        self.frequency = frequency

    def forward(self, features: Tensor) -> Tensor:
        """Apply the enabled gates."""
        values = self._compute_frequencies(features) if self.frequency else features.float()
        gated = features
        if self.spatial:
            gated = gated * values.mean(dim=1, keepdim=True).sigmoid().to(features.dtype)
        if self.channel:
            variance = values.var(dim=(2, 3), correction=0, keepdim=True)
            gated = gated * variance.sigmoid().to(features.dtype)
        return gated

    def _compute_frequencies(self, features: Tensor) -> Tensor:
        """Return the relative frequency of each value's bin in its sample, without a gradient."""
        values = features.detach().float().flatten(1)
        low = values.amin(dim=1, keepdim=True)
        high = values.amax(dim=1, keepdim=True)
        scale = self.bins / (high - low).clamp(min=1e-30)
        # The lower bound keeps a diverged network's NaN from becoming an index out of range.
        bin_indices = ((values - low) * scale).long().clamp(0, self.bins - 1)
        counts = values.new_zeros(values.shape[0], self.bins)
        counts = counts.scatter_add(1, bin_indices, torch.ones_like(values))
        return (counts / values.shape[1]).gather(1, bin_indices).view(features.shape)


class ConstantGate(nn.Module):
    """A constant factor of 0.26, close to which FBAM's gate stays."""

    def forward(self, features: Tensor) -> Tensor:
        """Scale the features."""
        return 0.26 * features


class CoordinateAttention(nn.Module):
    """Hou et al. (2021): one gate for each row and one for each column."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(8, channels // 32)
        self.shared = nn.Sequential(
            nn.Conv2d(channels, hidden_channels, 1), nn.BatchNorm2d(hidden_channels), nn.Hardswish()
        )
        self.rows = nn.Conv2d(hidden_channels, channels, 1)
        self.columns = nn.Conv2d(hidden_channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Apply both gates."""
        row_means = features.mean(dim=3, keepdim=True)
        column_means = features.mean(dim=2, keepdim=True).mT
        hidden = self.shared(torch.cat([row_means, column_means], dim=2))
        rows, columns = hidden.split(features.shape[2:], dim=2)
        gate: Tensor = self.rows(rows).sigmoid() * self.columns(columns).sigmoid().mT
        return features * gate


class MaskedPooling(nn.Module):
    """An approximation of SACNN, whose layers are not published: pooling under a learned mask."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.mask = nn.Sequential(
            nn.Conv2d(channels, 64, 1), nn.ReLU(), nn.Conv2d(64, 16, 1), nn.ReLU(),
            nn.Conv2d(16, 1, 1), nn.Sigmoid(),
        )  # fmt: skip

    def forward(self, features: Tensor) -> Tensor:
        """Return the mask-weighted mean of each channel."""
        normalized: Tensor = self.norm(features)
        mask: Tensor = self.mask(normalized)
        return (normalized * mask).mean(dim=(2, 3)) / (mask.mean(dim=(2, 3)) + 1e-6)
