"""One interface to the methods under comparison: shipped models, exported models and CLAHE."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import cv2

from dehaze.data.recordings import get_rgb
from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.inference.model_card import list_shipped_models
from dehaze.pipeline.defaults import DEFAULT_BACKEND, DEFAULT_ENHANCEMENT_MODE
from dehaze.pipeline.dehazer import Dehazer
from dehaze.pipeline.depth.synchronizer import DepthMatch

CLAHE = "clahe"


@dataclass(frozen=True)
class DehazingMethod:
    name: str
    run: Callable[[Array, Array | None], Array]
    """Maps a uint8 RGB image and optional depth in metres to a uint8 RGB image."""
    reads_depth: bool = False
    dehazer: Dehazer | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    """The node's parameters that reproduce the method. Empty if the node cannot run it."""
    json_key: str | None = None
    """The method's key in a detector's report.json, if that is not `name`."""

    @property
    def backend(self) -> str:
        return self.dehazer.backend.description if self.dehazer else "OpenCV"

    def create_stream(self) -> Callable[[Frame, DepthMatch], Array]:
        """Return a function that processes the consecutive RGB frames of one video."""
        if self.dehazer:
            stream = self.dehazer.stream()
            return lambda frame, match: stream.step(frame, match).image
        return lambda frame, match: self.run(get_rgb(frame), match.depth_m)


def _create_clahe() -> DehazingMethod:
    """Return CLAHE on the L of Lab, with clip limit 2 and 8x8 tiles, including the conversions."""
    clahe = cv2.createCLAHE(2.0, (8, 8))

    def apply_clahe(rgb: Array, _: Array | None) -> Array:
        lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB)
        cv2.insertChannel(clahe.apply(cv2.extractChannel(lab, 0)), lab, 0)
        return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)

    return DehazingMethod(CLAHE, apply_clahe)


def create_method(
    name: str, backend: str = DEFAULT_BACKEND, look: str = DEFAULT_ENHANCEMENT_MODE
) -> DehazingMethod:
    """Create a dehazing method.

    Args:
        name: "clahe", a shipped model's name, or the path of an export.
        backend: A model's inference back end, as for `Dehazer`.
        look: A model's enhancement mode, as for `Dehazer`.

    Raises:
        DehazeError: The model cannot be loaded.
    """
    if name == CLAHE:
        return _create_clahe()
    dehazer = Dehazer(name, backend, look=look)
    reads_depth = dehazer.card.head == "maps" and dehazer.card.parameters > 0
    return DehazingMethod(name, dehazer, reads_depth, dehazer)


def create_variants(
    name: str,
    backend: str,
    looks: Sequence[str],
    strengths: Sequence[float],
    detect_thresholds: Sequence[float],
) -> list[DehazingMethod]:
    """Create a method for each combination of settings. All share one inference back end.

    Args:
        name: As for `create_method`. CLAHE has no settings, and an rgb head has no look.
        backend: As for `create_method`.
        looks: The enhancement modes.
        strengths: The strengths.
        detect_thresholds: The thresholds of the `detect` look.

    Returns:
        Methods named by `name` and by the settings that vary.

    Raises:
        DehazeError: The model cannot be loaded, or a setting is invalid.
    """
    base = create_method(name, backend)
    if base.dehazer is None:
        return [base]
    look_settings: dict[str, dict[str, Any]] = {}
    for look in looks if base.dehazer.estimator else ():
        if look != "detect":
            look_settings[f" {look}" if len(looks) > 1 else ""] = {"look": look}
            continue
        for threshold in detect_thresholds:
            suffix = f" detect {threshold}" if len(looks) * len(detect_thresholds) > 1 else ""
            look_settings[suffix] = {"look": look, "detect_threshold": threshold}
    is_export = name not in list_shipped_models() and Path(name).is_file()
    model = str(Path(name).resolve()) if is_export else name
    variants: list[DehazingMethod] = []
    for (suffix, settings), strength in product((look_settings or {"": {}}).items(), strengths):
        dehazer = copy.copy(base.dehazer)
        settings = settings | {"strength": strength}
        for setting, value in settings.items():
            setattr(dehazer, setting, value)
        variant = replace(
            base,
            name=name + suffix + (f" strength {strength}" if len(strengths) > 1 else ""),
            run=dehazer,
            dehazer=dehazer,
            parameters={"model": model} | settings,
            json_key=None if variants else name,
        )
        variants.append(variant)
    return variants
