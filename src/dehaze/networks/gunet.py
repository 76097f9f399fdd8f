"""gUNet, a small and accurate baseline.

Paper: Song et al., "Rethinking Performance Gains in Image Dehazing Networks", arXiv:2209.11448.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dehaze.networks.layers import Backbone, create_conv, global_avg_pool


@dataclass(frozen=True)
class GUNetSettings:
    width: int = 24
    blocks: int = 2


class GatedBlock(nn.Module):
    """The gConv block: x + PW(DW(PW(y)) * sigmoid(PW(y))), where y = BatchNorm(x)."""

    def __init__(self, channels: int, init_gain: float) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels)
        self.value = nn.Sequential(
            create_conv(channels, channels, 1),
            create_conv(channels, channels, 5, reflect=True, groups=channels),
        )
        self.gate = create_conv(channels, channels, 1)
        self.project = create_conv(channels, channels, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                fan_sum = (layer.weight.shape[0] + layer.weight.shape[1]) * layer.weight[
                    0, 0
                ].numel()
                nn.init.trunc_normal_(layer.weight, std=init_gain * (2 / fan_sum) ** 0.5)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.norm(x)
        return x + self.project(self.value(normalized) * self.gate(normalized).sigmoid())


class SelectiveMerge(nn.Module):
    """SK fusion: a per-channel softmax between the upsampled features and the skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 8, 4)
        self.choose = nn.Sequential(
            create_conv(channels, hidden, 1, bias=False),
            nn.ReLU(),
            create_conv(hidden, channels * 2, 1, bias=False),
        )

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        coarse_logit, skip_logit = self.choose(global_avg_pool(coarse + skip)).chunk(2, 1)
        # A softmax over two logits is the sigmoid of their difference.
        return skip + (coarse - skip) * torch.sigmoid(coarse_logit - skip_logit)


class GUNet(Backbone):
    # Three stride-2 stages, and reflection padding of 2 at the coarsest.
    size_multiple = 32

    def __init__(self, in_channels: int, out_channels: int, settings: GUNetSettings) -> None:
        super().__init__()
        widths = [settings.width << level for level in range(3)]
        init_gain = (8 * 8 * settings.blocks) ** -0.25

        def create_stage(channels: int, blocks: int = settings.blocks) -> nn.Module:
            return nn.Sequential(*(GatedBlock(channels, init_gain) for _ in range(blocks)))

        self.predicts_residual = in_channels == out_channels
        self.stem = create_conv(in_channels, widths[0], reflect=True)
        self.encoders = nn.ModuleList(create_stage(w) for w in widths)
        self.skips = nn.ModuleList(create_conv(w, w, 1) for w in widths)
        self.downs = nn.ModuleList(create_conv(w, w * 2, 2, 2) for w in widths)
        self.middle = create_stage(widths[-1] * 2, settings.blocks * 2)
        self.ups = nn.ModuleList(
            nn.Sequential(create_conv(w * 2, w * 4, 1), nn.PixelShuffle(2)) for w in widths[::-1]
        )
        self.merges = nn.ModuleList(SelectiveMerge(w) for w in widths[::-1])
        self.decoders = nn.ModuleList(create_stage(w) for w in widths[::-1])
        self.last = create_conv(widths[0], out_channels, reflect=True)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image * 2 - 1 if self.predicts_residual else image)
        skips = []
        for encoder, skip, down in zip(self.encoders, self.skips, self.downs, strict=True):
            x = encoder(x)
            skips.append(skip(x))
            x = down(x)
        x = self.middle(x)
        for up, merge, decoder in zip(self.ups, self.merges, self.decoders, strict=True):
            x = decoder(merge(up(x), skips.pop()))
        return image + self.last(x) / 2 if self.predicts_residual else self.last(x)
