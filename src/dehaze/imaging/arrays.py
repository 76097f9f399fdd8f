"""Array type aliases, image size limits and dtype conversions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dehaze.errors import BadFrameError

Array = NDArray[Any]
Size = tuple[int, int]
"""Width and height, in OpenCV's order."""

MAX_SIDE = 32_000
MAX_PIXELS = 120_000_000


def get_image_size(image: Array) -> Size:
    return image.shape[1], image.shape[0]


def validate_image_size(width: int, height: int) -> None:
    """Raise `BadFrameError` if the size is empty, or exceeds `MAX_SIDE` or `MAX_PIXELS`."""
    if width < 1 or height < 1:
        raise BadFrameError(f"the frame is empty ({width}x{height})")
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise BadFrameError(
            f"{width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels and "
            f"{MAX_SIDE} pixels a side: downscale the image"
        )


def flatten_rows(pixels: Array) -> Array:
    """Return a contiguous, read-only 2-D array, since Numba recompiles for each array type."""
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    rows.flags.writeable = False
    return rows


def to_unit_range(image: Array) -> Array:
    """Convert integer pixels to float32 from 0 to 1."""
    return np.multiply(image, np.float32(1 / np.iinfo(image.dtype).max), dtype=np.float32)


def to_uint8(image: Array) -> Array:
    """Convert pixels from 0 to 1 to uint8, with rounding and saturation."""
    return np.clip(image * 255 + 0.5, 0, 255).astype(np.uint8)


def raise_malloc_trim_threshold() -> None:
    """Make glibc reuse freed frames, since mapping new pages costs more than dehazing them.

    glibc's dynamic trim threshold is twice the largest block that has been freed so far.
    """
    np.empty(16 << 20, np.uint8)
