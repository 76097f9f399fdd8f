"""Applying a transform to live frames, and converting them to one output format."""

from collections.abc import Callable
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange

from dehaze.imaging.frame import Frame
from dehaze.io.video import conversion
from dehaze.io.video.conversion import BT601, FilterChain, get_supported_matrix
from dehaze.io.video.live.source import LiveFrame
from dehaze.io.video.video_track import FrameTransform


class FrameRenderer:
    """Returns upright 8-bit YUV frames with the size and colour tags of `first_frame`.

    Args:
        first_frame: The source's first frame.
        transform: The per-frame operation.
        log_once: Receives a message for each property that is not preserved, possibly repeatedly.
    """

    def __init__(
        self, first_frame: LiveFrame, transform: FrameTransform, log_once: Callable[[str], object]
    ) -> None:
        av_frame = first_frame.av_frame
        self._process_frame = transform.process_frame
        self._transform = transform
        self._log_once = log_once
        self._input_size = av_frame.width, av_frame.height
        # RTSP and MPEG-TS cannot store a rotation, so it is applied to the pixels.
        self._quarter_turns = conversion.get_quarter_turns(av_frame)
        is_rgb = av_frame.format.is_rgb or av_frame.format.has_palette
        self._matrix = BT601 if is_rgb else get_supported_matrix(av_frame.colorspace)
        self._is_full_range = not is_rgb and av_frame.color_range == ColorRange.JPEG
        self._color_range = int(ColorRange.JPEG if self._is_full_range else ColorRange.MPEG)
        self._color_tags = av_frame.color_trc, av_frame.color_primaries
        self._is_even = av_frame.width % 2 == av_frame.height % 2 == 0
        self._to_rgb = FilterChain(*conversion.build_rgb_filters(self._input_size, False))
        self._from_rgb = FilterChain(
            f"scale=interl=-1:out_color_matrix={self._matrix}:out_range={self._color_range}",
            "format=yuv420p" if self._is_even else "format=yuv444p",
        )
        if av_frame.format.components[0].bits > 8:
            log_once("live video is written with only 8 bits")
        if av_frame.interlaced_frame:
            log_once("interlaced live video is marked as progressive in the output")

    def render_frame(self, frame: LiveFrame) -> LiveFrame:
        """Return `frame` with its transformed pixels. The input `av_frame` may be modified."""
        av_frame = frame.av_frame
        stamp_ns = max(1, round(frame.time_s * 1e9))
        if self._can_process_planar(av_frame):
            av_frame.make_writable()
            self._process_frame(Frame(conversion.to_planar_frame(av_frame), stamp_ns))
        else:
            av_frame = self._render_rgb(av_frame, stamp_ns)
        av_frame.colorspace, av_frame.color_range = self._matrix, self._color_range
        av_frame.color_trc, av_frame.color_primaries = self._color_tags
        aspect_ratio = frame.sample_aspect_ratio
        if aspect_ratio and self._quarter_turns % 2:
            aspect_ratio = 1 / aspect_ratio
        return frame._replace(av_frame=av_frame, sample_aspect_ratio=aspect_ratio)

    def _can_process_planar(self, av_frame: Any) -> bool:
        return (
            self._transform.accepts_planar
            and self._is_even
            and not (self._transform.side_by_side or self._quarter_turns)
            and (av_frame.width, av_frame.height) == self._input_size
            and av_frame.format.name in ("yuv420p", "yuvj420p")
            and get_supported_matrix(av_frame.colorspace) == self._matrix
            and (av_frame.color_range == ColorRange.JPEG) == self._is_full_range
        )

    def _render_rgb(self, av_frame: Any, stamp_ns: int) -> Any:
        if (av_frame.width, av_frame.height) != self._input_size:
            self._log_once("frames of another size are scaled to {}x{}".format(*self._input_size))
        rgb = np.rot90(self._to_rgb(av_frame).to_ndarray(), self._quarter_turns)
        rgb = np.ascontiguousarray(rgb)
        result = self._process_frame(Frame(rgb, stamp_ns)).image
        if self._transform.side_by_side:
            result = np.hstack([rgb, result])
        return self._from_rgb(
            av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(result), "rgb24")
        )
