"""The haze level and visibility loss: the model's opacity, checked against the frame's detail."""

from typing import NamedTuple

import cv2
import numpy as np

from dehaze.imaging.arrays import Array
from dehaze.pipeline.estimator import HazeMaps
from dehaze.pipeline.frame_estimate import FrameEstimate
from dehaze.pipeline.lines import find_lines
from dehaze.pipeline.preprocessing import PreprocessedFrame
from dehaze.pipeline.result import VisibilityLoss

MIN_WHITE_OUT_LEVEL = 0.9

# Thresholds on `SignalStatistics.detail`, in grey levels.
_BLANK_DETAIL = 1.0
"""Below this, the frame is blank."""
_VISIBLE_DETAIL = 1.8
"""Above this, the model's opacity is used unchanged."""
_USABLE_DETAIL = 4.0
"""Above this, no visibility loss is reported, however dense the fog is."""

_BLANK_OPACITY = 0.98
_MAX_DARK_LUMA = 0.1
_GRID_SIZE = 32, 24

# The detail of a frame apart from its lines, in grey levels. The model takes such a plain
# background for fog, so between these limits the lines decide the haze level instead.
_PLAIN_DETAIL = 1.2
_TEXTURED_DETAIL = 2.2
_CLEAR_WEBER_CONTRAST = 0.8
"""That of a dark line in clear air. Fog multiplies it by the transmission (Koschmieder's law)."""


class Visibility(NamedTuple):
    opacity: Array
    haze_level: float
    loss: VisibilityLoss | None


class SignalStatistics(NamedTuple):
    noise: float
    """The standard deviation of sensor noise in the flattest regions, for luma from 0 to 1."""
    detail: float
    """The amplitude of the strongest detail that noise does not explain, in grey levels."""
    max_opacity: float = 1.0
    """The most fog through which the frame's lines would be as crisp as they are."""


def _estimate_noise(preprocessed: PreprocessedFrame) -> float:
    strips = preprocessed.noise_strips[0, 0]
    # The second difference cancels linear gradients.
    roughness = np.abs(2 * strips[:, 1:-1] - strips[:, :-2] - strips[:, 2:]).sum(1)
    # Borders and saturated regions have no noise, so they do not represent the sensor.
    roughness = np.sort(roughness[roughness > 0])
    flattest = roughness[: len(roughness) * 2 // 5 + 1]
    return float(flattest.mean()) / (15 * 2 * 255) if len(roughness) > 8 else 0.0


def _compute_coarse_detail(luma: Array) -> Array:
    """Return detail in grey levels at object scale, where noise and a lamp's beam add little."""
    coarse_luma = cv2.resize(luma, _GRID_SIZE, interpolation=cv2.INTER_AREA)
    return np.abs(coarse_luma - cv2.blur(coarse_luma, (3, 3)))[1:-1, 1:-1] * 255


def _get_masked_percentile(detail: Array, mask: Array, percent: int, default: float = 0) -> float:
    """Return a percentile of `detail` over the cells that lie well inside `mask`, if any."""
    coarse_mask = cv2.resize(mask, _GRID_SIZE, interpolation=cv2.INTER_AREA)
    values = detail[cv2.erode(coarse_mask, None)[1:-1, 1:-1] > 0.9]
    rank = len(values) * percent // 100
    return float(np.partition(values, rank)[rank]) if len(values) else default


def measure_signal(estimate: FrameEstimate) -> SignalStatistics:
    """Measure a frame's sensor noise, and its strongest detail outside overlays."""
    preprocessed, valid_mask = estimate.preprocessed, estimate.haze_maps.valid_mask
    noise = _estimate_noise(preprocessed)
    # Noise and quantisation both leave a residual even at object scale.
    residual = 255 * 0.2 * max(noise, preprocessed.quantization_step)
    coarse_detail = _compute_coarse_detail(preprocessed.luma) - residual
    detail = _get_masked_percentile(coarse_detail, valid_mask, 97)
    # No overlay has edges over so much of a frame, even if the mask takes a test card for one.
    detail = max(detail, _get_masked_percentile(coarse_detail, np.ones_like(valid_mask), 65))
    has_plain_background = _get_masked_percentile(coarse_detail, valid_mask, 50) < _PLAIN_DETAIL
    lines = find_lines(estimate, noise) if has_plain_background else None
    if lines is None:
        return SignalStatistics(noise, detail)
    background = _get_masked_percentile(coarse_detail, valid_mask * ~lines.mask, 90, np.inf)
    plainness = (_TEXTURED_DETAIL - background) / (_TEXTURED_DETAIL - _PLAIN_DETAIL)
    transmission = min(lines.weber_contrast / _CLEAR_WEBER_CONTRAST, 1)
    max_opacity = 1 - transmission * min(max(plainness, 0), 1)
    return SignalStatistics(noise, max(detail, lines.contrast), max_opacity)


def estimate_visibility(
    preprocessed: PreprocessedFrame, maps: HazeMaps, signal: SignalStatistics
) -> Visibility:
    """Estimate how much of the scene is visible.

    Args:
        preprocessed: The current frame.
        maps: Its haze maps.
        signal: The statistics of this frame or a recent one.

    Returns:
        The opacity, raised if the frame is blank and limited if it has crisp lines; its mean
        outside overlays; and the reason why no scene is visible, if that is so.
    """
    blankness = (_VISIBLE_DETAIL - signal.detail) / (_VISIBLE_DETAIL - _BLANK_DETAIL)
    blankness = min(max(blankness, 0), 1)
    opacity = np.maximum(maps.opacity, blankness * _BLANK_OPACITY) if blankness else maps.opacity
    if signal.max_opacity < 1:
        opacity = np.minimum(opacity, signal.max_opacity)
    weights = maps.valid_mask + np.float32(1e-3)
    haze_level = cv2.mean(opacity * weights)[0] / cv2.mean(weights)[0]
    if haze_level < MIN_WHITE_OUT_LEVEL or signal.detail > _USABLE_DETAIL:
        return Visibility(opacity, haze_level, None)
    median_luma = float(np.median(preprocessed.thumbnail))
    is_dark = median_luma < _MAX_DARK_LUMA * 255 * preprocessed.exposure
    loss = VisibilityLoss.DARK if is_dark else VisibilityLoss.WHITE_OUT
    return Visibility(opacity, haze_level, loss)
