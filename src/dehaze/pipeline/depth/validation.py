"""Reasons for rejecting depth, and the checks of its metadata and values.

Each `check_` function returns a `DepthRejection`, or None if the depth passes.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dehaze.imaging.arrays import Array, Size
from dehaze.imaging.depth import MIN_VALID_DEPTH_FRACTION, resize_nearest

SAMPLE_SIZE = 64, 48
"""The resolution at which depth values are checked."""
ALIGNMENT_HINT = "switch on the driver's alignment"
_MIN_MEDIAN_DEPTH_M = 0.02
_MAX_MEDIAN_DEPTH_M = 100.0
_ALIGNMENT_TOLERANCE = 0.04


@dataclass(frozen=True)
class DepthRejection:
    """The reason why a frame is processed without depth. Each reason is a subclass."""

    message: str


class StaleDepth(DepthRejection):
    """The nearest depth is too far from the frame in time."""


class UnreadableDepth(DepthRejection):
    """The message could not be decoded."""


class UnalignedDepth(DepthRejection):
    """The frame id, aspect ratio or camera_info differs from the colour camera's."""


class SuspectedUnalignedDepth(DepthRejection):
    """A heuristic on the pixels indicates misalignment. It has false positives."""


class SparseDepth(DepthRejection):
    """Too few pixels are valid."""


class ImplausibleDepthUnits(DepthRejection):
    """The values are implausible as metres."""


class NormalizedIntrinsics(NamedTuple):
    """Pinhole intrinsics divided by the image size, so that they are invariant to resizing."""

    projections: tuple[tuple[float, ...], ...]
    """(fx, fy, cx, cy) of the raw image and of the rectified image, where each is valid."""

    @classmethod
    def from_camera_info(cls, info: Any) -> "NormalizedIntrinsics | None":
        """Convert a CameraInfo of ROS 1 or 2. Return None if `info` is None or uncalibrated."""
        if info is None or not (info.width and info.height):
            return None
        k, p = (info.k, info.p) if hasattr(info, "k") else (info.K, info.P)
        sides = (info.width, info.height) * 2
        projections = tuple(
            tuple(float(value) / side for value, side in zip(projection, sides, strict=True))
            for projection in ((k[0], k[4], k[2], k[5]), (p[0], p[5], p[2], p[6]))
            if all(map(math.isfinite, projection)) and min(projection[:2]) > 0
        )
        return cls(projections) if projections else None

    def is_close_to(self, other: "NormalizedIntrinsics") -> bool:
        """Return whether any projection of each camera agrees within `_ALIGNMENT_TOLERANCE`."""
        return any(
            max(
                abs(fx / other_fx - 1),
                abs(fy / other_fy - 1),
                abs(cx - other_cx),
                abs(cy - other_cy),
            )
            <= _ALIGNMENT_TOLERANCE
            for fx, fy, cx, cy in self.projections
            for other_fx, other_fy, other_cx, other_cy in other.projections
        )


def check_frame_ids(depth_frame_id: str, colour_frame_id: str) -> UnalignedDepth | None:
    if not (depth_frame_id and colour_frame_id):
        return None
    if depth_frame_id.lstrip("/") == colour_frame_id.lstrip("/"):
        return None
    return UnalignedDepth(
        f"not aligned: its frame_id is {depth_frame_id!r} and the colour's is "
        f"{colour_frame_id!r}; {ALIGNMENT_HINT}"
    )


def check_aspect_ratio(depth_size: Size, colour_size: Size) -> UnalignedDepth | None:
    depth_width, depth_height = depth_size
    colour_width, colour_height = colour_size
    if abs(depth_width * colour_height / (depth_height * colour_width) - 1) <= _ALIGNMENT_TOLERANCE:
        return None
    return UnalignedDepth(
        f"not aligned: {depth_width}x{depth_height} has a different aspect ratio from the "
        f"colour's {colour_width}x{colour_height}; {ALIGNMENT_HINT}"
    )


def check_intrinsics(
    depth: NormalizedIntrinsics | None, colour: NormalizedIntrinsics | None
) -> UnalignedDepth | None:
    if depth is None or colour is None or depth.is_close_to(colour):
        return None
    focal_ratio = colour.projections[0][0] / depth.projections[0][0]
    return UnalignedDepth(
        "not aligned: its camera_info gives another view than the colour's, "
        f"{focal_ratio:.2f} times as wide; {ALIGNMENT_HINT}"
    )


def check_valid_fraction(depth_m: Array) -> SparseDepth | None:
    stride = max(1, min(depth_m.shape) // SAMPLE_SIZE[1])
    samples_m = depth_m[::stride, ::stride]
    valid_fraction = np.count_nonzero(samples_m > 0) / samples_m.size
    if valid_fraction >= MIN_VALID_DEPTH_FRACTION:
        return None
    return SparseDepth(f"mostly holes: {valid_fraction:.0%} is known")


def check_units(depth_m: Array) -> ImplausibleDepthUnits | None:
    samples_m = resize_nearest(depth_m, SAMPLE_SIZE)
    valid_m = samples_m[samples_m > 0]
    if not valid_m.size:
        return None
    median_m = np.median(valid_m)
    if _MIN_MEDIAN_DEPTH_M <= median_m <= _MAX_MEDIAN_DEPTH_M:
        return None
    return ImplausibleDepthUnits(
        f"in other units: its median is {median_m:.3g} m; integers must be mm, floats m"
    )
