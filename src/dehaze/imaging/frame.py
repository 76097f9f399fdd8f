"""The frame type to which topics, bags, videos and image files are all converted."""

from dataclasses import dataclass

from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.imaging.planar import PlanarFrame


@dataclass(frozen=True)
class Frame:
    pixels: Array | PlanarFrame
    """HxWx3 in uint8 or uint16, or a video's YUV planes, which are dehazed in place."""
    stamp_ns: int = 0
    """The capture time, or 0 if it is unknown."""
    frame_id: str = ""
    bgr: bool = False
    arrived_ns: int = 0
    """The time of reception or recording, on any single clock, or 0 if it is unknown."""
    bit_depth: int | None = None
    """The number of low bits of each sample that the camera uses, or None for all of them."""

    @property
    def range_fraction(self) -> float:
        """The camera's maximum sample value divided by the maximum of the pixels' dtype."""
        if self.bit_depth is None or isinstance(self.pixels, PlanarFrame):
            return 1.0
        return float((2**self.bit_depth - 1) / (256**self.pixels.itemsize - 1))

    @property
    def size(self) -> Size:
        if isinstance(self.pixels, PlanarFrame):
            return self.pixels.size
        return get_image_size(self.pixels)
