"""A thread that receives the camera's topics instead of the node's executor.

The executor also serves the parameters, so loading another model would block the image stream. It
also rebuilds its wait set from every service and timer for each message, which costs more CPU time
than receiving the message. A second public executor on this thread took about 1 ms more CPU time
and latency a frame than rclpy's private `WaitSet`.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from dehaze.ros.common.subscription import POLL_PERIOD_S, AdaptiveSubscription


class ReceiverCallbackGroup(ReentrantCallbackGroup):
    """Hides the subscriptions of a `ReceiverThread` from the node's executor."""

    def can_execute(self, entity: Any) -> bool:
        return False


class ReceiverThread:
    """Updates and serves subscriptions until `close`.

    Only this thread creates and destroys them while it runs, so none is destroyed during a wait.

    Args:
        node: The node that owns the subscriptions.
        subscriptions: Messages that are ready at the same time are delivered in this order.
        should_subscribe: Polled periodically. While it returns False, nothing is subscribed.
        on_error: Called with any exception on the thread, which then continues.
    """

    def __init__(
        self,
        node: Node,
        subscriptions: list[AdaptiveSubscription],
        should_subscribe: Callable[[], bool],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._subscriptions = subscriptions
        self._should_subscribe = should_subscribe
        self._on_error = on_error
        size = len(subscriptions)
        self._wait_set = rclpy_implementation.WaitSet(size, 0, 0, 0, 0, size, node.context.handle)
        self._stop_event = threading.Event()
        self._update_subscriptions()
        self._thread = threading.Thread(target=self._run, name="receiver", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        for subscription in self._subscriptions:
            subscription.close()

    def _update_subscriptions(self) -> None:
        self._next_update_s = time.monotonic() + POLL_PERIOD_S
        should_subscribe = self._should_subscribe()
        for subscription in self._subscriptions:
            subscription.update(should_subscribe)

    def _run(self) -> None:
        while not self._stop_event.is_set():
            try:
                if (remaining_s := self._next_update_s - time.monotonic()) > 0:
                    self._receive_messages(remaining_s)
                else:
                    self._update_subscriptions()
            except Exception as error:  # The thread must survive to receive the next message.
                self._on_error(error)
                self._stop_event.wait(POLL_PERIOD_S)

    def _receive_messages(self, timeout_s: float) -> None:
        active = [item for item in self._subscriptions if item.rclpy_subscription]
        if not active:
            self._stop_event.wait(timeout_s)
            return
        wait_set = self._wait_set
        wait_set.clear_entities()
        handlers = [
            handler for item in active for handler in item.rclpy_subscription.event_handlers
        ]
        for subscription in active:
            wait_set.add_subscription(subscription.rclpy_subscription.handle)
        for handler in handlers:
            handler.add_to_wait_set(wait_set)
        wait_set.wait(int(timeout_s * 1e9))
        for handler in handlers:
            if handler.is_ready(wait_set) and (event := handler.take_data()):
                handler.callback(event)
        ready_pointers = wait_set.get_ready_entities("subscription")
        for subscription in active:
            handle = subscription.rclpy_subscription.handle
            if handle.pointer not in ready_pointers:
                continue
            message_type = subscription.rclpy_subscription.msg_type
            if message_and_info := handle.take_message(message_type, True):
                subscription.on_message(*message_and_info)
