"""Depth units and resampling. Internally, depth is float32 metres, NaN where unknown (REP 118)."""

import functools

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, Size, get_image_size

INVALID_DEPTH_MM = 65535
MIN_VALID_DEPTH_FRACTION = 0.25
"""Depth with a smaller fraction of valid pixels is not used."""


def to_metres(depth: Array) -> Array:
    """Convert integer millimetres or float metres. 0, 65535 mm, NaN and Inf become NaN."""
    if depth.dtype.kind == "f":
        is_valid = np.isfinite(depth) & (depth > 0)
        scale = 1.0
    else:
        is_valid = (depth > 0) & (depth != INVALID_DEPTH_MM)
        scale = 0.001
    return np.where(is_valid, depth.astype(np.float32) * np.float32(scale), np.float32("nan"))


def to_millimetres(depth_m: Array) -> Array:
    """Convert to uint16 millimetres, with 0 for NaN and for values out of range."""
    depth_mm = np.rint(depth_m * 1000)
    return np.where((depth_mm > 0) & (depth_mm < INVALID_DEPTH_MM), depth_mm, 0).astype(np.uint16)


@functools.lru_cache(maxsize=32)
def get_sample_indices(length: int, sample_count: int) -> Array:
    """Divide `length` pixels into `sample_count` equal cells, and return each centre's index."""
    indices = (2 * np.arange(sample_count) + 1) * length // (2 * sample_count)
    indices.flags.writeable = False
    return indices


def resize_nearest(depth: Array, size: Size) -> Array:
    """Resize by nearest neighbour, since interpolating across an edge or a hole invents depth."""
    if get_image_size(depth) == size:
        return depth
    rows = depth[get_sample_indices(depth.shape[0], size[1])]
    return rows.take(get_sample_indices(depth.shape[1], size[0]), axis=1)


def fill_holes(depth_m: Array) -> Array:
    """Inpaint NaN pixels from a pyramid of the means of the valid pixels."""
    is_valid = np.isfinite(depth_m)
    if is_valid.all() or not is_valid.any():
        return depth_m
    half_size = (depth_m.shape[1] + 1) // 2, (depth_m.shape[0] + 1) // 2
    zero_filled = np.where(is_valid, depth_m, np.float32(0))
    weighted = cv2.resize(zero_filled, half_size, interpolation=cv2.INTER_AREA)
    weights = cv2.resize(is_valid.astype(np.float32), half_size, interpolation=cv2.INTER_AREA)
    coarse = fill_holes(weighted / np.where(weights > 0, weights, np.float32("nan")))
    return np.where(is_valid, depth_m, cv2.resize(coarse, get_image_size(depth_m)))
