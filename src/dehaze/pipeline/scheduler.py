"""Per-frame scheduling of the backbone and of temporal smoothing, from stamps and scene change."""

from typing import NamedTuple

import cv2

from dehaze.imaging.arrays import Array
from dehaze.pipeline.intervals import NOMINAL_INTERVAL_NS, estimate_interval_ns

_NOMINAL_INTERVAL_S = NOMINAL_INTERVAL_NS / 1e9
_MAX_INTERVAL_S = 2.0

# EMA decays of the haze maps over `_NOMINAL_INTERVAL_S`.
_STATIC_EMA_DECAY = 0.96
_MOTION_EMA_DECAY = 0.6
_MOTION_HOLD_S = 0.5
"""After this time at `_MOTION_EMA_DECAY`, the old maps have a weight of less than 1 %."""

# Changes, in grey levels, that sensor noise does not explain.
_DRIFT_THRESHOLD = 0.5
"""The mean change of the 4x3 regions since the last motion."""
_MOTION_THRESHOLD = 6.0
"""The change of any one thumbnail pixel between two frames."""

# Limits on the age of a backbone output, and on the thumbnail's change since it was computed.
_MAX_BACKBONE_AGE_S = 0.22
_MAX_RELATIVE_CHANGE = 0.25
"""The mean absolute change, divided by the scene's contrast."""
_MAX_BRIGHTNESS_CHANGE = 4.0
_MAX_PIXEL_CHANGE = 80.0

# The same while idle, when only the haze level matters. Fog adds light and removes contrast.
_IDLE_MAX_BACKBONE_AGE_S = 0.38
_IDLE_MAX_BRIGHTNESS_CHANGE = 10.0
_IDLE_MIN_CONTRAST_RATIO = 0.85


class InferenceSchedule(NamedTuple):
    ema_decay: float
    """The weight of the previous maps in the temporal average. It is 0 at a scene cut."""
    run_backbone: bool
    """If False, the cached backbone output is still valid for this frame."""
    elapsed_s: float
    """The time since the previous frame."""


def _compute_mean_difference(before: Array, after: Array) -> float:
    return float(cv2.norm(before, after, cv2.NORM_L1) / after.size)


class InferenceScheduler:
    """Resets at a cut, smooths strongly on a static scene, and less for a while after motion."""

    def __init__(self) -> None:
        self._reset_key: object = None
        self._stamp_ns = 0
        self._arrived_ns = 0
        self._had_depth = False
        self._backbone_age_s = 0.0
        self._previous_thumbnail: Array

    def __call__(
        self,
        thumbnail: Array,
        stamp_ns: int,
        reset_key: object,
        has_depth: bool,
        arrived_ns: int = 0,
        is_idle: bool = False,
    ) -> InferenceSchedule:
        """Decide how much of the previous frame's estimate the next frame reuses.

        Args:
            thumbnail: The frame's 16x12 luma, in grey levels.
            stamp_ns: The frame's stamp.
            reset_key: Any value, such as the frame size, whose change resets the state.
            has_depth: Whether the frame has depth.
            arrived_ns: The frame's arrival time, used if the stamps stall. 0 if unknown.
            is_idle: Whether only the haze level is needed, and no maps.
        """
        interval_ns = estimate_interval_ns(stamp_ns - self._stamp_ns, arrived_ns - self._arrived_ns)
        elapsed_s = interval_ns / 1e9
        regions = cv2.resize(thumbnail, (4, 3), interpolation=cv2.INTER_AREA)
        contrast = float(cv2.meanStdDev(thumbnail)[1][0, 0])
        is_consecutive = reset_key == self._reset_key and 0 < elapsed_s < _MAX_INTERVAL_S
        if is_consecutive and self._is_same_scene(thumbnail, contrast):
            depth_toggled = has_depth != self._had_depth
            self._backbone_age_s += elapsed_s
            is_stale = self._is_haze_level_stale if is_idle else self._is_backbone_stale
            schedule = InferenceSchedule(
                self._update_ema_decay(thumbnail, regions, depth_toggled, elapsed_s),
                depth_toggled or is_stale(thumbnail, contrast),
                elapsed_s,
            )
        else:
            self._reference_regions = regions
            self._motion_hold_s = 0.0
            schedule = InferenceSchedule(ema_decay=0.0, run_backbone=True, elapsed_s=elapsed_s)
        if schedule.run_backbone:
            self._backbone_thumbnail = thumbnail
            self._backbone_contrast = contrast
            self._backbone_age_s = 0.0
        self._reset_key = reset_key
        self._stamp_ns = stamp_ns
        self._arrived_ns = arrived_ns
        self._had_depth = has_depth
        self._previous_thumbnail = thumbnail
        return schedule

    def _is_same_scene(self, thumbnail: Array, contrast: float) -> bool:
        cut_threshold = min(max(contrast / 2, 3), 20)
        return _compute_mean_difference(self._previous_thumbnail, thumbnail) <= cut_threshold

    def _update_ema_decay(
        self, thumbnail: Array, regions: Array, depth_toggled: bool, elapsed_s: float
    ) -> float:
        """Advance or restart the motion timer, and return the decay over `elapsed_s`."""
        self._motion_hold_s -= elapsed_s
        if (
            depth_toggled
            or cv2.norm(self._previous_thumbnail, thumbnail, cv2.NORM_INF) > _MOTION_THRESHOLD
            or _compute_mean_difference(self._reference_regions, regions) > _DRIFT_THRESHOLD
        ):
            self._reference_regions = regions
            self._motion_hold_s = _MOTION_HOLD_S
        nominal_decay = _MOTION_EMA_DECAY if self._motion_hold_s > 0 else _STATIC_EMA_DECAY
        return float(nominal_decay ** (elapsed_s / _NOMINAL_INTERVAL_S))

    def _is_haze_level_stale(self, thumbnail: Array, contrast: float) -> bool:
        brightness_change = cv2.mean(thumbnail - self._backbone_thumbnail)[0]
        return (
            self._backbone_age_s > _IDLE_MAX_BACKBONE_AGE_S
            or abs(brightness_change) > _IDLE_MAX_BRIGHTNESS_CHANGE
            or contrast < _IDLE_MIN_CONTRAST_RATIO * self._backbone_contrast
        )

    def _is_backbone_stale(self, thumbnail: Array, contrast: float) -> bool:
        change = thumbnail - self._backbone_thumbnail
        return (
            self._backbone_age_s > _MAX_BACKBONE_AGE_S
            or cv2.norm(change, cv2.NORM_L1) / change.size > _MAX_RELATIVE_CHANGE * (contrast + 2)
            or abs(cv2.mean(change)[0]) > _MAX_BRIGHTNESS_CHANGE
            or cv2.norm(change, cv2.NORM_INF) > _MAX_PIXEL_CHANGE
        )
