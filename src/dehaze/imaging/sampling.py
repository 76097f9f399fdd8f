"""Samples of a full-size frame: a downsampled copy, strips for noise, and luma extremes."""

import functools

import numpy as np

from dehaze.imaging.affine_maps import LUMA_WEIGHTS_Q8
from dehaze.imaging.arrays import Array, Size, flatten_rows, get_image_size
from dehaze.imaging.depth import get_sample_indices

NOISE_STRIPS_SHAPE = 1, 1, 128, 17
"""64 strips, each of 2 rows and 17 columns."""


def downsample_image(pixels: Array, size: Size, scale: float = 1) -> Array:
    """Downsample with 16 taps a pixel, using only operations that TensorRT also has.

    Args:
        pixels: HxW or HxWxC.
        size: The output's width and height.
        scale: A factor on the values.

    Returns:
        Float32 [channels, h, w].
    """
    from dehaze.imaging import kernels

    output = np.empty((pixels[0, 0].size, *size[::-1]), np.float32)
    kernels.downsample_rows(flatten_rows(pixels), np.float32(scale), output)
    return output


@functools.lru_cache(maxsize=8)
def get_noise_strip_indices(size: Size, channels: int = 3) -> Array:
    """Return the flat indices of the strips' green or grey samples, in `NOISE_STRIPS_SHAPE`."""
    width, height = size
    strip_count = NOISE_STRIPS_SHAPE[2] // 2
    strip_length = NOISE_STRIPS_SHAPE[3]
    tops = get_sample_indices(height - 1, strip_count)
    # A stride coprime to `strip_count` distributes the strips over all columns as well as all rows.
    permutation = np.arange(strip_count) * 27 % strip_count
    lefts = get_sample_indices(max(0, width - strip_length), strip_count)[permutation]
    rows = np.minimum(tops[:, None, None] + np.arange(2)[:, None], height - 1)
    columns = np.minimum(lefts[:, None, None] + np.arange(strip_length), width - 1)
    return ((rows * width + columns) * channels + channels // 2).reshape(NOISE_STRIPS_SHAPE)


def sample_noise_strips(pixels: Array) -> Array:
    """Return full-resolution green samples of HxWx3, from 0 to 255, for measuring sensor noise."""
    scale = np.float32(255 / np.iinfo(pixels.dtype).max)
    return pixels.reshape(-1).take(get_noise_strip_indices(get_image_size(pixels))) * scale


def measure_luma_range(pixels: Array, size: Size, scale: float, bgr: bool = False) -> Array:
    """Bound the luma of the full-size pixels that each pixel of a map affects.

    Args:
        pixels: HxW or HxWx3, in uint8 or uint16.
        size: The map's width and height.
        scale: A factor on the values.
        bgr: Whether `pixels` is in OpenCV's channel order.

    Returns:
        Float32 [2, h, w]: the minima and the maxima.
    """
    from dehaze.imaging.range_kernel import find_luma_extremes

    weights = LUMA_WEIGHTS_Q8[:: -1 if bgr else 1] if pixels.ndim == 3 else (256,)
    weight_dtype = np.uint16 if pixels.itemsize == 1 else np.uint32
    output = np.empty((2, *size[::-1]), np.float32)
    find_luma_extremes(
        flatten_rows(pixels), np.array(weights, weight_dtype), np.float32(scale / 256), output
    )
    return output
