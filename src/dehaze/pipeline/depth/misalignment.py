"""A heuristic that detects raw stereo depth which is published with the colour camera's labels."""

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, to_unit_range
from dehaze.imaging.depth import resize_nearest
from dehaze.imaging.frame import Frame
from dehaze.pipeline.depth.validation import ALIGNMENT_HINT, SAMPLE_SIZE, SuspectedUnalignedDepth

_LEFT_BAND_COLUMNS = 5
_MAX_LEFT_BAND_VALID_FRACTION = 0.15
_STEREO_ZOOM = 1.38
"""The width of a stereo pair's field of view over its colour camera's: 87 degrees against 69."""
_HORIZONTAL_SHIFTS = -0.04, -0.02, 0.0, 0.02, 0.04, 0.06
_DEPTH_BIN_COUNT = 12
_SCORE_THRESHOLD = 1.18
_SCORE_INTERVAL_FRAMES = 5
_SCORE_EMA_DECAY = 0.8


def _compute_misalignment_score(samples_m: Array, frame: Frame) -> float:
    """Return a score above 1 if the depth fits the colours better as a wider field of view.

    Under a lamp or in fog, pixels at equal depth have similar colours, whether distant pixels are
    dark or bright. So the correct alignment minimises the colour variance within depth bins.
    """
    assert isinstance(frame.pixels, np.ndarray)
    width, height = SAMPLE_SIZE
    oversampled = cv2.resize(frame.pixels, (width * 2, height * 2))
    image = cv2.resize(to_unit_range(oversampled) * 255, SAMPLE_SIZE, interpolation=cv2.INTER_AREA)
    rows, columns = np.nonzero(samples_m > 0)
    x, y = (columns + 0.5) / width - 0.5, (rows + 0.5) / height - 0.5
    is_in_both_views = (np.abs(x) < 0.3) & (np.abs(y) < 0.33)
    x, y = x[is_in_both_views], y[is_in_both_views]
    depth_m = samples_m[rows, columns][is_in_both_views]
    if depth_m.size < 10 * _DEPTH_BIN_COUNT:
        return 1.0
    binned_count = depth_m.size // _DEPTH_BIN_COUNT * _DEPTH_BIN_COUNT
    bins = depth_m.argsort()[:binned_count].reshape(_DEPTH_BIN_COUNT, -1)

    def compute_unexplained_variance(zoom: float, shift: float) -> float:
        image_columns = (x[bins] * zoom + shift + 0.5) * width
        image_rows = (y[bins] * zoom + 0.5) * height
        colours = image[image_rows.astype(int), image_columns.astype(int)]
        # Adding one grey level of noise makes the ratio 1 for a blank image.
        return float((colours.var(1).mean() + 1) / (colours.var((0, 1)).mean() + 1))

    return compute_unexplained_variance(1, 0) / min(
        compute_unexplained_variance(_STEREO_ZOOM, shift) for shift in _HORIZONTAL_SHIFTS
    )


class MisalignmentDetector:
    """Averages the score over one camera's frames, which is more reliable than a single frame."""

    def __init__(self) -> None:
        self._candidate_count = 0
        self._score = 1.0

    def check_alignment(self, depth_m: Array, frame: Frame) -> SuspectedUnalignedDepth | None:
        """Update the score with the next frame, and return a rejection if it is too high."""
        samples_m = resize_nearest(depth_m, SAMPLE_SIZE)
        # Raw stereo depth is invalid in a left band that the right camera cannot see. So is aligned
        # depth when the left camera supplies the colour, and the score distinguishes the two.
        if (samples_m[:, :_LEFT_BAND_COLUMNS] > 0).mean() > _MAX_LEFT_BAND_VALID_FRACTION:
            return None
        if self._candidate_count % _SCORE_INTERVAL_FRAMES == 0:
            warm_up = 1 - _SCORE_INTERVAL_FRAMES / (self._candidate_count + _SCORE_INTERVAL_FRAMES)
            decay = min(_SCORE_EMA_DECAY, warm_up)
            frame_score = _compute_misalignment_score(samples_m, frame)
            self._score = self._score**decay * frame_score ** (1 - decay)
        self._candidate_count += 1
        if self._score < _SCORE_THRESHOLD:
            return None
        return SuspectedUnalignedDepth(
            f"not aligned: it looks like a stereo camera's own, wider view; {ALIGNMENT_HINT}"
        )
