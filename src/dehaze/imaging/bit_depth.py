"""Inferring how many bits of a 16-bit sample a camera uses, and rescaling its frames."""

from collections import deque

import cv2
import numpy as np

from dehaze.imaging.arrays import Array

_BIT_DEPTHS = 8, 10, 12, 14, 16
_GRID_SIZE = 96
_MIN_GRID_STRIDE = 4
"""Demosaicing spreads a hot pixel over 3x3 pixels, of which this stride samples at most one."""
_CONFIRMATION_FRAME_COUNT = 30
"""A higher bit depth becomes permanent when two frames within this many need it."""


def _sample_grid(pixels: Array) -> Array:
    """Subsample a frame, with a median filter that removes hot pixels and metadata rows."""
    height, width = pixels.shape[:2]
    stride = max(_MIN_GRID_STRIDE, max(height, width) // _GRID_SIZE)
    top = min(stride, height) // 2
    left = min(stride, width) // 2
    return cv2.medianBlur(np.ascontiguousarray(pixels[top::stride, left::stride]), 3)


def reduce_to_uint8(pixels: Array) -> Array:
    """Round full-range uint16 pixels to uint8. uint8 pixels are returned without a copy."""
    return cv2.convertScaleAbs(pixels, alpha=1 / 257) if pixels.itemsize == 2 else pixels


def convert_to_uint8(pixels: Array) -> Array:
    """Convert a single HxWx3 image to uint8, from the bit depth that its values imply."""
    return reduce_to_uint8(BitDepthNormalizer().normalize_pixels(pixels))


class BitDepthNormalizer:
    """Rescales one camera's uint16 frames, in order, so that the sensor's maximum is 65535.

    ROS encodings do not state the bit depth, so it is inferred from the brightest area so far. It
    does not decrease in a dark scene, and one corrupt frame does not increase it for later frames.

    Attributes:
        bit_depth: The bit depth applied by `normalize_pixels` to the last frame, or None.
    """

    def __init__(self) -> None:
        self.bit_depth: int | None = None
        self._shape: tuple[int, ...] = ()
        self._confirmed_bit_depth = 0
        self._recent_bit_depths: deque[int] = deque(maxlen=_CONFIRMATION_FRAME_COUNT)

    def normalize_pixels(self, pixels: Array) -> Array:
        """Rescale a frame to the full range of its dtype.

        Args:
            pixels: HxWx3 in uint8 or uint16. A new shape or dtype restarts the inference.

        Returns:
            `pixels` itself if it is uint8 or uses all 16 bits, and otherwise a rescaled copy, in
            which outliers above the inferred range saturate.
        """
        self.bit_depth = self.infer_bit_depth(pixels)
        if self.bit_depth == 8 * pixels.itemsize:
            return pixels
        return cv2.addWeighted(pixels, 65535 / (2**self.bit_depth - 1), pixels, 0, 0)

    def infer_bit_depth(self, pixels: Array) -> int:
        """Return the bit depth of the camera's next frame, without rescaling the frame."""
        if pixels.itemsize == 1:
            self._shape = ()
            return 8
        if pixels.shape != self._shape:
            self._shape = pixels.shape
            self._confirmed_bit_depth = 0
            self._recent_bit_depths.clear()
        grid = _sample_grid(pixels)
        max_value = int(grid.max())
        required = next(bits for bits in _BIT_DEPTHS if max_value < 2**bits)
        # A buffer that a driver filled with 0xFFFF says nothing about the sensor.
        if grid.min() < 65535:
            repeated = min(required, max(self._recent_bit_depths, default=required))
            self._confirmed_bit_depth = max(self._confirmed_bit_depth, repeated)
            self._recent_bit_depths.append(required)
        return max(required, self._confirmed_bit_depth)
