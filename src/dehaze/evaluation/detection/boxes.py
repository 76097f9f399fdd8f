"""Axis-aligned and oriented boxes, and their intersection over union (IoU)."""

from typing import NamedTuple

import cv2
import numpy as np

from dehaze.imaging.arrays import Array

# OpenCV's polygon intersection has absolute tolerances, which suit pixel coordinates.
_POLYGON_SCALE = 1000


class Boxes(NamedTuple):
    vertices: Array
    """[count, 4, 2]: the x and y of each corner in cyclic order, normalized by the image size."""
    classes: Array
    scores: Array

    @property
    def bounds(self) -> Array:
        """[count, 4]: the left, top, right and bottom of each enclosing axis-aligned box."""
        return np.hstack([self.vertices.min(1), self.vertices.max(1)])

    def select_rows(self, indices: Array | slice) -> "Boxes":
        return Boxes(*(column[indices] for column in self))


def convert_bounds(bounds: Array) -> Array:
    """Convert [count, 4] left, top, right and bottom to [count, 4, 2] vertices."""
    return bounds[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def convert_xywh(xywh: Array, angles_rad: Array | None = None) -> Array:
    """Convert [count, 4] centres and sizes to vertices, rotated clockwise by `angles_rad`."""
    offsets = convert_bounds(np.hstack([-xywh[:, 2:4], xywh[:, 2:4]]) / 2)
    if angles_rad is not None:
        cos, sin = np.cos(angles_rad), np.sin(angles_rad)
        offsets = offsets @ np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2)
    return xywh[:, None, :2] + offsets


def _compute_polygon_iou(first: Array, second: Array) -> float:
    hulls = [cv2.convexHull((v * _POLYGON_SCALE).astype(np.float32)) for v in (first, second)]
    areas = [cv2.contourArea(hull) for hull in hulls]
    if min(areas) == 0:
        return 0
    intersection = min(cv2.intersectConvexConvex(*hulls)[0], *areas)
    return intersection / (sum(areas) - intersection)


def compute_iou(first: Boxes, second: Boxes, is_oriented: bool) -> Array:
    """Compute the IoU of every pair of boxes.

    Args:
        first: The boxes of the result's rows.
        second: The boxes of its columns.
        is_oriented: Whether to intersect the quadrilaterals instead of their bounds.

    Returns:
        [len(first), len(second)], with 0 for boxes of different classes.
    """
    a, b = first.bounds[:, None], second.bounds[None]
    extent = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = extent.clip(0).prod(2)
    union = (a[..., 2:] - a[..., :2]).prod(2) + (b[..., 2:] - b[..., :2]).prod(2) - intersection
    iou = intersection / (union + 1e-12) * (first.classes[:, None] == second.classes)
    if is_oriented:
        for row, column in np.argwhere(iou > 0):
            iou[row, column] = _compute_polygon_iou(first.vertices[row], second.vertices[column])
    return iou
