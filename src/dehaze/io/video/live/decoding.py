"""Decoding one connection to a stream or device, or one pass over a file."""

import ipaddress
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult

import av

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import validate_image_size
from dehaze.io.video.live import network
from dehaze.io.video.reader import open_video_reader

_DEFAULT_FRAME_RATE = Fraction(25)
_MAX_FRAME_RATE_HZ = 240
_KEYFRAME_TIMEOUT_S = 30.0
_MAX_DECODER_BACKLOG_S = 1.0
# The decoder reads the frame format from the bitstream, so a long probe only adds delay.
_PROBE_OPTIONS = {"analyzeduration": "100000", "fpsprobesize": "0"}
# A playlist or an SDP file must neither read local files nor open ports.
_HTTP_OPTIONS = {"protocol_whitelist": "http,https,tcp,tls,crypto,httpproxy"}
# RTP over UDP would listen on two ports for each stream.
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video"}
_UDP_OPTIONS = {"protocol_whitelist": "udp", "overrun_nonfatal": "1", "buffer_size": str(4 << 20)}


class LiveDecodedFrame(NamedTuple):
    av_frame: Any
    """An `av.VideoFrame`."""
    time_s: float | None
    """The sender's timestamp, if it has one."""
    frame_rate: Fraction
    sample_aspect_ratio: Any
    needs_pacing: bool
    """Whether the input delivers frames before they are due, as a file does."""


class CorruptFileError(DehazeError):
    """Raised after the last frame of a file of which only a part could be read."""


def decode_file(
    path: Path, count_corrupt: Callable[[], None]
) -> Generator[LiveDecodedFrame, None, None]:
    """Yield the frames of a file or a pipe, and call `count_corrupt` for each corrupt one.

    Raises:
        DehazeError: `path` is not a decodable video.
        CorruptFileError: Only a part of `path` could be read.
    """
    with open_video_reader(path) as reader:
        for av_frame, time_s, _, sample_aspect_ratio in reader:
            if isinstance(av_frame, av.VideoFrame):
                if av_frame.is_corrupt:
                    count_corrupt()
                aspect_ratio = reader.stream.sample_aspect_ratio or sample_aspect_ratio
                yield LiveDecodedFrame(av_frame, time_s, reader.frame_rate, aspect_ratio, True)
    if reader.input_error:
        raise CorruptFileError(f"{path} is {reader.input_error}")


def _is_multicast(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_multicast
    return False


def _open_stream(address: SplitResult | str) -> Any:
    if isinstance(address, str):
        return av.open(address, "r", "v4l2", container_options=_PROBE_OPTIONS)
    if address.scheme != "udp":
        is_rtsp = address.scheme.startswith("rtsp")
        options = _RTSP_OPTIONS if is_rtsp else _HTTP_OPTIONS
        options = options | network.build_tls_options(address.scheme)
    elif address.hostname and not _is_multicast(address.hostname):
        # FFmpeg would otherwise listen on every interface, whichever the URL names.
        options = _UDP_OPTIONS | {"localaddr": address.hostname}
    else:
        options = _UDP_OPTIONS
    return av.open(
        address.geturl(), container_options=_PROBE_OPTIONS | options, timeout=network.IO_TIMEOUT_S
    )


def _demux_video(container: Any, stream: Any) -> Iterator[Any]:
    """Yield the packets of `stream`, and time out also if only other streams continue."""
    deadline_s = time.monotonic() + network.IO_TIMEOUT_S
    for packet in container.demux():
        if packet.stream is stream and packet.size:
            yield packet
            deadline_s = time.monotonic() + network.IO_TIMEOUT_S
        elif time.monotonic() > deadline_s:
            raise TimeoutError


def _get_frame_rate(stream: Any) -> Fraction:
    for rate in (stream.codec_context.framerate, stream.average_rate, stream.guessed_rate):
        if rate and 1 <= float(rate) <= _MAX_FRAME_RATE_HZ:
            return Fraction(rate.numerator, rate.denominator)
    return _DEFAULT_FRAME_RATE


class _BacklogLimiter:
    """Skips to a later keyframe if decoding is slower than the stream, which bounds the delay."""

    def __init__(self) -> None:
        self.backlog_s = 0.0
        self._is_skipping = False
        self._last_dts: int | None = None

    def should_skip(self, packet: Any) -> bool:
        interval_s = float(1 / _DEFAULT_FRAME_RATE)
        if packet.dts is not None and self._last_dts is not None and packet.dts > self._last_dts:
            interval_s = (packet.dts - self._last_dts) * float(packet.time_base)
        self._last_dts = packet.dts
        self.backlog_s = max(0.0, self.backlog_s - interval_s)
        if packet.is_keyframe:
            self._is_skipping &= self.backlog_s > 0
        self._is_skipping |= self.backlog_s > _MAX_DECODER_BACKLOG_S
        return self._is_skipping


class _StreamDecoder:
    """Decodes the video of an open connection. See `decode_stream` for the callbacks."""

    def __init__(
        self, container: Any, needs_pacing: bool, count_corrupt: Callable[[], None]
    ) -> None:
        self._stream = container.streams.best("video")
        if self._stream is None or not self._stream.codec_context:
            raise DehazeError("the stream has no video that can be decoded")
        self.has_started = False
        self._container = container
        self._needs_pacing = needs_pacing
        self._count_corrupt = count_corrupt
        self._decoder = self._stream.codec_context
        self._decoder.thread_type = "SLICE"  # Frame threading adds a frame of delay per thread.
        # FFmpeg numbers the frames of such formats, which include MJPEG, at 25 Hz.
        has_timestamps = not container.format.flags & av.format.Flags.no_timestamps.value
        self._uses_timestamps = has_timestamps or needs_pacing
        self._limiter = _BacklogLimiter()

    def decode_frames(
        self, count_dropped: Callable[[], None], is_closed: Callable[[], bool]
    ) -> Iterator[LiveDecodedFrame]:
        # The H.264 decoder finds its own start, also in intra-refresh streams without keyframes.
        can_decode = self._decoder.name == "h264"
        deadline_s = time.monotonic() + _KEYFRAME_TIMEOUT_S
        for packet in _demux_video(self._container, self._stream):
            if is_closed():
                return
            if time.monotonic() > deadline_s:
                raise DehazeError(f"no frame could be decoded for {_KEYFRAME_TIMEOUT_S:g} s")
            can_decode |= packet.is_keyframe
            if self._limiter.should_skip(packet):
                count_dropped()
            elif can_decode:
                for frame in self._decode_packet(packet):
                    yield frame
                    deadline_s = time.monotonic() + _KEYFRAME_TIMEOUT_S
        yield from self._decode_packet(None)

    def _decode_packet(self, packet: Any) -> Iterator[LiveDecodedFrame]:
        """Decode `packet`, or flush the decoder if it is None."""
        start_s = time.monotonic()
        try:
            av_frames = self._decoder.decode(packet)
            is_corrupt = any(av_frame.is_corrupt for av_frame in av_frames)
        except av.FFmpegError:
            av_frames, is_corrupt = [], True
        if not self._needs_pacing:
            self._limiter.backlog_s += time.monotonic() - start_s
        if self.has_started and (is_corrupt or (packet is not None and packet.is_corrupt)):
            self._count_corrupt()
        for av_frame in av_frames:
            validate_image_size(av_frame.width, av_frame.height)
            self.has_started = True
            is_timed = self._uses_timestamps and av_frame.pts is not None
            yield LiveDecodedFrame(
                av_frame,
                av_frame.pts * float(self._stream.time_base) if is_timed else None,
                _get_frame_rate(self._stream),
                self._decoder.sample_aspect_ratio,
                self._needs_pacing,
            )


def _is_http_file(address: SplitResult | str, container: Any) -> bool:
    if isinstance(address, str) or not address.scheme.startswith("http"):
        return False
    if container.format.name == "mpjpeg":  # Some cameras declare an arbitrary length.
        return False
    return bool(
        container.duration or (container.format.name != "hls" and (container.size or 0) > 0)
    )


def decode_stream(
    address: SplitResult | str,
    count_corrupt: Callable[[], None],
    count_dropped: Callable[[], None],
    is_closed: Callable[[], bool],
) -> Generator[LiveDecodedFrame, None, None]:
    """Connect once, and yield frames from the first keyframe on.

    The generator returns only at the end of a file served over HTTP, or once `is_closed()`.

    Args:
        address: A URL, or the path of a V4L2 device.
        count_corrupt: Called for each frame with missing or invalid data.
        count_dropped: Called for each frame that is skipped because decoding is too slow.
        is_closed: Polled for each packet.

    Raises:
        DehazeError: The stream has no decodable video, or has ended.
        CorruptFileError: Only a part of a file was received.
        OSError, av.FFmpegError: The connection failed. The message may include the password.
    """
    with _open_stream(address) as container:
        is_file = _is_http_file(address, container)
        needs_pacing = is_file or container.format.name == "hls"
        decoder = _StreamDecoder(container, needs_pacing, count_corrupt)
        try:
            yield from decoder.decode_frames(count_dropped, is_closed)
        except network.CONNECTION_ERRORS as error:
            if not (is_file and decoder.has_started):
                raise
            # Reconnecting would repeat the file from its start.
            cause = network.describe_error(error, "")
            raise CorruptFileError(f"only a part of the file was received ({cause})") from None
        if not (is_file and decoder.has_started):
            raise DehazeError("the stream ended")
