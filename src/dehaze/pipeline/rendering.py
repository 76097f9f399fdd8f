"""From a frame's haze estimate to its full-size output."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dehaze.imaging.affine_maps import apply_affine_maps
from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.imaging.planar import PlanarFrame
from dehaze.inference.backend import Backend
from dehaze.pipeline.enhancement.enhancer import EnhancementSettings, compute_affine_maps
from dehaze.pipeline.estimator import HazeMaps
from dehaze.pipeline.frame_estimate import FrameEstimate
from dehaze.pipeline.preprocessing import preprocess_frame

_MAX_SATURATED_BIT_DEPTH = 12
"""A frame that fits in 14 bits is often a dim 16-bit one, whose highlights must not be clipped."""


@contextmanager
def _unwrap_interrupts() -> Iterator[None]:
    """Numba wraps a signal handler's exception in SystemError if it arrives as a kernel returns."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
        raise


@_unwrap_interrupts()
def render_frame(
    backend: Backend, estimate: FrameEstimate, settings: EnhancementSettings
) -> Array | None:
    """Return the dehazed frame as a new array, or dehaze a `PlanarFrame` in place."""
    frame, pixels = estimate.frame, estimate.frame.pixels
    affine_maps = compute_affine_maps(estimate, settings)
    if isinstance(pixels, PlanarFrame):
        if affine_maps:
            pixels.apply_affine_maps(affine_maps)
        return None
    if affine_maps is None:
        return pixels.copy()
    dehazed = backend.apply_affine_maps(pixels, affine_maps)
    bit_depth = frame.bit_depth or 16
    if bit_depth <= _MAX_SATURATED_BIT_DEPTH and settings.brightness <= 1:
        # Saturate at the camera's maximum, except where the input already exceeds it.
        np.minimum(dehazed, np.maximum(pixels, 2**bit_depth - 1), out=dehazed)
    return dehazed


def warm_up_kernels() -> None:
    """Load the compiled kernels, so that they add no latency to the first frame."""
    pixels = np.zeros((8, 8, 3), np.uint8)
    frame = Frame(pixels)
    preprocessed = preprocess_frame(frame, (8, 8))
    ones, zeros = np.ones_like(preprocessed.luma), np.zeros_like(preprocessed.rgb)
    haze_maps = HazeMaps(ones, zeros, ones, ones, zeros, None)
    estimate = FrameEstimate(frame, preprocessed, lambda: haze_maps, haze_level=1.0)
    affine_maps = compute_affine_maps(estimate, EnhancementSettings("inspect", 1.0, 1.0, 0.0))
    assert affine_maps
    apply_affine_maps(pixels, affine_maps)
