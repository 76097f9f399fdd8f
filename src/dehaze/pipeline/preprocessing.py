"""Conversion of a frame to the model's input, normalising bit depth, channel order and exposure."""

from typing import NamedTuple

import cv2
import numpy as np

from dehaze.imaging.affine_maps import compute_luma
from dehaze.imaging.arrays import Array, Size
from dehaze.imaging.depth import resize_nearest, to_metres
from dehaze.imaging.frame import Frame
from dehaze.imaging.planar import PlanarFrame
from dehaze.imaging.sampling import downsample_image, measure_luma_range, sample_noise_strips

_MIN_UPPER_QUARTILE = 0.24
"""Few training frames have a darker upper quartile of luma, and models mistake them for dim fog."""
_THUMBNAIL_SIZE = 16, 12


class PreprocessedFrame(NamedTuple):
    rgb: Array
    """Float32 [3, h, w] from 0 to 1, multiplied by `exposure` like `luma` and `noise_strips`."""
    luma: Array
    noise_strips: Array
    """Full-resolution samples in grey levels, from `sample_noise_strips`."""
    exposure: float
    """The gain that was applied. It is above 1 for a dim frame."""
    quantization_step: float
    """The difference between two adjacent sample values of the frame, in the units of `rgb`."""
    thumbnail: Array
    """16x12 luma in grey levels, for detecting scene changes."""


def preprocess_frame(frame: Frame, size: Size) -> PreprocessedFrame:
    """Downsample `frame` to `size` in RGB order, and brighten it if it is dim."""
    pixels = frame.pixels
    if isinstance(pixels, PlanarFrame):
        max_value = 255
        rgb = pixels.downsample_to_rgb(size)
        strips = pixels.sample_noise_strips()
    else:
        max_value = round(np.iinfo(pixels.dtype).max * frame.range_fraction)
        rgb = downsample_image(pixels, size, 1 / max_value)
        strips = sample_noise_strips(pixels)
        if frame.range_fraction < 1:
            rgb = np.minimum(rgb, 1)
            strips = np.minimum(strips / np.float32(frame.range_fraction), 255)
        rgb = rgb[::-1].copy() if frame.bgr else rgb
    luma = compute_luma(rgb)
    thumbnail = cv2.resize(luma, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    rank = thumbnail.size * 3 // 4
    upper_quartile = float(np.partition(thumbnail.ravel(), rank)[rank])
    exposure = max(1.0, _MIN_UPPER_QUARTILE / max(upper_quartile, 6 / max_value))
    if exposure > 1:
        rgb = np.minimum(rgb * exposure, 1)
        luma = compute_luma(rgb)
        strips = strips * exposure
    return PreprocessedFrame(
        rgb, luma, strips, exposure, exposure / max_value, thumbnail * (255 * exposure)
    )


def measure_frame_luma_range(frame: Frame, size: Size) -> Array:
    """Return `measure_luma_range` of `frame`, where the camera's white is 1."""
    if isinstance(frame.pixels, PlanarFrame):
        return frame.pixels.measure_luma_range(size)
    max_value = np.iinfo(frame.pixels.dtype).max * frame.range_fraction
    luma_range = measure_luma_range(frame.pixels, size, 1 / max_value, frame.bgr)
    return luma_range if frame.range_fraction == 1 else np.minimum(luma_range, 1)


def preprocess_depth(depth: Array | None, size: Size) -> Array | None:
    """Convert float metres or uint16 millimetres to contiguous float32 metres at `size`."""
    if depth is None:
        return None
    resized = resize_nearest(depth, size)
    depth_m = to_metres(resized) if resized.dtype == np.uint16 else resized
    return np.ascontiguousarray(depth_m, np.float32)
