"""Numba kernels that process a full-size frame in a single pass.

A frame is passed as rows of interleaved samples. Arithmetic is in float32 or int16, which the loops
need in order to be vectorised.
"""

import numpy as np

from dehaze.imaging.arrays import Array
from dehaze.imaging.compile_cache import compile_kernel

_ONE = np.float32(1)
_HALF = np.float32(0.5)
_SIMD_LANES = 16

# In fixed point, the gain has 11 fractional bits and grey levels have 3.
_GAIN_SCALE = np.float32(2048)
_OFFSET_SCALE = np.float32(8)
_MID_GREY = np.float32(128)
_ROUNDING_BIAS = np.float32(5)
"""Half a grey level, plus the mean error of two products that round down."""
_MAX_FIXED_GAIN = np.float32(14 * 2048)
_MAX_FIXED_OFFSET = np.float32(16000)
"""With these limits, neither a sum nor a difference of two map rows overflows int16."""

_RowCache = tuple[Array, Array, np.float32, Array, Array]
"""Run ends, run weights, the weight step per pixel, two upsampled rows, and their row indices."""


@compile_kernel
def _get_bilinear_taps(
    index: int, output_length: int, input_length: int
) -> tuple[int, int, np.float32]:
    """Return the two input indices for output `index`, and the weight of the second."""
    position = min(max((index + 0.5) * input_length / output_length - 0.5, 0.0), input_length - 1.0)
    first = int(position)
    return first, min(first + 1, input_length - 1), np.float32(position - first)


@compile_kernel
def downsample_rows(rows: Array, scale: np.float32, output: Array) -> None:
    """Resize bilinearly to twice the size of `output`, and average blocks of 2x2.

    Args:
        rows: The frame, as [H, W * channels].
        scale: A factor on the result.
        output: Float32 [channels, h, w], which is overwritten.
    """
    channels, height, width = output.shape
    taps = np.empty((width, 4), np.uint32)
    weights = np.empty((width, 4), np.float32)
    for x in range(2 * width):
        left, right, right_weight = _get_bilinear_taps(x, 2 * width, rows.shape[1] // channels)
        column = x // 2
        tap = x % 2 * 2
        taps[column, tap] = left * channels
        taps[column, tap + 1] = right * channels
        weights[column, tap] = (_ONE - right_weight) * scale / 4
        weights[column, tap + 1] = right_weight * scale / 4
    row_sum = np.empty(rows.shape[1], np.float32)
    for y in range(height):
        y0, y1, weight1 = _get_bilinear_taps(2 * y, 2 * height, len(rows))
        y2, y3, weight3 = _get_bilinear_taps(2 * y + 1, 2 * height, len(rows))
        row0, row1, row2, row3 = rows[y0], rows[y1], rows[y2], rows[y3]
        for x in range(len(row_sum)):
            upper = np.float32(row0[x]) * (_ONE - weight1) + np.float32(row1[x]) * weight1
            row_sum[x] = (
                upper + np.float32(row2[x]) * (_ONE - weight3) + np.float32(row3[x]) * weight3
            )
        for channel in range(channels):
            samples = row_sum[channel:]
            output_row = output[channel, y]
            for x in range(width):
                total = np.float32(0)
                for tap in range(4):
                    total += samples[taps[x, tap]] * weights[x, tap]
                output_row[x] = total


@compile_kernel
def _quantize_value(value: np.float32, min_value: np.float32, max_value: np.float32) -> np.int32:
    return np.int32(min(max(value, min_value), max_value) + _HALF)


@compile_kernel
def _compute_column_runs(width: int, map_width: int) -> tuple[Array, Array]:
    """Group a row's pixels into runs that are interpolated between the same two map cells.

    The first run lies before the centre of cell 0, and the last run after that of the last cell.

    Returns:
        Each run's end column, and the weight of its second cell at its first pixel.
    """
    run_ends = np.zeros(map_width + 1, np.uint32)
    run_weights = np.zeros(map_width + 1, np.float32)
    for x in range(width):
        position = (x + 0.5) * map_width / width + 0.5
        run = int(position)
        if not run_ends[run]:
            run_weights[run] = position - run
        run_ends[run] = x + 1
    return run_ends, run_weights


@compile_kernel
def _upsample_row(
    values: Array, run_ends: Array, run_weights: Array, weight_step: np.float32, output: Array
) -> None:
    """Interpolate a map row into `output`, in full SIMD vectors. The next run overwrites excess."""
    x = np.uint64(0)
    last = len(values) - 1
    for run in range(len(run_ends)):
        left = values[max(run - 1, 0)]
        slope = values[min(run, last)] - left
        start_value = left + slope * run_weights[run]
        step = slope * weight_step
        end = np.uint64(run_ends[run])
        if x < end:
            for pixel in range((np.int64(end - x) + _SIMD_LANES - 1) & -_SIMD_LANES):
                output[x + np.uint64(pixel)] = start_value + step * np.float32(np.int32(pixel))
        x = max(x, end)


@compile_kernel
def _create_row_cache(maps: Array, width: int, dtype: type) -> _RowCache:
    """Allocate only two rows of each map at the frame's width, so that they fit the CPU cache."""
    run_ends, run_weights = _compute_column_runs(width, maps.shape[2])
    upsampled: Array = np.empty((2, len(maps), width + _SIMD_LANES), dtype)
    return run_ends, run_weights, np.float32(maps.shape[2] / width), upsampled, np.full(2, -1)


@compile_kernel
def _get_adjacent_rows(
    maps: Array, y: int, height: int, cache: _RowCache
) -> tuple[Array, Array, np.float32]:
    """Return the upsampled map rows above and below frame row `y`, and the latter's weight.

    This is not a generator, which Numba cannot load from its disk cache into a new caller.
    """
    run_ends, run_weights, weight_step, upsampled, cached_rows = cache
    top, bottom, bottom_weight = _get_bilinear_taps(y, height, maps.shape[1])
    for row in (top, bottom):
        if cached_rows[row % 2] != row:
            cached_rows[row % 2] = row
            for index in range(len(maps)):
                _upsample_row(
                    maps[index, row], run_ends, run_weights, weight_step, upsampled[row % 2, index]
                )
    return upsampled[top % 2], upsampled[bottom % 2], bottom_weight


@compile_kernel
def apply_maps_to_colour_rows(
    rows: Array, maps: Array, source_weights: Array, max_value: np.float32, output: Array
) -> None:
    """Upsample affine maps and apply them to a frame whose channels are a, b and c.

    Args:
        rows: The frame, as [H, W * 3].
        maps: [4, h, w]: the gain minus 1, and the offsets of a, b and c.
        source_weights: The gain multiplies `source_weights[0]` times the sample, plus the pixel's
            three samples weighted by `source_weights[1:]`.
        max_value: The value at which the output saturates.
        output: Has the shape and dtype of `rows`, and is overwritten.
    """
    sample_weight, a_weight, b_weight, c_weight = source_weights
    min_value = np.float32(0)
    cache = _create_row_cache(maps, rows.shape[1] // 3, np.float32)
    for y in range(len(rows)):
        above, below, weight1 = _get_adjacent_rows(maps, y, len(rows), cache)
        weight0 = _ONE - weight1
        input_row, output_row = rows[y], output[y]
        gain0, a0, b0, c0 = above[0], above[1], above[2], above[3]
        gain1, a1, b1, c1 = below[0], below[1], below[2], below[3]
        for x in range(len(gain0) - _SIMD_LANES):
            a = np.float32(input_row[3 * x])
            b = np.float32(input_row[3 * x + 1])
            c = np.float32(input_row[3 * x + 2])
            gain = gain0[x] * weight0 + gain1[x] * weight1
            factor = _ONE + gain * sample_weight
            luma_term = gain * (a * a_weight + b * b_weight + c * c_weight)
            a = a * factor + luma_term + a0[x] * weight0 + a1[x] * weight1
            output_row[3 * x] = _quantize_value(a, min_value, max_value)
            b = b * factor + luma_term + b0[x] * weight0 + b1[x] * weight1
            c = c * factor + luma_term + c0[x] * weight0 + c1[x] * weight1
            output_row[3 * x + 1] = _quantize_value(b, min_value, max_value)
            output_row[3 * x + 2] = _quantize_value(c, min_value, max_value)


@compile_kernel
def apply_maps_to_plane_rows(
    rows: Array, maps: Array, min_value: np.float32, max_value: np.float32
) -> None:
    """Upsample affine maps and apply them to one plane, in place.

    Args:
        rows: The plane, as [H, W].
        maps: [1 or 2, h, w]: the offset and then, unless it is 1 everywhere, the gain.
        min_value: The lower limit of the output.
        max_value: The upper limit of the output.
    """
    cache = _create_row_cache(maps, rows.shape[1], np.float32)
    has_gain = len(maps) > 1
    for y in range(len(rows)):
        above, below, weight1 = _get_adjacent_rows(maps, y, len(rows), cache)
        weight0 = _ONE - weight1
        row = rows[y]
        offset0, gain0, offset1, gain1 = above[0], above[-1], below[0], below[-1]
        for x in range(len(row)):
            gain = gain0[x] * weight0 + gain1[x] * weight1 if has_gain else _ONE
            offset = offset0[x] * weight0 + offset1[x] * weight1
            row[x] = _quantize_value(np.float32(row[x]) * gain + offset, min_value, max_value)


@compile_kernel
def convert_maps_to_fixed_point(maps: Array) -> tuple[Array, bool]:
    """Rescale the `maps` of `apply_maps_to_colour_rows` for `apply_fixed_point_maps`.

    Returns:
        The maps, still in float32, and whether they are small enough for 16-bit arithmetic.
    """
    scaled = np.empty_like(maps)
    extra_gain = maps[0].ravel()
    overflow_count = np.int32(0)
    for index in range(len(maps)):
        source, target = maps[index].ravel(), scaled[index].ravel()
        for x in range(len(source)):
            # The gain multiplies the distance from mid-grey, which halves the offset's range.
            centred = (source[x] + extra_gain[x] * _MID_GREY) * _OFFSET_SCALE + _ROUNDING_BIAS
            value = centred if index else source[x] * _GAIN_SCALE
            is_small = abs(value) <= _MAX_FIXED_OFFSET
            fits = is_small if index else (value >= -_GAIN_SCALE) & (value <= _MAX_FIXED_GAIN)
            overflow_count = np.add(overflow_count, np.int32(not fits))
            target[x] = value
    return scaled, overflow_count == 0


# These use ufuncs, since Numba's operators widen to 64 bits, which would quarter the SIMD lanes.
@compile_kernel
def _multiply_high(first: np.int16, second: np.int16) -> np.int16:
    """Return the upper half of the product, which is one instruction in AVX2."""
    return np.int16(np.right_shift(np.multiply(np.int32(first), np.int32(second)), np.int32(16)))


@compile_kernel
def _interpolate_fixed(near: np.int16, far: np.int16, far_weight: np.int16) -> np.int16:
    return np.int16(np.add(near, _multiply_high(np.subtract(far, near), far_weight)))


@compile_kernel
def _correct_sample(
    sample: np.uint16, source: np.uint16, extra_gain: np.int16, offset: np.int16
) -> np.uint8:
    """Apply the maps to one sample. `source` has 8 fractional bits."""
    centred = np.int16(np.subtract(source, np.uint16(32768)))
    change = np.add(_multiply_high(extra_gain, centred), offset)
    level = np.right_shift(np.add(np.multiply(np.int16(sample), np.int16(8)), change), np.int16(3))
    return np.uint8(min(max(level, np.int16(0)), np.int16(255)))


@compile_kernel
def _apply_fixed_point_row(
    input_row: Array,
    near: Array,
    far: Array,
    weight: np.int16,
    luma_weights: Array,
    luma_only: bool,
    output_row: Array,
) -> None:
    """Transform one row, with maps that are interpolated from `near` towards `far` by `weight`."""
    a_weight, b_weight, c_weight = luma_weights[0], luma_weights[1], luma_weights[2]
    sample_scale = np.uint16(256)
    gain0, a0, b0, c0 = near[0], near[1], near[2], near[3]
    gain1, a1, b1, c1 = far[0], far[1], far[2], far[3]
    for x in range(len(gain0) - _SIMD_LANES):
        a = np.uint16(input_row[3 * x])
        b = np.uint16(input_row[3 * x + 1])
        c = np.uint16(input_row[3 * x + 2])
        luma = np.add(np.multiply(a, a_weight), np.multiply(b, b_weight))
        luma = np.add(luma, np.multiply(c, c_weight))
        gain = _interpolate_fixed(gain0[x], gain1[x], weight)
        source = luma if luma_only else np.multiply(a, sample_scale)
        new_a = _correct_sample(a, source, gain, _interpolate_fixed(a0[x], a1[x], weight))
        source = luma if luma_only else np.multiply(b, sample_scale)
        new_b = _correct_sample(b, source, gain, _interpolate_fixed(b0[x], b1[x], weight))
        source = luma if luma_only else np.multiply(c, sample_scale)
        new_c = _correct_sample(c, source, gain, _interpolate_fixed(c0[x], c1[x], weight))
        output_row[3 * x], output_row[3 * x + 1], output_row[3 * x + 2] = new_a, new_b, new_c


@compile_kernel
def apply_fixed_point_maps(
    rows: Array, maps: Array, luma_weights: Array, luma_only: bool, output: Array
) -> None:
    """Like `apply_maps_to_colour_rows` for uint8, within one level, with twice the SIMD lanes.

    Args:
        rows: The frame, as uint8 [H, W * 3].
        maps: The result of `convert_maps_to_fixed_point`.
        luma_weights: Uint16 weights of the three channels, with a sum of 256.
        luma_only: Whether the gain multiplies the pixel's luma, or else each sample.
        output: Has the shape and dtype of `rows`, and is overwritten.
    """
    cache = _create_row_cache(maps, rows.shape[1] // 3, np.int16)
    for y in range(len(rows)):
        near, far, far_weight = _get_adjacent_rows(maps, y, len(rows), cache)
        # A weight of at most a half fits int16 with 16 fractional bits.
        if far_weight > _HALF:
            near, far, far_weight = far, near, _ONE - far_weight
        weight = np.int16(far_weight * np.float32(65534))
        _apply_fixed_point_row(rows[y], near, far, weight, luma_weights, luma_only, output[y])
