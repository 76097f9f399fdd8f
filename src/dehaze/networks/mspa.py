"""Multi-scale spatial pyramid attention (MSPA), in its coded form and its published form.

Paper: "MS-PANet: Multi-Scale Spatial Pyramid Attention for Effective Drainage Pipeline Image
Dehazing", Journal of Imaging 12(5), 189. Equation numbers refer to it. The authors' code differs
from the equations, as docs/networks.md describes.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from dehaze.networks.layers import create_conv

_REDUCTION = 16


@dataclass(frozen=True)
class MspaSettings:
    form: Literal["coded", "equations"] = "coded"
    scales: int = 3
    """The paper's s."""
    omega: int = 30
    """A slice's width in 64ths of the block's channels. Only the `equations` form uses it."""
    hpc: bool = True
    spr: bool = True
    softmax: bool = True


def pool_quadrants(x: Tensor) -> Tensor:
    """Compute a 2x2 adaptive average pool, as [N, C, 4], with operators that export to ONNX."""
    for axis in (2, 3):
        if x.shape[axis] % 2:
            # As in adaptive_avg_pool2d, the middle row or column belongs to both halves.
            half = x.shape[axis] // 2
            x = torch.cat([x.narrow(axis, 0, half + 1), x.narrow(axis, half, half + 1)], axis)
    batch, channels, height, width = x.shape
    rows = x.reshape(batch, channels, 2, height // 2, width).mean(3)
    return rows.reshape(batch, channels, 4, width // 2).mean(3)


class PyramidGate(nn.Module):
    """Spatial pyramid recalibration (SPR): channel weights from global and quadrant means.

    Args:
        channels: Input channels.
        blended: Blend the means by learned alpha and beta, as in equation 9. If False, concatenate
            them, as the authors' code does.
    """

    def __init__(self, channels: int, blended: bool) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1)) if blended else None
        self.beta = nn.Parameter(torch.ones(1)) if blended else None
        hidden = max(channels // _REDUCTION, 1)
        self.squeeze = nn.Linear(channels * (4 if blended else 5), hidden)
        self.expand = nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        quadrants = pool_quadrants(x)
        global_mean = quadrants.mean(2, keepdim=True)
        if self.alpha is None or self.beta is None:
            descriptor = torch.cat([global_mean.flatten(1), quadrants.flatten(1)], 1)
        else:
            descriptor = (self.alpha * global_mean + self.beta * quadrants).flatten(1)  # Equation 9
        return self.expand(self.squeeze(descriptor).relu()).sigmoid()  # Equation 10


class Mspa(nn.Module):
    """The MSPA block.

    The `coded` form sums parallel branches. The `equations` form concatenates a cascade over
    channel slices, the paper's hierarchical pyramid convolution (HPC).
    """

    def __init__(self, channels: int, settings: MspaSettings) -> None:
        super().__init__()
        self.cascade = settings.form == "equations"
        scales = settings.scales if settings.hpc else 1
        # A softmax over one scale is constant, which would disable SPR.
        self.softmax = settings.softmax and scales > 1
        width = max(channels * settings.omega // 64, 1) if self.cascade else channels
        self.enter = (
            create_conv(channels, width * scales, 1, bias=False) if self.cascade else nn.Identity()
        )
        self.branches = nn.ModuleList(
            nn.Sequential(create_conv(width, width, bias=False), nn.BatchNorm2d(width))
            for _ in range(scales)
        )
        self.gate = PyramidGate(width, blended=self.cascade) if settings.spr else None
        self.leave = (
            create_conv(width * scales, channels, 1, bias=False) if self.cascade else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.cascade:
            # Equations 1 and 7.
            scales: list[Tensor] = []
            for channel_slice, branch in zip(
                self.enter(x).chunk(len(self.branches), 1), self.branches, strict=True
            ):
                scales.append(branch(channel_slice + scales[-1] if scales else channel_slice))
        else:
            scales = [branch(x) for branch in self.branches]
        if self.gate is not None:
            # Equations 2 and 11.
            weights = torch.stack([self.gate(scale) for scale in scales])[..., None, None]
            if self.softmax:
                weights = weights.softmax(0).to(scales[0].dtype)  # Equations 3 and 4
            # Equation 5.
            scales = [scale * weights[index] for index, scale in enumerate(scales)]
        # The concatenation is equation 6.
        return self.leave(torch.cat(scales, 1)) if self.cascade else sum(scales[1:], scales[0])
