"""The diagnostics of the active node."""

import enum
import time
from collections.abc import Callable
from typing import NamedTuple

from dehaze.io.video.live.source import LiveState, LiveStatus
from dehaze.ros.common.diagnostics import ERROR, OK, WARN, StatusReport
from dehaze.ros.common.subscription import SubscriptionProblem
from dehaze.ros.dehaze_node.worker import DehazeWorker

_FIRST_FRAME_TIMEOUT_S = 1.5
_MAX_JITTER_DROPS = 4
"""A video that arrives in bursts may drop this many frames between two reports without overload."""
_OUTPUT_STATES = {True: "unchanged", False: "corrected", None: "not rendered"}


class DiagnosticCode(enum.Enum):
    INPUT_TIMEOUT = enum.auto()
    MESSAGE_LOSS = enum.auto()
    DUPLICATE_PUBLISHER = enum.auto()
    VIDEO_ENDED = enum.auto()
    VIDEO_OVERLOAD = enum.auto()


class HealthStatus(NamedTuple):
    level: bytes
    message: str
    code: DiagnosticCode | SubscriptionProblem | None = None
    """Set only for problems that the worker does not log itself."""


class HealthMonitor:
    """Derives the node's diagnostic status from the counters of a worker."""

    def __init__(self, worker: DehazeWorker, log_warning: Callable[[str], object]) -> None:
        self._worker = worker
        self._inputs = worker.inputs
        self._log_warning = log_warning
        self._last_code: DiagnosticCode | SubscriptionProblem | None = None
        self._last_video_status = LiveStatus()

    def _diagnose_video(self) -> HealthStatus | None:
        """Return the problem of the video input since the last call, if there is one."""
        video = self._worker.video
        if not (video and (status := video.get_status())):
            return None
        previous, self._last_video_status = self._last_video_status, status
        if status.has_failed:
            message = f"{video.name} failed: {status.last_error}"
            return HealthStatus(ERROR, message, DiagnosticCode.VIDEO_ENDED)
        if status.state is LiveState.ENDED:
            hint = "set loop:=true to repeat it"
            message = f"{video.name} has ended after {status.received_count} frames: {hint}"
            return HealthStatus(WARN, message, DiagnosticCode.VIDEO_ENDED)
        if status.state is not LiveState.STREAMING:
            cause = f": {status.last_error}" if status.last_error else ""
            message = f"{status.state.value} to {video.name}{cause}"
            return HealthStatus(WARN if cause else OK, message)
        if status.corrupt_count > previous.corrupt_count:
            return HealthStatus(WARN, f"data from {video.name} is lost or corrupt")
        if status.dropped_count > previous.dropped_count + _MAX_JITTER_DROPS:
            message = (
                f"{status.dropped_count} frames of {video.name} were dropped before dehazing: "
                "free some CPU, or lower the video's size or rate"
            )
            return HealthStatus(WARN, message, DiagnosticCode.VIDEO_OVERLOAD)
        return None

    def _get_video_values(self) -> dict[str, object]:
        if not (video := self._worker.video):
            return {}
        if not (status := video.get_status()):
            return {"video": video.name, "video_state": "idle"}
        return {
            "video": video.name,
            "video_state": status.state.value,
            "video_last_error": status.last_error or "none",
            "video_reconnects": status.reconnect_count,
            "video_frames_decoded": status.received_count,
            "video_frames_dropped": status.dropped_count,
            "video_frames_corrupt": status.corrupt_count,
        }

    def _evaluate_health(self, is_unchanged: bool | None) -> HealthStatus:
        """Return the problem with the highest priority, or the OK state."""
        worker, inputs = self._worker, self._inputs
        is_receiving = inputs.received_images.is_recent()
        if worker.failed_frames.is_recent():
            return HealthStatus(ERROR, worker.failed_frames.last_message)
        if video_problem := self._diagnose_video():
            return video_problem
        if is_receiving and worker.has_visibility_loss:
            return HealthStatus(WARN, worker.visibility_losses.last_message)
        if topic := worker.outputs.find_topic_with_other_publisher():
            hint = "give each node its own namespace, or remap the output"
            message = f"another node also publishes on {topic}: {hint}"
            return HealthStatus(WARN, message, DiagnosticCode.DUPLICATE_PUBLISHER)
        for loss in (inputs.image.loss, inputs.depth.loss):
            if loss.is_recent():
                return HealthStatus(WARN, loss.format_warning(), DiagnosticCode.MESSAGE_LOSS)
        if not is_receiving:
            return self._diagnose_missing_input()
        for errors in (
            worker.bad_frames,
            worker.keyframe_waits,
            worker.bad_depths,
            worker.point_cloud_errors,
        ):
            if errors.is_recent():
                return HealthStatus(WARN, errors.last_message)
        rejected = worker.rejected_depths
        if rejected.is_recent() and rejected.get_rate_hz() >= worker.matched_depths.get_rate_hz():
            return HealthStatus(WARN, rejected.last_message)
        if not worker.settings.enabled:
            return HealthStatus(OK, "disabled: passing the camera's image through")
        if is_unchanged and worker.settings.strength and worker.haze_level is not None:
            return HealthStatus(OK, "thin haze: passing the camera's image through unchanged")
        return HealthStatus(OK, "dehazing")

    def _diagnose_missing_input(self) -> HealthStatus:
        image, video = self._inputs.image, self._worker.video
        subscribed_since_s = self._worker.subscribed_since_s
        if not video and (description := image.describe_problem()):
            return HealthStatus(WARN, description, image.find_problem())
        if subscribed_since_s is None:
            topic = self._worker.outputs.image_topic
            return HealthStatus(OK, f"idle: no subscriber on {topic} or any other output")
        idle_time_s = min(
            self._inputs.received_images.get_idle_time_s(), time.monotonic() - subscribed_since_s
        )
        source_name = video.name if video else image.topic
        if idle_time_s < _FIRST_FRAME_TIMEOUT_S:
            return HealthStatus(OK, f"waiting for the first frame from {source_name}")
        if video:
            message = f"no frames from {source_name} for {idle_time_s:.0f} s"
            return HealthStatus(WARN, message, DiagnosticCode.INPUT_TIMEOUT)
        return HealthStatus(
            WARN,
            f"no frames from {image.topic} for {idle_time_s:.0f} s despite a publisher: "
            "the camera has stopped, or DDS loses its frames (run `dehaze doctor`)",
            DiagnosticCode.INPUT_TIMEOUT,
        )

    def _describe_depth_state(self) -> str:
        worker, depth = self._worker, self._inputs.depth
        if worker.matched_depths.is_recent():
            return "used"
        if worker.rejected_depths.is_recent():
            return worker.rejected_depths.last_message
        problem = depth.describe_problem() if depth.publishers else None
        return problem or f"nothing from {depth.topic}"

    def report_status(self) -> StatusReport:
        """Return the current status. A new problem is also logged, for users of the terminal."""
        worker, inputs = self._worker, self._inputs
        published = worker.published_frames
        last_frame = worker.last_frame if published.is_recent() else None
        is_unchanged = last_frame.is_unchanged() if last_frame else None
        level, message, code = self._evaluate_health(is_unchanged)
        if code and code != self._last_code:
            self._log_warning(message)
        self._last_code = code
        haze_level = worker.haze_level if published.is_recent() else None
        values: dict[str, object] = {
            "input_rate_hz": inputs.received_images.get_rate_hz(),
            "output_rate_hz": published.get_rate_hz(),
            "latency_median_ms": published.get_quantile(0.5),
            "latency_p99_ms": published.get_quantile(0.99),
            "input_bit_depth": inputs.color_decoder.normalizer.bit_depth or "unknown",
            "frames_lost": inputs.image.loss.count,
            "frames_received": inputs.received_images.count,
            "frames_published": published.count,
            "frames_dropped": inputs.frame_queue.dropped_count,
            "frames_skipped": inputs.color_decoder.video_decoder.skipped_count,
            "frames_bad": worker.bad_frames.count,
            "frames_failed": worker.failed_frames.count,
            "frames_with_depth": worker.matched_depths.count,
            "depth_lost": inputs.depth.loss.count,
            "depth_bad": worker.bad_depths.count,
            "depth": self._describe_depth_state(),
            "haze_level": "unknown" if haze_level is None else float(haze_level),
            "look": worker.settings.look,
            "detect_threshold": float(worker.settings.detect_threshold),
            "output": _OUTPUT_STATES[is_unchanged],
        }
        return level, message, values | self._get_video_values()
