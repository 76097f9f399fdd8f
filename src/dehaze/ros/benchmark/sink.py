"""A subscriber that records the arrival time of each frame, and the node's resource usage.

It runs in its own process, so that the caller's ROS domain and signal handlers are unchanged.
"""

import pickle
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from dehaze.io.ros_messages import cdr
from dehaze.ros.common.process import ros_context, spin_until

USAGE_INTERVAL_FRAMES = 10


@dataclass
class SinkMeasurements:
    retained_messages: deque[bytes]
    arrivals_ns: dict[int, int] = field(default_factory=dict)
    """The wall-clock arrival time of each frame, keyed by its stamp."""
    usage_samples: list[tuple[float, float, float]] = field(default_factory=list)
    """The monotonic time, the node's CPU time in seconds, and its resident memory in MB."""
    ready_time_s: float = 0.0
    """The monotonic time at which the node's publisher was discovered."""


def run_sink(
    output_path: Path, node_pid: int, max_retained_frames: int, extra_topics: list[str]
) -> None:
    """Print a line when the node is ready, read a line from stdin, and subscribe until a signal.

    Args:
        output_path: Receives the pickled fields of `SinkMeasurements`.
        node_pid: The process whose CPU time and memory are sampled.
        max_retained_frames: The number of most recent messages to store.
        extra_topics: Further outputs to subscribe to. Their messages are discarded.
    """
    with ros_context([]) as stop_event:
        from rclpy.node import Node
        from sensor_msgs.msg import Image

        from dehaze.ros.dehaze_node.outputs import get_output_message_type

        sink = Node("sink")
        node_process = psutil.Process(node_pid)
        measurements = SinkMeasurements(deque(maxlen=max_retained_frames))

        def on_image(message: bytes) -> None:
            measurements.arrivals_ns[cdr.read_header(message).stamp_ns] = time.time_ns()
            measurements.retained_messages.append(message)
            if len(measurements.arrivals_ns) % USAGE_INTERVAL_FRAMES == 1:
                cpu_s = sum(node_process.cpu_times()[:2])
                memory_mb = node_process.memory_info().rss / 1e6
                measurements.usage_samples.append((time.monotonic(), cpu_s, memory_mb))

        while not (sink.count_publishers("dehazed/image") or stop_event.wait(0.01)):
            pass
        measurements.ready_time_s = time.monotonic()
        print(flush=True)
        sys.stdin.readline()
        sink.create_subscription(Image, "dehazed/image", on_image, 30, raw=True)
        for topic in extra_topics:
            message_type = get_output_message_type(topic)
            sink.create_subscription(message_type, topic, lambda _: None, 5, raw=True)
        spin_until(sink, stop_event.is_set)
        sink.destroy_node()
    with output_path.open("wb") as file:
        pickle.dump(vars(measurements), file)


if __name__ == "__main__":
    run_sink(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
