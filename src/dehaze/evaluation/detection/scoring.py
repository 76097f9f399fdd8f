"""Detection on each labelled image, before and after each dehazing method."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dehaze.errors import DehazeError
from dehaze.evaluation.detection.boxes import Boxes
from dehaze.evaluation.detection.metrics import (
    ImageMatches,
    PrecisionRecallCurves,
    match_detections,
)
from dehaze.evaluation.methods import DehazingMethod
from dehaze.evaluation.scoring import INPUT
from dehaze.imaging.arrays import Array, to_uint8, to_unit_range
from dehaze.io.images.files import read_rgb
from dehaze.synthesis.geometry import GEOMETRIES
from dehaze.synthesis.haze import HAZE_GENERATORS, apply_haze

NO_HAZE = "none"


class LabelledImage(NamedTuple):
    path: Path
    labels: Boxes


@dataclass(frozen=True)
class Condition:
    """The images as recorded, or under one type of seeded synthetic haze.

    Raises:
        DehazeError: `haze` or `geometry` is unknown.
    """

    name: str = INPUT
    """The row name of the unprocessed images."""
    haze: str = NO_HAZE
    geometry: str = "pipe"

    def __post_init__(self) -> None:
        for option, value, choices in (
            ("haze", self.haze, HAZE_GENERATORS),
            ("geometry", self.geometry, GEOMETRIES),
        ):
            if value not in choices:
                raise DehazeError(f"unknown --{option} {value!r}: choose from {', '.join(choices)}")

    def get_row_name(self, method_name: str) -> str:
        """Return the report's row for a method, or for `INPUT`, under this condition."""
        if method_name == INPUT:
            return self.name
        return method_name if self.name == INPUT else f"{self.name}, {method_name}"

    def load_image(self, path: Path, seed: int) -> Array:
        rgb = read_rgb(path)
        if self.haze == NO_HAZE:
            return rgb
        rng = np.random.default_rng(seed)
        haze_field = HAZE_GENERATORS[self.haze](rng, GEOMETRIES[self.geometry](rng, rgb), 1)
        return to_uint8(apply_haze(rng, to_unit_range(rgb), haze_field))


class DetectionScorer:
    """Accumulates the matches of every method under every condition. It stores no pixels.

    Args:
        detect: The detector, which takes uint8 RGB.
        methods: The dehazing methods.
        conditions: The images as recorded, optionally followed by those with synthetic haze.
        estimate_level: Returns the haze level of a uint8 RGB image.
        confidence: The lowest score that counts towards recall and false positives.
        is_oriented: Whether detections and labels are rotated boxes.
    """

    def __init__(
        self,
        detect: Callable[[Array], Boxes],
        methods: list[DehazingMethod],
        conditions: list[Condition],
        estimate_level: Callable[[Array], float],
        confidence: float,
        is_oriented: bool = False,
    ) -> None:
        self._detect = detect
        self._estimate_level = estimate_level
        self._is_oriented = is_oriented
        self.methods = {method.name: method for method in methods}
        self.conditions = conditions
        self.confidence = confidence
        self.images: list[LabelledImage] = []
        self.haze_levels: dict[Condition, list[float]] = {condition: [] for condition in conditions}
        self.matches: dict[tuple[Condition, str], list[ImageMatches]] = {
            (condition, name): [] for condition in conditions for name in (INPUT, *self.methods)
        }

    def add_image(self, image: LabelledImage) -> None:
        """Score one image. The detector runs once for outputs with identical pixels.

        Raises:
            BadFrameError: The image cannot be read. Nothing has then been added.
        """
        inputs = {c: c.load_image(image.path, len(self.images)) for c in self.conditions}
        matches_by_digest: dict[bytes, ImageMatches] = {}
        for (condition, name), matches in self.matches.items():
            rgb = inputs[condition]
            output = rgb if name == INPUT else self.methods[name].run(rgb, None)
            digest = hashlib.sha256(output.tobytes()).digest()
            if digest not in matches_by_digest:
                matches_by_digest[digest] = match_detections(
                    self._detect(output), image.labels, self.confidence, self._is_oriented
                )
            matches.append(matches_by_digest[digest])
        for condition, rgb in inputs.items():
            self.haze_levels[condition].append(self._estimate_level(rgb))
        self.images.append(image)

    def build_curves(
        self, condition: Condition, name: str, indices: Sequence[int] | Array
    ) -> PrecisionRecallCurves:
        """Return the curves of the method `name`, or of `INPUT`, on the images at `indices`."""
        matches = self.matches[condition, name]
        return PrecisionRecallCurves(
            [matches[index] for index in indices], [self.images[index].labels for index in indices]
        )

    def compare_labels(self, condition: Condition, name: str, index: int) -> tuple[Array, Array]:
        """Return masks of one image's labels found only after the method, and only before it."""
        before, after = (self.matches[condition, n][index].is_label_found for n in (INPUT, name))
        return after & ~before, before & ~after

    def has_any_match(self) -> bool:
        """Whether any detection, of any score, matches a label at an IoU of 0.5."""
        return any(match.is_true_positive.any() for row in self.matches.values() for match in row)
