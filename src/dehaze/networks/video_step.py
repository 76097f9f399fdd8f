"""Temporal smoothing and the affine maps, exported with the network for every back end."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dehaze.networks.heads import MapsNetwork, compute_opacity
from dehaze.networks.layers import box_blur, global_avg_pool, resize_like

_HALF_WEIGHT_MOTION = 0.018
"""The brightness change between frames at which the smoothing weight is halved."""
_MAX_LAG_SCALES = 0.0025, 0.0005, 0.0005, 0.0005
"""Scales of the local lag limits of optical depth and RGB airlight, which grow with decay."""
_MIN_GAIN_LIMIT = 2.0
_MAX_GAIN_LIMIT = 10.0
_MAX_NOISE_STD = 6.0
"""The standard deviation, in grey levels, above which amplified noise resembles texture."""


def compute_gain_limit(noise_strips: Tensor) -> Tensor:
    """Return the maximum gain for fine detail, from the noise in the flattest `noise_strips`."""
    row_difference = noise_strips[:, :, 1::2] - noise_strips[:, :, ::2]
    # A 2x2 checkerboard kernel cancels gradients and axis-aligned edges. Its mean absolute response
    # to noise is 1.6 standard deviations.
    noise_std = (row_difference[..., 1:] - row_difference[..., :-1]).abs().mean(3) / 1.6
    # The harmonic mean is dominated by the flattest strips. Strips on borders and in clipped areas
    # have no noise, and are excluded.
    has_noise = (noise_std > 0.01).float()
    inverse_noise = ((has_noise / (noise_std + 0.3)).sum() + 2) / (has_noise.sum() + 1)
    return (_MAX_NOISE_STD / (1 / inverse_noise - 0.3).clamp(min=0.01)).clamp(
        _MIN_GAIN_LIMIT, _MAX_GAIN_LIMIT
    )


class VideoStep(nn.Module):
    """Smooths the haze maps over time, and converts them to `gain * frame + offset`."""

    def __init__(self, network: MapsNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(
        self,
        rgb: Tensor,
        noise_strips: Tensor,
        depth: Tensor,
        previous_state: Tensor,
        controls: Tensor,
    ) -> tuple[Tensor, ...]:
        """Process one frame.

        Args:
            rgb: The downsampled frame, from 0 to 1.
            noise_strips: Full-resolution strips of the green channel, from 0 to 255.
            depth: Depth in any unit, and 0 or NaN where unknown.
            previous_state: The state output of the previous frame, or zeros.
            controls: The EMA decay of `previous_state`, and the fraction of the optical depth to
                keep.

        Returns:
            Gain, offset and state; then the backbone output, if the network is learned; then
            opacity and the valid mask, if it has an overlay mask.
        """
        ema_decay, kept_haze_fraction = controls.split(1)
        predicted = self.network.estimate_maps(rgb, depth)
        maps = torch.cat(predicted[:2], 1)

        # The maps' mean is always smoothed. Their local variation is smoothed only in static
        # regions, and by at most `max_lag`, to avoid ghosting.
        green = rgb[:, 1:2]
        motion = box_blur(functional.avg_pool2d((green - previous_state[:, :1]).abs(), 4))
        local_decay = resize_like(
            ema_decay * _HALF_WEIGHT_MOTION**2 / (_HALF_WEIGHT_MOTION**2 + motion * motion), rgb
        )
        lag = previous_state[:, 1:] - maps
        mean_lag = global_avg_pool(lag)
        max_lag = torch.tensor(_MAX_LAG_SCALES).view(1, -1, 1, 1) / (1.01 - ema_decay) ** 2
        local_lag = torch.minimum(torch.maximum(lag - mean_lag, -max_lag), max_lag)
        maps = (maps + mean_lag * ema_decay + local_lag * local_decay).relu()

        # Gain above the limit is applied to the local mean, which removes haze without amplifying
        # noise.
        full_gain = torch.exp(maps[:, :1] * (1 - kept_haze_fraction))
        gain = torch.minimum(full_gain, compute_gain_limit(noise_strips))
        offset = maps[:, 1:] * (1 - full_gain) + box_blur(rgb) * (full_gain - gain)
        outputs = [gain, offset, torch.cat([green, maps], 1)]
        if predicted.backbone_output is not None:
            outputs.append(predicted.backbone_output)
        if predicted.valid_mask is not None:
            outputs += [
                compute_opacity(maps[:, :1], predicted.residual_opacity),
                predicted.valid_mask,
            ]
        return tuple(outputs)
