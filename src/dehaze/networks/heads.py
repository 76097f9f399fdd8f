"""Network heads: direct RGB regression as in the papers, or estimation of haze maps."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dehaze.imaging.arrays import Size
from dehaze.imaging.depth import MIN_VALID_DEPTH_FRACTION
from dehaze.networks.layers import (
    Backbone,
    box_blur,
    global_avg_pool,
    recoverable_clamp,
    resize_like,
)
from dehaze.networks.overlay_mask import OverlayMaskNet, compute_valid_mask

FEATURE_CHANNELS = 12
COEFFICIENT_CHANNELS = 9
MAX_OPTICAL_DEPTH = 3.6
_MAX_VALID_DEPTH = 1e6


class PredictedMaps(NamedTuple):
    """The NCHW maps that a `MapsNetwork` estimates. The last four are optional."""

    optical_depth: Tensor
    airlight: Tensor
    residual_opacity: Tensor | None = None
    """The opacity of the fog that is not removed, as in a sky or a white-out."""
    valid_mask: Tensor | None = None
    """1 on the scene, and 0 on captions, borders and glare."""
    valid_mask_logit: Tensor | None = None
    """The logit of `valid_mask`, at half resolution."""
    backbone_output: Tensor | None = None
    """The output of the expensive layers, which the next few frames can reuse."""


def compute_opacity(optical_depth: Tensor, residual_opacity: Tensor | None) -> Tensor:
    """Return the fraction of the light that is airlight, including fog that is not removed."""
    transmission = torch.exp(-optical_depth)
    if residual_opacity is not None:
        transmission = transmission * (1 - residual_opacity)
    return 1 - transmission


def invert_scattering(rgb: Tensor, maps: PredictedMaps) -> Tensor:
    """Solve the scattering model for the clear image: J = (I - A) exp(optical depth) + A."""
    clear = (rgb - maps.airlight) * maps.optical_depth.exp() + maps.airlight
    # If the airlight is too dark, the loss drives the optical depth to 0, where the airlight has no
    # gradient. This term is 0, but gives it the gradient of an optical depth of 0.02.
    return clear - 0.02 * (maps.airlight - maps.airlight.detach())


class RgbNetwork(nn.Module):
    """The papers' head: the backbone regresses the clear image at full resolution."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, rgb: Tensor, depth: Tensor | None = None) -> Tensor:
        height, width = rgb.shape[2:]
        multiple = self.backbone.size_multiple
        pad_right, pad_bottom = (
            (side + multiple - 1) // multiple * multiple - side for side in (width, height)
        )
        padded = functional.pad(rgb, (0, pad_right, 0, pad_bottom), mode="replicate")
        return self.backbone(padded)[:, :, :height, :width].float()

    dehaze_sample = forward


class MapsNetwork(nn.Module):
    """The maps head: estimates haze at low resolution, and inverts it at full resolution."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size

    def estimate_maps(self, rgb: Tensor, depth: Tensor) -> PredictedMaps:
        """Estimate the haze maps of a downsampled frame.

        Args:
            rgb: NCHW RGB from 0 to 1, of `self.size`.
            depth: Depth of the same size, in any unit, and 0 or NaN where unknown.
        """
        raise NotImplementedError

    def dehaze_sample(self, rgb: Tensor, depth: Tensor) -> Tensor:
        """Dehaze a training sample, which is already of `self.size`."""
        return invert_scattering(rgb, self.estimate_maps(rgb, depth))

    def forward(self, rgb: Tensor, depth: Tensor | None = None) -> Tensor:
        width, height = self.size
        downsampled = functional.avg_pool2d(
            functional.interpolate(rgb, (height * 2, width * 2), mode="bilinear"), 2
        )
        depth = torch.zeros_like(rgb[:, :1]) if depth is None else depth
        maps = self.estimate_maps(
            downsampled, functional.interpolate(depth, (height, width), mode="nearest-exact")
        )
        return invert_scattering(
            rgb,
            PredictedMaps(resize_like(maps.optical_depth, rgb), resize_like(maps.airlight, rgb)),
        )


def _sum_three_channels(x: Tensor) -> Tensor:
    """Sum with two Add nodes, which ONNX Runtime runs several times faster than ReduceSum."""
    first, second, third = x.split(1, 1)
    return first + second + third


def normalize_depth(depth: Tensor) -> tuple[Tensor, Tensor]:
    """Divide depth by its mean, which makes its unit irrelevant, and fill its holes.

    Returns:
        The relative depth, and a mask that is 1 where depth was known.
    """
    is_valid = (depth > 0) & (depth < _MAX_VALID_DEPTH)
    known = is_valid.float()
    depth = torch.where(is_valid, depth, 0.0)
    known_fraction = global_avg_pool(known)
    # Depth with too few known pixels is as likely to mislead as to help, so it is discarded.
    is_reliable = (known_fraction > MIN_VALID_DEPTH_FRACTION).float()
    known = known * is_reliable
    depth = (depth * (known_fraction * is_reliable / (global_avg_pool(depth) + 1e-12))).clamp(max=6)
    fine = functional.avg_pool2d(torch.cat([depth, known], 1), 2)
    coarse = functional.avg_pool2d(fine, 4)
    # Normalised convolution. A coarser level only matters where the finer one has no data.
    sums = box_blur(coarse) + 1e-3 * global_avg_pool(coarse)
    sums = box_blur(fine) + 0.02 * resize_like(coarse + 0.05 * sums, fine)
    filled = resize_like(sums[:, :1] / (sums[:, 1:] + 1e-12), depth)
    return depth + (1 - known) * filled, known


class LearnedMapsNetwork(MapsNetwork):
    """A maps head whose backbone predicts weights of guide images, at half resolution.

    The optical depth is the weighted sum of the guides, so it keeps the edges of depth and colour.

    Args:
        backbone: Maps `FEATURE_CHANNELS` to `COEFFICIENT_CHANNELS`, plus one with `overlay_mask`.
        size: Width and height of the downsampled input.
        overlay_mask: Mask overlays out of the backbone's input, and predict the residual opacity.

    Raises:
        ValueError: If a side of `size` is not a multiple of `backbone.size_multiple`.
    """

    def __init__(self, backbone: Backbone, size: Size, overlay_mask: bool) -> None:
        super().__init__(size)
        if size[0] % backbone.size_multiple or size[1] % backbone.size_multiple:
            raise ValueError(f"both sides of size {size} must divide by {backbone.size_multiple}")
        self.backbone = backbone
        self.screen = OverlayMaskNet(4) if overlay_mask else None
        with torch.no_grad():
            backbone.last.weight.mul_(0.02)

    def estimate_maps(self, rgb: Tensor, depth: Tensor) -> PredictedMaps:
        min_channel = torch.minimum(torch.minimum(rgb[:, :1], rgb[:, 1:2]), rgb[:, 2:])
        # The optical depth whose removal would make this pixel black, under white airlight.
        dark_bound = -torch.log(1.02 - min_channel)
        relative_depth, known = normalize_depth(depth)
        smooth_depth = box_blur(relative_depth)
        density = (dark_bound * known / (smooth_depth + 0.1)).clamp(max=4)
        coefficients = self._run_backbone(
            rgb, min_channel, dark_bound, [relative_depth, known], density
        )

        guides = torch.cat([smooth_depth, relative_depth - smooth_depth, dark_bound * 0.5], 1)
        weights = resize_like(coefficients[:, :4], rgb)
        optical_depth = self._compute_optical_depth(weights, guides)
        density = torch.exp(3 * functional.avg_pool2d(optical_depth.detach(), 2))
        residual_opacity = logit = valid_mask = None
        if self.screen is not None:
            residual_opacity = resize_like(self._clamp_values(coefficients[:, 9:10], 1.0), rgb)
            logit = coefficients[:, 10:]
            valid_mask = compute_valid_mask(logit.detach())
            density = density * (valid_mask + 1e-3)
            valid_mask = resize_like(valid_mask, rgb, "nearest")
        airlight = resize_like(self._compute_airlight(rgb, coefficients, density), rgb)
        if self.training:
            return PredictedMaps(optical_depth, airlight, residual_opacity, valid_mask, logit)
        # Recompute the maps from a single tensor, at which the exported graph can be split.
        components = [
            tensor
            for tensor in (weights, airlight, residual_opacity, valid_mask)
            if tensor is not None
        ]
        backbone_output = torch.cat(components, 1)
        weights, airlight, *mask_outputs = backbone_output.split([4, 3, 1, 1][: len(components)], 1)
        residual_opacity, valid_mask = mask_outputs or (None, None)
        optical_depth = self._compute_optical_depth(weights, guides)
        return PredictedMaps(
            optical_depth, airlight, residual_opacity, valid_mask, logit, backbone_output
        )

    def _compute_optical_depth(self, weights: Tensor, guides: Tensor) -> Tensor:
        summed = weights[:, :1] + _sum_three_channels(weights[:, 1:] * guides)
        return self._clamp_values(summed + 0.5, MAX_OPTICAL_DEPTH)

    def _run_backbone(
        self,
        rgb: Tensor,
        min_channel: Tensor,
        dark_bound: Tensor,
        depths: list[Tensor],
        density: Tensor,
    ) -> Tensor:
        green = rgb[:, 1:2]
        centered = rgb * 4 - 2
        texture = torch.log((green - box_blur(green)).abs() + 0.002) * 0.6 + 3
        logits = []
        valid_mask = torch.ones_like(green)
        if self.screen is not None:
            logits = [self.screen(torch.cat([centered, texture], 1))]
            valid_mask = resize_like(compute_valid_mask(logits[0].detach()), rgb, "nearest")
        valid_fraction = global_avg_pool(valid_mask) + 1e-6
        deviation = (rgb - global_avg_pool(rgb * valid_mask) / valid_fraction) * valid_mask
        mean_deviation = global_avg_pool(_sum_three_channels(deviation.abs())) / (
            3 * valid_fraction
        )
        intensity_features = torch.cat(
            [dark_bound - 1, torch.log(min_channel + 0.02) + 1, texture], 1
        )
        features = [
            centered * valid_mask,
            deviation * (0.5 / (mean_deviation + 0.02)),
            intensity_features * valid_mask,
        ]
        coefficients = self.backbone(
            torch.cat([*features, *depths, density * valid_mask], 1)
        ).float()
        if coefficients.shape[2:] == rgb.shape[2:]:
            coefficients = functional.avg_pool2d(coefficients, 2)
        return torch.cat([coefficients.contiguous(), *logits], 1)

    def _compute_airlight(self, rgb: Tensor, coefficients: Tensor, density: Tensor) -> Tensor:
        """Blend the regressed airlight's tint towards the densest fog's and the local colour.

        Dense fog shows the airlight directly, whereas inversion would amplify a small error in a
        regressed tint into a colour cast.
        """
        airlight = self._clamp_values(coefficients[:, 4:7] * 0.5 + 0.7, 1.0)
        brightness = _sum_three_channels(airlight)
        local_color = box_blur(functional.avg_pool2d(rgb, 2)) + 0.01
        local_weight, densest_weight = self._clamp_values(coefficients[:, 7:9] + 0.1, 1.0).split(
            1, 1
        )
        for color, weight in (
            (global_avg_pool(local_color * density), densest_weight),
            (local_color, local_weight),
        ):
            tinted = color * (brightness / _sum_three_channels(color))
            airlight = airlight + (tinted - airlight) * weight
        return airlight

    def _clamp_values(self, x: Tensor, max_value: float) -> Tensor:
        return recoverable_clamp(x, max_value) if self.training else x.clamp(0, max_value)
