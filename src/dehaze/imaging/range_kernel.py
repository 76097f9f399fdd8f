"""The Numba kernel that finds the darkest and brightest pixels around each map pixel."""

import numpy as np

from dehaze.imaging.arrays import Array
from dehaze.imaging.compile_cache import compile_kernel


@compile_kernel
def _get_band_limits(length: int, map_length: int) -> Array:
    """Return the start and end of the pixels between each two map pixels, and beyond the outer."""
    limits = np.empty((map_length + 1, 2), np.uint64)
    for band in range(map_length + 1):
        start = ((2 * band - 1) * length + map_length - 1) // (2 * map_length)
        end = ((2 * band + 1) * length + map_length - 1) // (2 * map_length)
        start = min(max(start, 0), length - 1)
        limits[band, 0], limits[band, 1] = start, min(max(end, start + 1), length)
    return limits


@compile_kernel
def _mix_channels(samples: Array, weights: Array, luma: Array) -> None:
    """Write the weighted sum of each pixel's samples, in the type of `weights` and `luma`."""
    if len(weights) == 1:
        for x in range(len(luma)):
            luma[x] = samples[x] * weights[0]
        return
    first, second, third = weights
    for x in range(len(luma)):
        # Unlike operators, ufuncs do not widen to 64 bits, which would quarter the SIMD lanes.
        partial = np.add(
            np.multiply(samples[3 * x], first), np.multiply(samples[3 * x + 1], second)
        )
        luma[x] = np.add(partial, np.multiply(samples[3 * x + 2], third))


@compile_kernel
def find_luma_extremes(rows: Array, weights: Array, scale: np.float32, output: Array) -> None:
    """Bound the luma of the pixels that each map pixel affects under bilinear upsampling.

    Each channel's extremes are taken down a band's columns before they are mixed, which is several
    times faster than mixing every pixel, and can only widen the range.

    Args:
        rows: The frame, as [H, W * channels].
        weights: The weight of each of 1 or 3 channels, in an unsigned type that holds their sum.
        scale: A factor on the result.
        output: Float32 [2, h, w], which is overwritten with the minima and maxima.
    """
    height, width = output.shape[1:]
    pixel_count = rows.shape[1] // len(weights)
    row_limits = _get_band_limits(len(rows), height)
    column_limits = _get_band_limits(pixel_count, width)
    low, high = np.empty(rows.shape[1], rows.dtype), np.empty(rows.shape[1], rows.dtype)
    low_luma, high_luma = np.empty(pixel_count, weights.dtype), np.empty(pixel_count, weights.dtype)
    bands = np.empty((2, height + 1, width + 1), weights.dtype)
    for band in range(height + 1):
        row = rows[row_limits[band, 0]]
        for x in range(len(row)):
            low[x] = high[x] = row[x]
        for y in range(row_limits[band, 0] + np.uint64(1), row_limits[band, 1]):
            row = rows[y]
            for x in range(len(row)):
                low[x], high[x] = min(low[x], row[x]), max(high[x], row[x])
        _mix_channels(low, weights, low_luma)
        _mix_channels(high, weights, high_luma)
        for column in range(width + 1):
            x = column_limits[column, 0]
            minimum, maximum = low_luma[x], high_luma[x]
            for x in range(column_limits[column, 0], column_limits[column, 1]):
                minimum, maximum = min(minimum, low_luma[x]), max(maximum, high_luma[x])
            bands[0, band, column], bands[1, band, column] = minimum, maximum
    minima, maxima = bands[0], bands[1]
    for y in range(height):
        for x in range(width):
            minimum = min(minima[y, x], minima[y, x + 1], minima[y + 1, x], minima[y + 1, x + 1])
            output[0, y, x] = np.float32(minimum) * scale
        for x in range(width):
            maximum = max(maxima[y, x], maxima[y, x + 1], maxima[y + 1, x], maxima[y + 1, x + 1])
            output[1, y, x] = np.float32(maximum) * scale
