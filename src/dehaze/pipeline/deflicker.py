"""Temporal smoothing of how much the inversion darkens large areas.

Each new backbone output moves that amount by a step, which restoring the exposure would amplify
into flicker.
"""

import math

import cv2

from dehaze.imaging.affine_maps import clip_values, compute_luma
from dehaze.imaging.arrays import Array
from dehaze.pipeline.frame_estimate import FrameEstimate

_GRID_SIZE = 16, 12
_TIME_CONSTANT_S = 0.2
_MAX_LOCAL_LAG = 5 / 255
"""How far one area may lag beyond the whole frame. More would be a moving object's trail."""


class DeflickerFilter:
    def __init__(self) -> None:
        self._mean_change: Array | None = None

    def reset(self) -> None:
        self._mean_change = None

    def compute_luma_lag(self, estimate: FrameEstimate, elapsed_s: float) -> Array | None:
        """Return the coarse luma offset from this frame's inversion to its temporal average.

        Args:
            estimate: The next frame.
            elapsed_s: The time since the previous one.

        Returns:
            None for the first frame after a reset.
        """
        maps = estimate.haze_maps
        change = (maps.gain - 1) * estimate.preprocessed.luma + compute_luma(maps.offset)
        change = cv2.resize(change, _GRID_SIZE, interpolation=cv2.INTER_AREA)
        if self._mean_change is None:
            self._mean_change = change
            return None
        lag = (self._mean_change - change) * math.exp(-elapsed_s / _TIME_CONSTANT_S)
        mean_lag = cv2.mean(lag)[0]
        lag = clip_values(lag, mean_lag - _MAX_LOCAL_LAG, mean_lag + _MAX_LOCAL_LAG)
        self._mean_change = change + lag
        return lag
