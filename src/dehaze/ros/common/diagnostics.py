"""Periodic publication of a node's status on /diagnostics."""

from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from dehaze.ros.common.process import create_wall_timer

OK = DiagnosticStatus.OK
WARN = DiagnosticStatus.WARN
ERROR = DiagnosticStatus.ERROR
StatusReport = tuple[bytes, str, dict[str, object]]
"""The level, message and key-value pairs of a `DiagnosticStatus`."""

_PUBLISH_PERIOD_S = 1.0


def start_diagnostics_publisher(node: Node, get_status: Callable[[], StatusReport]) -> None:
    """Publish the result of `get_status` once a second, under the node's fully qualified name."""
    publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
    name = node.get_fully_qualified_name()

    def publish_status() -> None:
        level, message, values = get_status()
        pairs = [
            KeyValue(key=key, value=f"{value:.2f}" if isinstance(value, float) else str(value))
            for key, value in values.items()
        ]
        status = DiagnosticStatus(
            level=level, name=name, message=message, hardware_id=name, values=pairs
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = node.get_clock().now().to_msg()
        publisher.publish(array)

    create_wall_timer(node, _PUBLISH_PERIOD_S, publish_status)
