"""Checks of a live camera, with the same subscriptions and decoder as the node."""

import time
from collections.abc import Iterator

from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy

from dehaze.errors import BadFrameError, DehazeError
from dehaze.io.ros_messages import cdr
from dehaze.pipeline.depth.synchronizer import DepthMatch, DepthPolicy
from dehaze.pipeline.depth.validation import ImplausibleDepthUnits, SuspectedUnalignedDepth
from dehaze.ros.common.loss import UNCOUNTED_LOSS_NOTE
from dehaze.ros.common.process import create_wall_timer, spin_until
from dehaze.ros.common.statistics import EventCounter
from dehaze.ros.common.subscription import POLL_PERIOD_S, AdaptiveSubscription
from dehaze.ros.dehaze_node.inputs import CameraInputs, ReceivedFrame
from dehaze.ros.doctor import CheckResult

_MIN_RATE_HZ = 5
_DISCOVERY_TIMEOUT_S = 7
_MAX_LOST_FRACTION = 0.05


def check_camera(image_topic: str, depth_topic: str | None, seconds: float) -> list[CheckResult]:
    """Subscribe to a camera, and check its rate, QoS, encoding and depth. Needs `ros_context`.

    Args:
        image_topic: The colour topic.
        depth_topic: The depth topic, or None to skip the depth checks.
        seconds: The duration of the measurement, from the first frame.

    Raises:
        DehazeError: A topic name is invalid.
    """
    node = Node("dehaze_doctor")
    try:
        try:
            inputs = CameraInputs(node, image_topic, depth_topic or "~/no_depth/image")
        except RuntimeError as error:
            names = " or ".join(repr(name) for name in (image_topic, depth_topic) if name)
            raise DehazeError(f"{names} is not a topic name") from error
        # The node does not enable these heuristics. Here they only produce notes.
        inputs.synchronizer.policy = DepthPolicy(metres=True, guess_alignment=True)
        for subscription in inputs.subscriptions:
            create_wall_timer(node, POLL_PERIOD_S, subscription.update)
        # Discovery can take seconds, so it is excluded from the measurement.
        deadline_s = time.monotonic() + _DISCOVERY_TIMEOUT_S
        spin_until(node, lambda: inputs.received_images.count > 0 or time.monotonic() > deadline_s)
        end_s = time.monotonic() + seconds
        spin_until(node, lambda: time.monotonic() > end_s)
        # The last frame's depth may still be in transit.
        inputs.image.close()
        spin_until(node, lambda: time.monotonic() > end_s + inputs.synchronizer.policy.wait_s)
        return list(_check_inputs(inputs, bool(depth_topic)))
    finally:
        node.destroy_node()


def _check_rate(
    subject: str, subscription: AdaptiveSubscription, received: EventCounter
) -> CheckResult:
    if subscription.loss.count > _MAX_LOST_FRACTION * received.count + 1:
        warning = subscription.loss.format_warning()
        return CheckResult("FAULT", subject, f"{received.count} received, and {warning}")
    if received.count < 2:
        message = "published, but fewer than 2 frames arrived: give its driver the DDS profile"
        return CheckResult("FAULT", subject, subscription.describe_problem() or message)
    rate_hz = received.get_rate_hz(float("inf"))
    if rate_hz < _MIN_RATE_HZ:
        hint = "if the camera is faster, give its driver the DDS profile"
        return CheckResult("FAULT", subject, f"{rate_hz:.1f} Hz: {hint}")
    return CheckResult("ok", subject, f"{rate_hz:.1f} Hz")


def _check_depth_alignment(depth_match: DepthMatch) -> CheckResult:
    subject = "Depth alignment"
    rejection = depth_match.rejection
    if isinstance(rejection, SuspectedUnalignedDepth):
        return CheckResult("note", subject, f"the node uses it, but it may be {rejection.message}")
    if isinstance(rejection, ImplausibleDepthUnits):
        return CheckResult("note", subject, f"valid for dehazing, but perhaps {rejection.message}")
    if rejection:
        return CheckResult("FAULT", subject, rejection.message)
    if depth_match.depth_m is None:
        return CheckResult("FAULT", subject, "no depth arrived in time for the last frame")
    return CheckResult("ok", subject, "its frame_id, aspect ratio, stamps and units are valid")


def _report_encoding(received: ReceivedFrame) -> CheckResult:
    message = received.message
    encoding = message.encoding if isinstance(message, cdr.Image) else message.format
    width, height = received.frame.size
    return CheckResult("ok", "Camera encoding", f"{width}x{height} {encoding}")


def _check_inputs(inputs: CameraInputs, has_depth: bool) -> Iterator[CheckResult]:
    yield _check_rate("Camera rate", inputs.image, inputs.received_images)
    reliabilities = [publisher.qos_profile.reliability for publisher in inputs.image.publishers]
    if ReliabilityPolicy.BEST_EFFORT in reliabilities:
        risk = "without the DDS profile its driver loses large frames"
        yield CheckResult("note", "Camera QoS", f"best effort, which the node adapts to; {risk}")
    elif reliabilities:
        yield CheckResult("ok", "Camera QoS", "reliable")
    if not inputs.received_images.count:
        return
    if inputs.image.loss.is_lower_bound:
        yield CheckResult("note", "Lost frames", UNCOUNTED_LOSS_NOTE)
    if not inputs.camera_info.publishers:
        text = f"nothing on {inputs.camera_info.topic}; Isaac ROS and dehazed/points need it"
        yield CheckResult("note", "camera_info", text)
    try:
        received = inputs.wait_for_frame()
    except BadFrameError as error:
        yield CheckResult("FAULT", "Encoding", str(error))
        return
    assert received
    yield _report_encoding(received)
    if not has_depth:
        yield CheckResult("note", "Depth", "not checked: name its topic with --depth")
        return
    yield _check_rate("Depth rate", inputs.depth, inputs.received_depths)
    if inputs.received_depths.count:
        yield _check_depth_alignment(received.depth_match)
