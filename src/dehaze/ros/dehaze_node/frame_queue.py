"""A drop-oldest queue between the receiver thread and a worker that may be slower."""

import threading
import time
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")
_CAPACITY = 5
_MAX_AGE_NS = 25_000_000


class LatestFrameQueue(Generic[T]):
    """Drops a stale frame when a newer one is queued, so that latency cannot accumulate.

    DDS delivers retransmitted frames in a burst. A frame only becomes stale after `_MAX_AGE_NS`,
    so that a fast worker still processes the entire burst.
    """

    def __init__(self) -> None:
        self.dropped_count = 0
        self._frames: deque[tuple[int, T]] = deque(maxlen=_CAPACITY)
        self._condition = threading.Condition()
        self._is_closed = False

    def put(self, frame: T) -> None:
        with self._condition:
            self.dropped_count += len(self._frames) == _CAPACITY
            self._frames.append((time.monotonic_ns(), frame))
            self._condition.notify()

    def get(self) -> T | None:
        """Block until a frame is available, and return it. Return None after `close`."""
        with self._condition:
            self._condition.wait_for(lambda: self._frames or self._is_closed)
            if self._is_closed:
                return None
            while len(self._frames) > 1 and time.monotonic_ns() - self._frames[0][0] > _MAX_AGE_NS:
                self._frames.popleft()
                self.dropped_count += 1
            return self._frames.popleft()[1]

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
