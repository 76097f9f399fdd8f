"""The per-pixel arithmetic of the enhancement modes, at map resolution, compiled by Numba.

Arrays are contiguous float32: [h, w] for one plane, and [3, h, w] for RGB.
"""

import numpy as np

from dehaze.imaging.affine_maps import LUMA_WEIGHTS
from dehaze.imaging.arrays import Array
from dehaze.imaging.compile_cache import compile_kernel
from dehaze.pipeline.enhancement.parameters import EnhancementParameters

_BLOCK_SIZE = 4
_ZERO, _ONE = np.float32(0), np.float32(1)
_EPS = np.float32(1e-3)
_DARK_LUMA = np.float32(0.02)
_RED, _GREEN, _BLUE = (np.float32(weight) for weight in LUMA_WEIGHTS)


@compile_kernel
def _clip_unit(value: np.float32) -> np.float32:
    return min(max(value, _ZERO), _ONE)


@compile_kernel
def _mix_luma(planes: Array, y: int, x: int) -> np.float32:
    return _RED * planes[0, y, x] + _GREEN * planes[1, y, x] + _BLUE * planes[2, y, x]


@compile_kernel
def _apply_box_blur(plane: Array) -> Array:
    """Return the 3x3 mean of `plane`, with a replicated border."""
    height, width = plane.shape
    blurred = np.empty_like(plane)
    sums = np.empty(width + 2, np.float32)
    for y in range(height):
        above, row, below = plane[max(y - 1, 0)], plane[y], plane[min(y + 1, height - 1)]
        for x in range(width):
            sums[x + 1] = above[x] + row[x] + below[x]
        sums[0], sums[width + 1] = sums[1], sums[width]
        for x in range(width):
            blurred[y, x] = (sums[x] + sums[x + 1] + sums[x + 2]) * np.float32(1 / 9)
    return blurred


@compile_kernel
def invert_luma(luma: Array, gain: Array, offset: Array, weight: np.float32, out: Array) -> None:
    """Write four planes to `out`: luma, inverted luma, the inversion's gain, and texture.

    `weight` is the fraction of the inversion to apply.
    """
    blurred = _apply_box_blur(luma)
    for y in range(luma.shape[0]):
        for x in range(luma.shape[1]):
            extra_gain = (gain[y, x] - _ONE) * weight
            inverted = luma[y, x] * (_ONE + extra_gain) + _mix_luma(offset, y, x) * weight
            out[1, y, x] = _clip_unit(inverted)
            out[2, y, x] = _ONE + extra_gain
        for x in range(luma.shape[1]):
            out[0, y, x] = luma[y, x]
            out[3, y, x] = abs(luma[y, x] - blurred[y, x])


@compile_kernel
def sum_blocks(planes: Array, valid_mask: Array) -> Array:
    """Return each 4x4 block's sum of `valid_mask * plane` for each plane, and then of the mask."""
    height, width = valid_mask.shape
    grid_shape = -(-height // _BLOCK_SIZE), -(-width // _BLOCK_SIZE)
    out = np.zeros((len(planes) + 1, *grid_shape), np.float32)
    columns = np.empty(out.shape[2] * _BLOCK_SIZE, np.float32)
    ones = np.ones(width, np.float32)
    for index in range(len(out)):
        for block_y in range(out.shape[1]):
            columns[:] = 0
            for y in range(block_y * _BLOCK_SIZE, min((block_y + 1) * _BLOCK_SIZE, height)):
                row = planes[index, y] if index < len(planes) else ones
                for x in range(width):
                    columns[x] += row[x] * (valid_mask[y, x] + _EPS)
            for block_x in range(out.shape[2]):
                for x in range(_BLOCK_SIZE):
                    out[index, block_y, block_x] += columns[block_x * _BLOCK_SIZE + x]
    return out


@compile_kernel
def fit_exposure_gain(sums: Array, metering: Array, params: EnhancementParameters) -> np.float32:
    """Return the g for which `g x / (1 + (g - 1) x)` restores the input's metered mean luma."""
    luma_sums, inverted_sums, counts = sums[0].ravel(), sums[1].ravel(), sums[-1].ravel()
    weights = metering.ravel()
    total, luma_total = _ZERO, _ZERO
    for index in range(len(weights)):
        total += weights[index] * counts[index]
        luma_total += weights[index] * luma_sums[index]
    target = min(luma_total / total * params.exposure_fraction, params.max_target_luma)
    gain = _ONE
    # Exact in one step for a uniform frame, and within 1 % after four for any other.
    for _ in range(4):
        mean = _ZERO
        for index in range(len(weights)):
            denominator = _ONE + (gain - _ONE) * inverted_sums[index] / counts[index]
            mean += weights[index] * gain * inverted_sums[index] / denominator / total
        gain *= target * (_ONE - mean) / ((_ONE - target) * (mean + _EPS))
        gain = min(max(gain, _ONE), params.max_exposure_gain)
    return gain


@compile_kernel
def plan_contrast(
    means: Array,
    exposure_gain: np.float32,
    noise: np.float32,
    noise_floor: np.float32,
    boost_fraction: np.float32,
    params: EnhancementParameters,
) -> None:
    """Replace the local gain and texture in `means` by the contrast boost and the gain limit."""
    noise_limit = params.max_output_noise / (noise + np.float32(1e-4))
    noise_limit = min(max(noise_limit, params.min_noise_gain_limit), params.max_noise_gain_limit)
    half_texture = params.texture_snr * noise_floor
    for y in range(means.shape[1]):
        for x in range(means.shape[2]):
            denominator = _ONE + (exposure_gain - _ONE) * means[1, y, x]
            gain = means[2, y, x] * exposure_gain / (denominator * denominator)
            power = means[3, y, x] * means[3, y, x]
            texture = power / (power + half_texture * half_texture)
            limit = _ONE + (noise_limit - _ONE) * texture
            min_gain = _ONE + (params.min_contrast_gain - _ONE) * np.sqrt(texture) * boost_fraction
            boost = max(min_gain / gain, _ONE + (params.min_contrast_boost - _ONE) * boost_fraction)
            means[2, y, x] = min(boost, max(limit * params.coarse_gain_ratio / gain, _ONE))
            means[3, y, x] = limit


@compile_kernel
def enhance_luma(
    planes: Array,
    local: Array,
    valid_mask: Array,
    exposure_gain: np.float32,
    noise_floor: np.float32,
    params: EnhancementParameters,
) -> tuple[Array, Array]:
    """Return the gain and offset of luma.

    Args:
        planes: The output of `invert_luma`.
        local: The output of `plan_contrast`, upsampled to the size of `planes`.
        valid_mask: 0 under overlays, which take the local means so that they get no halo.
        exposure_gain: The output of `fit_exposure_gain`.
        noise_floor: The texture that noise and quantization explain.
        params: The tuning constants.
    """
    height, width = valid_mask.shape
    source, target = np.empty_like(valid_mask), np.empty_like(valid_mask)
    gain, texture = np.empty_like(valid_mask), _apply_box_blur(planes[3])
    half_edge = params.edge_snr * noise_floor
    for y in range(height):
        for x in range(width):
            source[y, x] = local[0, y, x] + (planes[0, y, x] - local[0, y, x]) * valid_mask[y, x]
        for x in range(width):
            boost, limit = local[2, y, x], local[3, y, x]
            detail = (planes[1, y, x] - local[1, y, x]) * valid_mask[y, x]
            inverted = local[1, y, x] + detail
            scale = _ONE / (_ONE + (exposure_gain - _ONE) * inverted)
            slope = exposure_gain * scale * scale
            added = detail * slope * (boost - _ONE)
            added /= _ONE + abs(added) / params.max_added_contrast
            target[y, x] = exposure_gain * inverted * scale + added
            # An edge masks noise, and would look blurred if only its coarse part were amplified.
            power = texture[y, x] * texture[y, x]
            edge = power / (power + half_edge * half_edge)
            full_gain = max(planes[2, y, x] * slope * boost, _ONE)
            gain[y, x] = full_gain - max(full_gain - limit, _ZERO) * (_ONE - edge)
    # Blurred, or a hairline crack would swell wherever the downsampling happens to hit it.
    source, offset = _apply_box_blur(source), _apply_box_blur(target)
    for y in range(height):
        for x in range(width):
            offset[y, x] -= gain[y, x] * source[y, x]
    return gain, offset


@compile_kernel
def restore_chroma(
    rgb: Array,
    planes: Array,
    gain: Array,
    offset: Array,
    valid_mask: Array,
    luma_offset: Array,
    exposure_gain: np.float32,
    weight: np.float32,
    params: EnhancementParameters,
) -> Array:
    """Return RGB offsets: `luma_offset` plus the smoothed change to the inversion's chroma.

    Fine chroma is not amplified, so its noise does not grow. `gain`, `offset` and `weight` are the
    arguments of `invert_luma`, and `planes` is its output.
    """
    height, width = valid_mask.shape
    result, change = np.empty_like(rgb), np.empty_like(valid_mask)
    for channel in range(3):
        for y in range(height):
            for x in range(width):
                chroma, luma = rgb[channel, y, x] - planes[0, y, x], planes[1, y, x]
                inverted = chroma * gain[y, x] + offset[channel, y, x] - _mix_luma(offset, y, x)
                exposed = exposure_gain * luma / (_ONE + (exposure_gain - _ONE) * luma)
                scale = min((exposed + _DARK_LUMA) / (luma + _DARK_LUMA), params.max_chroma_gain)
                shadow = _clip_unit(_ONE - (luma + _DARK_LUMA) / params.shadow_luma) * weight
                target = (chroma + (inverted - chroma) * weight) * scale * (_ONE - shadow)
                change[y, x] = (target - chroma) * valid_mask[y, x]
        blurred = _apply_box_blur(change)
        for y in range(height):
            for x in range(width):
                result[channel, y, x] = blurred[y, x] + luma_offset[y, x]
    return result


@compile_kernel
def _compress_shadow(value: np.float32, knee: np.float32, floor: np.float32) -> np.float32:
    """Return `value` above `knee`. Below it, approach `floor * knee` with a continuous slope."""
    depth, room = max(knee - value, _ZERO), knee * (_ONE - floor)
    return value + depth - depth * room / (depth + room + np.float32(1e-9))


@compile_kernel
def fit_to_range(
    rgb: Array,
    luma_range: Array,
    gain: Array,
    offset: Array,
    luma_only: bool,
    params: EnhancementParameters,
) -> tuple[Array, Array]:
    """Return `gain` and `offset`, changed where they would clip a full-size pixel.

    Each map pixel's line is replaced by the secant of a soft toe and shoulder over `luma_range`.
    If that is flatter than `min_line_gain`, the area is darkened or brightened instead.

    Args:
        rgb: The downsampled frame.
        luma_range: [2, h, w]: the extremes of the full-size pixels that each map pixel affects.
        gain: The gain of the affine maps.
        offset: Their offset.
        luma_only: Whether `gain` leaves chroma unchanged.
        params: The tuning constants.
    """
    height, width = gain.shape
    new_gain, new_offset, shift = np.empty_like(gain), np.empty_like(offset), np.empty_like(gain)
    luma, floor = np.empty_like(gain), params.min_headroom_fraction
    chroma_weight = _ZERO if luma_only else _ONE
    for y in range(height):
        for x in range(width):
            luma[y, x], shift[y, x] = _mix_luma(rgb, y, x), _mix_luma(offset, y, x)
        for x in range(width):
            low = luma_range[0, y, x]
            high = max(luma_range[1, y, x], low + _EPS)
            toe = min(low, params.toe_width)
            shoulder = min(_clip_unit(_ONE - high), params.shoulder_width)
            new_low = _compress_shadow(gain[y, x] * low + shift[y, x], toe, floor)
            new_high = _compress_shadow(gain[y, x] * high + shift[y, x], toe, floor)
            new_low = _ONE - _compress_shadow(_ONE - new_low, shoulder, floor)
            new_high = _ONE - _compress_shadow(_ONE - new_high, shoulder, floor)
            secant = (new_high - new_low) / (high - low)
            slope = min(max(secant, params.min_line_gain), params.max_gain)
            intercept = new_low - secant * low + (secant - slope) * luma[y, x]
            intercept = max(intercept, toe * floor - slope * low)
            intercept = min(intercept, _ONE - shoulder * floor - slope * min(high, _ONE))
            new_gain[y, x], shift[y, x] = slope, intercept - shift[y, x]
        for channel in range(3):
            for x in range(width):
                # The mean chroma stays as it was, unless that would saturate the channel.
                chroma = rgb[channel, y, x] - luma[y, x]
                lost = (gain[y, x] - new_gain[y, x]) * chroma * chroma_weight
                amplified = rgb[channel, y, x] + (new_gain[y, x] - _ONE) * (
                    luma[y, x] + chroma * chroma_weight
                )
                mean = amplified + offset[channel, y, x] + shift[y, x] + lost
                new_offset[channel, y, x] = _clip_unit(mean) - amplified
    return new_gain, new_offset
