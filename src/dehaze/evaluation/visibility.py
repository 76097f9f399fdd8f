"""No-reference metrics of visibility after dehazing. docs/evaluating.md defines each one."""

import enum
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from dehaze.data.haze_level import MAX_HAZE
from dehaze.imaging.arrays import Array

MIN_BRIGHTNESS_RATIO = 0.75
MIN_CONTRAST_GAIN = 1.25
# Fog makes an image brighter than its scene, so brightness above this level need not be preserved.
_SUFFICIENT_BRIGHTNESS = 115
_FLAT_AREA_PERCENTILE = 30
_MAX_NEWLY_CLIPPED_FRACTION = 0.1
# Noise may grow this many times as much as contrast, from the input's level or from its floor.
_MAX_NOISE_GROWTH = 1.5
_NOISE_FLOORS = {"grain": 0.7, "mottle": 0.5}
# White noise has a local contrast of 0.19 times its luma noise.
_MAX_NOISE_CONTRAST_RATIO = 0.25
# In grey levels.
_JITTER_FLOOR = 0.02
_MIN_VISIBLE_JITTER = 1.0

Scores = dict[str, float]


class Degradation(enum.Enum):
    """How a method can degrade an image. The value completes "It leaves the image ..."."""

    DIM = "dim"
    CLIPPED = "with detail clipped to black or white"
    FLAT = "with less contrast"
    NOISY = "with noise amplified more than contrast"
    FLICKERING = "flickering"


def _extract_luma_chroma(rgb: Array) -> tuple[Array, Array]:
    """Return the luma and chroma of the centre, which excludes a crawler's captions and borders."""
    height, width = rgb.shape[:2]
    top, left = height // 4, width // 10
    centre = rgb[top : max(height * 4 // 5, top + 1), left : max(width * 9 // 10, left + 1)]
    planes = cv2.cvtColor(centre, cv2.COLOR_RGB2YCrCb).astype(np.float32)
    return np.ascontiguousarray(planes[..., 0]), np.ascontiguousarray(planes[..., 1:])


def _blur_planes(planes: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(planes, (0, 0), sigma).reshape(planes.shape)


def _compute_clipped_fraction(luma: Array) -> float:
    return float(((luma < 3) | (luma > 252)).mean())


class VisibilityBaseline:
    """The statistics of the foggy input `rgb`, against which each method's output is measured."""

    def __init__(self, rgb: Array) -> None:
        luma, _ = _extract_luma_chroma(rgb)
        smoothed = _blur_planes(luma, 1.5)
        detail = np.abs(smoothed - _blur_planes(luma, 8))
        texture = cv2.blur(detail, (21, 21))
        self._flat_mask = texture <= np.percentile(texture, _FLAT_AREA_PERCENTILE)
        self._contrast = float(detail.mean())
        self._clipped_fraction = _compute_clipped_fraction(luma)
        self._brightness = min(float(luma.mean()), _SUFFICIENT_BRIGHTNESS)
        luma_noise = float(np.abs(luma - smoothed)[self._flat_mask].mean())
        self.is_noise = self._contrast <= _MAX_NOISE_CONTRAST_RATIO * luma_noise
        """Whether noise explains all of the input's local contrast."""

    def measure_output(self, rgb: Array) -> Scores:
        """Return the metrics of a method's output. "grain" is luma noise, "mottle" chroma noise."""
        luma, chroma = _extract_luma_chroma(rgb)
        smoothed = _blur_planes(luma, 1.5)
        contrast = float(np.abs(smoothed - _blur_planes(luma, 8)).mean())
        return {
            # With these floors, a blank image that stays blank has ratios of 1.
            "contrast gain": max(contrast, 0.01) / max(self._contrast, 0.01),
            "brightness kept": min(1.0, max(float(luma.mean()), 1) / max(self._brightness, 1)),
            "grain": float(np.abs(luma - smoothed)[self._flat_mask].mean()),
            "mottle": float(np.abs(chroma - _blur_planes(chroma, 8))[self._flat_mask].mean()),
            "newly clipped": max(0.0, _compute_clipped_fraction(luma) - self._clipped_fraction),
        }


def compute_region_brightness(rgb: Array) -> Array:
    """Return the mean brightness of each cell of a 4x4 grid."""
    rows, columns = (np.array_split(np.arange(side), min(4, side)) for side in rgb.shape[:2])
    cells = (rgb[r[0] : r[-1] + 1, c[0] : c[-1] + 1] for r in rows for c in columns)
    return np.array([sum(cv2.mean(cell)) / 3 for cell in cells])


def compute_flicker(input_series: Sequence[Array], output_series: Sequence[Array]) -> Scores:
    """Measure brightness jitter by its second difference, which ignores linear change.

    Args:
        input_series: `compute_region_brightness` of three or more consecutive input frames.
        output_series: The same for the corresponding output frames.

    Returns:
        The output's "jitter" in grey levels, and "flicker", its ratio to the input's.
    """
    input_jitter, output_jitter = (
        max(float(np.abs(np.diff(series, 2, axis=0)).mean()), _JITTER_FLOOR)
        for series in (input_series, output_series)
    )
    return {"flicker": output_jitter / input_jitter, "jitter": output_jitter}


def find_degradation(
    scores: Mapping[str, float], input_scores: Mapping[str, float]
) -> Degradation | None:
    """Return the first degradation that an output's `scores` show, or None."""
    gain = scores["contrast gain"]
    max_growth = _MAX_NOISE_GROWTH * max(gain, 1)
    if scores["brightness kept"] < MIN_BRIGHTNESS_RATIO:
        return Degradation.DIM
    if scores["newly clipped"] > _MAX_NEWLY_CLIPPED_FRACTION:
        return Degradation.CLIPPED
    if gain < 1 / MIN_CONTRAST_GAIN:
        return Degradation.FLAT
    for metric, floor in _NOISE_FLOORS.items():
        if scores[metric] > max_growth * max(input_scores[metric], floor):
            return Degradation.NOISY
    if scores.get("flicker", 1) > max_growth and scores["jitter"] > _MIN_VISIBLE_JITTER:
        return Degradation.FLICKERING
    return None


def is_improvable(input_scores: Mapping[str, float]) -> bool:
    """Return whether an input shows a scene in fog. On any other, more contrast is no benefit."""
    return not input_scores.get("blank") and input_scores.get("haze level", 1) > MAX_HAZE


def classify_outcome(scores: Mapping[str, float], input_scores: Mapping[str, float]) -> int:
    """Return 1 for an improved image, -1 for a degraded one, and otherwise 0."""
    if find_degradation(scores, input_scores):
        return -1
    return int(is_improvable(input_scores) and scores["contrast gain"] >= MIN_CONTRAST_GAIN)
