"""H.264 and H.265 in a bag's CompressedImage topic, whose messages depend on earlier ones."""

import re
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from dehaze.errors import BadFrameError
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import Record
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.encodings import get_video_codec
from dehaze.io.ros_messages.video_decoder import CompressedVideoDecoder, DecodedFrame

# A start code and the header of a sequence parameter set (SPS), which precedes a keyframe.
_SPS_PATTERNS = {
    "h264": re.compile(rb"\x00\x00\x01[\x27\x47\x67]"),
    "hevc": re.compile(rb"\x00\x00\x01\x42"),
}
_INITIAL_SEARCH_WINDOW_NS = 2 * 10**9


@dataclass
class PendingBagFrame:
    """The frame of one message. With B-frames, a later message completes it."""

    decoded: DecodedFrame | None = None
    error: str = ""
    is_leading: bool = False
    """Whether the message precedes the first keyframe."""
    is_empty: bool = False
    """Whether the message has only parameter sets."""

    @property
    def is_pending(self) -> bool:
        return not (self.decoded or self.error or self.is_leading or self.is_empty)

    def restamp_message(self, message: Any) -> Any:
        """Return `message` with the stamp of the decoded frame, which differs with B-frames."""
        assert self.decoded
        sec, nanosec, _ = self.decoded.header
        stamp = replace(message.header.stamp, sec=sec, nanosec=nanosec)
        return replace(message, header=replace(message.header, stamp=stamp))


class VideoTopicDecoder:
    """Decodes every message of one topic, and assigns the frames to them in display order."""

    def __init__(self) -> None:
        self._decoder = CompressedVideoDecoder()
        self._pending: deque[PendingBagFrame] = deque()
        self._has_started = False

    def decode_message(self, message: Any) -> PendingBagFrame:
        """Decode the next message, which may also complete the frames of earlier ones."""
        stamp = message.header.stamp
        header = cdr.Header(stamp.sec, stamp.nanosec, message.header.frame_id)
        frame = PendingBagFrame()
        self._pending.append(frame)
        packet_count = self._decoder.packet_count
        try:
            decoded = self._decoder.decode(
                cdr.CompressedImage(header, message.format, message.data)
            )
        except BadFrameError as error:
            self._fail_pending(str(error))
            return frame
        if self._decoder.packet_count == packet_count:
            self._pending.pop().is_empty = True
        self._assign_frames(decoded)
        return frame

    def flush(self) -> None:
        """Complete all pending frames. Decoding then resumes at the next keyframe."""
        try:
            self._assign_frames(self._decoder.flush())
        except BadFrameError as error:
            self._fail_pending(str(error))

    def _fail_pending(self, error: str) -> None:
        while self._pending:
            self._pending.popleft().error = error

    def _assign_frames(self, decoded_frames: list[DecodedFrame]) -> None:
        while len(self._pending) > len(decoded_frames) + self._decoder.buffered_count:
            dropped = self._pending.popleft()
            if self._has_started:
                dropped.error = "it depends on a corrupt or missing frame"
            else:
                dropped.is_leading = True
        for decoded in decoded_frames[: len(self._pending)]:
            self._pending.popleft().decoded = decoded
            self._has_started = True


def find_decoding_start_ns(bag: BagReader, topic: str, start_ns: int) -> int:
    """Return the log time from which `topic` must be decoded, to have its frames at `start_ns`.

    That is the last message with parameter sets, searched for backwards in windows of doubling
    length, or the start of the bag.
    """
    window_end_ns = start_ns
    window_ns = _INITIAL_SEARCH_WINDOW_NS
    while window_end_ns > bag.start_ns:
        times_ns = range(max(0, window_end_ns - window_ns), window_end_ns)
        sps_times_ns = [
            record.log_ns
            for record in bag.read_records([topic], times_ns)
            if _has_parameter_sets(bag, record)
        ]
        if sps_times_ns:
            return sps_times_ns[-1]
        window_end_ns = times_ns.start
        window_ns *= 2
    return bag.start_ns


def _has_parameter_sets(bag: BagReader, record: Record) -> bool:
    try:
        message = bag.decode_record(record)
    except BadFrameError:
        return False
    codec = get_video_codec(message.format)
    return bool(codec and _SPS_PATTERNS[codec].search(bytes(message.data)))
