"""Thin lines in the full-size frame, such as cracks and conductors, which downsampling hides."""

from typing import NamedTuple

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.pipeline.frame_estimate import FrameEstimate

_TOP_HAT_KERNEL = np.ones((5, 5), np.uint8)
"""Wider structures, such as borders and caption boxes, are not lines."""
_MIN_SNR = 5
_MIN_CONTRAST = 3 / 255
_MIN_LENGTH = 10
"""In map pixels. Hot pixels and dust are shorter."""
_OVERLAY_MARGIN = 0.12
"""A line that crosses the whole frame inside this margin is neither a caption nor a border."""


class Lines(NamedTuple):
    mask: Array
    """Boolean, at map resolution."""
    contrast: float
    """The median difference from the background, in grey levels."""
    weber_contrast: float
    """The median of that difference over the brighter of the two."""


def _select_long_components(mask: Array, min_size: Size) -> Array:
    """Return the connected components of `mask` that reach the width or height of `min_size`."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    is_long = (statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]] >= min_size).any(1)
    is_long[0] = False
    return is_long[labels]


def find_lines(estimate: FrameEstimate, noise: float) -> Lines | None:
    """Find the lines outside overlays that `noise`, a standard deviation, does not explain."""
    preprocessed = estimate.preprocessed
    darkest, brightest = estimate.luma_range * np.float32(preprocessed.exposure)
    contrast = cv2.max(
        cv2.morphologyEx(darkest, cv2.MORPH_BLACKHAT, _TOP_HAT_KERNEL),
        cv2.morphologyEx(brightest, cv2.MORPH_TOPHAT, _TOP_HAT_KERNEL),
    )
    is_scene = cv2.erode(estimate.haze_maps.valid_mask, _TOP_HAT_KERNEL, borderValue=(0,)) > 0.9
    threshold = _MIN_SNR * max(noise, preprocessed.quantization_step) + _MIN_CONTRAST
    candidates = contrast > threshold
    mask = _select_long_components(candidates & is_scene, (_MIN_LENGTH, _MIN_LENGTH))
    # The overlay mask takes a conductor against a noise-free or saturated sky for a caption.
    top, left = (round(side * _OVERLAY_MARGIN) for side in mask.shape)
    centre = slice(top, -top), slice(left, -left)
    mask[centre] |= _select_long_components(candidates[centre], get_image_size(mask[centre]))
    if not mask.any():
        return None
    weber_contrast = float(np.median(contrast[mask] / (brightest[mask] + _MIN_CONTRAST)))
    return Lines(mask, float(np.median(contrast[mask])) * 255, weber_contrast)
