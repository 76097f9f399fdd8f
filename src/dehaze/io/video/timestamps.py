"""Mapping the timestamps of all streams to one continuous timeline that starts with the file.

Audio and subtitle streams are called auxiliary streams.
"""

import math
from collections import deque
from typing import Any

MAX_GAP_S = 10.0
"""In a concatenable format, a longer gap is a timestamp discontinuity and not a pause."""
SYNC_TOLERANCE_S = 0.1
"""The largest drift between audio and its timestamps that is left uncorrected."""
AUXILIARY_LAG_FRAMES = 4
"""Parsers buffer packets, so a clip's first audio packet may precede its first video packet."""
_MIN_RESET_S = 1.0
_MAX_AUXILIARY_LEAD_S = 600.0
_MAX_CLIP_HISTORY = 8
_MPEG_WRAP_PERIOD_S = 2**33 / 90_000


def ensure_monotonic(timestamp: int, previous: int | None, tick_s: float) -> int:
    """Return `timestamp` if it follows `previous`, and otherwise `previous` plus a millisecond.

    Muxers require increasing timestamps, and some have only millisecond resolution.

    Args:
        timestamp: The requested timestamp, in ticks.
        previous: The stream's last timestamp, or None for its first packet.
        tick_s: The stream's time base.
    """
    if previous is None or timestamp > previous:
        return timestamp
    return previous + max(1, round(0.001 / tick_s))


class TimestampCorrector:
    """Removes the video's timestamp discontinuities, and shifts auxiliary streams to match.

    Args:
        start_s: The timestamp at which the file starts.
        frame_duration_s: The nominal duration of a frame.
        is_concatenable: Whether files of this format can be joined end to end, as MPEG files can.
    """

    def __init__(self, start_s: float, frame_duration_s: float, is_concatenable: bool) -> None:
        self.start_s = start_s
        self.discontinuity_count = 0
        self._frame_duration_s = frame_duration_s
        self._is_concatenable = is_concatenable
        self._shift_s = 0.0
        self._last_dts_s: float | None = None
        self._video_end_s = start_s
        self._all_have_pts = True
        self._auxiliary_states: dict[int, tuple[float, float, int]] = {}
        """The shift, next expected time and byte offset of each stream, by its index."""
        self._byte_offset = 0
        self._clips = deque([(0, 0.0)], maxlen=_MAX_CLIP_HISTORY)
        """The byte offset and shift of each recent clip."""

    def correct_video_packet(self, packet: Any) -> None:
        """Shift the DTS and PTS of `packet` in place. Call this before decoding it."""
        tick_s = float(packet.time_base)
        duration_s = (packet.duration or 0) * tick_s or self._frame_duration_s
        timestamps = [ticks for ticks in (packet.dts, packet.pts) if ticks is not None]
        if not timestamps:
            return
        dts_s, pts_s = timestamps[0] * tick_s, timestamps[-1] * tick_s
        self._byte_offset = packet.pos or self._byte_offset
        last_s = self._last_dts_s
        if last_s is not None and self._is_discontinuity(dts_s + self._shift_s - last_s, packet):
            self._shift_s = self._video_end_s - pts_s
            if not self._all_have_pts:
                self._shift_s = max(self._shift_s, last_s + self._frame_duration_s - dts_s)
            self.discontinuity_count += 1
            self._clips.append((self._byte_offset, self._shift_s))
        if packet.dts is not None:
            self._last_dts_s = dts_s + self._shift_s
            packet.dts += round(self._shift_s / tick_s)
        self._all_have_pts &= packet.pts is not None
        if packet.pts is not None:
            packet.pts += round(self._shift_s / tick_s)
        self._video_end_s = max(self._video_end_s, pts_s + self._shift_s + duration_s)

    def _is_discontinuity(self, delta_s: float, packet: Any) -> bool:
        if not self._is_concatenable:
            return delta_s < -_MIN_RESET_S
        # FFmpeg estimates some timestamps in these formats, but never a clip's first.
        min_delta_s = 1e-6 if packet.is_keyframe else -1.5 * self._frame_duration_s
        return not min_delta_s < delta_s < MAX_GAP_S + self._frame_duration_s

    def get_auxiliary_time_s(self, packet: Any) -> float:
        """Return the corrected time of an audio or subtitle packet, relative to `start_s`.

        Call this once for each packet, `AUXILIARY_LAG_FRAMES` video packets after demuxing it.
        """
        tick_s = float(packet.time_base)
        index = packet.stream.index
        shift_s, expected_s, byte_offset = self._auxiliary_states.get(index, (0.0, -math.inf, 0))
        byte_offset = packet.pos or byte_offset
        time_s = max(expected_s, self.start_s)
        if packet.pts is not None:
            pts_s = packet.pts * tick_s
            if abs(pts_s + shift_s - expected_s) > SYNC_TOLERANCE_S:
                shift_s = self._select_shift_s(pts_s, expected_s, byte_offset)
            time_s = pts_s + shift_s
        end_s = time_s + (packet.duration or 0) * tick_s
        self._auxiliary_states[index] = shift_s, end_s, byte_offset
        return time_s - self.start_s

    def _select_shift_s(self, pts_s: float, expected_s: float, byte_offset: int) -> float:
        """Return the shift of the clip at `byte_offset`, or of the next if the packet starts it."""
        shifts_s = [shift_s for start, shift_s in self._clips if start <= byte_offset][-1:]
        shifts_s += [shift_s for start, shift_s in self._clips if start > byte_offset][:1]
        if not self._is_concatenable:
            plausible = (
                shift_s for shift_s in shifts_s if pts_s + shift_s > expected_s - _MIN_RESET_S
            )
            shift_s = next(plausible, shifts_s[-1])
            # A corrupt timestamp must not insert hours of silence.
            latest_s = max(expected_s, self._video_end_s)
            is_outlier = pts_s + shift_s > latest_s + _MAX_AUXILIARY_LEAD_S
            return latest_s - pts_s if is_outlier else shift_s
        for shift_s in shifts_s:
            # FFmpeg may have unwrapped the timestamps of one stream and not of another.
            wrap_count = round((self._video_end_s - pts_s - shift_s) / _MPEG_WRAP_PERIOD_S)
            shift_s += _MPEG_WRAP_PERIOD_S * wrap_count
            time_s = pts_s + shift_s
            is_in_order = time_s > expected_s - _MIN_RESET_S / 2 or shift_s == shifts_s[-1]
            if is_in_order and abs(time_s - self._video_end_s) < MAX_GAP_S:
                return shift_s
        # The stream has its own clock, so align it with the video packets interleaved with it.
        lag_s = AUXILIARY_LAG_FRAMES * self._frame_duration_s
        return max(expected_s, self._video_end_s - lag_s) - pts_s
