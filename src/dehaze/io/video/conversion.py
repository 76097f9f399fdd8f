"""Converting decoded frames to RGB arrays or YUV planes, for any colour tags."""

from typing import Any

import av
import av.filter
import numpy as np
from av.video.reformatter import ColorRange

from dehaze.imaging.arrays import Size
from dehaze.imaging.planar import PlanarFrame

# Values of FFmpeg's AVColorSpace.
RGB_MATRIX = 0
UNSPECIFIED = 2
BT601 = 6
# The weights of red and blue in luma, by AVColorSpace.
_LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    **dict.fromkeys((UNSPECIFIED, 5, BT601), (0.299, 0.114)),
}


def get_supported_matrix(colorspace: int) -> int:
    """Return `colorspace`, or BT.601 if it is unsupported, which round-trips the colours."""
    return colorspace if colorspace in _LUMA_WEIGHTS else BT601


class FilterChain:
    """A chain of FFmpeg filters that maps one frame to one frame, with its interlacing flags."""

    def __init__(self, *filters: str) -> None:
        self._filters = filters
        self._source_spec = ""

    def __call__(self, frame: Any) -> Any:
        # No filter converts these two tags, but the scaler rejects their uncommon values.
        frame.color_trc = frame.color_primaries = UNSPECIFIED
        frame.colorspace = (
            RGB_MATRIX if frame.format.is_rgb else get_supported_matrix(frame.colorspace)
        )
        source_spec = (
            f"buffer=video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:"
            f"time_base=1/1:colorspace={frame.colorspace}:range={frame.color_range}"
        )
        if source_spec != self._source_spec:
            self._source_spec = source_spec
            self._graph = av.filter.Graph()
            nodes = [self._graph.add(*spec.split("=", 1)) for spec in (source_spec, *self._filters)]
            self._graph.link_nodes(*nodes, self._graph.add("buffersink")).configure()
        self._graph.push(frame)
        return self._graph.pull()


def build_rgb_filters(size: Size, is_high_bit_depth: bool) -> list[str]:
    """Return the filters that scale a frame to `size`, as 16-bit or 8-bit RGB."""
    # Without accurate_rnd and full_chroma_int, the conversion darkens the frame by one level.
    scale = "scale={}:{}:interl=-1:flags=bilinear+accurate_rnd+full_chroma_int".format(*size)
    # FFmpeg's direct conversion to rgb48 gives wrong colours with these flags.
    return (
        [scale, "format=gbrp16le", "format=rgb48le"]
        if is_high_bit_depth
        else [scale, "format=rgb24"]
    )


def to_planar_frame(frame: Any) -> PlanarFrame:
    """Wrap the planes of an 8-bit YUV frame without copying them."""
    planes = [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
        for plane in frame.planes
    ]
    weights = _LUMA_WEIGHTS[get_supported_matrix(frame.colorspace)]
    return PlanarFrame(planes, *weights, frame.color_range == ColorRange.JPEG)


def get_quarter_turns(frame: Any) -> int:
    """Return the display rotation in anticlockwise quarter turns, from 0 to 3."""
    return int(round(frame.rotation / 90) % 4)


def create_field_order_filter() -> FilterChain:
    """Return a filter that passes only top-field-first frames, a flag that PyAV does not expose."""
    return FilterChain("select=eq(interlace_type,TOPFIRST)")


def is_top_field_first(frame: Any, field_order_filter: FilterChain | None = None) -> bool:
    """Return the field order. Passing `field_order_filter` avoids building one for each frame."""
    tags = frame.color_trc, frame.color_primaries, frame.colorspace
    try:
        return bool((field_order_filter or create_field_order_filter())(frame))
    except av.BlockingIOError:
        return False
    finally:
        frame.color_trc, frame.color_primaries, frame.colorspace = tags
