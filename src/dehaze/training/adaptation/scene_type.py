"""Scene classification, which selects the synthetic depth and haze."""

import enum

import cv2
import numpy as np

from dehaze.imaging.arrays import Array

_MIN_OUTDOOR_COMPLEXITY = 0.015


class SceneType(enum.Enum):
    PIPE = "pipe"
    OUTDOORS = "outdoors"


def _compute_complexity(rgb: Array) -> float:
    """Return the ratio of fine detail to shading, times the chromaticity's standard deviation."""
    thumbnail = cv2.resize(rgb, (96, 72), interpolation=cv2.INTER_AREA).astype(np.float32) + 10
    grey = thumbnail.mean(2)
    detail = np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 1.5)).mean()
    shading = cv2.GaussianBlur(grey, (0, 0), 6).std() + 0.1
    return float(detail / shading * (thumbnail / grey[..., None]).std((0, 1)).mean())


def classify_scene(images: list[Array]) -> SceneType:
    """Classify RGB `images`. A pipe is one material under one lamp: smooth shading in one hue."""
    complexity = np.median([_compute_complexity(rgb) for rgb in images])
    return SceneType.PIPE if complexity < _MIN_OUTDOOR_COMPLEXITY else SceneType.OUTDOORS
