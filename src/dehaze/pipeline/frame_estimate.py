"""All that the enhancement modes read of one frame."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dehaze.imaging.arrays import Array, get_image_size
from dehaze.imaging.frame import Frame
from dehaze.pipeline.estimator import HazeMaps
from dehaze.pipeline.preprocessing import PreprocessedFrame, measure_frame_luma_range


@dataclass
class FrameEstimate:
    """The costly fields are computed on first use, so a frame that passes through skips them."""

    frame: Frame
    preprocessed: PreprocessedFrame
    estimate_haze_maps: Callable[[], HazeMaps]
    noise: float = 0.0
    """The standard deviation of sensor noise, averaged over time."""
    haze_level: float = 0.0
    """Averaged over time like the haze maps."""
    detect_level: float = 0.0
    """The haze level, averaged over a longer time, so that `detect` fades without flicker."""
    luma_lag: Array | None = None
    """A coarse offset to the inversion's luma that removes flicker, from `DeflickerFilter`."""
    _haze_maps: HazeMaps | None = field(default=None, init=False)
    _luma_range: Array | None = field(default=None, init=False)

    # Before Python 3.12, `cached_property` has one lock for all instances, which blocks threads.
    @property
    def haze_maps(self) -> HazeMaps:
        if self._haze_maps is None:
            self._haze_maps = self.estimate_haze_maps()
        return self._haze_maps

    @property
    def luma_range(self) -> Array:
        """[2, h, w]: the extremes of the full-size luma around each map pixel, from 0 to 1."""
        if self._luma_range is None:
            map_size = get_image_size(self.preprocessed.luma)
            self._luma_range = measure_frame_luma_range(self.frame, map_size)
        return self._luma_range
