"""Validation and conversion of the arrays that are passed to the Python API."""

from typing import Any

import cv2
import numpy as np

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, get_image_size, validate_image_size
from dehaze.imaging.frame import Frame


def _describe_argument(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} of shape {value.shape}"
    return type(value).__name__


def to_frame(image: Array, bgr: bool, stamp_s: float | None) -> Frame:
    """Convert a caller's image to a three-channel frame.

    Args:
        image: HxWx3, HxWx1 or HxW, in uint8 or uint16.
        bgr: Whether the channel order is BGR.
        stamp_s: The capture time, or None if it is unknown.

    Raises:
        BadFrameError: `image` has another type or shape or is too large, or `stamp_s` is invalid.
    """
    if not (
        isinstance(image, np.ndarray)
        and image.dtype in (np.uint8, np.uint16)
        and image.ndim >= 2
        and image.shape[2:] in ((), (1,), (3,))
    ):
        raise BadFrameError(
            "rgb must be a uint8 or uint16 array of shape HxWx3, or HxW for grey, "
            f"not {_describe_argument(image)}"
        )
    if stamp_s is not None and not abs(stamp_s) < 1e12:
        raise BadFrameError(f"stamp_s must be a time in seconds, not {stamp_s}")
    validate_image_size(*get_image_size(image))
    pixels = image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    return Frame(pixels, round((stamp_s or 0) * 1e9), bgr=bgr)


def validate_depth_array(depth: Array) -> None:
    """Raise `BadFrameError` unless `depth` is a non-empty HxW array of float or uint16."""
    if not (
        isinstance(depth, np.ndarray)
        and (depth.dtype.kind == "f" or depth.dtype == np.uint16)
        and depth.ndim == 2
        and depth.size
    ):
        raise BadFrameError(
            "depth_m must be an array of shape HxW, of float metres or uint16 millimetres, "
            f"not {_describe_argument(depth)}"
        )


def match_input_layout(input_image: Array, dehazed: Array) -> Array:
    """Convert `dehazed` back to grey if `input_image` is grey."""
    if input_image.shape == dehazed.shape:
        return dehazed
    return cv2.cvtColor(dehazed, cv2.COLOR_RGB2GRAY).reshape(input_image.shape)
