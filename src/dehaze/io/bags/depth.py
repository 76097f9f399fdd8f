"""Decoding depth from a bag's images and organised point clouds."""

from typing import Any

import numpy as np

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, Size
from dehaze.imaging.depth import to_metres
from dehaze.io.bags.topics import is_point_cloud
from dehaze.io.ros_messages.encodings import read_depth

# PointField.FLOAT32 and PointField.FLOAT64.
_POINT_FIELD_TYPES = {7: "f4", 8: "f8"}


def decode_point_cloud(cloud: Any) -> Array:
    """Decode an organised PointCloud2 to an HxWx3 float32 array of x, y and z.

    Raises:
        BadFrameError: `cloud` is empty or truncated, or lacks floating-point x, y and z fields.
    """
    fields = {field.name: field for field in cloud.fields if field.datatype in _POINT_FIELD_TYPES}
    if not (fields.keys() >= set("xyz") and cloud.height and cloud.width):
        raise BadFrameError("the point cloud has no points with floating-point x, y and z")
    byte_order = ">" if cloud.is_bigendian else "<"
    try:
        planes: list[Array] = [
            np.ndarray(
                (cloud.height, cloud.width),
                byte_order + _POINT_FIELD_TYPES[fields[axis].datatype],
                cloud.data,
                fields[axis].offset,
                (max(cloud.row_step, cloud.width * cloud.point_step), cloud.point_step),
            )
            for axis in "xyz"
        ]
    except (TypeError, ValueError) as error:
        raise BadFrameError("the point cloud is truncated") from error
    return np.stack(planes, axis=2).astype(np.float32, copy=False)


def read_image_or_cloud_depth(message: Any, sample_size: Size | None = None) -> tuple[Array, Size]:
    """Like `read_depth`, but `message` may also be an organised PointCloud2."""
    if is_point_cloud(message):
        return to_metres(decode_point_cloud(message)[..., 2]), (message.width, message.height)
    return read_depth(message, sample_size)
