"""MS-PANet and its baseline MSBDN-RDFF, which has no MSPA.

Paper: "MS-PANet: Multi-Scale Spatial Pyramid Attention for Effective Drainage Pipeline Image
Dehazing", Journal of Imaging 12(5), 189. Its equations 1 to 11 are in mspa.py.

Baseline: Dong et al., "Multi-Scale Boosted Dehazing Network with Dense Feature Fusion", CVPR 2020.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn
from torch.nn import functional

from dehaze.networks.layers import Backbone, Residual, create_conv, resize_like
from dehaze.networks.mspa import Mspa, MspaSettings

_LEVEL_COUNT = 5


@dataclass(frozen=True)
class MspaNetSettings(MspaSettings):
    mspa: bool = True
    width: int = 16
    """Channels at full resolution; each level doubles them."""
    blocks: int = 3
    middle_blocks: int = 18
    half_size: bool = False
    """Average-pool the input 2x2. The maps head only needs coefficients at half resolution."""

    def find_unused(self) -> dict[str, str]:
        """Return the reason for each setting that the other settings make ineffective."""
        if not self.mspa:
            return {field.name: "it has no MSPA" for field in fields(MspaSettings)}
        unused = {}
        if self.form == "coded":
            unused["omega"] = "only `mspanet-equations` has slices"
        if not self.hpc:
            unused["scales"] = "without `hpc` there is one scale"
        if not (self.hpc and self.spr and self.scales > 1):
            unused["softmax"] = "it needs `spr` and several scales"
        return unused


class ResBlock(nn.Module):
    """MSBDN's scaled residual block. MS-PANet replaces its second convolution with MSPA."""

    def __init__(self, channels: int, settings: MspaNetSettings) -> None:
        super().__init__()
        self.first = create_conv(channels, channels, reflect=True)
        self.activation = nn.PReLU()
        self.second = (
            Mspa(channels, settings)
            if settings.mspa
            else create_conv(channels, channels, reflect=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + 0.1 * self.second(self.activation(self.first(x)))


def _create_group(channels: int, blocks: int, settings: MspaNetSettings) -> Residual:
    return Residual(*(ResBlock(channels, settings) for _ in range(blocks)))


class DenseBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            create_conv(channels * n, channels, bias=False) for n in range(1, 5)
        )
        self.merge = create_conv(channels * 5, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        features = x
        for layer in self.layers:
            features = torch.cat([features, layer(features).relu()], 1)
        return x + self.merge(features)


def _create_downsample(channels: int) -> nn.Module:
    return nn.Sequential(create_conv(channels, channels * 2, 4, 2), nn.PReLU())


def _create_upsample(channels: int) -> nn.Module:
    return nn.Sequential(nn.ConvTranspose2d(channels, channels // 2, 4, 2, 1), nn.PReLU())


class BackProjection(nn.Module):
    """Dense feature fusion: back-projects the error against each other level, farthest first."""

    def __init__(self, channels: int, levels: int, towards_finer: bool) -> None:
        super().__init__()
        widths = [channels >> n if towards_finer else channels << n for n in range(levels + 1)]
        create_forward, create_backward = (
            (_create_upsample, _create_downsample)
            if towards_finer
            else (_create_downsample, _create_upsample)
        )
        self.outward = nn.ModuleList(create_forward(width) for width in widths[:-1])
        self.homeward = nn.ModuleList(create_backward(width) for width in widths[1:])

    def forward(self, x: Tensor, level_features: list[Tensor]) -> Tensor:
        for index, target in enumerate(level_features):
            steps = range(len(level_features) - index)
            projected = x
            for step in steps:
                projected = self.outward[step](projected)
            error = projected - target
            for step in reversed(steps):
                error = self.homeward[step](error)
            x = x + error
        return x


class Rdff(nn.Module):
    """Fuses half of the channels across levels, and passes the other half through a dense block.

    `forward` appends the fused half to `level_features`, for the following levels.
    """

    def __init__(self, channels: int, levels: int, towards_finer: bool) -> None:
        super().__init__()
        self.half_width = channels // 2
        self.fusion = BackProjection(self.half_width, levels, towards_finer)
        self.dense = DenseBlock(self.half_width)

    def forward(self, x: Tensor, level_features: list[Tensor]) -> Tensor:
        fused = self.fusion(x[:, : self.half_width], level_features)
        level_features.append(fused)
        return torch.cat([fused, self.dense(x[:, self.half_width :])], 1)


class MspaNet(Backbone):
    # Four stride-2 stages, and 2x2 pooling at the coarsest.
    size_multiple = 32

    def __init__(self, in_channels: int, out_channels: int, settings: MspaNetSettings) -> None:
        super().__init__()
        if settings.width % 2:
            raise ValueError(f"width must be even, not {settings.width}")
        self.half_size = settings.half_size
        self.widths = widths = [settings.width << level for level in range(_LEVEL_COUNT)]
        stage_widths = widths[:-1]
        self.stem = create_conv(in_channels, widths[0], 11, reflect=True)
        self.encoders = nn.ModuleList(
            _create_group(w, settings.blocks, settings) for w in stage_widths
        )
        self.downs = nn.ModuleList(create_conv(w, w * 2, 3, 2, reflect=True) for w in stage_widths)
        self.down_fusions = nn.ModuleList(
            Rdff(w * 2, n + 1, True) for n, w in enumerate(stage_widths)
        )
        self.middle = _create_group(widths[-1], settings.middle_blocks, settings)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(w * 2, w, 3, 2) for w in stage_widths[::-1])
        self.decoders = nn.ModuleList(
            _create_group(w, settings.blocks, settings) for w in stage_widths[::-1]
        )
        self.up_fusions = nn.ModuleList(
            Rdff(w, n + 1, False) for n, w in enumerate(stage_widths[::-1])
        )
        self.last = create_conv(widths[0], out_channels, reflect=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(functional.avg_pool2d(x, 2) if self.half_size else x)
        level_features = [x[:, : self.widths[0] // 2]]
        skips = []
        for group, down, fusion in zip(self.encoders, self.downs, self.down_fusions, strict=True):
            skips.append(group(x))
            x = fusion(down(skips[-1]), level_features)
        x = self.middle(2 * x) - x
        level_features = [x[:, : self.widths[-1] // 2]]
        for up, group, fusion in zip(self.ups, self.decoders, self.up_fusions, strict=True):
            skip = skips.pop()
            coarse = resize_like(up(x), skip).to(skip.dtype)
            # Strengthen-operate-subtract (SOS) boosting: G(skip + coarse) - coarse.
            x = fusion(group(skip + coarse) - coarse, level_features)
        return self.apply_output_layer(x)
