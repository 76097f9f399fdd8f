"""Initialisation, spinning and signal handling of a ROS process."""

import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dehaze.errors import DehazeError
from dehaze.ros.common.compat import get_invalid_transition_error_type
from dehaze.ros.common.transport import get_profile_environment

if TYPE_CHECKING:
    from rclpy.node import Node
    from rclpy.timer import Timer

_SPIN_TIMEOUT_S = 0.4


def _get_logging_arguments() -> list[str]:
    """Disable the log file if its directory is not writable, since ROS would fail to start."""
    ros_home = os.environ.get("ROS_HOME") or "~/.ros"
    directory = Path(os.path.expanduser(os.environ.get("ROS_LOG_DIR") or f"{ros_home}/log"))
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        print(
            f"dehaze: no log file is written, since {directory} is not writable "
            f"({error.strerror}): set ROS_LOG_DIR to a writable directory",
            file=sys.stderr,
        )
        return ["--ros-args", "--disable-external-lib-logs", "--"]
    return []


def _truncate_at_url(text: str) -> str:
    """Remove all that follows a URL's scheme, since a camera's URL often contains its password."""
    return re.sub(r"://.*", "://***", text, flags=re.DOTALL)


@contextmanager
def ros_context(arguments: list[str]) -> Iterator[threading.Event]:
    """Initialise rclpy. Only for entry points: this sets signal handlers and the DDS profile.

    Args:
        arguments: The ROS command-line arguments.

    Yields:
        An event that SIGINT, SIGTERM and SIGHUP set, so that the caller can shut down cleanly.

    Raises:
        DehazeError: rclpy is not installed, or `arguments` is invalid.
    """
    stop_event = threading.Event()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: stop_event.set())
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        # Under nohup, closing the terminal must not stop the process.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN
    }
    os.environ.update(get_profile_environment())
    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions
    except ImportError as error:
        raise DehazeError(
            f"ROS 2 is not available ({error}): source its setup.bash or, on a machine without "
            "ROS, run `pip install '.[ros]'` in the checkout"
        ) from error
    from dehaze.ros.common.parameter_files import apply_namespace_to_parameter_files

    try:
        with apply_namespace_to_parameter_files(arguments) as rewritten_arguments:
            rclpy.init(
                args=["dehaze", *_get_logging_arguments(), *rewritten_arguments],
                signal_handler_options=SignalHandlerOptions.NO,
            )
    except RuntimeError as error:
        raise DehazeError(f"ROS rejected the arguments: {_truncate_at_url(str(error))}") from None
    try:
        if non_ros_arguments := rclpy.utilities.remove_ros_args(["dehaze", *arguments])[1:]:
            raise DehazeError(
                f"unexpected {_truncate_at_url(non_ros_arguments[0])!r}: "
                "write --ros-args -p NAME:=VALUE -r FROM:=TO"
            )
        yield stop_event
    finally:
        rclpy.shutdown()
        # After one signal, a second must not interrupt the interpreter's exit.
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, signal.SIG_IGN if stop_event.is_set() else handler)


def spin_until(node: "Node", condition: Callable[[], bool]) -> None:
    """Execute the callbacks of `node` on this thread until `condition` returns True."""
    from rclpy.executors import SingleThreadedExecutor

    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not condition():
            try:
                executor.spin_once(_SPIN_TIMEOUT_S)
            except get_invalid_transition_error_type() as error:
                node.get_logger().error(str(error), throttle_duration_sec=1.0)
    finally:
        executor.remove_node(node)


def create_wall_timer(node: "Node", period_s: float, callback: Callable[[], Any]) -> "Timer":
    """Create a timer that also runs while simulated time is paused or unavailable."""
    from rclpy.clock import Clock, ClockType

    return node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))
