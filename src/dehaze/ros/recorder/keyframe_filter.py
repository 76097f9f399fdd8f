"""Keyframe mode: selection of the colour frames to record, and of their depth."""

from collections import Counter, deque
from typing import NamedTuple

from dehaze.errors import BadFrameError
from dehaze.imaging.keyframes import KeyframeFilter
from dehaze.io.bags.records import COMPRESSED_IMAGE, Record
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.encodings import read_color, read_depth
from dehaze.pipeline.depth.buffer import DepthFrame
from dehaze.pipeline.depth.synchronizer import DepthPolicy, DepthSynchronizer

# Recording is not latency-sensitive, so the timeout for the nearest depth can be long.
_DEPTH_POLICY = DepthPolicy(hold=False, wait_s=0.5)


class _PendingColorFrame(NamedTuple):
    stamp_ns: int
    arrived_ns: int
    is_selected: bool


def _parse_image(record: Record) -> cdr.Image | cdr.CompressedImage:
    return cdr.read_image(bytes(record.payload), record.channel.type == COMPRESSED_IMAGE)


class KeyframeRecordFilter:
    """Selects keyframes and their depth, which may arrive first. Other topics pass through."""

    def __init__(self, image_topic: str, depth_topic: str) -> None:
        self.counts = Counter({"blurred": 0, "repeated": 0, "unreadable": 0})
        self._image_topic = image_topic
        self._depth_topic = depth_topic
        self._image_filter = KeyframeFilter()
        self._synchronizer = DepthSynchronizer(_DEPTH_POLICY)
        self._pending_frames: deque[_PendingColorFrame] = deque()
        self._last_selected_depth: DepthFrame | None = None

    def select_records(self, record: Record) -> list[Record]:
        """Process `record`, and return the records that are now ready to be written."""
        selected = [record]
        try:
            if record.channel.topic == self._image_topic:
                selected = self._on_image(record)
            elif record.channel.topic == self._depth_topic:
                selected = self._on_depth(record)
        except BadFrameError:
            # Record it anyway, or a camera with an unsupported encoding would give an empty bag.
            self.counts["unreadable"] += 1
        return selected + self.pop_due_depth(record.log_ns)

    def _on_image(self, record: Record) -> list[Record]:
        image = _parse_image(record)
        is_selected = True
        try:
            if reason := self._image_filter.get_rejection_reason(read_color(image)):
                self.counts[reason] += 1
                is_selected = False
        finally:
            # A rejected frame is matched too, so that the synchronizer releases its depth.
            self._pending_frames.append(
                _PendingColorFrame(image.header.stamp_ns, record.log_ns, is_selected)
            )
        return [record] if is_selected else []

    def _on_depth(self, record: Record) -> list[Record]:
        image = _parse_image(record)
        depth = DepthFrame(
            lambda: read_depth(image),
            image.header.stamp_ns,
            image.header.frame_id,
            record.log_ns,
            len(record.payload),
            record,
        )
        self._synchronizer.add_depth(depth)
        return []

    def pop_due_depth(self, now_ns: int | None = None) -> list[Record]:
        """Return the depth records of the keyframes whose matching deadline has passed.

        Args:
            now_ns: The current log time. If None, all pending frames are matched.
        """
        records = []
        while self._pending_frames:
            stamp_ns, arrived_ns, is_selected = self._pending_frames[0]
            deadline_ns = self._synchronizer.get_deadline_ns(stamp_ns, arrived_ns)
            if now_ns is not None and arrived_ns <= now_ns < deadline_ns:
                break
            self._pending_frames.popleft()
            depth = self._synchronizer.select_depth(stamp_ns, arrived_ns)
            is_new_depth = depth is not self._last_selected_depth
            if is_selected and is_new_depth and isinstance(depth, DepthFrame):
                self._last_selected_depth = depth
                # With a later log time than its frame, the depth would be too late on playback.
                records.append(depth.source._replace(log_ns=min(depth.arrived_ns, arrived_ns)))
        return records
