"""The subscriptions to the recorded topics."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.exceptions import NameValidationException
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from dehaze.errors import DehazeError
from dehaze.io.bags.records import Channel
from dehaze.io.ros_messages.topics import get_camera_info_topic
from dehaze.ros.common.loss import LossCounter
from dehaze.ros.common.subscription import AdaptiveSubscription, get_type_name
from dehaze.ros.common.topics import select_sibling_topic
from dehaze.ros.recorder.topic_metadata import create_channel, import_message_type

_IMAGE_TYPES = [Image, CompressedImage]
# The middleware buffers half a second of frames while this process is stalled.
_IMAGE_QUEUE_SIZE = 15
_OTHER_QUEUE_SIZE = 100


class RecorderSubscriptions:
    """Subscribes to `image`, `depth`, their camera_info, /tf_static and the extra topics.

    Args:
        node: The node that owns the subscriptions.
        extra_topics: Additional topic names, before remapping.
        on_message: Called with the channel and the serialised message.
        on_type_change: Called with the topic, instead of `on_message`, for a message whose type
            differs from the channel's.

    Raises:
        DehazeError: A topic name is invalid.
    """

    def __init__(
        self,
        node: Node,
        extra_topics: list[str],
        on_message: Callable[[Channel, bytes], None],
        on_type_change: Callable[[str], None],
    ) -> None:
        self._node = node
        self._on_message = on_message
        self._on_type_change = on_type_change
        self._subscriptions: dict[str, AdaptiveSubscription] = {}
        self._channels: dict[str, Channel] = {}
        self.errors: dict[str, str] = {}
        """For each published topic that is not being recorded, the reason."""
        self.image = self._add_subscription("image", _IMAGE_TYPES)
        self.depth = self._add_subscription("depth", _IMAGE_TYPES)
        color_info_topic = select_sibling_topic(
            node, "camera_info", get_camera_info_topic(self.image.topic)
        )
        self._add_subscription(color_info_topic, [CameraInfo])
        self._add_subscription(get_camera_info_topic(self.depth.topic), [CameraInfo])
        self.extra_topics = [self._resolve_topic(name) for name in extra_topics]
        self._untyped_topics = {
            self._resolve_topic(name): name for name in ("/tf_static", *extra_topics)
        }
        """The topics whose type is taken from their first publisher."""

    def _resolve_topic(self, name: str) -> str:
        try:
            return str(self._node.resolve_topic_name(name))
        except (NameValidationException, RuntimeError, ValueError) as error:
            raise DehazeError(f"extra_topics: {name!r} is not a valid topic name") from error

    def _add_subscription(self, name: str, message_types: list[Any]) -> AdaptiveSubscription:
        topic = self._resolve_topic(name)
        if topic not in self._subscriptions:
            is_image = message_types == _IMAGE_TYPES
            self._subscriptions[topic] = AdaptiveSubscription(
                self._node,
                name,
                message_types,
                partial(self._receive_message, topic),
                # Adapting the durability resubscribes, which would lose or repeat frames.
                latched=not is_image,
                queue_size=_IMAGE_QUEUE_SIZE if is_image else _OTHER_QUEUE_SIZE,
            )
        return self._subscriptions[topic]

    def _receive_message(self, topic: str, payload: bytes, message_type: Any) -> None:
        type_name = get_type_name(message_type)
        if topic not in self._channels:
            publishers = self._node.get_publishers_info_by_topic(topic)
            self._channels[topic] = create_channel(topic, type_name, publishers)
        if self._channels[topic].type == type_name:
            self._on_message(self._channels[topic], payload)
        else:
            self.errors[topic] = f"{topic} changed to {type_name}: start a new bag"
            self._on_type_change(topic)

    def update(self) -> None:
        """Poll the ROS graph for new topics, and for changes of type or QoS."""
        for topic, name in self._untyped_topics.items():
            if topic in self._subscriptions or topic in self.errors:
                continue
            if publishers := self._node.get_publishers_info_by_topic(topic):
                try:
                    self._add_subscription(name, [import_message_type(publishers[0].topic_type)])
                except DehazeError as error:
                    self.errors[topic] = f"{topic} is not recorded: {error}"
        for subscription in self._subscriptions.values():
            subscription.update()

    def list_problems(self) -> list[str]:
        """List the reasons why published topics are not being recorded."""
        problems = [
            subscription.describe_problem()
            for subscription in self._subscriptions.values()
            if subscription.publishers
        ]
        return [*self.errors.values(), *filter(None, problems)]

    def get_losses(self) -> dict[str, LossCounter]:
        """Get the loss counter of each topic that has lost a message."""
        return {
            topic: subscription.loss
            for topic, subscription in self._subscriptions.items()
            if subscription.loss.count
        }

    def close(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.close()
