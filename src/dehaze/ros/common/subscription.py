"""A subscription that adapts its message type and QoS to the topic's current publishers."""

import enum
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

from dehaze.errors import DehazeError
from dehaze.ros.common.compat import adapt_subscription_callback, import_event_handler_module
from dehaze.ros.common.loss import LossCounter

POLL_PERIOD_S = 0.1
# With an untuned camera, a shorter queue loses frames that DDS is still retransmitting.
DEFAULT_QUEUE_SIZE = 5
_MAX_SUGGESTED_TOPICS = 8
_BEST_AVAILABLE = "best_available"
_RELIABILITY_POLICIES = {
    "reliable": ReliabilityPolicy.RELIABLE,
    "best_effort": ReliabilityPolicy.BEST_EFFORT,
    "system_default": ReliabilityPolicy.SYSTEM_DEFAULT,
}
_DURABILITY_POLICIES = {
    "volatile": DurabilityPolicy.VOLATILE,
    "transient_local": DurabilityPolicy.TRANSIENT_LOCAL,
}
_event_handler = import_event_handler_module()


class SubscriptionProblem(enum.Enum):
    """A reason, visible in the ROS graph, why a subscription cannot receive messages."""

    NO_PUBLISHER = enum.auto()
    TYPE_MISMATCH = enum.auto()
    QOS_MISMATCH = enum.auto()


def get_type_name(message_type: Any) -> str:
    """Get the ROS name of a message class, such as `sensor_msgs/msg/Image`."""
    return f"{message_type.__module__.partition('.')[0]}/msg/{message_type.__name__}"


class AdaptiveSubscription:
    """Delivers serialised messages. Call `update` periodically: Humble has no matched events.

    Args:
        node: The node that owns the subscription.
        topic: The topic name, before remapping.
        message_types: The accepted message classes. The first is used until a publisher appears.
        callback: Called with each serialised message and its message class.
        latched: Also adapt the durability, for topics such as camera_info that may be sent once.
        queue_size: The QoS history depth.
        callback_group: The callback group of the rclpy subscription.

    Raises:
        DehazeError: A `qos_overrides` parameter of the topic has an invalid value.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        message_types: list[Any],
        callback: Callable[[bytes, Any], None],
        latched: bool = False,
        queue_size: int = DEFAULT_QUEUE_SIZE,
        callback_group: Any = None,
    ) -> None:
        self.topic: str = node.resolve_topic_name(topic)
        self.publishers: list[Any] = []
        """The publishers' endpoint info, in order of discovery."""
        self.loss = LossCounter(self.topic)
        self.rclpy_subscription: Any = None
        self.subscription_count = 0
        """The number of rclpy subscriptions so far. Messages between two are not received."""
        self._node = node
        self._unresolved_topic = topic
        self._callback = callback
        self._latched = latched
        self._queue_size = queue_size
        self._callback_group = callback_group
        self._types_by_name = {get_type_name(cls): cls for cls in message_types}
        self._has_received_since_update = False
        self._configuration: tuple[Any, ...] | None = None
        """The message type, reliability and durability of `rclpy_subscription`."""
        # rclpy would freeze the first value of these two policies, so they are declared here.
        self._reliability_override = self._declare_override("reliability", _RELIABILITY_POLICIES)
        self._durability_override = self._declare_override("durability", _DURABILITY_POLICIES)

    def _declare_override(self, policy: str, choices: dict[str, Any]) -> Any:
        """Declare a `qos_overrides` parameter, and return its policy, or None to adapt."""
        name = f"qos_overrides.{self.topic}.subscription.{policy}"
        allowed = f"{_BEST_AVAILABLE}, {', '.join(choices)}"
        if not self._node.has_parameter(name):
            descriptor = ParameterDescriptor(description=f"One of {allowed}.", read_only=True)
            self._node.declare_parameter(name, _BEST_AVAILABLE, descriptor)
        value = self._node.get_parameter(name).value
        if value != _BEST_AVAILABLE and value not in choices:
            raise DehazeError(f"{name} must be one of {allowed}, not {value!r}")
        return choices.get(value)

    def _get_compatible_publishers(self) -> list[Any]:
        """Get the publishers of the most recently discovered accepted type.

        Older types are ignored because a killed publisher stays in the graph for 20 s.
        """
        accepted = [info for info in self.publishers if info.topic_type in self._types_by_name]
        return [info for info in accepted if info.topic_type == accepted[-1].topic_type]

    def _refresh_publishers(self) -> None:
        has_received, self._has_received_since_update = self._has_received_since_update, False
        # Counting publishers is far cheaper than listing them.
        if not has_received or self._node.count_publishers(self.topic) != len(self.publishers):
            indices = {bytes(info.endpoint_gid): i for i, info in enumerate(self.publishers)}
            self.publishers = sorted(
                self._node.get_publishers_info_by_topic(self.topic),
                key=lambda info: indices.get(bytes(info.endpoint_gid), len(indices)),
            )
        self.loss.on_publisher_count(len(self.publishers))

    def _get_offered_reliability(self) -> Any:
        # Best effort matches every publisher, but reliable loses fewer large frames.
        has_best_effort = any(
            info.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
            for info in self._get_compatible_publishers()
        )
        return ReliabilityPolicy.BEST_EFFORT if has_best_effort else ReliabilityPolicy.RELIABLE

    def _select_configuration(self, publishers: list[Any]) -> tuple[Any, Any, Any]:
        """Select the message type, reliability and durability that match `publishers`."""
        type_name = publishers[-1].topic_type if publishers else next(iter(self._types_by_name))
        reliability = self._reliability_override
        if reliability is None:
            reliability = self._get_offered_reliability()
        durability = self._durability_override
        if durability is None:
            offered = {info.qos_profile.durability for info in publishers}
            is_latched = self._latched and offered == {DurabilityPolicy.TRANSIENT_LOCAL}
            durability = (
                DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE
            )
        return self._types_by_name[type_name], reliability, durability

    def update(self, should_subscribe: bool = True) -> None:
        """Poll the ROS graph, and resubscribe if the publishers' type or QoS changed.

        Args:
            should_subscribe: If False, unsubscribe and only track the publishers.
        """
        self._refresh_publishers()
        if not should_subscribe:
            self.close()
            return
        publishers = self._get_compatible_publishers()
        if self._configuration and not publishers:
            return
        configuration = self._select_configuration(publishers)
        if configuration == self._configuration:
            return
        self.close()
        self.subscription_count += 1
        self.loss.on_new_subscription()
        try:
            self._create_subscription(*configuration, on_message_lost=self.loss.on_message_lost)
        except _event_handler.UnsupportedEventTypeError:
            self._create_subscription(*configuration, on_message_lost=None)
        self._configuration = configuration

    def _create_subscription(
        self, message_type: Any, reliability: Any, durability: Any, on_message_lost: Any
    ) -> None:
        self.rclpy_subscription = self._node.create_subscription(
            message_type,
            self._unresolved_topic,
            adapt_subscription_callback(self.on_message),
            QoSProfile(depth=self._queue_size, reliability=reliability, durability=durability),
            raw=True,
            callback_group=self._callback_group,
            event_callbacks=_event_handler.SubscriptionEventCallbacks(
                message_lost=on_message_lost, use_default_callbacks=False
            ),
            qos_overriding_options=QoSOverridingOptions(
                (QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH)
            ),
        )

    def on_message(self, message: bytes, message_info: dict[str, Any]) -> None:
        """Track the message's sequence number, and pass the message to the callback."""
        if self.rclpy_subscription is not None:
            self._has_received_since_update = True
            self.loss.on_message(message_info.get("publication_sequence_number"))
            self._callback(message, self.rclpy_subscription.msg_type)

    def close(self) -> None:
        """Unsubscribe. A later `update` subscribes again."""
        if self.rclpy_subscription is not None:
            self._node.destroy_subscription(self.rclpy_subscription)
        self.rclpy_subscription = self._configuration = None

    def find_problem(self) -> SubscriptionProblem | None:
        """Find the reason, if the ROS graph shows one, why no message can arrive."""
        if not self.publishers:
            return SubscriptionProblem.NO_PUBLISHER
        if not self._get_compatible_publishers():
            return SubscriptionProblem.TYPE_MISMATCH
        reliable = ReliabilityPolicy.RELIABLE
        if self._reliability_override == reliable and self._get_offered_reliability() != reliable:
            return SubscriptionProblem.QOS_MISMATCH
        return None

    def describe_problem(self) -> str | None:
        """Format the result of `find_problem` as a message with a hint."""
        match self.find_problem():
            case SubscriptionProblem.NO_PUBLISHER:
                alternatives = ", ".join(self._list_alternative_topics()[:_MAX_SUGGESTED_TOPICS])
                hint = f"; these are published: {alternatives}" if alternatives else ""
                return f"no publisher on {self.topic}: start the camera, or remap the topic{hint}"
            case SubscriptionProblem.TYPE_MISMATCH:
                actual = " and ".join(sorted({info.topic_type for info in self.publishers}))
                return f"{self.topic} has type {actual}, not {' or '.join(self._types_by_name)}"
            case SubscriptionProblem.QOS_MISMATCH:
                return f"QoS mismatch: {self.topic} is best effort, but the override is reliable"
        return None

    def _list_alternative_topics(self) -> list[str]:
        """List the topics of an accepted type that other nodes publish."""
        own_topics = {publisher.topic_name for publisher in self._node.publishers}
        return [
            name
            for name, type_names in self._node.get_topic_names_and_types()
            if set(type_names) & set(self._types_by_name)
            and name not in own_topics
            and self._node.count_publishers(name)
        ]
