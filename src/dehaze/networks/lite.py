"""The real-time backbone: a U-Net with most of its computation at low resolution.

It is this project's own design, with optional blocks from MS-PANet (mspa.py) and DAMPHN
(damphn.py).
"""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from dehaze.networks.damphn import Addition, DualAttention
from dehaze.networks.layers import Backbone, Residual, create_conv, global_avg_pool
from dehaze.networks.mspa import Mspa, MspaSettings


@dataclass(frozen=True)
class LiteSettings:
    widths: tuple[int, ...] = (16, 32, 64, 96)
    """Channels from half resolution down. Multiples of 16 suit ONNX Runtime's kernels."""
    blocks: int = 1
    context: int = 192
    mspa: bool = False
    """Use MS-PANet's attention in the coarsest blocks."""
    dual_attention: bool = False
    """Use DAMPHN's fusion on the skip connections."""


def _create_conv_relu(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(create_conv(in_channels, out_channels, 3, stride), nn.ReLU())


class Lite(Backbone):
    """A U-Net whose decoder is gated by global statistics of the encoder, as haze is global."""

    def __init__(self, in_channels: int, out_channels: int, settings: LiteSettings) -> None:
        super().__init__()
        widths = settings.widths
        middle_width = settings.widths[-1]
        self.size_multiple = 2 << len(widths)
        width_pairs = list(itertools.pairwise(widths))
        self.stem = nn.Sequential(create_conv(in_channels, widths[0], 4, 2), nn.ReLU())
        self.encoders = nn.ModuleList(
            nn.Sequential(_create_conv_relu(fine, coarse, 2), _create_conv_relu(coarse, coarse))
            for fine, coarse in width_pairs
        )
        self.context = nn.Sequential(
            create_conv(2 * sum(widths[1:]), settings.context, 1),
            nn.ReLU(),
            create_conv(settings.context, settings.context, 1),
            nn.ReLU(),
        )
        self.steer_middle = create_conv(settings.context, middle_width, 1)
        self.middle = nn.Sequential(
            *(
                Residual(
                    _create_conv_relu(middle_width, middle_width),
                    Mspa(middle_width, MspaSettings())
                    if settings.mspa
                    else create_conv(middle_width, middle_width),
                )
                for _ in range(settings.blocks)
            )
        )
        self.narrow = nn.ModuleList(
            create_conv(coarse, fine, 1) for fine, coarse in width_pairs[::-1]
        )
        self.steer = nn.ModuleList(
            create_conv(settings.context, coarse, 1) for _, coarse in width_pairs[::-1]
        )
        self.fusions = nn.ModuleList(
            DualAttention(fine) if settings.dual_attention else Addition()
            for fine, _ in width_pairs[::-1]
        )
        self.decoders = nn.ModuleList(
            _create_conv_relu(fine, fine) for fine, _ in width_pairs[::-1]
        )
        self.last = create_conv(widths[0], out_channels, 1)
        self.whole_frame = create_conv(settings.context, out_channels, 1)
        for module in (self.stem, self.encoders, self.context, self.decoders):
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d):
                    nn.init.kaiming_normal_(layer.weight, a=1)
        nn.init.zeros_(self.whole_frame.weight)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x)]
        for encoder in self.encoders:
            levels.append(encoder(levels[-1]))
        # Maxima matter as much as means: the darkest distant pixel bounds the haze density.
        statistics = [global_avg_pool(level) for level in levels[1:]]
        statistics += [level.amax((2, 3), keepdim=True) for level in levels[1:]]
        context = self.context(torch.cat(statistics, 1))
        x = self.middle(levels.pop() + self.steer_middle(context))
        for narrow, steer, fusion, decoder in zip(
            self.narrow, self.steer, self.fusions, self.decoders, strict=True
        ):
            x = narrow(x * steer(context).sigmoid())
            x = functional.interpolate(x, scale_factor=2.0, mode="bilinear").to(x.dtype)
            x = decoder(fusion(x, levels.pop()))
        # Run in FP32: an airlight error of 1/256 is visible in dense fog.
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            return self.last(x.float()) + self.whole_frame(context.float())
