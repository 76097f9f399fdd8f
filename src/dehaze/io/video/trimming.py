"""Reading a time range of a video, without decoding what precedes it."""

import math
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av

from dehaze.io.time_range import TimeRange

_PREROLL_S = 1.0
"""Covers frame reordering, and the offset at which audio is interleaved with video."""
_MAX_DEFERRED_BYTES = 128 << 20


def seek_before(stream: Any, timestamp_s: float) -> None:
    """Seek to a keyframe of `stream` before `timestamp_s`, if its container has timestamps."""
    container = stream.container
    if (
        timestamp_s > _PREROLL_S
        and not container.format.flags & av.format.Flags.no_timestamps.value
    ):
        # After a failed seek, `KeyframeGate` skips the same packets sequentially.
        with suppress(av.FFmpegError):
            container.seek(int((timestamp_s - _PREROLL_S) / stream.time_base), stream=stream)


class KeyframeGate:
    """Discards the video packets on which no frame from `start_s` onwards depends.

    Unlike a seek, this works on pipes and across timestamp discontinuities.
    """

    def __init__(self, start_s: float) -> None:
        self._preroll_start_s = start_s - _PREROLL_S
        self._is_open = self._preroll_start_s <= 0
        self._deferred_packets: list[Any] = []
        self._deferred_bytes = 0

    def filter_packet(self, packet: Any, time_s: float | None) -> list[Any]:
        """Return the packets to decode, given the next one and its time, if it has one."""
        if self._is_open:
            return [packet]
        # Without a timestamp on each keyframe, times come from counting the decoded frames.
        self._is_open = (
            packet.is_keyframe if time_s is None else time_s > self._preroll_start_s
        ) or self._deferred_bytes > _MAX_DEFERRED_BYTES
        if packet.is_keyframe and not self._is_open:
            self._deferred_packets.clear()
            self._deferred_bytes = 0
        self._deferred_packets.append(packet)
        self._deferred_bytes += packet.size
        if not self._is_open:
            return []
        packets, self._deferred_packets = self._deferred_packets, []
        return packets


def trim_chapters(chapters: list[Any], time_range: TimeRange) -> list[Any]:
    """Clip PyAV's `chapters` to `time_range`, and make their times relative to its start."""
    trimmed = []
    for chapter in chapters:
        tick_s = chapter["time_base"] or Fraction(1)
        offset = round(time_range.start_s / tick_s)
        limit = round(time_range.end_s / tick_s) if math.isfinite(time_range.end_s) else math.inf
        if chapter["start"] < limit and (chapter["end"] > offset or chapter["start"] >= offset):
            start, end = max(chapter["start"], offset), min(chapter["end"], limit)
            trimmed.append(chapter | {"start": start - offset, "end": end - offset})
    return trimmed
