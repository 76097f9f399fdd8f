"""Counting of messages that were published but not received."""

from typing import Any

from dehaze.ros.common.statistics import EventCounter

# RMW_MESSAGE_INFO_SEQUENCE_NUMBER_UNSUPPORTED
_UNSUPPORTED_SEQUENCE_NUMBER = 2**64 - 1
UNCOUNTED_LOSS_NOTE = (
    "the middleware delivers no publication sequence numbers, so messages that overflow the "
    "subscription queue are not counted as lost"
)


class LossCounter:
    """Counts a topic's lost messages as the larger of the DDS count and the sequence number gaps.

    The DDS message-lost event covers losses in transit. Gaps in the publication sequence numbers
    also cover overflows of the subscription queue, but only if the middleware delivers the numbers.
    Cyclone DDS never does, and neither does Humble's rclpy.
    """

    def __init__(self, topic: str) -> None:
        self.is_lower_bound = False
        """Whether a message had no sequence number, so that `count` may be too low."""
        self._topic = topic
        self._loss_events = EventCounter()
        self._previous_subscriptions_count = 0
        self._dds_count = 0
        self._gap_count = 0
        self._confirmed_gap_count = 0
        self._last_sequence_number: int | None = None
        self._has_single_publisher = False

    @property
    def count(self) -> int:
        return self._previous_subscriptions_count + max(self._dds_count, self._gap_count)

    def is_recent(self) -> bool:
        return self._loss_events.is_recent()

    def format_warning(self) -> str:
        """Format the count with the probable cause and a hint."""
        summary = f"{self.count} messages of {self._topic} were lost"
        if self.is_lower_bound:
            return (
                f"at least {summary} in DDS: tune the middleware for large messages "
                "or, over a network, use the camera's compressed topic"
            )
        if self._gap_count > 2 * self._dds_count:
            return (
                f"{summary}, as this process fell behind: free some CPU, or lower the camera's rate"
            )
        return (
            f"{summary} in DDS: start the camera's driver with the profile that `dehaze doctor` "
            "prints or, over a network, use its compressed topic"
        )

    def on_message_lost(self, event: Any) -> None:
        """Handle a DDS message-lost event."""
        self._dds_count = event.total_count
        self._loss_events.add()

    def on_message(self, sequence_number: int | None) -> None:
        """Count the gap between `sequence_number` and that of the previous message."""
        if sequence_number is None or sequence_number == _UNSUPPORTED_SEQUENCE_NUMBER:
            self.is_lower_bound = True
            self._last_sequence_number = None
            return
        previous, self._last_sequence_number = self._last_sequence_number, sequence_number
        if self._has_single_publisher and previous and sequence_number > previous + 1:
            self._gap_count += sequence_number - previous - 1
            self._loss_events.add()

    def on_publisher_count(self, publisher_count: int) -> None:
        """Confirm the gaps since the last call, or discard them if there are several publishers.

        Each publisher has its own sequence, so interleaved publishers produce false gaps.
        """
        if publisher_count > 1:
            self._gap_count = self._confirmed_gap_count
        if publisher_count != 1 or not self._has_single_publisher:
            self._last_sequence_number = None
        self._confirmed_gap_count = self._gap_count
        self._has_single_publisher = publisher_count == 1

    def on_new_subscription(self) -> None:
        """Carry the count over, because DDS restarts its own for each subscription."""
        self._previous_subscriptions_count = self.count
        self._last_sequence_number = None
        self._dds_count = self._gap_count = self._confirmed_gap_count = 0
