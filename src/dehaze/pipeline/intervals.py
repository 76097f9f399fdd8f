"""The time between two frames of one camera, also when its stamps do not advance."""

NOMINAL_INTERVAL_NS = 10**9 // 30
_MIN_INTERVAL_NS = 4_000_000
"""250 Hz. A clock with smaller steps is constant, a frame counter, or in the wrong unit."""


def is_stalled(stamp_step_ns: int) -> bool:
    """Return whether two consecutive stamps are too close to be times of capture."""
    return abs(stamp_step_ns) < _MIN_INTERVAL_NS


def estimate_interval_ns(stamp_step_ns: int, arrival_step_ns: int) -> int:
    """Estimate the time between two consecutive frames, without reading any clock.

    Args:
        stamp_step_ns: The later frame's stamp minus the earlier frame's.
        arrival_step_ns: The same for their arrival times, or 0 if those are unknown.

    Returns:
        The first of `stamp_step_ns`, `arrival_step_ns` and `NOMINAL_INTERVAL_NS` that is a
        plausible frame interval. It is negative only if the stamps jumped backwards.
    """
    if not is_stalled(stamp_step_ns):
        return stamp_step_ns
    return arrival_step_ns if arrival_step_ns >= _MIN_INTERVAL_NS else NOMINAL_INTERVAL_NS
