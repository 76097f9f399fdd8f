"""An ensemble of two separately trained backbones, whose errors partly cancel in the mean."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dehaze.networks.layers import Backbone


class EnsembleBackbone(Backbone):
    """The weighted mean of the outputs of `own` and `partner`, at half resolution.

    `partner` is a real-time backbone, cheap enough to average over the input and its horizontal
    flip. The parameter `own_share` is the weight of `own`.
    """

    def __init__(self, own: Backbone, partner: Backbone) -> None:
        super().__init__()
        self.own = own
        self.partner = partner
        self.own_share = nn.Parameter(torch.full((1,), 0.5))
        self.size_multiple = max(own.size_multiple, partner.size_multiple)

    def forward(self, x: Tensor) -> Tensor:
        original, flipped = self.partner(torch.cat([x, x.flip(3)])).chunk(2)
        own_output = self.own(x).float()
        partner_output = (original + flipped.flip(3)) / 2
        if own_output.shape[2:] != partner_output.shape[2:]:
            own_output = functional.avg_pool2d(own_output, 2)
        return partner_output + (own_output - partner_output) * self.own_share
