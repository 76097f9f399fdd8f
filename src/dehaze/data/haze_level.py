"""Haze level estimation, to classify frames as clear or foggy."""

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.pipeline.defaults import DEFAULT_MODEL
from dehaze.pipeline.dehazer import Dehazer

MAX_HAZE = 0.25
"""The highest haze level of a frame that is classified as clear."""


class HazeLevelEstimator:
    """Estimates the haze level of single frames with `model`. Thread-safe.

    Raises:
        DehazeError: `model` does not have the maps head.
    """

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        self._dehazer = Dehazer(model, "onnx")
        self.sha256 = self._dehazer.card.sha256
        if self._dehazer.card.head != "maps":
            raise DehazeError(f"model {model} has the rgb head, which estimates no haze level")

    def estimate_level(self, rgb: Array) -> float:
        """Return the haze level of `rgb`, from 0 (clear) to 1 (opaque)."""
        return self._dehazer.step(Frame(rgb)).haze_level or 0.0
