"""The live video source of the node and the command line."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from enum import Enum
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, Size
from dehaze.io.video.conversion import FilterChain, build_rgb_filters, get_quarter_turns
from dehaze.io.video.demuxing import open_video
from dehaze.io.video.live import decoding, network
from dehaze.io.video.live.locations import (
    INPUT_SCHEMES,
    is_live_location,
    is_url,
    parse_url,
    redact_url,
)
from dehaze.io.video.pipes import is_pipe
from dehaze.io.video.timestamps import MAX_GAP_S

MAX_QUEUED_FRAMES = 2
_MIN_INTERVAL_S = 0.001
# A timestamp that leads the clock by more than this is a discontinuity.
_MAX_TIMESTAMP_LEAD_S = 2.0
# Playback that is later than this continues from there, instead of catching up.
_MAX_PLAYBACK_LAG_S = 0.5
_CORRUPTION_LOG_INTERVAL_S = 10.0


class LiveState(Enum):
    CONNECTING = "connecting"
    """No frame has been received yet."""
    STREAMING = "streaming"
    RECONNECTING = "reconnecting"
    ENDED = "ended"
    """The source is closed, a file has ended, or an error is permanent."""


@dataclass(frozen=True)
class LiveStatus:
    """A snapshot for logs and diagnostics. It contains no secret."""

    state: LiveState = LiveState.CONNECTING
    last_error: str | None = None
    """The cause of the latest failure, which is kept after a reconnection."""
    has_failed: bool = False
    """Whether `last_error` ended the source."""
    reconnect_count: int = 0
    """The number of times that the stream resumed after a failure."""
    received_count: int = 0
    dropped_count: int = 0
    """Frames that were discarded because the consumer or the decoder was too slow."""
    corrupt_count: int = 0
    """Frames with missing or invalid data. Those that the decoder conceals are delivered."""
    size: Size | None = None
    """The width and height of the latest frame, before rotation."""


class LiveFrame(NamedTuple):
    av_frame: Any
    """The decoded `av.VideoFrame`. `LiveVideoSource.convert_to_rgb` returns its pixels."""
    time_s: float
    """The time since the first frame, which increases across loops and reconnections."""
    arrived_ns: int
    """`time.time_ns()` when the frame was decoded or, for a file, became due."""
    segment_index: int
    """Increases with each loop, reconnection and change of size."""
    frame_rate: Fraction
    """The nominal rate, or 25 if the stream declares none."""
    sample_aspect_ratio: Any


class LiveVideoSource:
    """Decodes video on a thread, and keeps only the newest frames. It is a context manager.

    A stream or device that fails is reopened with a back-off until `close`. The exception is
    a server that rejects the credentials before the first frame, since retries can lock an account.

    Args:
        location: A file, which plays at its own rate, a V4L2 device, or a URL with a scheme in
            `INPUT_SCHEMES`.
        loop: Whether a file restarts at its end.
        log: Called on the reader thread with a message for each failure and change of state.

    Raises:
        DehazeError: `location` is an invalid URL, or a file that is missing or not a video.
    """

    def __init__(
        self, location: str, loop: bool = False, log: Callable[[str], object] = lambda _: None
    ) -> None:
        self.name = redact_url(location)
        """`location` without its secrets."""
        self._is_file = not is_live_location(location)
        self._address = parse_url(location, INPUT_SCHEMES) if is_url(location) else location
        if self._is_file:
            _validate_file(Path(location), loop)
        self._loop = loop
        self._log = log
        self._status = LiveStatus()
        self._frames = deque[LiveFrame]()
        self._has_overflowed = False
        self._condition = threading.Condition()
        self._closed = threading.Event()
        self._segment_index = -1
        self._time_s = 0.0
        self._last_clock_s: float | None = None
        """`time.monotonic()` when the latest frame arrived or was due."""
        self._corruption_log_s = -math.inf
        self._rgb_size: Size | None = None
        self._thread = threading.Thread(target=self._run_reader, name="video-source", daemon=True)
        self._thread.start()

    def __enter__(self) -> "LiveVideoSource":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read_frame(self, timeout_s: float) -> LiveFrame | None:
        """Return the oldest queued frame, or None after `timeout_s` or once `has_ended`."""
        with self._condition:
            self._condition.wait_for(lambda: self._frames or self.has_ended, timeout_s)
            self._has_overflowed = False
            return self._frames.popleft() if self._frames else None

    @property
    def has_ended(self) -> bool:
        """Whether the source has ended, and every frame has been read."""
        return self._status.state is LiveState.ENDED and not self._frames

    def get_status(self) -> LiveStatus:
        return self._status

    def convert_to_rgb(self, frame: LiveFrame) -> Array:
        """Return the upright, contiguous HxWx3 uint8 pixels. Call this from one thread only."""
        size = frame.av_frame.width, frame.av_frame.height
        if size != self._rgb_size:
            self._rgb_size = size
            self._to_rgb = FilterChain(*build_rgb_filters(size, is_high_bit_depth=False))
        rgb = self._to_rgb(frame.av_frame).to_ndarray()
        return np.ascontiguousarray(np.rot90(rgb, get_quarter_turns(frame.av_frame)))

    def close(self) -> None:
        """End the source promptly. A stalled connection is released when it times out."""
        self._closed.set()
        with self._condition:
            self._frames.clear()
            self._update_status(state=LiveState.ENDED)
        self._thread.join(network.CLOSE_TIMEOUT_S)

    def _update_status(self, **changes: Any) -> None:
        with self._condition:
            if self._status.state is not LiveState.ENDED:
                self._status = replace(self._status, **changes)
            self._condition.notify_all()

    def _log_event(self, message: str) -> None:
        if not self._closed.is_set():
            self._log(f"{self.name}: {message}")

    def _count_dropped(self, frame_count: int = 1) -> None:
        self._update_status(dropped_count=self._status.dropped_count + frame_count)

    def _count_corrupt(self) -> None:
        self._update_status(corrupt_count=self._status.corrupt_count + 1)
        if time.monotonic() > self._corruption_log_s + _CORRUPTION_LOG_INTERVAL_S:
            self._corruption_log_s = time.monotonic()
            self._log_event(f"data is lost or corrupt ({self._status.corrupt_count} frames so far)")

    def _run_reader(self) -> None:
        try:
            self._read_until_end()
        except Exception as error:  # A traceback could show the URL.
            self._update_status(
                last_error=network.describe_error(error, self.name), has_failed=True
            )
        finally:
            self._update_status(state=LiveState.ENDED)

    def _read_until_end(self) -> None:
        backoff = network.Backoff()
        while not self._closed.is_set():
            start_s = time.monotonic()
            try:
                with closing(self._decode_frames()) as frames:
                    self._queue_frames(frames)
                if not self._loop:
                    return
            except decoding.CorruptFileError as error:
                if not self._loop:
                    raise
                self._update_status(last_error=str(error))
            except network.CONNECTION_ERRORS as error:
                has_streamed = self._last_clock_s is not None
                is_rejected = isinstance(error, network.AUTHORIZATION_ERRORS) and not has_streamed
                if self._is_file or is_rejected:
                    raise
                cause = network.describe_error(error, self.name)
                state = LiveState.RECONNECTING if has_streamed else LiveState.CONNECTING
                self._update_status(state=state, last_error=cause)
                delay_s = backoff.compute_delay_s((self._last_clock_s or start_s) - start_s)
                self._log_event(f"{cause}; reconnecting in {delay_s:g} s")
                self._closed.wait(delay_s)

    def _decode_frames(self) -> Generator[decoding.LiveDecodedFrame, None, None]:
        if self._is_file:
            return decoding.decode_file(Path(str(self._address)), self._count_corrupt)
        return decoding.decode_stream(
            self._address, self._count_corrupt, self._count_dropped, self._closed.is_set
        )

    def _queue_frames(self, frames: Generator[decoding.LiveDecodedFrame, None, None]) -> None:
        previous: decoding.LiveDecodedFrame | None = None
        for decoded in frames:
            self._advance_time(decoded, previous)
            if self._closed.is_set():
                return
            size = decoded.av_frame.width, decoded.av_frame.height
            if previous is None or size != self._status.size:
                self._start_segment(size)
            previous = decoded
            self._push_frame(
                LiveFrame(
                    decoded.av_frame,
                    self._time_s,
                    time.time_ns(),
                    self._segment_index,
                    decoded.frame_rate,
                    decoded.sample_aspect_ratio,
                )
            )

    def _advance_time(
        self, decoded: decoding.LiveDecodedFrame, previous: decoding.LiveDecodedFrame | None
    ) -> None:
        """Set `_time_s` to the time of `decoded`, and wait until then if it needs pacing."""
        now_s = time.monotonic()
        if self._last_clock_s is not None:
            elapsed_s = now_s - self._last_clock_s
            interval_s = 0.0
            if previous and previous.time_s is not None and decoded.time_s is not None:
                interval_s = decoded.time_s - previous.time_s
            if decoded.needs_pacing:
                if not 0 < interval_s <= MAX_GAP_S:
                    interval_s = float(1 / decoded.frame_rate)
                if elapsed_s < interval_s + _MAX_PLAYBACK_LAG_S:
                    self._closed.wait(interval_s - elapsed_s)
                    now_s = self._last_clock_s + interval_s
            elif not 0 < interval_s < elapsed_s + _MAX_TIMESTAMP_LEAD_S:
                interval_s = elapsed_s
            self._time_s += max(interval_s, _MIN_INTERVAL_S)
        self._last_clock_s = now_s

    def _start_segment(self, size: Size) -> None:
        status = self._status
        self._segment_index += 1
        is_resumed = status.state is LiveState.RECONNECTING
        self._update_status(
            state=LiveState.STREAMING,
            size=size,
            reconnect_count=status.reconnect_count + is_resumed,
        )
        if status.state is not LiveState.STREAMING:
            self._log_event("{} at {}x{}".format("reconnected" if is_resumed else "playing", *size))
        if status.size and size != status.size:
            self._log_event(
                "the resolution changed from {}x{} to {}x{}".format(*status.size, *size)
            )

    def _push_frame(self, frame: LiveFrame) -> None:
        with self._condition:
            # The queue absorbs jitter. For a slow consumer, it would only add delay.
            self._has_overflowed |= len(self._frames) == MAX_QUEUED_FRAMES
            if self._has_overflowed:
                self._count_dropped(len(self._frames))
                self._frames.clear()
            if not self._closed.is_set():
                self._frames.append(frame)
            self._update_status(received_count=self._status.received_count + 1)


def _validate_file(path: Path, loop: bool) -> None:
    if is_pipe(path):
        if loop:
            raise DehazeError(f"{path} is a pipe, which cannot loop: name a file")
    elif not path.is_file():
        raise DehazeError(f"{path} is not a file: name a video, a URL or a V4L2 device")
    else:
        with open_video(path, scan_all_streams=False):
            pass
