"""Estimation of the haze over the consecutive frames of one camera."""

import functools
import math

from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.pipeline.deflicker import DeflickerFilter
from dehaze.pipeline.estimator import HazeEstimator, HazeMaps
from dehaze.pipeline.frame_estimate import FrameEstimate
from dehaze.pipeline.preprocessing import preprocess_depth, preprocess_frame
from dehaze.pipeline.scheduler import InferenceScheduler
from dehaze.pipeline.visibility import Visibility, estimate_visibility, measure_signal

_DETECT_TIME_CONSTANT_S = 0.3
_NOISE_DECAY_EXPONENT = 0.6
"""Noise is measured on few pixels and changes slowly, so it is averaged longer than the maps."""


class HazeTracker:
    """Decides which parts of the model run on each frame, and averages their results over time."""

    def __init__(self, estimator: HazeEstimator) -> None:
        self._estimator = estimator
        self._scheduler = InferenceScheduler()
        self._deflicker = DeflickerFilter()
        self._haze_maps: HazeMaps | None = None
        self._haze_maps_weight = 0.0
        self._noise = 0.0
        self._haze_level = 0.0
        self._detect_level = 0.0
        self._visibility: Visibility

    def track_frame(
        self, frame: Frame, depth: Array | None, strength: float, idle_level: float
    ) -> tuple[FrameEstimate, Visibility]:
        """Estimate the haze of the next frame.

        Args:
            frame: The camera's frame.
            depth: Its depth in float metres or uint16 millimetres, or None.
            strength: The fraction of the haze that the maps remove.
            idle_level: Below this haze level the caller seldom reads the maps. The model then runs
                only a few times a second, and the visibility is that of its last run.

        Raises:
            DehazeError: Inference failed. The next frame then starts from a reset state.
        """
        preprocessed = preprocess_frame(frame, self._estimator.size)
        depth_m = preprocess_depth(depth, self._estimator.size)
        previous, self._haze_maps = self._haze_maps, None
        is_idle = (
            previous is not None
            and max(self._visibility.haze_level, self._detect_level) < idle_level
        )
        schedule = self._scheduler(
            preprocessed.thumbnail,
            frame.stamp_ns,
            frame.size,
            depth_m is not None,
            frame.arrived_ns,
            is_idle,
        )
        previous = previous if schedule.ema_decay else None
        ema_decay = schedule.ema_decay if previous else 0.0
        run_backbone = schedule.run_backbone or previous is None
        # The product covers the frames that were skipped while idle.
        self._haze_maps_weight *= ema_decay
        estimate = FrameEstimate(
            frame,
            preprocessed,
            functools.partial(
                self._estimator,
                preprocessed,
                depth_m,
                strength,
                previous,
                self._haze_maps_weight,
                previous.backbone_output if previous and not run_backbone else None,
            ),
        )
        if run_backbone:
            self._signal = measure_signal(estimate)
        if run_backbone or not is_idle:
            self._visibility = estimate_visibility(preprocessed, estimate.haze_maps, self._signal)
            self._haze_maps = estimate.haze_maps
            self._haze_maps_weight = 1.0
        else:
            self._haze_maps = previous
        if is_idle or previous is None:
            self._deflicker.reset()
        if not is_idle:
            estimate.luma_lag = self._deflicker.compute_luma_lag(estimate, schedule.elapsed_s)

        detect_decay = math.exp(-schedule.elapsed_s / _DETECT_TIME_CONSTANT_S) if previous else 0.0
        noise, haze_level = self._signal.noise, self._visibility.haze_level
        self._noise = noise + (self._noise - noise) * ema_decay**_NOISE_DECAY_EXPONENT
        self._haze_level = haze_level + (self._haze_level - haze_level) * ema_decay
        self._detect_level = haze_level + (self._detect_level - haze_level) * detect_decay
        estimate.noise = self._noise
        estimate.haze_level = self._haze_level
        estimate.detect_level = self._detect_level
        return estimate, self._visibility
