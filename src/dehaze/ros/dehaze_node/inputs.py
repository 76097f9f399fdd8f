"""Subscription to a camera's topics, decoding, and synchronisation of colour with depth."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, Size
from dehaze.imaging.frame import Frame
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.encodings import read_depth
from dehaze.io.ros_messages.topics import get_camera_info_topic
from dehaze.pipeline.depth.buffer import DepthFrame
from dehaze.pipeline.depth.synchronizer import DepthMatch, DepthSynchronizer
from dehaze.pipeline.depth.validation import DepthRejection, NormalizedIntrinsics
from dehaze.ros.common.statistics import EventCounter
from dehaze.ros.common.subscription import AdaptiveSubscription
from dehaze.ros.common.topics import select_sibling_topic
from dehaze.ros.dehaze_node.color_decoder import ColorDecoder, PendingFrame
from dehaze.ros.dehaze_node.frame_queue import LatestFrameQueue

_IMAGE_TYPES = [Image, CompressedImage]
_ZERO_STAMP = cdr.Header(0, 0, "")


class ReceivedFrame(NamedTuple):
    message: cdr.Image | cdr.CompressedImage
    frame: Frame
    depth_match: DepthMatch
    arrived_ns: int


class CameraInfoCache:
    """The latest camera_info. Drivers repeat it with every frame, so only a change is parsed."""

    def __init__(self) -> None:
        self.serialized: bytes | None = None
        self.camera_info: Any = None
        self.intrinsics: NormalizedIntrinsics | None = None

    def update(self, serialized: bytes, _: Any = None) -> None:
        if (unstamped := cdr.replace_stamp(serialized, _ZERO_STAMP)) != self.serialized:
            self.camera_info = deserialize_message(serialized, CameraInfo)
            self.intrinsics = NormalizedIntrinsics.from_camera_info(self.camera_info)
            self.serialized = unstamped


class CameraInputs:
    """A camera's subscriptions. One thread serves them, and another calls `wait_for_frame`.

    Args:
        node: The node that owns the subscriptions.
        image_topic: The colour topic, before remapping.
        depth_topic: The depth topic, before remapping.
        callback_group: The callback group of all subscriptions.
    """

    def __init__(
        self,
        node: Node,
        image_topic: str = "image",
        depth_topic: str = "depth",
        callback_group: Any = None,
    ) -> None:
        self.synchronizer = DepthSynchronizer()
        self.color_decoder = ColorDecoder()
        self.frame_queue: LatestFrameQueue[PendingFrame | BadFrameError] = LatestFrameQueue()
        self.received_images = EventCounter()
        self.received_depths = EventCounter()
        self.color_info_cache = CameraInfoCache()
        self.get_depth_sample_size: Callable[[], Size | None] = lambda: None
        """Returns the size to which depth may be subsampled, or None for full resolution."""
        self.on_bad_frame: Callable[[BadFrameError], None] = self.frame_queue.put
        """Called on the receiving thread. By default, `wait_for_frame` raises the error."""
        self.on_bad_depth: Callable[[str], None] = lambda _: None
        self.on_camera_info: Callable[[], None] = lambda: None
        self._depth_info_cache = CameraInfoCache()
        self._depth_condition = threading.Condition()
        self._last_discontinuity_count = 0

        def create_subscription(
            topic: str, message_types: list[Any], callback: Callable[[bytes, Any], None]
        ) -> AdaptiveSubscription:
            latched = CameraInfo in message_types
            return AdaptiveSubscription(
                node, topic, message_types, callback, latched, callback_group=callback_group
            )

        self.image = create_subscription(image_topic, _IMAGE_TYPES, self._on_image)
        self.depth = create_subscription(depth_topic, _IMAGE_TYPES, self._on_depth)
        color_info_topic = get_camera_info_topic(self.image.topic)
        self.camera_info = create_subscription(
            select_sibling_topic(node, "camera_info", color_info_topic),
            [CameraInfo],
            self._on_camera_info,
        )
        # Colour is last, so that the depth and camera_info that arrived with it are available.
        self.subscriptions = [self.camera_info, self.depth, self.image]
        depth_info_topic = get_camera_info_topic(self.depth.topic)
        if depth_info_topic not in (self.camera_info.topic, color_info_topic):
            self.subscriptions.insert(
                0,
                create_subscription(depth_info_topic, [CameraInfo], self._depth_info_cache.update),
            )

    def add_rgb_frame(self, header: cdr.Header, rgb: Array, arrived_ns: int) -> None:
        """Queue a contiguous uint8 frame that did not come from the `image` subscription."""
        self.received_images.add()
        height, width = rgb.shape[:2]
        message = cdr.Image(header, height, width, "rgb8", 0, 3 * width, rgb.data)
        self.frame_queue.put(PendingFrame(message, lambda: rgb, arrived_ns))

    def _on_image(self, serialized: bytes, message_type: Any) -> None:
        self.received_images.add()
        discontinuity_count = self.image.loss.count + self.image.subscription_count
        if discontinuity_count > self._last_discontinuity_count:
            self.color_decoder.video_decoder.resynchronize()
        self._last_discontinuity_count = discontinuity_count
        is_compressed = message_type is CompressedImage
        try:
            frames = self.color_decoder.decode_message(
                serialized, is_compressed, time.monotonic_ns()
            )
        except BadFrameError as error:
            self.on_bad_frame(error)
            return
        for frame in frames:
            self.frame_queue.put(frame)

    def _on_camera_info(self, serialized: bytes, _: Any) -> None:
        self.color_info_cache.update(serialized)
        self.on_camera_info()

    def _on_depth(self, serialized: bytes, message_type: Any) -> None:
        arrived_ns = time.monotonic_ns()
        self.received_depths.add()
        try:
            message = cdr.read_image(serialized, message_type is CompressedImage)
        except BadFrameError as error:
            self.on_bad_depth(f"unreadable: {error}")
            return
        depth = DepthFrame(
            lambda: read_depth(message, self.get_depth_sample_size()),
            message.header.stamp_ns,
            message.header.frame_id,
            arrived_ns,
            len(serialized),
        )
        if isinstance(depth.decoded, DepthRejection):
            self.on_bad_depth(depth.decoded.message)
        else:
            depth.nbytes += depth.decoded[0].nbytes
        with self._depth_condition:
            self.synchronizer.add_depth(depth)
            self._depth_condition.notify()

    def wait_for_frame(self) -> ReceivedFrame | None:
        """Block until a colour frame is available, decode it, and match it with depth.

        Returns:
            The frame, or None after `frame_queue` is closed.

        Raises:
            BadFrameError: The colour message cannot be decoded.
        """
        if not (item := self.frame_queue.get()):
            return None
        if isinstance(item, BadFrameError):
            raise item
        message, read_pixels, arrived_ns = item
        pixels = read_pixels()
        header = message.header
        frame = Frame(pixels, header.stamp_ns, header.frame_id, arrived_ns=arrived_ns)
        synchronizer = self.synchronizer
        with self._depth_condition:
            while self.depth.publishers:
                deadline_ns = synchronizer.get_deadline_ns(frame.stamp_ns, arrived_ns)
                remaining_ns = deadline_ns - time.monotonic_ns()
                if remaining_ns <= 0:
                    break
                self._depth_condition.wait(remaining_ns / 1e9)
        synchronizer.colour_intrinsics = self.color_info_cache.intrinsics
        synchronizer.depth_intrinsics = self._depth_info_cache.intrinsics
        depth_match = synchronizer.match_frame(frame, arrived_ns)
        return ReceivedFrame(message, frame, depth_match, arrived_ns)
