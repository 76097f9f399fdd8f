"""Encoding live frames on a thread, so that a stalled output blocks neither input nor signals."""

import threading
import time
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from dehaze.errors import DehazeError
from dehaze.io.video.containers import get_encoder_options
from dehaze.io.video.live import network
from dehaze.io.video.live.destinations import Destination
from dehaze.io.video.live.source import LiveFrame

DEFAULT_STREAM_QUALITY = 23
"""The CRF for a URL. That of a file needs more bandwidth than a radio link has."""
_TIME_BASE = Fraction(1, 90_000)
_KEYFRAME_INTERVAL_S = 1.0
# With these, each frame's packet is returned by the call that encodes it.
_LOW_DELAY_OPTIONS = {
    "libx264": {"tune": "zerolatency"},
    "libvpx-vp9": {"deadline": "realtime", "lag-in-frames": "0", "cpu-used": "8"},
}


class LiveVideoSink:
    """Opens `destination` at the first frame, and reopens a URL with a back-off if it fails.

    Args:
        destination: The output.
        quality: The constant rate factor (CRF), or None for the default.
        provenance: A description of the processing, stored in the output's metadata.
        log: Called on the writer thread with a message for each failure and reconnection.

    Raises:
        DehazeError: `quality` is out of range.
    """

    def __init__(
        self,
        destination: Destination,
        quality: int | None,
        provenance: str,
        log: Callable[[str], object],
    ) -> None:
        if quality is None and destination.is_network:
            quality = DEFAULT_STREAM_QUALITY
        codec = destination.video_codec
        self._encoder_options = get_encoder_options(codec, quality) | _LOW_DELAY_OPTIONS[codec]
        self.submitted_count = 0
        self.written_count = 0
        self.last_error: str | None = None
        self._has_failed = False
        self._is_disconnected = False
        self._is_closed = False
        self._destination = destination
        self._provenance = provenance
        self._log = log
        self._pending: LiveFrame | None = None
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run_writer, name="video-sink", daemon=True)

    def wait_until_ready(self, timeout_s: float) -> None:
        """Wait for the encoder to take the last frame, so that the next does not age in a queue."""
        with self._condition:
            self._condition.wait_for(lambda: not self._pending or self._is_disconnected, timeout_s)

    def write_frame(self, frame: LiveFrame) -> None:
        """Queue a frame from `FrameRenderer`, and discard any that is still queued."""
        with self._condition:
            self._pending = frame
            self._condition.notify_all()
        if not self.submitted_count:
            self._thread.start()
        self.submitted_count += 1

    def raise_for_failure(self) -> None:
        """Raise DehazeError if a file or pipe failed, or a server rejected the credentials."""
        if self._has_failed:
            raise DehazeError(f"{self._destination.name} cannot be written: {self.last_error}")

    def close(self, timeout_s: float) -> None:
        """Write the queued frame and the trailer. `timeout_s` applies unless it is a recording."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        if self._thread.is_alive():
            self._thread.join(None if self._destination.is_recording else timeout_s)

    def _take_frame(self) -> LiveFrame | None:
        """Wait for a frame. Return None once the sink is closed and the queue is empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._pending or self._is_closed)
            frame, self._pending = self._pending, None
            self._condition.notify_all()
            return frame

    def _run_writer(self) -> None:
        backoff = network.Backoff()
        while frame := self._take_frame():
            start_s, start_count = time.monotonic(), self.written_count
            try:
                self._write_container(frame)
            except Exception as error:  # A traceback could show the URL.
                self.last_error = network.describe_error(error, self._destination.name)
                is_rejected = isinstance(error, network.AUTHORIZATION_ERRORS) and not start_count
                is_transient = isinstance(error, network.CONNECTION_ERRORS) and not is_rejected
                self._has_failed = not (self._destination.is_network and is_transient)
                self._is_disconnected = True
                if self._has_failed or self._is_closed:
                    return
                uptime_s = time.monotonic() - start_s if self.written_count > start_count else 0
                delay_s = backoff.compute_delay_s(uptime_s)
                name = self._destination.name
                self._log(f"{name}: {self.last_error}; reconnecting in {delay_s:g} s")
                with self._condition:
                    if self._condition.wait_for(lambda: self._is_closed, delay_s):
                        return

    def _write_container(self, first_frame: LiveFrame) -> None:
        with self._destination.open_container() as output:
            output.metadata["comment"] = self._provenance
            if output.format.name == "mpegts":
                output.metadata["service_provider"] = self._provenance[:200]
            stream = self._add_stream(output, first_frame)
            output.start_encoding()
            if self._is_disconnected:
                self._is_disconnected = False
                self._log(f"{self._destination.name}: connected")
            duration = round(1 / first_frame.frame_rate / _TIME_BASE)
            frame: LiveFrame | None = first_frame
            keyframe_s = first_frame.time_s
            while frame:
                av_frame = frame.av_frame
                av_frame.pts, av_frame.time_base = round(frame.time_s / _TIME_BASE), _TIME_BASE
                # An interval in frames would lengthen when frames are dropped.
                is_keyframe = frame.time_s >= keyframe_s + _KEYFRAME_INTERVAL_S
                keyframe_s = frame.time_s if is_keyframe else keyframe_s
                av_frame.pict_type = int(is_keyframe)  # AV_PICTURE_TYPE_I or _NONE
                for packet in stream.encode(av_frame):
                    packet.duration = duration
                    output.mux(packet)
                self.written_count += 1
                frame = self._take_frame()
            output.mux(stream.encode(None))

    def _add_stream(self, output: Any, frame: LiveFrame) -> Any:
        stream = output.add_stream(self._destination.video_codec, frame.frame_rate)
        encoder = stream.codec_context
        stream.time_base = encoder.time_base = _TIME_BASE
        for name in (
            "width",
            "height",
            "colorspace",
            "color_range",
            "color_trc",
            "color_primaries",
        ):
            setattr(encoder, name, getattr(frame.av_frame, name))
        encoder.pix_fmt = frame.av_frame.format.name.replace("yuvj", "yuv")
        encoder.thread_type = "SLICE"
        encoder.options = dict(self._encoder_options)
        if frame.sample_aspect_ratio:
            encoder.sample_aspect_ratio = frame.sample_aspect_ratio
        return stream
