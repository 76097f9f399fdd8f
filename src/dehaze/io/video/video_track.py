"""Transforming and encoding the frames of the output's video track."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange

from dehaze.errors import DehazeError
from dehaze.imaging.frame import Frame
from dehaze.io.video import conversion
from dehaze.io.video.auxiliary_tracks import copy_stream_metadata
from dehaze.io.video.containers import ContainerFormat, get_encoder_options
from dehaze.io.video.conversion import (
    BT601,
    RGB_MATRIX,
    UNSPECIFIED,
    FilterChain,
    get_supported_matrix,
)
from dehaze.io.video.probe import VideoProbe
from dehaze.io.video.reader import TimedItem
from dehaze.io.video.side_data import format_x264_hdr_params, get_crop_margins, get_display_matrix
from dehaze.io.video.timestamps import SYNC_TOLERANCE_S, ensure_monotonic
from dehaze.pipeline.result import DehazeResult

_MAX_PENDING_FRAMES = 2
_MAX_FIXED_RATE_HZ = 120
# Timestamps rounded to milliseconds make a constant frame rate appear slightly variable.
_RATE_TOLERANCE = 0.15
_MAX_GAP_TICKS = 60_000
_MPEG2_RATES = "24000/1001", "24", "25", "30000/1001", "30", "50", "60000/1001", "60"
_MPEG2_USER_DATA_START = b"\0\0\1\xb2"
_MPEG2_GOP_START = b"\0\0\1\xb8"
_FORMAT_HINT = "prefer .mkv or .mp4"


class FrameTransform(NamedTuple):
    process_frame: Callable[[Frame], DehazeResult]
    accepts_planar: bool = False
    """Whether `process_frame` also accepts YUV planes, which it modifies in place."""
    side_by_side: bool = False
    provenance: str = ""
    """A description of the processing, stored in the output's metadata."""
    crf: int | None = None
    """The encoder's constant rate factor, or None for the default."""


class TrackSource(NamedTuple):
    """The properties of an input that determine those of the output's video track."""

    path: Path
    first_frame: Any
    frame_rate: Fraction
    time_base: Fraction
    probe: VideoProbe
    stream: Any = None
    """The input's video stream, or None if the frames do not come from a container."""


def _select_encoder_options(codec: str, crf: int | None) -> dict[str, str]:
    if codec != "mpeg2video" or crf is None:
        return get_encoder_options(codec, crf)
    # MPEG-2 has no CRF. Its quantiser is linear, whereas that of H.264 doubles every 6 steps.
    quantizer = min(max(round(2 ** ((crf - 12) / 6)), 1), 31)
    return get_encoder_options(codec) | {"qmin": str(quantizer)}


def _select_fixed_rate(source: TrackSource, container_format: ContainerFormat) -> Fraction:
    """Return a frame rate at which no two frames share a tick, if the format supports one."""
    peak_hz = min(1 / source.probe.min_frame_interval_s, _MAX_FIXED_RATE_HZ)
    multiplier = max(1, math.ceil(peak_hz / float(source.frame_rate) - _RATE_TOLERANCE))
    rate = source.frame_rate * multiplier
    if container_format.video_codec != "mpeg2video":
        return rate
    min_rate = rate * Fraction(9999, 10000)
    candidates = (candidate for candidate in map(Fraction, _MPEG2_RATES) if candidate >= min_rate)
    return next(candidates, Fraction(_MPEG2_RATES[-1]))


class VideoTrackWriter:
    """Adds a video stream to `output`, and encodes each frame after applying `transform`.

    Interlaced frames stay interlaced: the smooth haze maps are valid for both fields, and the
    player deinterlaces the output as it did the input.

    Args:
        source: The input, whose first frame determines the output's size and colour tags.
        output: The output container, before encoding starts.
        container_format: The format of `output`.
        transform: The per-frame operation.
        warnings: An ordered set that receives a message for each property that is not preserved.
    """

    def __init__(
        self,
        source: TrackSource,
        output: Any,
        container_format: ContainerFormat,
        transform: FrameTransform,
        warnings: dict[str, None],
    ) -> None:
        self.frame_count = 0
        self._input_path = source.path
        self._output = output
        self._format = container_format
        self._transform = transform
        self._warnings = warnings
        first_frame = source.first_frame
        frame_rate = source.frame_rate
        self._time_base = source.time_base
        if container_format.has_fixed_rate:
            frame_rate = _select_fixed_rate(source, container_format)
            self._time_base = 1 / frame_rate
        self._input_size = first_frame.width, first_frame.height
        self._quarter_turns = conversion.get_quarter_turns(first_frame)
        self._last_pts = -1
        self._last_frame: Any = None
        self._durations_by_pts: dict[int, int] = {}
        self._field_orders: set[bool] = set()
        self._field_order_filter = conversion.create_field_order_filter()
        # MPEG program streams have no tags, so the provenance is stored as MPEG-2 user data.
        self._user_data = transform.provenance.encode() if container_format.muxer == "vob" else b""
        # One worker transforms the frames in order while the calling thread decodes and encodes.
        self._executor = ThreadPoolExecutor(1)
        self._pending: deque[tuple[Future[None], TimedItem]] = deque()

        width, height = self._input_size
        is_high_bit_depth = first_frame.format.components[0].bits > 8
        rgb_filters = conversion.build_rgb_filters(self._input_size, is_high_bit_depth)
        if margins := source.stream and get_crop_margins(source.stream, first_frame):
            # PyAV cannot write a container's cropping, so it is applied as a player would.
            top, bottom, left, right = margins
            if first_frame.interlaced_frame and top % 2:  # An odd offset would swap the fields.
                top, bottom = top - 1, bottom + 1
            width, height = width - left - right, height - top - bottom
            rgb_filters.append(f"crop={width}:{height}:{left}:{top}")
        if transform.side_by_side:
            # Position the original so that it is on the left after the player's rotation.
            x, y = width * (self._quarter_turns == 2), height * (self._quarter_turns == 3)
            width, height = (width, 2 * height) if self._quarter_turns % 2 else (2 * width, height)
            rgb_filters.append(f"pad={width}:{height}:{x}:{y}")
        self._stream = output.add_stream(
            container_format.video_codec, frame_rate, width=width, height=height
        )
        encoder = self._stream.codec_context
        self._stream.time_base = encoder.time_base = self._time_base
        self._configure_encoder(source, is_high_bit_depth)
        matrix = get_supported_matrix(encoder.colorspace)
        self._to_rgb = FilterChain(*rgb_filters)
        self._from_rgb = FilterChain(
            f"scale=interl=-1:out_color_matrix={matrix}:out_range={encoder.color_range}",
            f"format={encoder.pix_fmt}",
        )

    def _configure_encoder(self, source: TrackSource, is_high_bit_depth: bool) -> None:
        """Configure the encoder so that a player displays the output as it does the input."""
        encoder = self._stream.codec_context
        codec = self._format.video_codec
        first_frame = source.first_frame
        encoder.options = _select_encoder_options(codec, self._transform.crf)
        encoder.thread_type = "AUTO"
        if self._format.muxer == "avi":
            encoder.options["bf"] = "0"

        is_rgb = first_frame.format.is_rgb or first_frame.format.has_palette
        matrix = UNSPECIFIED if first_frame.colorspace == RGB_MATRIX else first_frame.colorspace
        encoder.colorspace = BT601 if is_rgb else matrix
        keeps_range = not is_rgb and codec != "mpeg2video"
        is_full_range = keeps_range and first_frame.color_range == ColorRange.JPEG
        encoder.color_range = int(ColorRange.JPEG if is_full_range else ColorRange.MPEG)
        encoder.color_primaries = first_frame.color_primaries
        encoder.color_trc = first_frame.color_trc

        # A progressive title clip may precede interlaced video.
        sample = source.probe.interlacing.get_interlaced_frame()
        reference = first_frame if first_frame.interlaced_frame or sample is None else sample
        self._is_interlaced = reference.interlaced_frame and encoder.height % 2 == 0
        if self._is_interlaced:
            field_order = "tt" if conversion.is_top_field_first(reference) else "bb"
            encoder.options["flags"] = "+ildct+ilme"
            encoder.options["field_order"] = field_order
            if self._format.muxer == "webm":
                self._warnings[f"WebM cannot mark video as interlaced: {_FORMAT_HINT}"] = None

        # H.264 can subsample the chroma only if the size of a frame, or of a field, is even.
        has_odd_size = encoder.width % 2 or encoder.height % (4 if self._is_interlaced else 2)
        encoder.pix_fmt = "yuv444p" if has_odd_size and codec == "libx264" else "yuv420p"
        if is_high_bit_depth:
            if any(supported.name == "yuv420p10le" for supported in encoder.codec.video_formats):
                encoder.pix_fmt += "10le"
            else:
                self._warnings[f"the output is written with only 8 bits: {_FORMAT_HINT}"] = None

        if source.stream and source.stream.sample_aspect_ratio:
            encoder.sample_aspect_ratio = source.stream.sample_aspect_ratio
        if display_matrix := get_display_matrix(first_frame):
            self._stream.set_display_matrix(display_matrix)
        if codec == "libx264" and (hdr_params := format_x264_hdr_params(first_frame)):
            encoder.options["x264-params"] = hdr_params
        if source.stream:
            copy_stream_metadata(source.stream, self._stream)

    def write_frame(self, item: TimedItem) -> None:
        """Queue a decoded frame, and encode the oldest one if the queue is full.

        Raises:
            DehazeError: A gap between frames is too long for a format with a fixed rate.
        """
        frame = item.payload
        if (frame.width, frame.height) != self._input_size:
            self._warnings["frames of another size are scaled to that of the first"] = None
        if frame.interlaced_frame != self._is_interlaced:
            self._warn_of_scan_type()
        elif frame.interlaced_frame and frame.key_frame and self._format.video_codec == "libx264":
            self._check_field_order(frame)
        if not self._can_process_planar(frame):
            item = item._replace(payload=self._to_rgb(frame))
        self._pending.append((self._executor.submit(self._apply_transform, item), item))
        if len(self._pending) > _MAX_PENDING_FRAMES:
            self._encode_oldest_frame()

    def _check_field_order(self, frame: Any) -> None:
        self._field_orders.add(conversion.is_top_field_first(frame, self._field_order_filter))
        if len(self._field_orders) > 1:
            # x264 applies the new order to the frames that it has buffered too.
            self._warnings["its field order changes, and is wrong in the frames just before"] = None

    def _warn_of_scan_type(self) -> None:
        if not self._is_interlaced:
            self._warnings["its interlaced frames are marked as progressive in the output"] = None
        elif self._format.video_codec == "libx264":
            self._warnings["its progressive frames are marked as interlaced in the output"] = None

    def _can_process_planar(self, frame: Any) -> bool:
        """Whether the transform and the encoder both accept `frame` without conversion."""
        encoder = self._stream.codec_context
        return (
            self._transform.accepts_planar
            and (frame.width, frame.height) == (encoder.width, encoder.height) == self._input_size
            and frame.format.name in ("yuv420p", "yuvj420p")
            and encoder.pix_fmt == "yuv420p"
            and get_supported_matrix(frame.colorspace) == get_supported_matrix(encoder.colorspace)
            and (frame.color_range == ColorRange.JPEG) == (encoder.color_range == ColorRange.JPEG)
        )

    def _apply_transform(self, item: TimedItem) -> None:
        """Transform the frame in place, on the worker thread."""
        process_frame = self._transform.process_frame
        frame = item.payload
        frame.make_writable()
        if not frame.format.is_rgb:
            process_frame(Frame(conversion.to_planar_frame(frame), item.stamp_ns))
            return
        input_rgb = output_rgb = frame.to_ndarray()
        if self._transform.side_by_side:
            halves = np.hsplit(np.rot90(input_rgb, self._quarter_turns), 2)
            input_rgb, output_rgb = (np.rot90(half, -self._quarter_turns) for half in halves)
        output_rgb[:] = process_frame(Frame(input_rgb, item.stamp_ns)).image

    def _encode_oldest_frame(self) -> None:
        future, (frame, time_s, duration_s, _) = self._pending.popleft()
        future.result()
        if frame.format.name != self._stream.codec_context.pix_fmt:
            frame = self._from_rgb(frame)
        tick_s = float(self._time_base)
        nominal_pts = round(time_s / tick_s)
        pts = ensure_monotonic(nominal_pts, self._last_pts, tick_s)
        if self._format.has_fixed_rate and (pts - nominal_pts - 1) * tick_s > SYNC_TOLERANCE_S:
            self._warnings[f"frames too close for a fixed rate are dropped: {_FORMAT_HINT}"] = None
            return
        if self._format.has_fixed_rate and pts - self._last_pts > _MAX_GAP_TICKS:
            gap_s = (pts - self._last_pts) * tick_s
            raise DehazeError(
                f"{self._input_path} has a gap of {gap_s:.0f} s, which is too long for a fixed "
                "frame rate: write it as .mkv or .mp4"
            )
        if self._format.muxer == "avi" and not self.frame_count:
            pts = 0  # AVI can store a gap after a frame, but not before the first.
        if self._format.muxer == "vob" and self.frame_count:
            for repeat_pts in range(self._last_pts + 1, pts):
                self._encode_frame(self._last_frame, repeat_pts, 1)
        self._encode_frame(frame, pts, max(1, round(duration_s / tick_s)))
        self._last_pts = pts
        self._last_frame = frame
        self.frame_count += 1

    def _encode_frame(self, frame: Any, pts: int, duration: int) -> None:
        frame.pts = pts
        frame.time_base = self._time_base
        frame.pict_type = 0  # The encoder would otherwise repeat the input's I, P and B types.
        self._durations_by_pts[pts] = duration
        self._mux_packets(self._stream.encode(frame))

    def _mux_packets(self, packets: list[Any]) -> None:
        for packet in packets:
            if self._user_data:
                packet = self._insert_user_data(packet)
            # Encoders drop the duration, which alone determines when the last frame ends.
            packet.duration = self._durations_by_pts.pop(packet.pts, 1)
            self._output.mux(packet)

    def _insert_user_data(self, packet: Any) -> Any:
        """Return a copy of `packet` with the user data before its GOP header, and clear that."""
        replacement = _MPEG2_USER_DATA_START + self._user_data + _MPEG2_GOP_START
        self._user_data = b""
        tagged: Any = av.Packet(bytes(packet).replace(_MPEG2_GOP_START, replacement, 1))
        for name in ("stream", "time_base", "pts", "dts", "is_keyframe"):
            setattr(tagged, name, getattr(packet, name))
        return tagged

    def finish(self) -> None:
        """Encode the queued frames and flush the encoder."""
        while self._pending:
            self._encode_oldest_frame()
        self._mux_packets(self._stream.encode(None))

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
