"""Replay of a bag's camera with the node's synchronisation, in one pass and bounded memory."""

import functools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from dehaze.errors import BadFrameError, DehazeError
from dehaze.imaging.arrays import Array, Size
from dehaze.imaging.bit_depth import BitDepthNormalizer, reduce_to_uint8
from dehaze.imaging.frame import Frame
from dehaze.io.bags.depth import read_image_or_cloud_depth
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import ALL_TIMES_NS, Record
from dehaze.io.bags.topics import find_camera_info_topic, is_video_message
from dehaze.io.ros_messages.encodings import read_full_precision_color
from dehaze.pipeline.depth.synchronizer import (
    DepthFrame,
    DepthMatch,
    DepthRejection,
    DepthSynchronizer,
    NormalizedIntrinsics,
)

if TYPE_CHECKING:
    from dehaze.io.bags.video_topic import PendingBagFrame, VideoTopicDecoder

_MAX_BUFFERED_BYTES = 128 << 20
_MARGIN_NS = 10**9
"""The frames at the limits of a time range need depth and packets from this far outside it."""
DepthReader = Callable[[Any], tuple[Array, Size]]


def _get_stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)


@dataclass
class BagFrame:
    """One colour message and its depth. Pixels are decoded when a frame or `match` is accessed.

    H.264 and H.265 are always decoded, and only their conversion to RGB is deferred.
    """

    log_ns: int
    message: Any
    """None if the message is corrupt."""
    synchronizer: DepthSynchronizer
    normalizer: BitDepthNormalizer
    depth: DepthFrame | DepthRejection | None = None
    color_info: Any = None
    depth_info: Any = None
    video: "PendingBagFrame | None" = None

    @functools.cached_property
    def full_precision_frame(self) -> Frame:
        """The frame in uint8 or full-range uint16. Access it in frame order.

        Raises:
            BadFrameError: The message cannot be decoded.
        """
        if self.message is None:
            raise BadFrameError("the message is corrupt or truncated")
        if not self.video:
            pixels = read_full_precision_color(self.message, self.normalizer)
        elif self.video.decoded:
            pixels = self.video.decoded.to_rgb()
        else:
            raise BadFrameError(self.video.error or "the video decoder returned no frame")
        frame_id = self.message.header.frame_id
        return Frame(pixels, _get_stamp_ns(self.message), frame_id, arrived_ns=self.log_ns)

    @functools.cached_property
    def frame(self) -> Frame:
        """`full_precision_frame` in uint8, for datasets and evaluation."""
        frame = self.full_precision_frame
        return replace(frame, pixels=reduce_to_uint8(cast(Array, frame.pixels)))

    @functools.cached_property
    def match(self) -> DepthMatch:
        """The validated depth. Access it from one thread, in frame order."""
        self.synchronizer.colour_intrinsics = NormalizedIntrinsics.from_camera_info(self.color_info)
        self.synchronizer.depth_intrinsics = NormalizedIntrinsics.from_camera_info(self.depth_info)
        return self.synchronizer.validate_depth(self.full_precision_frame, self.depth)


class CameraReplay:
    """Pair colour with depth as the live node does, using log times as arrival times.

    Args:
        bag: The open bag.
        image_topic: The colour topic.
        depth_topic: The depth topic, or None for no depth.
        synchronizer: Selects and validates the depth of each frame.
        read_depth: Converts a depth message to metres, and returns that with its original size.
    """

    def __init__(
        self,
        bag: BagReader,
        image_topic: str,
        depth_topic: str | None,
        synchronizer: DepthSynchronizer,
        read_depth: DepthReader = read_image_or_cloud_depth,
    ) -> None:
        self._bag = bag
        self._image_topic = image_topic
        self._depth_topic = depth_topic
        self._synchronizer = synchronizer
        self._read_depth = read_depth
        self._normalizer = BitDepthNormalizer()
        self._video_decoder: VideoTopicDecoder | None = None
        self._counted_times_ns = ALL_TIMES_NS
        self.leading_count = 0
        """The number of H.264 or H.265 frames so far that precede the first keyframe."""
        color_info_topic = find_camera_info_topic(bag, image_topic)
        depth_info_topic = depth_topic and find_camera_info_topic(bag, depth_topic)
        if depth_info_topic == color_info_topic:
            depth_info_topic = None
        self._info_topics = color_info_topic, depth_info_topic
        # The first camera_info also applies to the frames that were recorded before it.
        self._camera_infos = {
            topic: bag.read_first_message(topic) for topic in self._info_topics if topic
        }
        self.topics = [image_topic, *filter(None, [depth_topic]), *self._camera_infos]
        """The topics whose records `replay_records` needs."""

    def _decode_video(self, message: Any) -> "PendingBagFrame | None":
        if message is None and self._video_decoder:
            self._video_decoder.flush()
        if message is None or not is_video_message(message):
            return None
        if not self._video_decoder:
            from dehaze.io.bags import video_topic

            self._video_decoder = video_topic.VideoTopicDecoder()
        return self._video_decoder.decode_message(message)

    def _try_decode(self, record: Record) -> Any:
        try:
            return self._bag.decode_record(record)
        except BadFrameError:
            return None

    def _receive_record(self, record: Record) -> BagFrame | None:
        topic = record.channel.topic
        if topic == self._image_topic:
            message = self._try_decode(record)
            video = self._decode_video(message)
            return BagFrame(
                record.log_ns, message, self._synchronizer, self._normalizer, video=video
            )
        if topic == self._depth_topic and (message := self._try_decode(record)):
            depth = DepthFrame(
                functools.partial(self._read_depth, message),
                _get_stamp_ns(message),
                message.header.frame_id,
                record.log_ns,
                len(record.payload),
                message,
            )
            self._synchronizer.add_depth(depth)
        elif topic in self._camera_infos:
            self._camera_infos[topic] = self._try_decode(record) or self._camera_infos[topic]
        return None

    def _is_waiting(self, bag_frame: BagFrame | None, now_ns: int) -> bool:
        """Whether the video decoder or the depth of `bag_frame` needs a later record."""
        if bag_frame and bag_frame.video and bag_frame.video.is_pending:
            return True
        if not (bag_frame and bag_frame.message and self._depth_topic):
            return False
        stamp_ns = _get_stamp_ns(bag_frame.message)
        deadline_ns = self._synchronizer.get_deadline_ns(stamp_ns, bag_frame.log_ns)
        return bag_frame.log_ns <= now_ns <= deadline_ns

    def _release_record(
        self, record: Record, bag_frame: BagFrame | None
    ) -> tuple[Record, BagFrame | None]:
        if bag_frame and bag_frame.video:
            if bag_frame.video.is_leading or bag_frame.video.is_empty:
                is_counted = record.log_ns in self._counted_times_ns
                self.leading_count += bag_frame.video.is_leading and is_counted
                return record, None
            if bag_frame.video.decoded:
                bag_frame.message = bag_frame.video.restamp_message(bag_frame.message)
        if bag_frame and bag_frame.message:
            stamp_ns = _get_stamp_ns(bag_frame.message)
            bag_frame.depth = self._synchronizer.select_depth(stamp_ns, bag_frame.log_ns)
            bag_frame.color_info, bag_frame.depth_info = (
                self._camera_infos.get(topic or "") for topic in self._info_topics
            )
        return record, bag_frame

    def replay_records(self, records: Iterable[Record]) -> Iterator[tuple[Record, BagFrame | None]]:
        """Yield every record in order, with its `BagFrame` if it is on the image topic.

        A video message has none if it precedes the first keyframe, or has only parameter sets.
        """
        buffered: deque[tuple[Record, BagFrame | None]] = deque()
        buffered_bytes = 0
        for record in records:
            while buffered and (
                buffered_bytes > _MAX_BUFFERED_BYTES
                or not self._is_waiting(buffered[0][1], record.log_ns)
            ):
                buffered_bytes -= len(buffered[0][0].payload)
                yield self._release_record(*buffered.popleft())
            buffered.append((record, self._receive_record(record)))
            buffered_bytes += len(record.payload)
        if self._video_decoder:
            self._video_decoder.flush()
        yield from (self._release_record(*entry) for entry in buffered)

    def replay_time_range(
        self, times_ns: range = ALL_TIMES_NS, all_topics: bool = False
    ) -> Iterator[tuple[Record, BagFrame | None]]:
        """Seek, and yield the results of `replay_records` whose log times are in `times_ns`.

        Args:
            times_ns: The log times to yield.
            all_topics: Whether to read every topic of the bag, instead of `topics`.
        """
        start_ns = max(0, times_ns.start - _MARGIN_NS)
        if start_ns and is_video_message(self._bag.read_first_message(self._image_topic)):
            from dehaze.io.bags.video_topic import find_decoding_start_ns

            start_ns = min(start_ns, find_decoding_start_ns(self._bag, self._image_topic, start_ns))
        read_times_ns = range(start_ns, min(times_ns.stop + _MARGIN_NS, ALL_TIMES_NS.stop))
        records = self._bag.read_records(None if all_topics else self.topics, read_times_ns)
        self._counted_times_ns = times_ns
        return (entry for entry in self.replay_records(records) if entry[0].log_ns in times_ns)


@functools.lru_cache(1)
def _log_leading_frames(path: str, topic: str, frame_count: int) -> None:
    """Log a warning, only once if a command makes several passes over the same bag."""
    logging.getLogger(__name__).warning(
        "%r: %d frames of %r before the first keyframe were skipped", path, frame_count, topic
    )


def read_camera_frames(
    bag: BagReader,
    image_topic: str,
    depth_topic: str | None = None,
    synchronizer: DepthSynchronizer | None = None,
    read_depth: DepthReader = read_image_or_cloud_depth,
) -> Iterator[BagFrame]:
    """Yield a `BagFrame` for every frame of `image_topic`, from the first keyframe if it is video.

    The arguments are those of `CameraReplay`. `synchronizer` defaults to the default policy.
    The number of frames before that keyframe is logged as a warning.

    Raises:
        DehazeError: The topic is video, and has no keyframe.
    """
    replay = CameraReplay(
        bag, image_topic, depth_topic, synchronizer or DepthSynchronizer(), read_depth
    )
    entries = replay.replay_records(bag.read_records(replay.topics))
    bag_frames = (bag_frame for _, bag_frame in entries if bag_frame)
    if first_frame := next(bag_frames, None):
        if replay.leading_count:
            _log_leading_frames(str(bag.path), image_topic, replay.leading_count)
        yield first_frame
        yield from bag_frames
    elif replay.leading_count:
        raise DehazeError(
            f"no frame of {image_topic} in {bag.path} can be read: it has no keyframe"
        )
