"""Reading the side data that is carried from an input video to its output."""

import re
import struct
import threading
from typing import Any

import av
import numpy as np

_LOG_LEVEL_LOCK = threading.Lock()


def _read_crop_margins(stream: Any) -> tuple[int, ...]:
    if hasattr(stream.codec_context, "coded_side_data"):
        payload = stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
        return struct.unpack_from("<4I", payload)
    # PyAV 17, the last for Python 3.10, shows a stream's side data only in FFmpeg's log.
    with _LOG_LEVEL_LOCK:
        log_level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            dump = stream.container.dumps_format()
        finally:
            av.logging.set_level(log_level)
    stream_dump = re.split(r"\n  Stream #0:(\d+)", dump)
    sections = dict(zip(stream_dump[1::2], stream_dump[2::2], strict=True))
    match = re.search(
        r"Frame Cropping: (\d+)/(\d+)/(\d+)/(\d+)", sections.get(str(stream.index), "")
    )
    return tuple(map(int, match.group(3, 4, 1, 2))) if match else (0, 0, 0, 0)


def get_crop_margins(stream: Any, frame: Any) -> tuple[int, int, int, int] | None:
    """Return the container's cropping (clean aperture) as top, bottom, left and right pixels.

    Returns:
        None if there is no cropping, or if it would leave nothing of `frame`.
    """
    top, bottom, left, right = _read_crop_margins(stream)
    is_valid = top + bottom < frame.height and left + right < frame.width
    return (top, bottom, left, right) if is_valid and top + bottom + left + right else None


def get_display_matrix(frame: Any) -> list[int] | None:
    """Return the matrix that rotates or mirrors `frame`, or None if it does neither."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    matrix: list[int] = np.frombuffer(side_data, np.int32).tolist() if side_data else []
    is_upright = not matrix or (matrix[0] > 0 and matrix[4] > 0 and matrix[1] == matrix[3] == 0)
    return None if is_upright else matrix


def format_x264_hdr_params(frame: Any) -> str:
    """Return `frame`'s static HDR metadata as a value for the `x264-params` option."""
    params = []
    if mastering := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
        # Ten rationals (red, green, blue, white point, minimum and maximum luminance), two flags.
        *terms, has_primaries, has_luminance = struct.unpack_from("22i", mastering)
        if has_primaries and has_luminance and all(terms[1::2]):
            values = np.divide(terms[::2], terms[1::2]) * ([50_000] * 8 + [10_000] * 2)
            template = "mastering-display=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})"
            params.append(template.format(*map(round, values)))
    if light_level := frame.side_data.get("CONTENT_LIGHT_LEVEL"):
        params.append("cll={},{}".format(*struct.unpack_from("2I", light_level)))
    return ":".join(params)
