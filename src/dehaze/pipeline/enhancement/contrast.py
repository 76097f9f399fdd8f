"""The maps of `inspect` and `detect`: the inversion, with exposure and local contrast restored.

A camera exposes for the fog, so the plain inversion is dark, and a thin veil leaves it flat.
"""

import functools

import cv2
import numpy as np

from dehaze.imaging.affine_maps import AffineMaps
from dehaze.imaging.arrays import Array, get_image_size
from dehaze.pipeline.enhancement.parameters import PARAMETERS
from dehaze.pipeline.frame_estimate import FrameEstimate


@functools.cache
def _create_block_filters(row_count: int, column_count: int) -> tuple[Array, Array, Array]:
    """Return a Gaussian filter as two matrices, which are faster here, and the metering weights."""
    sigma = PARAMETERS.local_sigma * column_count
    rows, columns = np.arange(row_count), np.arange(column_count)
    # The floor avoids denormal numbers, and gives a masked block the mean of the whole frame.
    vertical, horizontal = (
        np.exp(-0.5 * (np.subtract.outer(indices, indices) / sigma) ** 2) + 1e-6
        for indices in (rows, columns)
    )
    radius = np.hypot.outer(np.linspace(-0.5, 0.5, row_count), np.linspace(-0.5, 0.5, column_count))
    metering = np.exp(-0.5 * (radius / PARAMETERS.metering_sigma) ** 2)
    return vertical.astype(np.float32), horizontal.astype(np.float32), metering.astype(np.float32)


def enhance_contrast(
    estimate: FrameEstimate, inversion_fraction: float, boost_fraction: float
) -> AffineMaps:
    """Compute the maps for the preprocessed frame, without regard to clipping.

    Args:
        estimate: The frame and its haze maps.
        inversion_fraction: How much of the inversion to apply, from 0 to 1.
        boost_fraction: How much of the extra local contrast to add, from 0 to 1.
    """
    from dehaze.pipeline.enhancement import kernels

    frame, maps = estimate.preprocessed, estimate.haze_maps
    inversion_weight = np.float32(inversion_fraction)
    planes = np.empty((4, *frame.luma.shape), np.float32)
    inversion_offset = maps.offset
    if estimate.luma_lag is not None:
        inversion_offset = maps.offset + cv2.resize(estimate.luma_lag, get_image_size(frame.luma))
    kernels.invert_luma(frame.luma, maps.gain, inversion_offset, inversion_weight, planes)

    block_sums = kernels.sum_blocks(planes, maps.valid_mask)
    vertical, horizontal, metering = _create_block_filters(*block_sums.shape[1:])
    exposure_gain = np.float32(kernels.fit_exposure_gain(block_sums, metering, PARAMETERS))
    filtered = vertical @ block_sums @ horizontal
    means = filtered[:-1] / filtered[-1]
    noise = np.float32(estimate.noise)
    quantization_step = max(frame.quantization_step, float(PARAMETERS.min_quantization_step))
    noise_floor = np.float32(noise + quantization_step)
    kernels.plan_contrast(
        means, exposure_gain, noise, noise_floor, np.float32(boost_fraction), PARAMETERS
    )

    local = np.empty_like(planes)
    for block_plane, upsampled in zip(means, local, strict=True):
        cv2.resize(block_plane, get_image_size(upsampled), upsampled)
    gain, luma_offset = kernels.enhance_luma(
        planes, local, maps.valid_mask, exposure_gain, noise_floor, PARAMETERS
    )
    offset = kernels.restore_chroma(
        frame.rgb,
        planes,
        maps.gain,
        maps.offset,
        maps.valid_mask,
        luma_offset,
        exposure_gain,
        inversion_weight,
        PARAMETERS,
    )
    return AffineMaps(gain, offset, luma_only=True)
