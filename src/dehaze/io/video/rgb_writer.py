"""Encoding timed RGB arrays as a video."""

import itertools
import statistics
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import av

from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.io.video.containers import get_container_format, open_output
from dehaze.io.video.probe import VideoProbe
from dehaze.io.video.reader import TimedItem
from dehaze.io.video.video_track import FrameTransform, TrackSource, VideoTrackWriter
from dehaze.pipeline.result import DehazeResult

_TIME_BASE = Fraction(1, 90_000)
_RATE_SAMPLE_COUNT = 12
_DEFAULT_INTERVAL_S = 1 / 30


def _pass_through(frame: Frame) -> DehazeResult:
    pixels: Any = frame.pixels
    return DehazeResult(lambda: pixels)


def _to_video_frame(rgb: Array) -> Any:
    return av.VideoFrame.from_ndarray(rgb, "rgb24" if rgb.itemsize == 1 else "rgb48le")


def write_rgb_video(
    source: Path,
    output_path: Path,
    frames: Iterator[tuple[float, Array]],
    provenance: str,
    crf: int | None,
) -> tuple[int, list[str]]:
    """Encode `frames` at the size of the first. A file appears only on success.

    Args:
        source: The origin of the frames, for error messages.
        output_path: A file or a pipe. Its suffix selects the container.
        frames: At least one pair of an increasing time in seconds, and HxWx3 uint8 or uint16.
        provenance: A description of the processing, for the output's metadata.
        crf: The constant rate factor, or None for the codec's default.

    Returns:
        The number of frames written, and a warning for each property that is not preserved.

    Raises:
        DehazeError: The container is unknown, or cannot store the frames' times.
    """
    container_format = get_container_format(output_path)
    head = list(itertools.islice(frames, _RATE_SAMPLE_COUNT))
    intervals_s = [later[0] - earlier[0] for earlier, later in itertools.pairwise(head)]
    interval_s = statistics.median(intervals_s or [_DEFAULT_INTERVAL_S])
    probe = VideoProbe()
    probe.min_frame_interval_s = min(intervals_s, default=interval_s)
    frame_rate = max(Fraction(1 / interval_s).limit_denominator(1001), Fraction(1, 1001))
    track_source = TrackSource(source, _to_video_frame(head[0][1]), frame_rate, _TIME_BASE, probe)
    transform = FrameTransform(_pass_through, provenance=provenance, crf=crf)
    template = SimpleNamespace(metadata={}, chapters=list)
    warnings: dict[str, None] = {}
    with (
        open_output(output_path, template, provenance, bytearray()) as output,
        closing(
            VideoTrackWriter(track_source, output, container_format, transform, warnings)
        ) as track,
    ):
        for time_s, rgb in itertools.chain(head, frames):
            track.write_frame(TimedItem(_to_video_frame(rgb), time_s, interval_s))
        track.finish()
    return track.frame_count, list(warnings)
