"""Detecting a video that ends before its declared duration."""

from typing import Any

import av

_Flags = av.format.Flags
_TOLERANCE_S = 0.5
_UNKNOWN_AVI_LENGTH = 1 << 30
_UNKNOWN_IVF_LENGTH = (1 << 32) - 1


def check_declared_duration(
    stream: Any, frame_duration_s: float, video_end_s: float, end_s: float
) -> str | None:
    """Compare the duration that was read with the one that the container declares.

    Args:
        stream: The main video stream.
        frame_duration_s: The nominal duration of a frame.
        video_end_s: The end time of the last packet of `stream`.
        end_s: The end time of the last packet of any stream.

    Returns:
        A description of the truncation, or None if none is detected.
    """
    container = stream.container
    declared_s = (container.duration or 0) / av.time_base
    tolerance_s = _TOLERANCE_S
    if container.format.name == "ivf" and stream.duration == _UNKNOWN_IVF_LENGTH:
        return None
    if container.format.name == "avi":
        # FFmpeg reduces the duration of a truncated file, but not its frame count.
        declared_s = stream.frames % _UNKNOWN_AVI_LENGTH * float(stream.time_base)
        end_s = video_end_s
        tolerance_s = 1.5 * frame_duration_s
    elif container.format.flags & (_Flags.ts_discont.value | _Flags.no_timestamps.value):
        return None
    is_truncated = end_s < declared_s - tolerance_s
    return f"truncated at {end_s:.1f} of {declared_s:.1f} s" if is_truncated else None
