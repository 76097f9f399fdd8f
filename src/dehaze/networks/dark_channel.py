"""The dark channel prior, on the downsampled frame. It has no weights.

Papers: He, Sun and Tang, "Single Image Haze Removal Using Dark Channel Prior", CVPR 2009, and
"Guided Image Filtering", ECCV 2010.
"""

import torch
from torch import Tensor
from torch.nn import functional

from dehaze.networks.heads import MapsNetwork, PredictedMaps
from dehaze.networks.layers import global_avg_pool

_OMEGA = 0.9
"""The fraction of the haze to remove."""
_MIN_TRANSMISSION = 0.1
_GUIDED_FILTER_EPS = 1e-3


def _compute_dark_channel(rgb: Tensor) -> Tensor:
    return -functional.max_pool2d(-rgb.amin(1, keepdim=True), 5, 1, 2)


def _apply_box_filter(x: Tensor) -> Tensor:
    rows = functional.avg_pool2d(x, (1, 13), 1, (0, 6), count_include_pad=False)
    return functional.avg_pool2d(rows, (13, 1), 1, (6, 0), count_include_pad=False)


def _apply_guided_filter(p: Tensor, guide: Tensor) -> Tensor:
    means = _apply_box_filter(torch.cat([p, guide, p * guide, guide * guide], 1))
    mean_p, mean_i, mean_ip, mean_ii = means.chunk(4, 1)
    # The local linear model q = a I + b, with a = cov(I, p) / (var(I) + eps).
    a = (mean_ip - mean_p * mean_i) / (mean_ii - mean_i**2 + _GUIDED_FILTER_EPS)
    return _apply_box_filter(a) * guide + _apply_box_filter(mean_p - a * mean_i)


class DarkChannelPrior(MapsNetwork):
    def estimate_maps(self, rgb: Tensor, depth: Tensor) -> PredictedMaps:
        dark = _compute_dark_channel(rgb)
        # A softmax over the dark channel is temporally stable, unlike the paper's top 0.1 %.
        weight = torch.exp(100 * (dark - dark.amax((2, 3), keepdim=True)))
        airlight = (global_avg_pool(rgb * weight) / global_avg_pool(weight)).clamp(min=0.05)
        # t = 1 - omega * dark(I / A)
        transmission = 1 - _OMEGA * _compute_dark_channel(rgb / airlight)
        refined = _apply_guided_filter(transmission, rgb.mean(1, keepdim=True))
        return PredictedMaps(
            -refined.clamp(_MIN_TRANSMISSION, 1).log(), airlight + torch.zeros_like(rgb)
        )
