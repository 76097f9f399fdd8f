"""A subscriber that stores the node's previews until its video ends, in its own process."""

import pickle
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from dehaze.ros.common.process import ros_context, spin_until

_IDLE_TIMEOUT_S = 40


@dataclass
class PreviewRecording:
    messages: list[tuple[int, bytes]] = field(default_factory=list)
    """The wall-clock arrival time and the serialised CompressedImage of each preview."""
    status: dict[str, str] = field(default_factory=dict)
    """The node's last diagnostic values, with its `message`."""
    has_failed: bool = False
    """Whether the node reported an error, or the previews stopped before the video ended."""


def record_previews(output_path: Path, max_frame_count: int) -> None:
    """Write the pickled fields of a `PreviewRecording` of up to `max_frame_count` previews."""
    with ros_context([]) as stop_event:
        from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
        from rclpy.node import Node
        from sensor_msgs.msg import CompressedImage

        sink, recording = Node("sink"), PreviewRecording()
        deadline_s = float("inf")
        ended_report_count = 0

        def on_preview(message: bytes) -> None:
            nonlocal deadline_s
            deadline_s = time.monotonic() + _IDLE_TIMEOUT_S
            recording.messages.append((time.time_ns(), message))

        def on_diagnostics(message: DiagnosticArray) -> None:
            nonlocal deadline_s, ended_report_count
            (status,) = message.status
            recording.status = {pair.key: pair.value for pair in status.values}
            recording.status["message"] = status.message
            deadline_s = min(deadline_s, time.monotonic() + _IDLE_TIMEOUT_S)
            ended_report_count += recording.status.get("video_state") == "ended"
            recording.has_failed |= status.level == DiagnosticStatus.ERROR

        def is_finished() -> bool:
            recording.has_failed |= time.monotonic() > deadline_s or stop_event.is_set()
            # At the first report of the end, the last previews may still be in transit.
            has_ended = ended_report_count > 1
            return recording.has_failed or has_ended or len(recording.messages) == max_frame_count

        topic = "dehazed/preview/compressed"
        sink.create_subscription(CompressedImage, topic, on_preview, 30, raw=True)
        sink.create_subscription(DiagnosticArray, "/diagnostics", on_diagnostics, 10)
        spin_until(sink, is_finished)
        sink.destroy_node()
    with output_path.open("wb") as file:
        pickle.dump(vars(recording), file)


if __name__ == "__main__":
    record_previews(Path(sys.argv[1]), int(sys.argv[2]))
