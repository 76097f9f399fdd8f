"""Decoding of H.264 and H.265 streams that have one frame in each CompressedImage."""

import re
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import av
from av.video.reformatter import VideoReformatter

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import MAX_PIXELS, Array, Size, validate_image_size
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.encodings import get_video_codec
from dehaze.io.ros_messages.h264_gaps import H264GapDetector

_START_CODE = b"\0\0\1"
# A start code and the header of a NAL unit that contains a slice.
_SLICE_PATTERNS = {
    "h264": re.compile(rb"\x00\x00\x01[\x01\x21\x41\x61\x25\x45\x65]"),
    "hevc": re.compile(rb"\x00\x00\x01[\x00-\x3f]"),
}
_MAX_PREFIX_BYTES = 1 << 16
_HEADER_HISTORY_LENGTH = 64
"""Above the 16 frames by which either codec may reorder."""
_UNSPECIFIED_COLOR_TAG = 2
# SWS_BILINEAR | SWS_FULL_CHR_H_INT | SWS_ACCURATE_RND, which PyAV 17 does not name. With the
# default flags, the conversion to rgb24 darkens the frame by one level.
_EXACT_FLAGS = 0x2 | 0x2000 | 0x40000
_DECODER_OPTIONS = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}


@dataclass
class DecodedFrame:
    """A frame in the decoder's pixel format. Only a frame that is used pays for RGB conversion."""

    header: cdr.Header
    video_frame: av.VideoFrame
    reformatter: VideoReformatter

    @property
    def size(self) -> Size:
        return self.video_frame.width, self.video_frame.height

    def to_rgb(self) -> Array:
        """Convert to HxWx3 RGB: uint8, or full-range uint16 for a stream of over 8 bits.

        The frames of one decoder must be converted by one thread at a time.
        """
        validate_image_size(*self.size)
        frame = self.video_frame
        # The conversion does not use these tags, but rejects their uncommon values.
        frame.color_trc = frame.color_primaries = _UNSPECIFIED_COLOR_TAG
        if frame.format.components[0].bits > 8:
            converted = self.reformatter.reformat(frame, format="rgb48le")
        else:
            converted = self.reformatter.reformat(frame, format="rgb24", interpolation=_EXACT_FLAGS)
        rgb = converted.to_ndarray()
        return rgb if rgb.flags.c_contiguous else rgb.copy()


class CompressedVideoDecoder:
    """Decodes the messages of one topic, which must be passed in the order of publication.

    The output starts at the first keyframe, and restarts at the next one after an error. A frame
    is returned by the call that receives it, unless the stream itself reorders frames. The codec
    and the frame size may change at a keyframe.
    """

    def __init__(self) -> None:
        self.is_synchronized = False
        """False while waiting for a keyframe."""
        self._codec = ""
        self._context: Any = None
        self._reformatter = VideoReformatter()
        self._gap_detector = H264GapDetector()
        self._prefix = b""
        """The messages since the last frame that had no slice, such as parameter sets."""
        self._packet_count = 0
        self._frame_count = 0
        self._headers: deque[cdr.Header] = deque(maxlen=_HEADER_HISTORY_LENGTH)
        """Those of the most recent packets."""
        self._buffered_count = 0
        """The number of packets whose frames the decoder may still return."""

    @property
    def packet_count(self) -> int:
        """The number of messages so far that contained a frame."""
        return self._packet_count

    @property
    def buffered_count(self) -> int:
        """The number of frames that a later call may still return."""
        return self._buffered_count

    @property
    def skipped_count(self) -> int:
        """The number of frames that were corrupt or that preceded a keyframe."""
        return self._packet_count - self._frame_count - self._buffered_count

    def decode(self, message: cdr.CompressedImage) -> list[DecodedFrame]:
        """Decode the next message.

        Args:
            message: Its data is an access unit in Annex B format, or only parameter sets.

        Returns:
            The frames that became complete, in display order. Empty before a keyframe.

        Raises:
            BadFrameError: The message is corrupt, or is neither H.264 nor H.265. The decoder
                remains usable.
        """
        codec = get_video_codec(message.format)
        if codec is None:
            raise BadFrameError(f"the format {message.format[:60]!r} is neither H.264 nor H.265")
        frames = [] if codec == self._codec else self._open_codec(codec)
        payload = bytes(message.data)
        if not payload.lstrip(b"\0").startswith(b"\1") or _START_CODE not in payload[:8]:
            self._packet_count += 1
            self.resynchronize()
            raise BadFrameError(f"the {codec} message does not begin with an Annex B start code")
        access_unit, self._prefix = self._prefix + payload, b""
        if not (first_slice := _SLICE_PATTERNS[codec].search(access_unit)):
            self._prefix = access_unit[-_MAX_PREFIX_BYTES:]
            return frames
        if codec == "h264" and self._gap_detector.detect_gap(access_unit, first_slice.end()):
            frames += self.flush()
        packet = av.Packet(access_unit)
        packet.pts = self._packet_count
        self._packet_count += 1
        self._buffered_count += 1
        self._headers.append(message.header)
        return frames + self._decode_packet(packet)

    def flush(self) -> list[DecodedFrame]:
        """End the stream, and return the frames that were buffered for reordering."""
        try:
            return self._decode_packet(None) if self._context else []
        finally:
            self.resynchronize()

    def resynchronize(self) -> None:
        """Skip frames until the next keyframe. Call this when messages were lost."""
        if self._context:
            self._context.flush_buffers()
        self.is_synchronized = False
        self._headers.clear()
        self._buffered_count = 0

    def _open_codec(self, codec: str) -> list[DecodedFrame]:
        """Switch to `codec`, and return the last frames of the previous one."""
        frames = self.flush()
        self._codec, self._prefix = codec, b""
        self._context = av.CodecContext.create(codec, "r")
        self._context.options = dict(_DECODER_OPTIONS)
        # Frame threading would delay the output by one frame for each thread.
        self._context.thread_type = "SLICE"
        return frames

    def _decode_packet(self, packet: av.Packet | None) -> list[DecodedFrame]:
        try:
            video_frames = self._context.decode(packet)
            is_corrupt = any(video_frame.is_corrupt for video_frame in video_frames)
        except av.FFmpegError:
            video_frames, is_corrupt = [], True
        if is_corrupt and self.is_synchronized:
            self.resynchronize()
            raise BadFrameError(f"corrupt {self._codec} data: skipping to the next keyframe")
        if is_corrupt:
            video_frames = []
        self._buffered_count = max(
            min(self._buffered_count, self._context.reorder_depth + len(video_frames)),
            len(video_frames),
        )
        frames = []
        for video_frame in video_frames:
            frames.append(
                DecodedFrame(self._get_header(video_frame), video_frame, self._reformatter)
            )
            self._buffered_count -= 1
            self._frame_count += 1
            self.is_synchronized = True
        return frames

    def _get_header(self, video_frame: av.VideoFrame) -> cdr.Header:
        """Get the header of the next frame in display order.

        With B-frames, messages that are stamped at capture have non-monotonic stamps, and each
        frame keeps its own. Those stamped at publication are monotonic, and so must the frames be.
        """
        age = self._packet_count - (video_frame.pts or 0)
        if self._context.reorder_depth and all(
            earlier.stamp_ns <= later.stamp_ns for earlier, later in pairwise(self._headers)
        ):
            age = self._buffered_count
        return self._headers[-min(age, len(self._headers))]
