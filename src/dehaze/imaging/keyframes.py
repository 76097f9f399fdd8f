"""Keyframe selection, which rejects blurred and repeated frames."""

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size

MIN_SHARPNESS = 0.65
MIN_CHANGE = 0.25
_MAX_SHARPNESS_SIDE = 320
_REBLUR_KERNEL_LENGTH = 9
_THUMBNAIL_SIZE = 48, 36
_NOISE_FLOOR = 2.0
"""The contrast, in grey levels, below which detail is treated as noise."""


def _resize_to_grey(rgb: Array, size: Size) -> Array:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def _compute_edge_energy(gradient: Array) -> float:
    """Return the squared 8-norm, which strong edges dominate rather than noise or lamp fall-off."""
    return float(cv2.norm(np.square(np.square(gradient))) ** 0.5)


def compute_sharpness(rgb: Array) -> float:
    """Measure the fraction of edge energy that a frame loses when it is blurred again.

    Being a fraction, it scores a dark, smooth wall like a bright, rough one.

    Args:
        rgb: HxWx3 in uint8.

    Returns:
        The lower score of the two axes, since motion blurs only one. It is from 0 to 1.
    """
    height, width = rgb.shape[:2]
    scale = min(1.0, _MAX_SHARPNESS_SIDE / max(height, width))
    grey = _resize_to_grey(rgb, (max(2, round(width * scale)), max(2, round(height * scale))))
    lost_fractions = []
    for axis, kernel in enumerate(((1, _REBLUR_KERNEL_LENGTH), (_REBLUR_KERNEL_LENGTH, 1))):
        gradient = np.diff(grey, axis=axis)
        energy = _compute_edge_energy(gradient)
        blurred_energy = _compute_edge_energy(cv2.blur(gradient, kernel))
        lost_fractions.append(1 - blurred_energy / energy if energy > 1e-3 else 0.0)
    return max(0.0, min(lost_fractions))


def _compute_signature(rgb: Array) -> Array:
    """Return a normalised high-pass thumbnail, which is invariant to exposure and lighting."""
    grey = _resize_to_grey(rgb, _THUMBNAIL_SIZE)
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 3)
    return detail / max(_NOISE_FLOOR, float(detail.std()))


class KeyframeFilter:
    """Classifies the uint8 RGB frames of one camera, in order.

    Args:
        min_sharpness: The minimum result of `compute_sharpness`. 0 accepts blurred frames.
        min_change: The minimum difference from the last keyframe. 0 accepts repeated frames, and
            unrelated views differ by about 1.
    """

    def __init__(
        self, min_sharpness: float = MIN_SHARPNESS, min_change: float = MIN_CHANGE
    ) -> None:
        self._min_sharpness = min_sharpness
        self._min_change = min_change
        self._last_signature: Array | None = None

    def is_repeated(self, rgb: Array) -> bool:
        """Return whether `rgb` matches the last keyframe. If not, it becomes the last keyframe."""
        signature = _compute_signature(rgb)
        last = self._last_signature
        if last is not None and np.abs(signature - last).mean() < self._min_change:
            return True
        self._last_signature = signature
        return False

    def get_rejection_reason(self, rgb: Array) -> str | None:
        """Return `blurred` or `repeated`, or None for a new keyframe."""
        if compute_sharpness(rgb) < self._min_sharpness:
            return "blurred"
        return "repeated" if self.is_repeated(rgb) else None
