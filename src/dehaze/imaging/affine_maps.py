"""Low-resolution gain and offset maps, upsampled bilinearly and applied to a full-size frame."""

from typing import NamedTuple

import cv2
import numpy as np

from dehaze.imaging.arrays import Array, flatten_rows

LUMA_WEIGHTS_Q8 = 77, 150, 29
"""The BT.601 weights of red, green and blue, with 8 fractional bits."""
LUMA_WEIGHTS = tuple(weight / 256 for weight in LUMA_WEIGHTS_Q8)


class AffineMaps(NamedTuple):
    """The transform `pixels + (gain - 1) * source + offset`, for pixels from 0 to 1."""

    gain: Array
    """Float32 [h, w]."""
    offset: Array
    """Float32 [3, h, w], in the frame's channel order."""
    luma_only: bool = False
    """If True, `source` is the pixel's luma, so chroma noise is not amplified. Else, the pixel."""
    bgr: bool = False


def clip_values(values: Array, min_value: float, max_value: float) -> Array:
    """Clip a float32 map like `np.clip`, in a third of the time."""
    clipped = cv2.max(values, (float(min_value),) * 4)  # type: ignore[call-overload]
    return cv2.min(clipped, (float(max_value),) * 4, clipped)  # type: ignore[call-overload,no-any-return]


def compute_luma(planes: Array) -> Array:
    """Return the luma of float32 [3, h, w] in RGB order."""
    # Not a matrix product, for which BLAS would start threads that busy-wait afterwards.
    red_and_green = cv2.addWeighted(planes[0], LUMA_WEIGHTS[0], planes[1], LUMA_WEIGHTS[1], 0)
    return cv2.scaleAdd(planes[2], LUMA_WEIGHTS[2], red_and_green)


def apply_affine_maps(pixels: Array, affine_maps: AffineMaps) -> Array:
    """Upsample the maps and apply them to a frame.

    Args:
        pixels: HxWx3 in uint8 or uint16.
        affine_maps: Maps of any size.

    Returns:
        A new array with the shape and dtype of `pixels`, rounded and saturated.
    """
    from dehaze.imaging import kernels

    gain, offset, luma_only, bgr = affine_maps
    max_value = np.float32(np.iinfo(pixels.dtype).max)
    maps = np.concatenate([gain[None] - 1, offset * max_value], dtype=np.float32)
    channel_order = slice(None, None, -1 if bgr else 1)
    output = np.empty(pixels.shape, pixels.dtype)
    rows, output_rows = flatten_rows(pixels), output.reshape(len(output), -1)
    if pixels.dtype == np.uint8:
        fixed_point_maps, is_in_range = kernels.convert_maps_to_fixed_point(maps)
        if is_in_range:
            weights = np.array(LUMA_WEIGHTS_Q8[channel_order], np.uint16)
            kernels.apply_fixed_point_maps(rows, fixed_point_maps, weights, luma_only, output_rows)
            return output
    source_weights = (0, *LUMA_WEIGHTS[channel_order]) if luma_only else (1, 0, 0, 0)
    kernels.apply_maps_to_colour_rows(
        rows, maps, np.array(source_weights, np.float32), max_value, output_rows
    )
    return output


def apply_affine_maps_to_plane(
    plane: Array, gain: Array | None, offset: Array, limits: tuple[int, int]
) -> None:
    """Compute `plane * gain + offset` in place.

    Args:
        plane: HxW integer samples.
        gain: A map of the same size as `offset`, or None for a gain of 1.
        offset: A map of any size, in the units of `plane`.
        limits: The minimum and maximum output value.
    """
    from dehaze.imaging import kernels

    rows = np.ascontiguousarray(plane)
    maps = np.array([offset] if gain is None else [offset, gain], np.float32)
    kernels.apply_maps_to_plane_rows(rows, maps, *map(np.float32, limits))
    if rows is not plane:
        plane[:] = rows
