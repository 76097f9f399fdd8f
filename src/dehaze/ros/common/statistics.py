"""Event counters with sliding-window statistics."""

import time
from collections import deque
from collections.abc import Callable

_WINDOW_S = 2.0
_MAX_HISTORY_LENGTH = 2000
_LOG_INTERVAL_S = 5.0


class EventCounter:
    """Counts events that each have a value, such as a latency. One thread adds; any may read."""

    def __init__(self) -> None:
        self.count = 0
        self._history: deque[tuple[float, float]] = deque(maxlen=_MAX_HISTORY_LENGTH)
        """The monotonic time and the value of each event."""

    def add(self, value: float = 0.0) -> None:
        self.count += 1
        self._history.append((time.monotonic(), value))

    def _get_window(self, window_s: float = _WINDOW_S) -> list[tuple[float, float]]:
        start_s = time.monotonic() - window_s
        return [event for event in list(self._history) if event[0] > start_s]

    def is_recent(self) -> bool:
        """Check whether the sliding window contains an event."""
        return self.get_idle_time_s() < _WINDOW_S

    def get_idle_time_s(self) -> float:
        """Get the time since the last event, or infinity if there was none."""
        return time.monotonic() - self._history[-1][0] if self._history else float("inf")

    def get_rate_hz(self, window_s: float = _WINDOW_S) -> float:
        """Get the event rate over the last `window_s` seconds."""
        window = self._get_window(window_s)
        return (len(window) - 1) / max(window[-1][0] - window[0][0], 1e-3) if window else 0.0

    def get_quantile(self, fraction: float) -> float:
        """Get a quantile of the values in the sliding window, or 0 if it is empty."""
        values = sorted(value for _, value in self._get_window())
        return values[int(fraction * (len(values) - 1))] if values else 0.0


class ErrorCounter(EventCounter):
    """Counts errors, stores the last message, and logs at a throttled rate."""

    def __init__(self, log_warning: Callable[[str], object]) -> None:
        super().__init__()
        self.last_message = ""
        self._log_warning = log_warning
        self._last_log_time_s = float("-inf")

    def report_error(self, message: str) -> None:
        self.last_message = message
        self.add()
        if time.monotonic() - self._last_log_time_s >= _LOG_INTERVAL_S:
            self._last_log_time_s = time.monotonic()
            self._log_warning(f"{message} ({self.count} so far)")
