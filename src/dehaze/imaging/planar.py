"""Dehazing of YUV planes in place, since converting a video to RGB and back costs far more.

The maps and the colour matrix are both affine, so the maps are converted instead of the pixels.
"""

import functools

import numpy as np

from dehaze.imaging.affine_maps import AffineMaps, apply_affine_maps_to_plane, clip_values
from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.imaging.sampling import downsample_image, get_noise_strip_indices, measure_luma_range

_LIMITED_RANGES = (16, 235), (16, 240), (16, 240)
_FULL_RANGES = (0, 255), (0, 255), (0, 255)


@functools.cache
def _get_colour_matrices(
    red_weight: float, blue_weight: float, full_range: bool
) -> tuple[Array, Array, Array]:
    """Return the matrix from unit-range RGB to 8-bit YUV, its inverse, and the YUV of black."""
    ranges = _FULL_RANGES if full_range else _LIMITED_RANGES
    y_row = np.array([red_weight, 1 - red_weight - blue_weight, blue_weight])
    u_row = ((0, 0, 1) - y_row) / (2 - 2 * blue_weight)
    v_row = ((1, 0, 0) - y_row) / (2 - 2 * red_weight)
    rgb_to_yuv = (np.stack([y_row, u_row, v_row]) * np.diff(ranges)).astype(np.float32)
    black_levels = np.array([[ranges[0][0]], [128], [128]], np.float32)
    return rgb_to_yuv, np.linalg.inv(rgb_to_yuv), black_levels


class PlanarFrame:
    """A video frame in 8-bit planar YUV.

    Args:
        planes: Y, U and V. The chroma planes may be subsampled.
        red_weight: The weight of red in Y (Kr).
        blue_weight: The weight of blue in Y (Kb).
        full_range: Whether samples use 0 to 255, rather than the limited range from 16.
    """

    def __init__(
        self, planes: list[Array], red_weight: float, blue_weight: float, full_range: bool
    ) -> None:
        self._planes = planes
        self._ranges = _FULL_RANGES if full_range else _LIMITED_RANGES
        self._rgb_to_yuv, self._yuv_to_rgb, self._black_levels = _get_colour_matrices(
            red_weight, blue_weight, full_range
        )

    @property
    def size(self) -> Size:
        return get_image_size(self._planes[0])

    def downsample_to_rgb(self, size: Size) -> Array:
        """Return the frame at `size`, as float32 [3, h, w] from 0 to 1."""
        yuv = np.stack([downsample_image(plane, size) for plane in self._planes]).reshape(3, -1)
        yuv -= self._black_levels
        return clip_values(self._yuv_to_rgb @ yuv, 0, 1).reshape(3, *size[::-1])

    def sample_noise_strips(self) -> Array:
        """Return the same strips as `sampling.sample_noise_strips`, from luma instead of green."""
        luma = self._planes[0]
        indices = get_noise_strip_indices(get_image_size(luma), channels=1)
        rows, columns = np.divmod(indices, luma.shape[1])
        return luma[rows, columns] * np.float32(255 / self._rgb_to_yuv[0].sum())

    def measure_luma_range(self, size: Size) -> Array:
        """Return the result of `sampling.measure_luma_range` for the Y plane, from 0 to 1."""
        black, white = self._ranges[0]
        luma_range = measure_luma_range(self._planes[0], size, 1 / (white - black))
        return np.clip(luma_range - np.float32(black / (white - black)), 0, 1)

    def apply_affine_maps(self, affine_maps: AffineMaps) -> None:
        """Convert RGB maps to YUV, and apply them in place."""
        gain = affine_maps.gain
        yuv_offsets = (self._rgb_to_yuv @ affine_maps.offset.reshape(3, -1)).reshape(3, *gain.shape)
        for index, (plane, offset) in enumerate(zip(self._planes, yuv_offsets, strict=True)):
            if index > 0 and affine_maps.luma_only:
                apply_affine_maps_to_plane(plane, None, offset, self._ranges[index])
            else:
                black_offset = (1 - gain) * self._black_levels[index, 0]
                apply_affine_maps_to_plane(plane, gain, offset + black_offset, self._ranges[index])
