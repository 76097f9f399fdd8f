"""Selection of the frames of a recording that are usable as ground truth, or that are foggy."""

import enum

import cv2
import numpy as np

from dehaze.data.cropping import crop_scene
from dehaze.data.haze_level import MAX_HAZE, HazeLevelEstimator
from dehaze.data.recordings import LazyFrame, get_rgb
from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, get_image_size
from dehaze.imaging.depth import fill_holes, resize_nearest
from dehaze.imaging.keyframes import MIN_CHANGE, MIN_SHARPNESS, KeyframeFilter, compute_sharpness
from dehaze.pipeline.defaults import DEFAULT_MODEL
from dehaze.pipeline.depth.validation import StaleDepth
from dehaze.storage import Document

ANALYSIS_SIDE = 320
"""The longest side, in pixels, at which brightness, haze and sharpness are measured."""


class RejectionReason(enum.Enum):
    """Why a frame is rejected. The values are stored in manifests and printed in summaries."""

    CORRUPT = "damaged"
    DARK = "dark"
    BLURRED = "blurred"
    FOGGY = "foggy"
    CLEAR = "clear"
    DUPLICATE = "repeated"
    WITHOUT_DEPTH = "without depth"
    UNUSABLE_DEPTH = "with unusable depth"
    BETWEEN_SECTIONS = "between sections"


REJECTION_HINTS = {
    RejectionReason.DARK: "lower --min-brightness",
    RejectionReason.BLURRED: "lower --min-sharpness",
    RejectionReason.FOGGY: "record in clear air, or raise --max-haze",
    RejectionReason.CLEAR: "record in fog, or lower --max-haze",
    RejectionReason.WITHOUT_DEPTH: "raise --max-gap, or give --no-depth",
    RejectionReason.UNUSABLE_DEPTH: "name another --depth, or give --no-depth",
}


class ExtractSettings(Document, kw_only=True):
    """The options of frame extraction.

    `dehaze adapt` hashes the repr to resume, so the class name and the fields must not change.
    """

    image_topic: str | None = None
    depth_topic: str | None = None
    depth: bool = True
    aligned: bool = False
    max_gap_s: float = 0.05
    min_brightness: float = 25.0
    min_sharpness: float = MIN_SHARPNESS
    min_change: float = MIN_CHANGE
    max_haze: float = MAX_HAZE
    model: str = DEFAULT_MODEL
    """The model that estimates the haze level."""
    sections: int = 1


class FrameRejectedError(Exception):
    """A frame is unsuitable for a dataset."""

    def __init__(self, reason: RejectionReason, detail: str = "") -> None:
        self.reason = reason
        self.detail = detail


def _compute_brightness(rgb: Array) -> float:
    """Return the 90th percentile of the grey level, since the far end of a pipe is always black."""
    grey = cv2.cvtColor(resize_nearest(rgb, (64, 48)), cv2.COLOR_RGB2GRAY)
    return float(np.percentile(grey, 90))


def get_measured_depth(frame: LazyFrame) -> Array:
    """Return the depth of `frame` in metres, at the frame's size and with holes filled.

    Raises:
        FrameRejectedError: The depth is missing or invalid.
    """
    try:
        depth_m, rejection = frame.match_depth()
    except BadFrameError as error:
        raise FrameRejectedError(RejectionReason.UNUSABLE_DEPTH, str(error)) from error
    if depth_m is not None:
        return resize_nearest(fill_holes(depth_m), get_image_size(get_rgb(frame.decode())))
    if rejection is None:
        raise FrameRejectedError(RejectionReason.WITHOUT_DEPTH, "none was recorded near the frame")
    if isinstance(rejection, StaleDepth):
        raise FrameRejectedError(RejectionReason.WITHOUT_DEPTH, rejection.message)
    raise FrameRejectedError(RejectionReason.UNUSABLE_DEPTH, rejection.message)


class ClearFrameSelector:
    """Filters the frames of one recording in order, ignoring their borders and captions.

    Args:
        settings: The thresholds.
        estimator: Estimates the haze level.
        foggy: Whether to select the frames above `settings.max_haze`, and not those up to it.
    """

    def __init__(
        self, settings: ExtractSettings, estimator: HazeLevelEstimator, foggy: bool = False
    ) -> None:
        self._foggy = foggy
        self._settings = settings
        self._estimator = estimator
        self._keyframes = KeyframeFilter(min_change=settings.min_change)

    def select_frame(
        self, frame: LazyFrame, with_depth: bool = False
    ) -> tuple[Array, Array | None]:
        """Check the next frame.

        Args:
            frame: The frame to check.
            with_depth: Whether the frame must have valid depth.

        Returns:
            The uncropped image and, if `with_depth`, its depth in metres.

        Raises:
            FrameRejectedError: The frame fails a check.
        """
        settings = self._settings
        try:
            rgb = get_rgb(frame.decode())
        except BadFrameError as error:
            raise FrameRejectedError(RejectionReason.CORRUPT, str(error)) from error
        scene = crop_scene(rgb, ANALYSIS_SIDE).rgb
        if _compute_brightness(scene) < settings.min_brightness:
            raise FrameRejectedError(RejectionReason.DARK)
        # Checked before the sharpness, which dense fog also lowers.
        if settings.max_haze < 1 or self._foggy:
            haze_level = self._estimator.estimate_level(scene)
            if (haze_level > settings.max_haze) != self._foggy:
                reason = RejectionReason.CLEAR if self._foggy else RejectionReason.FOGGY
                raise FrameRejectedError(reason, f"haze level {haze_level:.2f}")
        if compute_sharpness(scene) < settings.min_sharpness:
            raise FrameRejectedError(RejectionReason.BLURRED)
        depth_m = get_measured_depth(frame) if with_depth else None
        # Checked last, so that only a selected frame becomes the reference keyframe.
        if self._keyframes.is_repeated(scene):
            raise FrameRejectedError(RejectionReason.DUPLICATE)
        return rgb, depth_m
