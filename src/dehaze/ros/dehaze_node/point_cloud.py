"""A coloured point cloud from an RGB-D frame."""

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size

POINT_DTYPE = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("rgb", "<f4")])


def create_colored_points(
    rgb: Array, depth_m: Array, intrinsics: Array, calibrated_size: Size
) -> Array:
    """Back-project an RGB-D frame to an organised point cloud.

    Args:
        rgb: The uint8 colour image, of any size.
        depth_m: The aligned depth in metres, NaN where unknown.
        intrinsics: The 3x3 camera matrix K.
        calibrated_size: The image width and height to which `intrinsics` applies.

    Returns:
        A `POINT_DTYPE` array with the shape of `depth_m`, with colour packed in PCL's format.
    """
    fx, _, cx, _, fy, cy = intrinsics.ravel()[:6]
    size = get_image_size(depth_m)
    columns, rows = (
        (np.arange(length) + 0.5) * calibrated_length / length - 0.5
        for length, calibrated_length in zip(size, calibrated_size, strict=True)
    )
    points = np.empty(depth_m.shape, POINT_DTYPE)
    points["x"] = depth_m * ((columns - cx) / fx).astype(np.float32)
    points["y"] = depth_m * ((rows - cy) / fy).astype(np.float32)[:, None]
    points["z"] = depth_m
    packed = cv2.cvtColor(cv2.resize(rgb, size), cv2.COLOR_RGB2BGRA)
    # With an opaque alpha, some colours would be NaN as floats.
    packed[..., 3] = 0
    points["rgb"] = packed.view("<f4")[..., 0]
    return points
