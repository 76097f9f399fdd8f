"""The part of a video or a bag that `--start` and `--end` select."""

import math
from typing import NamedTuple

_TOLERANCE_S = 1e-6
"""Absorbs the rounding error of converting a timestamp to float seconds."""


class TimeRange(NamedTuple):
    """A half-open interval, in seconds from the start of a recording."""

    start_s: float = 0.0
    end_s: float = math.inf

    def starts_after(self, time_s: float) -> bool:
        """Always False if `start_s` is 0, since an audio encoder's delay gives negative times."""
        return self.start_s > 0 and time_s < self.start_s - _TOLERANCE_S

    def ends_before(self, time_s: float) -> bool:
        return time_s >= self.end_s - _TOLERANCE_S

    def __str__(self) -> str:
        end = "the end" if math.isinf(self.end_s) else f"{self.end_s:.10g} s"
        return f"from {self.start_s:.10g} s to {end}"


FULL_RANGE = TimeRange()
