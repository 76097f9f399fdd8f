"""AOD-Net, a minimal baseline.

Paper: Li et al., "AOD-Net: All-in-One Dehazing Network", ICCV 2017.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from dehaze.networks.layers import Backbone, create_conv


@dataclass(frozen=True)
class AodSettings:
    width: int = 3


class AodNet(Backbone):
    """AOD-Net with leaky ReLUs and a linear K: the original's ReLUs can die and output white."""

    def __init__(self, in_channels: int, out_channels: int, settings: AodSettings) -> None:
        super().__init__()
        if in_channels != out_channels:
            raise ValueError("AOD-Net predicts RGB directly: use `head: rgb`")
        width = settings.width
        self.layers = nn.ModuleList(
            [
                create_conv(3, width, 1),
                create_conv(width, width),
                create_conv(width * 2, width, 5),
                create_conv(width * 2, width, 7),
            ]
        )
        self.last = create_conv(width * 4, 3)

    def forward(self, image: Tensor) -> Tensor:
        conv1 = leaky_relu(self.layers[0](image))
        conv2 = leaky_relu(self.layers[1](conv1))
        conv3 = leaky_relu(self.layers[2](torch.cat([conv1, conv2], 1)))
        conv4 = leaky_relu(self.layers[3](torch.cat([conv2, conv3], 1)))
        k = self.last(torch.cat([conv1, conv2, conv3, conv4], 1))
        # The reformulated scattering model J = K I - K + b, with b = 1.
        return k * (image - 1) + 1
