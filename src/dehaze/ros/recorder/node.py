"""The services and diagnostics of the recorder node."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from std_srvs.srv import Trigger

from dehaze.errors import DehazeError
from dehaze.io.bags.records import MB, Channel, Record
from dehaze.ros.common.diagnostics import ERROR, OK, WARN, StatusReport, start_diagnostics_publisher
from dehaze.ros.common.loss import UNCOUNTED_LOSS_NOTE
from dehaze.ros.common.parameters import declare_settings
from dehaze.ros.common.process import create_wall_timer
from dehaze.ros.common.statistics import EventCounter
from dehaze.ros.common.subscription import POLL_PERIOD_S
from dehaze.ros.recorder.keyframe_filter import KeyframeRecordFilter
from dehaze.ros.recorder.session import RecordingSession
from dehaze.ros.recorder.settings import EXTRA_TOPICS_DESCRIPTION, RecorderSettings
from dehaze.ros.recorder.subscriptions import RecorderSubscriptions
from dehaze.storage import find_unused_path


class RecorderNode(Node):
    """Records a new bag on each `start`.

    Args:
        output_path: The first bag's directory. Later bags get the suffixes `-2`, `-3` and so on.
            If None, each bag is named by its start time.
    """

    def __init__(self, output_path: Path | None) -> None:
        super().__init__("dehaze_recorder")
        self._output_path = output_path
        self._settings = declare_settings(self, RecorderSettings)
        self._extra_topics = self._declare_extra_topics()
        # rclpy's Node already has the attribute `_subscriptions`.
        self._inputs: RecorderSubscriptions | None = None
        self._session: RecordingSession | None = None
        self._received_images = EventCounter()
        self._dropped_messages = EventCounter()
        self._last_logged_message = ""
        self._create_trigger_service("~/start", self.start)
        self._create_trigger_service("~/stop", self.stop)
        create_wall_timer(self, POLL_PERIOD_S, self._poll_recording)
        start_diagnostics_publisher(self, self._report_status)

    @property
    def is_recording(self) -> bool:
        return self._inputs is not None

    @property
    def failure(self) -> str:
        """The error that ended the latest recording, if any."""
        return self._session.failure if self._session else ""

    def _declare_extra_topics(self) -> list[str]:
        descriptor = ParameterDescriptor(
            description=EXTRA_TOPICS_DESCRIPTION, read_only=True, dynamic_typing=True
        )
        value = self.declare_parameter("extra_topics", "", descriptor).value or ""
        names = value.replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise DehazeError(
                f"extra_topics must be topic names, as in [/imu,/odom], not {value!r}"
            )
        return [name for name in names if name]

    def _create_trigger_service(self, name: str, action: Callable[[], str]) -> None:
        def handle_request(_: Any, response: Any) -> Any:
            try:
                response.message = action()
                response.success = not self.failure
            except (DehazeError, OSError) as error:
                response.message = str(error)
            return response

        self.create_service(Trigger, name, handle_request)

    def _get_next_bag_path(self) -> Path:
        if self._output_path is None:
            return find_unused_path(Path(time.strftime("dehaze_%Y_%m_%d-%H_%M_%S")).absolute())
        return find_unused_path(self._output_path) if self._session else self._output_path

    def start(self) -> str:
        """Start recording a new bag, and return its path.

        Raises:
            DehazeError: A recording is in progress, or the bag cannot be created.
        """
        if self._session and self.is_recording:
            raise DehazeError(f"already recording to {self._session.path}")
        # New subscriptions receive /tf_static again, which the new bag needs.
        inputs = RecorderSubscriptions(
            self, self._extra_topics, self._on_message, self._on_type_change
        )
        image_topic, depth_topic = inputs.image.topic, inputs.depth.topic
        keyframe_filter = (
            KeyframeRecordFilter(image_topic, depth_topic) if self._settings.keyframes else None
        )
        self._session = RecordingSession(self._get_next_bag_path(), self._settings, keyframe_filter)
        self._inputs = inputs
        self._poll_recording()
        self.get_logger().info(f"recording {image_topic} and {depth_topic} to {self._session.path}")
        return str(self._session.path)

    def stop(self) -> str:
        """Finish the bag, and log and return its summary.

        Raises:
            DehazeError: No recording is in progress.
        """
        inputs, session = self._inputs, self._session
        self._inputs = None
        if not (inputs and session):
            raise DehazeError("not recording")
        inputs.close()
        self._update_lost_counts(inputs)
        session.close()
        lines = [session.format_summary(), *inputs.errors.values()]
        lines += [loss.format_warning() for loss in inputs.get_losses().values()]
        if inputs.image.loss.is_lower_bound:
            lines.append(UNCOUNTED_LOSS_NOTE)
        lines += [
            f"nothing was recorded from {topic}"
            for topic in (inputs.image.topic, inputs.depth.topic, *inputs.extra_topics)
            if not session.written_counts[topic]
        ]
        if session.failure:
            lines.append(session.failure)
        summary = "\n  ".join(lines)
        self.get_logger().info(summary)
        return summary

    def _update_lost_counts(self, inputs: RecorderSubscriptions) -> None:
        assert self._session
        self._session.lost_counts = Counter(
            {topic: loss.count for topic, loss in inputs.get_losses().items()}
        )

    def _is_waiting_for_clock(self) -> bool:
        return not self.get_clock().now().nanoseconds

    def _poll_recording(self) -> None:
        if self._inputs and self.failure:
            self.get_logger().error(f"recording stopped: {self.failure}")
            self.stop()
        # Messages recorded before simulated time starts would have a log time of 0.
        elif self._inputs and not self._is_waiting_for_clock():
            self._inputs.update()
            self._update_lost_counts(self._inputs)

    def _on_message(self, channel: Channel, payload: bytes) -> None:
        assert self._inputs and self._session
        if channel.topic == self._inputs.image.topic:
            self._received_images.add()
        if not self._session.put(Record(channel, self.get_clock().now().nanoseconds, payload)):
            self._dropped_messages.add()

    def _on_type_change(self, topic: str) -> None:
        assert self._session
        self._session.count_dropped(topic)

    def _evaluate_health(self) -> tuple[bytes, str]:
        if self.failure:
            return ERROR, f"stopped: {self.failure}"
        if not self._inputs:
            return OK, "stopped"
        if self._is_waiting_for_clock():
            return WARN, "waiting for /clock, since use_sim_time is set"
        if self._dropped_messages.is_recent():
            return WARN, "dropping messages: use a faster disk, a lower rate or a larger queue_mb"
        for loss in self._inputs.get_losses().values():
            if loss.is_recent():
                return WARN, loss.format_warning()
        if problems := self._inputs.list_problems():
            return WARN, problems[0]
        if not self._received_images.is_recent():
            image = self._inputs.image
            return WARN, image.describe_problem() or f"no frames from {image.topic}"
        return OK, "recording"

    def _report_status(self) -> StatusReport:
        assert self._session
        session = self._session
        level, message = self._evaluate_health()
        # A warning that contains a count changes every second, so the log is throttled.
        is_new_warning = level == WARN and message != self._last_logged_message
        if not is_new_warning or self.get_logger().warning(message, throttle_duration_sec=5.0):
            self._last_logged_message = message
        written_count, dropped_count = session.get_totals()
        filter_counts = session.keyframe_filter.counts if session.keyframe_filter else {}
        values: dict[str, object] = {
            "bag": session.path,
            "input_rate_hz": self._received_images.get_rate_hz(),
            "messages_written": written_count,
            "messages_dropped": dropped_count,
            "messages_lost": session.lost_counts.total(),
            "written_mb": session.written_bytes / MB,
            "queued_mb": session.queued_bytes / MB,
            **{f"frames_{reason}": count for reason, count in filter_counts.items()},
        }
        return level, message, values
