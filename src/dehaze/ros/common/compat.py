"""Differences between rclpy releases.

Launch files import this module, and the DDS profile must be selected before rclpy is imported. Each
function therefore imports what it needs from rclpy itself.
"""

from collections.abc import Callable
from importlib.metadata import distributions
from typing import Any

_KILTED_RCLPY_MAJOR_VERSION = 9


def is_kilted_or_later() -> bool:
    """Check the installed rclpy's version without importing it."""
    return any(
        int(distribution.version.split(".")[0]) >= _KILTED_RCLPY_MAJOR_VERSION
        for distribution in distributions(name="rclpy")
    )


def import_event_handler_module() -> Any:
    """Import the module that defines `SubscriptionEventCallbacks`, which is renamed in Iron."""
    try:
        from rclpy import event_handler
    except ImportError:  # Humble
        from rclpy import qos_event

        return qos_event
    return event_handler


def adapt_subscription_callback(
    callback: Callable[[bytes, dict[str, Any]], None],
) -> Callable[..., None]:
    """Adapt `callback(message, message_info)` to Humble, whose executor passes no message info."""
    from rclpy.subscription import Subscription

    if hasattr(Subscription, "CallbackType"):
        return callback
    return lambda message: callback(message, {})


def get_invalid_transition_error_type() -> Any:
    """Get what an executor raises for an invalid lifecycle transition before Kilted."""
    from rclpy.impl.implementation_singleton import rclpy_implementation

    return rclpy_implementation.RCLError
