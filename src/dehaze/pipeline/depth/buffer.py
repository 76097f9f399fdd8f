"""A buffer of recent depth frames, searched by approximate time.

Results depend only on stamps and arrival times, never on the time of the query. So a bag, whose
recording times serve as arrival times, gives the same pairs as the node did.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.pipeline.depth.validation import StaleDepth, UnreadableDepth
from dehaze.pipeline.intervals import estimate_interval_ns, is_stalled

_MAX_BUFFERED_FRAMES = 64
_MAX_BUFFERED_BYTES = 128 << 20
_MAX_HOLD_NS = 500_000_000
_INITIAL_HOLD_NS = 250_000_000
"""The hold time until the depth camera's frame interval is known."""


@dataclass(eq=False)
class DepthFrame:
    """A depth frame, which is decoded only if it is matched to a colour frame."""

    read: Callable[[], tuple[Array, Size]]
    """Returns the depth in metres, possibly downsampled, and its original size."""
    stamp_ns: int = 0
    """The header's stamp, or 0 if the driver sets none."""
    frame_id: str = ""
    arrived_ns: int = 0
    nbytes: int = 0
    """The frame's memory use, which limits the number of buffered frames."""
    source: Any = None
    """Opaque data for the caller, such as the message."""

    @classmethod
    def from_array(
        cls, depth_m: Array, stamp_ns: int = 0, frame_id: str = "", arrived_ns: int = 0
    ) -> "DepthFrame":
        decoded = depth_m, get_image_size(depth_m)
        return cls(lambda: decoded, stamp_ns, frame_id, arrived_ns, depth_m.nbytes)

    @functools.cached_property
    def decoded(self) -> tuple[Array, Size] | UnreadableDepth:
        try:
            return self.read()
        except BadFrameError as error:
            return UnreadableDepth(f"unreadable: {error}")

    def get_offset_ns(self, stamp_ns: int, arrived_ns: int) -> int:
        """Return this frame's time minus another's: by stamp, or by arrival if a stamp is 0."""
        if self.stamp_ns and stamp_ns:
            return self.stamp_ns - stamp_ns
        return self.arrived_ns - arrived_ns


class _BufferedDepth(NamedTuple):
    depth: DepthFrame
    intervals_ns: tuple[int, ...]
    """Up to four of the latest intervals between depth frames, ending at this one."""


class _ColourTimes(NamedTuple):
    stamp_ns: int
    arrived_ns: int


class DepthBuffer:
    """The latest depth frames, in arrival order so that stamps may jump backwards. Thread-safe."""

    def __init__(self) -> None:
        self._entries: deque[_BufferedDepth] = deque(maxlen=_MAX_BUFFERED_FRAMES)
        self._lock = threading.Lock()
        self._previous_colour: _ColourTimes | None = None
        self._depth_in_use: DepthFrame | None = None
        self._use_duration_ns = 0

    def add_depth(self, depth: DepthFrame) -> None:
        with self._lock:
            intervals_ns: tuple[int, ...] = ()
            if self._entries:
                last, intervals_ns = self._entries[-1]
                interval_ns = estimate_interval_ns(
                    depth.get_offset_ns(last.stamp_ns, last.arrived_ns),
                    depth.arrived_ns - last.arrived_ns,
                )
                if interval_ns > 0:
                    intervals_ns = (*intervals_ns[-3:], interval_ns)
            self._entries.append(_BufferedDepth(depth, intervals_ns))
            while (
                len(self._entries) > 2 and len(self._entries) * depth.nbytes > _MAX_BUFFERED_BYTES
            ):
                self._entries.popleft()

    def _validate_stamp(self, stamp_ns: int) -> int:
        """Return a colour frame's stamp, or 0 if it has stalled and arrival times must decide.

        Stalled depth stamps beside advancing colour stamps are not replaced: that depth is old.
        """
        previous = self._previous_colour
        return 0 if previous and is_stalled(stamp_ns - previous.stamp_ns) else stamp_ns

    def _record_colour_frame(self, stamp_ns: int, arrived_ns: int) -> None:
        """Add the frame's interval to `_use_duration_ns`, which grows whatever the clocks do."""
        if previous := self._previous_colour:
            self._use_duration_ns += abs(
                estimate_interval_ns(stamp_ns - previous.stamp_ns, arrived_ns - previous.arrived_ns)
            )
        self._previous_colour = _ColourTimes(stamp_ns, arrived_ns)

    def _find_nearest(
        self, stamp_ns: int, arrived_ns: int, wait_ns: int
    ) -> tuple[_BufferedDepth | None, bool]:
        """Return the nearest depth that arrived in time, and whether no nearer one can follow."""
        nearest = None
        min_gap_ns = 0
        is_final = False
        for entry in self._entries:
            if entry.depth.arrived_ns > arrived_ns + (0 if is_final else wait_ns):
                break
            offset_ns = entry.depth.get_offset_ns(stamp_ns, arrived_ns)
            if nearest is None or abs(offset_ns) <= min_gap_ns:
                nearest = entry
                min_gap_ns = abs(offset_ns)
            interval_ns = min(*entry.intervals_ns, _INITIAL_HOLD_NS) if entry.intervals_ns else 0
            # Depth that is far ahead of the frame predates a backward jump of the clock.
            is_final = -interval_ns <= 2 * offset_ns and offset_ns < _MAX_HOLD_NS
        return nearest, is_final

    def is_match_final(self, stamp_ns: int, arrived_ns: int, wait_ns: int) -> bool:
        """Return whether the next depth frame cannot be nearer to this colour frame."""
        with self._lock:
            return self._find_nearest(self._validate_stamp(stamp_ns), arrived_ns, wait_ns)[1]

    def take_nearest(
        self, stamp_ns: int, arrived_ns: int, wait_ns: int, max_gap_ns: int, hold: bool
    ) -> DepthFrame | StaleDepth | None:
        """Select a colour frame's depth and discard older depth. Call it in frame order.

        Args:
            stamp_ns: The colour frame's stamp, or 0 if it has none.
            arrived_ns: The colour frame's arrival time.
            wait_ns: Depth that arrived more than this after the colour frame is not considered.
            max_gap_ns: The maximum time between the colour frame and its depth.
            hold: Whether to extend `max_gap_ns` by two depth intervals, up to `_MAX_HOLD_NS`.

        Returns:
            The nearest depth, `StaleDepth` if it is too far in time, or None if none has arrived.
        """
        with self._lock:
            valid_stamp_ns = self._validate_stamp(stamp_ns)
            self._record_colour_frame(stamp_ns, arrived_ns)
            nearest = self._find_nearest(valid_stamp_ns, arrived_ns, wait_ns)[0]
            if nearest is None:
                return None
            while self._entries[0] is not nearest:
                self._entries.popleft()
        depth, intervals_ns = nearest
        if hold:
            # Two intervals, so that the output does not flicker when one depth frame is lost.
            max_gap_ns += (
                min(2 * max(intervals_ns), _MAX_HOLD_NS) if intervals_ns else _INITIAL_HOLD_NS
            )
        gap_ns = abs(depth.get_offset_ns(valid_stamp_ns, arrived_ns))
        if gap_ns > max_gap_ns:
            verb = "is stamped" if valid_stamp_ns and depth.stamp_ns else "arrived"
            return StaleDepth(
                f"stale: the nearest {verb} {gap_ns / 1e9:.2f} s from the colour frame"
            )
        if depth is not self._depth_in_use:
            self._depth_in_use = depth
            self._use_duration_ns = 0
        # Correct stamps leave the window of `max_gap_ns` on each side of the depth before this.
        if self._use_duration_ns > 2 * max_gap_ns:
            return StaleDepth(
                f"stale: the nearest was first used {self._use_duration_ns / 1e9:.2f} s ago"
            )
        return depth
