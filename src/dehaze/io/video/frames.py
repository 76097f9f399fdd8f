"""Reading a video's frames as arrays, for evaluation, training and scanning."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.imaging.planar import PlanarFrame
from dehaze.io.video.conversion import (
    FilterChain,
    build_rgb_filters,
    get_quarter_turns,
    to_planar_frame,
)
from dehaze.io.video.demuxing import open_video
from dehaze.io.video.reader import VideoReader, open_video_reader
from dehaze.io.video.side_data import get_crop_margins


class CorruptVideoError(DehazeError):
    """Raised after the last frame that could be read."""


class FrameConverter:
    """Gives the pixels that a transcode of `reader` would transform: cropped, but not rotated."""

    def __init__(self, reader: VideoReader) -> None:
        first_frame = reader.first_frame
        self._size = width, height = first_frame.width, first_frame.height
        filters = build_rgb_filters(self._size, first_frame.format.components[0].bits > 8)
        self._margins = get_crop_margins(reader.stream, first_frame)
        if self._margins:
            top, bottom, left, right = self._margins
            filters.append(f"crop={width - left - right}:{height - top - bottom}:{left}:{top}")
        self._to_rgb = FilterChain(*filters)

    def get_pixels(self, frame: Any) -> Array | PlanarFrame:
        """Return the planes of 8-bit 4:2:0 video without a copy, and any other frame as RGB."""
        is_planar = frame.format.name in ("yuv420p", "yuvj420p")
        if is_planar and not self._margins and (frame.width, frame.height) == self._size:
            return to_planar_frame(frame)
        return np.ascontiguousarray(self._to_rgb(frame).to_ndarray())


def read_frames(path: Path, interval_s: float = 0.0, burst_length: int = 1) -> Iterator[Frame]:
    """Decode a video.

    Args:
        path: A file or a pipe.
        interval_s: The length of a sampling interval. If 0, every frame is yielded.
        burst_length: The number of frames to convert and yield at the start of each interval.

    Yields:
        Upright uint8 frames of the first frame's size, stamped from the start of the file.

    Raises:
        DehazeError: `path` is not a decodable video.
        CorruptVideoError: Only a part of `path` could be read.
    """
    with open_video_reader(path) as reader:
        quarter_turns = get_quarter_turns(reader.first_frame)
        size = reader.first_frame.width, reader.first_frame.height
        to_rgb = FilterChain(*build_rgb_filters(size, is_high_bit_depth=False))
        previous_index = -1
        remaining_count = 0
        for item in reader:
            if not isinstance(item.payload, av.VideoFrame):
                continue
            index = (
                math.floor(item.time_s / interval_s + 1e-6) if interval_s else previous_index + 1
            )
            remaining_count = burst_length if index != previous_index else remaining_count - 1
            previous_index = index
            if remaining_count > 0:
                rgb = np.rot90(to_rgb(item.payload).to_ndarray(), quarter_turns)
                yield Frame(np.ascontiguousarray(rgb), item.stamp_ns)
    if reader.input_error:
        raise CorruptVideoError(f"{path} is {reader.input_error}")


def read_duration_s(path: Path) -> float | None:
    """Return the declared duration, if any. It is wrong for concatenated clips."""
    with open_video(path, scan_all_streams=False) as (container, *_):
        return container.duration / av.time_base if container.duration else None
