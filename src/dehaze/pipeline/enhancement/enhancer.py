"""The choice of a frame's affine maps by enhancement mode and haze level."""

from typing import NamedTuple

import numpy as np

from dehaze.imaging.affine_maps import AffineMaps, compute_luma
from dehaze.imaging.arrays import Array
from dehaze.pipeline.enhancement.contrast import enhance_contrast
from dehaze.pipeline.enhancement.parameters import PARAMETERS
from dehaze.pipeline.frame_estimate import FrameEstimate


class EnhancementSettings(NamedTuple):
    """The dehazer's settings at the time of one frame."""

    mode: str
    strength: float
    brightness: float
    detect_threshold: float


def _compute_ramp(value: float, start: float | np.float32, width: np.float32) -> float:
    return min(max(float((value - start) / width), 0.0), 1.0)


def _compute_effect(estimate: FrameEstimate, settings: EnhancementSettings) -> float:
    """Return how much of the mode's correction applies, from 0 to 1."""
    if settings.mode == "natural":
        return 1.0
    if settings.mode == "detect":
        return _compute_ramp(
            estimate.detect_level, settings.detect_threshold, PARAMETERS.detect_fade_width
        )
    return _compute_ramp(
        estimate.haze_level, PARAMETERS.inspect_start_level, PARAMETERS.inspect_fade_width
    )


def _compute_mode_maps(
    estimate: FrameEstimate, settings: EnhancementSettings, effect: float
) -> AffineMaps:
    """Return the mode's maps for the preprocessed frame. The haze maps include `strength`."""
    if settings.mode == "natural":
        return AffineMaps(estimate.haze_maps.gain, estimate.haze_maps.offset)
    if settings.mode == "detect":
        # A detector has learnt the contrast of clear frames, so it gets no more than that.
        return enhance_contrast(estimate, inversion_fraction=effect, boost_fraction=0.0)
    # A thin veil is hard to estimate, and too much inversion darkens a wall into a false hole.
    return enhance_contrast(estimate, effect**2, effect * settings.strength)


def _scale_brightness(maps: AffineMaps, rgb: Array, brightness: float) -> AffineMaps:
    """Return the maps whose result for `rgb` is `brightness` times as bright."""
    source = compute_luma(rgb) if maps.luma_only else rgb
    brightened = (rgb + (maps.gain - 1) * source + maps.offset) * brightness
    gain = maps.gain * brightness
    return maps._replace(gain=gain, offset=brightened - rgb - (gain - 1) * source)


def compute_affine_maps(
    estimate: FrameEstimate, settings: EnhancementSettings
) -> AffineMaps | None:
    """Compute the maps that dehaze a frame.

    Args:
        estimate: The frame and its haze.
        settings: The enhancement mode and its settings.

    Returns:
        Maps in the frame's channel order and value range, or None if it stays unchanged.
    """
    from dehaze.pipeline.enhancement import kernels

    effect = _compute_effect(estimate, settings) if settings.strength else 0.0
    if effect == 0 and settings.brightness == 1:
        return None
    frame, exposure = estimate.frame, np.float32(estimate.preprocessed.exposure)
    rgb = estimate.preprocessed.rgb if exposure == 1 else estimate.preprocessed.rgb / exposure
    if effect == 0:
        maps = AffineMaps(np.ones_like(rgb[0]), np.zeros_like(rgb))
    else:
        maps = _compute_mode_maps(estimate, settings, effect)
        offset = maps.offset if exposure == 1 else maps.offset / exposure
        gain, offset = kernels.fit_to_range(
            rgb, estimate.luma_range, maps.gain, offset, maps.luma_only, PARAMETERS
        )
        maps = AffineMaps(gain, offset, maps.luma_only)
    if settings.brightness != 1:
        maps = _scale_brightness(maps, rgb, settings.brightness)
    offset = maps.offset[:: -1 if frame.bgr else 1]
    if frame.range_fraction != 1:
        offset = offset * np.float32(frame.range_fraction)
    return maps._replace(offset=offset, bgr=frame.bgr)
