"""Label files in the Ultralytics formats: boxes, polygons, oriented boxes and keypoints."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dehaze.errors import DehazeError
from dehaze.evaluation.detection.boxes import Boxes, convert_bounds, convert_xywh
from dehaze.imaging.arrays import Array

_MAX_CLASS_COUNT = 100_000
# Labelling tools let a box extend slightly beyond the image, and a rotated one further.
_MAX_OVERHANG = 0.1
_MAX_ORIENTED_OVERHANG = 0.5


class LabelFormat(NamedTuple):
    """What a label file cannot state about itself."""

    class_count: int = 0
    """0 if unknown."""
    is_oriented: bool = False
    keypoint_value_count: int = 0
    """The product of `kpt_shape`, or 0 without keypoints."""


def _parse_vertices(values: Array, label_format: LabelFormat) -> Array:
    """Return the [4, 2] vertices of the box that the numbers after the class index describe."""
    count = len(values)
    if label_format.is_oriented and count != 8:
        raise ValueError(
            f"an oriented-box (obb) detector needs labels of 4 corners, which is 8 numbers after "
            f"the class, not {count}"
        )
    if keypoint_value_count := label_format.keypoint_value_count:
        if count not in (4, 4 + keypoint_value_count):
            raise ValueError(
                f"kpt_shape implies a box and {keypoint_value_count} keypoint values after the "
                f"class, but there are {count} numbers"
            )
        values = values[:4]
    keypoint_hint = ". Keypoint labels need kpt_shape in data.yaml" if len(values) > 5 else ""
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"{count} numbers after the class are neither a box nor a polygon{keypoint_hint}"
        )
    points = values.reshape(-1, 2)
    max_overhang = _MAX_ORIENTED_OVERHANG if label_format.is_oriented else _MAX_OVERHANG
    if not (abs(points - 0.5) <= 0.5 + max_overhang).all():
        raise ValueError(
            f"coordinates must be normalized by the image size, from 0 to 1{keypoint_hint}"
        )
    if label_format.is_oriented:
        return points
    if len(points) > 2:
        return convert_bounds(np.hstack([points.min(0), points.max(0)])[None])[0]
    if (points[1] < 0).any():
        raise ValueError("a box cannot have a negative width or height")
    return convert_xywh(values[None])[0]


def _parse_label(line: str, label_format: LabelFormat) -> tuple[int, Array]:
    numbers = np.array(line.split(), float)
    class_id, class_count = numbers[0], label_format.class_count
    if not (class_id.is_integer() and 0 <= class_id < (class_count or _MAX_CLASS_COUNT)):
        hint = f"the classes are 0 to {class_count - 1}" if class_count else "indices start at 0"
        raise ValueError(f"{class_id:g} is not a class index: {hint}")
    return int(class_id), _parse_vertices(numbers[1:], label_format)


def read_labels(path: Path, label_format: LabelFormat) -> Boxes:
    """Read a label file, ignoring duplicate labels.

    Args:
        path: Each line is a class index, then a box's centre and size or a polygon's vertices.
        label_format: Unless it is oriented, a polygon is reduced to its bounds.

    Raises:
        DehazeError: A line is invalid.
    """
    labels = {}
    for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        try:
            if line.strip():
                class_id, vertices = _parse_label(line, label_format)
                labels[(class_id, *vertices.ravel())] = vertices
        except ValueError as error:
            raise DehazeError(
                f"{path}, line {line_number}: {error}. A line is a class and its coordinates, "
                "separated by spaces, in UTF-8"
            ) from error
    classes = np.array([key[0] for key in labels], int)
    return Boxes(np.reshape(list(labels.values()), (-1, 4, 2)), classes, np.ones(len(classes)))
