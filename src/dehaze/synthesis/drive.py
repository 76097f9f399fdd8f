"""A rendered crawler video of a foggy pipe, for the demo, the simulator and benchmarks."""

from typing import NamedTuple, TypeVar

import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, Size, to_uint8
from dehaze.synthesis.haze import HAZE_GENERATORS, apply_haze
from dehaze.synthesis.renderer import CrawlerPose, PipeRenderer, get_driving_pose

_HAZE_SEED = 4
T = TypeVar("T")


class DriveFrame(NamedTuple):
    """A hazy uint8 RGB frame, its ground truth, and its depth in metres."""

    hazy: Array
    clear: Array
    depth_m: Array


def make_ping_pong_loop(frames: list[T]) -> list[T]:
    """Return `frames` forwards and then backwards, so that they loop with no cut or repeat."""
    return frames + frames[-2:0:-1]


class SyntheticDrive:
    """A seeded, looping drive through a rendered pipe.

    Args:
        size: Frame width and height.
        haze: A key of `HAZE_GENERATORS`.
        seed: Seed of the pipe's geometry and texture.

    Raises:
        DehazeError: If `haze` is unknown.
    """

    def __init__(self, size: Size, haze: str = "lamp", seed: int = 1000) -> None:
        if haze not in HAZE_GENERATORS:
            raise DehazeError(
                f"there is no haze {haze!r}: choose from {', '.join(HAZE_GENERATORS)}"
            )
        self._size = size
        self._generate_haze = HAZE_GENERATORS[haze]
        self._renderer = PipeRenderer(seed)

    @property
    def intrinsics(self) -> list[float]:
        """The row-major 3x3 camera matrix."""
        width, height = self._size
        focal = CrawlerPose.focal * width / 2
        return [focal, 0.0, (width - 1) / 2, 0.0, focal, (height - 1) / 2, 0.0, 0.0, 1.0]

    def render_frame(self, index: int, frame_count: int) -> DriveFrame:
        """Render one frame. The haze parameters are constant; the sensor noise depends on `index`.

        Args:
            index: The frame's index, from 0.
            frame_count: The length of the loop, whose last frame is continuous with its first.
        """
        clear, depth_m = self._renderer.render(get_driving_pose(index / frame_count), self._size)
        haze = self._generate_haze(np.random.default_rng(_HAZE_SEED), depth_m, 1)
        hazy = apply_haze(np.random.default_rng(index), clear, haze)
        return DriveFrame(to_uint8(hazy), to_uint8(clear), depth_m)
