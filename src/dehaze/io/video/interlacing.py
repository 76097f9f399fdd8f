"""Estimating how much of a video is interlaced, without decoding all of it."""

from contextlib import suppress
from typing import Any

import av

_SAMPLE_INTERVAL_S = 2.0


class InterlacingSampler:
    """Decodes one keyframe every `_SAMPLE_INTERVAL_S`, and one after each timestamp reset."""

    def __init__(self) -> None:
        self._first_interlaced_frame: Any = None
        self._is_interlaced = False
        self._packet_count = 0
        self._interlaced_count = 0
        self._sample_time_s: float | None = None

    def add_packet(self, packet: Any) -> None:
        """Count a video packet as having the scan type of the latest sample."""
        if packet.is_keyframe and packet.dts is not None and packet.stream.codec_context:
            time_s = packet.dts * float(packet.time_base)
            previous_s = self._sample_time_s
            if previous_s is None or not 0 < time_s - previous_s < _SAMPLE_INTERVAL_S:
                self._sample_time_s = time_s
                self._decode_sample(packet)
        self._packet_count += 1
        self._interlaced_count += self._is_interlaced

    def get_interlaced_frame(self) -> Any:
        """Return an interlaced frame if at least half of the packets are interlaced, or None."""
        is_majority = 2 * self._interlaced_count >= self._packet_count
        return self._first_interlaced_frame if is_majority else None

    def _decode_sample(self, packet: Any) -> None:
        # A separate decoder leaves the stream's own in its initial state.
        decoder: Any = av.CodecContext.create(packet.stream.codec_context.name, "r")
        with suppress(av.FFmpegError):
            for frame in decoder.decode(packet) + decoder.decode(None):
                self._is_interlaced = frame.interlaced_frame
                if frame.interlaced_frame and self._first_interlaced_frame is None:
                    self._first_interlaced_frame = frame
