"""DAMPHN and its baseline FDMPHN, which has addition in place of dual attention.

Paper: Zai and Yan, "Multi-Patch Hierarchical Transmission Channel Image Dehazing Network Based on
Dual Attention Level Feature Fusion", Sensors 23(16), 7026, 2023. Equation numbers refer to it, and
docs/networks.md resolves its ambiguities.

Baseline: Das and Dutta, "Fast Deep Multi-patch Hierarchical Network for Nonhomogeneous Image
Dehazing", CVPR Workshops 2020.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from dehaze.networks.layers import Backbone, Residual, create_conv, global_avg_pool


@dataclass(frozen=True)
class DamphnSettings:
    attention: bool = True
    width: int = 32
    """Channels at full resolution; each of the two coarser stages doubles them."""
    blocks: int = 1
    pass_fused: bool = False
    """Pass level 3 the fused features, as FDMPHN does, instead of equation 4's Q_2."""
    half_size: bool = False
    """Average-pool the input 2x2. The maps head only needs coefficients at half resolution."""


class Addition(nn.Module):
    """FDMPHN's fusion, with the interface of `DualAttention`."""

    def forward(self, current: Tensor, previous: Tensor) -> Tensor:
        return current + previous


class DualAttention(nn.Module):
    """DA (equations 5 to 7): fuses two feature maps by channel attention, then pixel attention."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 8, 4)
        self.channel_gate, self.pixel_gate = (
            nn.Sequential(
                create_conv(channels, hidden, 1),
                nn.ReLU(),
                create_conv(hidden, gates, 1),
                nn.Sigmoid(),
            )
            for gates in (channels, 1)
        )
        self.mix = create_conv(channels, channels)

    def forward(self, current: Tensor, previous: Tensor) -> Tensor:
        # "Cat" in equations 5 and 7 is read as addition: only then do the stated shapes hold.
        x = current + previous
        f_ca = x * self.channel_gate(global_avg_pool(x))  # Equation 5
        f_pa = f_ca * self.pixel_gate(f_ca)  # Equation 6
        return self.mix(f_pa) + f_pa + f_ca + x  # Equation 7


def _create_stage(channels: int, blocks: int) -> list[nn.Module]:
    return [
        Residual(create_conv(channels, channels), nn.ReLU(), create_conv(channels, channels))
        for _ in range(blocks)
    ]


def _create_encoder(in_channels: int, width: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(
        *(create_conv(in_channels, width), *_create_stage(width, blocks)),
        *(create_conv(width, width * 2, 3, 2), *_create_stage(width * 2, blocks)),
        *(create_conv(width * 2, width * 4, 3, 2), *_create_stage(width * 4, blocks)),
    )


def _create_decoder(width: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(
        *(*_create_stage(width * 4, blocks), nn.ConvTranspose2d(width * 4, width * 2, 4, 2, 1)),
        *(*_create_stage(width * 2, blocks), nn.ConvTranspose2d(width * 2, width, 4, 2, 1)),
        *_create_stage(width, blocks),
    )


def _split_patches(x: Tensor, axis: int) -> Tensor:
    """Split `x` into two halves along `axis`, and concatenate them along the batch axis."""
    half = x.shape[axis] // 2
    return torch.cat([x.narrow(axis, 0, half), x.narrow(axis, half, half)])


def _join_patches(x: Tensor, axis: int) -> Tensor:
    """Invert `_split_patches`."""
    half = x.shape[0] // 2
    return torch.cat([x[:half], x[half:]], axis)


class Damphn(Backbone):
    """Three encoder-decoder levels, on four quadrants, two halves and the full image."""

    def __init__(self, in_channels: int, out_channels: int, settings: DamphnSettings) -> None:
        super().__init__()
        width = settings.width
        blocks = settings.blocks
        self.pass_fused = settings.pass_fused
        self.half_size = settings.half_size
        self.size_multiple = 16 if settings.half_size else 8
        # The paper subtracts 0.5 from images. The maps head's features are already centred.
        self.input_mean = 0.5 if in_channels == out_channels else 0.0
        self.encoders = nn.ModuleList(_create_encoder(in_channels, width, blocks) for _ in range(3))
        self.decoders = nn.ModuleList(_create_decoder(width, blocks) for _ in range(3))
        self.to_pictures = nn.ModuleList(create_conv(width, in_channels) for _ in range(2))
        self.last = create_conv(width, out_channels)
        self.picture_fusions, self.feature_fusions = (
            nn.ModuleList(DualAttention(c) if settings.attention else Addition() for _ in range(2))
            for c in (in_channels, width * 4)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
                fan_out = math.prod(layer.kernel_size) * layer.out_channels
                nn.init.normal_(layer.weight, std=0.5 * math.sqrt(2 / fan_out))
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = (functional.avg_pool2d(x, 2) if self.half_size else x) - self.input_mean
        # At level i, qi is the encoder's output (equation 3) and ji the decoder's (equation 4).
        halves = _split_patches(x, 2)
        q1 = _join_patches(self.encoders[0](_split_patches(halves, 3)), 3)
        j1 = self.to_pictures[0](self.decoders[0](q1))

        q2 = _join_patches(self.encoders[1](self.picture_fusions[0](halves, j1)), 2)
        fused = self.feature_fusions[0](q2, _join_patches(q1, 2))
        j2 = self.to_pictures[1](self.decoders[1](fused))

        q3 = self.encoders[2](self.picture_fusions[1](x, j2))
        features = self.feature_fusions[1](q3, fused if self.pass_fused else q2)
        return self.apply_output_layer(self.decoders[2](features)) + self.input_mean
