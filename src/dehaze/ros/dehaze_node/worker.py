"""The data path of the active node: receive, dehaze and publish each frame."""

import threading
import time

from rclpy.node import Node

from dehaze.errors import BadFrameError, DehazeError
from dehaze.imaging.arrays import Array, Size
from dehaze.io.ros_messages import cdr
from dehaze.pipeline.dehazer import Stream
from dehaze.pipeline.depth.synchronizer import DepthPolicy
from dehaze.pipeline.depth.validation import check_units
from dehaze.ros.common.settings import NodeSettings
from dehaze.ros.common.statistics import ErrorCounter, EventCounter
from dehaze.ros.dehaze_node.color_decoder import MissingKeyframeError
from dehaze.ros.dehaze_node.inputs import CameraInputs, ReceivedFrame
from dehaze.ros.dehaze_node.outputs import OutputPublishers
from dehaze.ros.dehaze_node.processed_frame import ProcessedFrame
from dehaze.ros.dehaze_node.receiver import ReceiverCallbackGroup, ReceiverThread
from dehaze.ros.dehaze_node.video_input import VideoCameraInput


class DehazeWorker:
    """Runs a receiver thread and a dehazing thread until `close`. Any thread may read the counters.

    Args:
        node: The node that owns the subscriptions.
        outputs: The publishers.
        stream: Dehazes the frames.
        settings: The node's parameters.
        video_location: If not empty, a `VideoCameraInput` replaces the subscription to `image`.

    Raises:
        DehazeError: The `image` topic is also the `depth` topic or the output topic, or
            `video_location` is invalid.
    """

    def __init__(
        self,
        node: Node,
        outputs: OutputPublishers,
        stream: Stream,
        settings: NodeSettings,
        video_location: str,
    ) -> None:
        self.outputs = outputs
        self.inputs = inputs = CameraInputs(node, callback_group=ReceiverCallbackGroup())
        if inputs.image.topic in (outputs.image_topic, inputs.depth.topic):
            raise DehazeError(
                f"`image` is {inputs.image.topic}, and so is `depth` or the output: remap one"
            )
        log_warning = node.get_logger().warning
        self.published_frames = EventCounter()
        """The value of each event is the frame's latency in milliseconds."""
        self.matched_depths = EventCounter()
        self.bad_frames = ErrorCounter(log_warning)
        self.keyframe_waits = ErrorCounter(log_warning)
        self.failed_frames = ErrorCounter(log_warning)
        self.bad_depths = ErrorCounter(log_warning)
        self.rejected_depths = ErrorCounter(log_warning)
        self.point_cloud_errors = ErrorCounter(log_warning)
        self.visibility_losses = ErrorCounter(log_warning)
        self.haze_level: float | None = None
        self.last_frame: ProcessedFrame | None = None
        self.has_visibility_loss = False
        self.subscribed_since_s: float | None = None
        """The monotonic time at which the inputs were subscribed, or None while they are not."""
        self._pending_info_header: cdr.Header | None = None
        self._stream_lock = threading.Lock()
        self.apply_settings(stream, settings)

        inputs.get_depth_sample_size = self._get_depth_sample_size
        inputs.on_camera_info = self._publish_pending_camera_info
        inputs.on_bad_depth = self._on_bad_depth
        inputs.on_bad_frame = self._on_bad_frame
        self.video: VideoCameraInput | None = None
        if video_location:
            inputs.subscriptions.remove(inputs.image)
            self.video = VideoCameraInput(
                node, video_location, settings.loop, inputs, self._has_demand, self._on_error
            )
        self._receiver = ReceiverThread(
            node, inputs.subscriptions, self._poll_demand, self._on_error
        )
        self._thread = threading.Thread(target=self._run, name="dehaze", daemon=True)
        self._thread.start()

    def apply_settings(self, stream: Stream, settings: NodeSettings) -> None:
        """Switch to `stream` and `settings` between frames. On return the old stream is unused."""
        with self._stream_lock:
            self._stream = stream
            self.settings = settings
            self.inputs.synchronizer.policy = DepthPolicy(
                check=settings.check_depth,
                max_gap_s=settings.max_depth_gap_s,
                hold=settings.hold_depth,
            )

    def close(self) -> None:
        if self.video:
            self.video.close()
        self._receiver.close()
        self.inputs.frame_queue.close()
        self._thread.join()

    def _has_demand(self) -> bool:
        return not self.settings.lazy or self.outputs.has_any_subscribers()

    def _poll_demand(self) -> bool:
        """Return whether to subscribe to the inputs, and update `subscribed_since_s`."""
        if not self._has_demand():
            self.subscribed_since_s = None
            return False
        self.subscribed_since_s = self.subscribed_since_s or time.monotonic()
        return True

    def _get_depth_sample_size(self) -> Size | None:
        return None if self.outputs.has_subscribers("points") else self._stream.dehazer.card.size

    def _publish_pending_camera_info(self) -> None:
        """Publish camera_info for the last frame, if that is still pending.

        It is pending after `publish_image`, and until the camera's first camera_info arrives.
        """
        header, self._pending_info_header = self._pending_info_header, None
        if header and (serialized := self.inputs.color_info_cache.serialized):
            self.outputs.publish_camera_info(header, serialized)

    def _on_bad_frame(self, error: BadFrameError) -> None:
        if isinstance(error, MissingKeyframeError):
            self.keyframe_waits.report_error(str(error))
        else:
            self.bad_frames.report_error(f"bad frame skipped: {error}")

    def _on_bad_depth(self, reason: str) -> None:
        self.bad_depths.report_error(f"bad depth skipped, {reason}")

    def _on_error(self, error: Exception) -> None:
        self.failed_frames.report_error(f"a frame was lost: {error!r}")

    def _on_inference_error(self, error: Exception) -> None:
        self._stream.reset()
        self.failed_frames.report_error(
            f"inference failed, passing the camera's image through: {error}"
        )

    def _run(self) -> None:
        while True:
            try:
                if not (received := self.inputs.wait_for_frame()):
                    return
                # Publishing renders, which uses the stream's back end.
                with self._stream_lock:
                    self._publish_frame(received, self._dehaze_frame(received))
            except BadFrameError as error:
                self._on_bad_frame(error)
            except Exception as error:  # The thread must survive to process the next frame.
                self._on_error(error)

    def _dehaze_frame(self, received: ReceivedFrame) -> ProcessedFrame:
        hazy: Array = received.frame.pixels  # type: ignore[assignment]
        header, depth_match = received.message.header, received.depth_match
        if depth_match.rejection:
            self.rejected_depths.report_error(f"depth ignored, {depth_match.rejection.message}")
        elif depth_match.depth_m is not None:
            self.matched_depths.add()
        if not (self.settings.smoothing and self.settings.enabled):
            self._stream.reset()
        result = None
        try:
            if self.settings.enabled:
                result = self._stream.step(received.frame, depth_match)
        except Exception as error:  # After any failure, the operator still needs an image.
            self._on_inference_error(error)
        visibility_loss = result.visibility_loss if result else None
        if visibility_loss:
            self.visibility_losses.report_error(visibility_loss.value)
        self.haze_level = result.haze_level if result else None
        self.has_visibility_loss = visibility_loss is not None
        return ProcessedFrame(header, hazy, result, self._on_inference_error)

    def _publish_frame(self, received: ReceivedFrame, processed: ProcessedFrame) -> None:
        self.outputs.publish_image(processed)
        self._pending_info_header = received.message.header
        if self.inputs.color_info_cache.serialized:
            self._publish_pending_camera_info()
        self.published_frames.add((time.monotonic_ns() - received.arrived_ns) / 1e6)
        self.outputs.publish_auxiliary_outputs(processed, self.settings.jpeg_quality)
        self.last_frame = processed
        if self.outputs.has_subscribers("points"):
            try:
                self._publish_points(processed, received.depth_match.depth_m)
            except DehazeError as error:
                self.point_cloud_errors.report_error(str(error))

    def _publish_points(self, processed: ProcessedFrame, depth_m: Array | None) -> None:
        # Dehazing does not depend on the depth's units, so only the point cloud is suppressed.
        if depth_m is not None and self.settings.check_depth and (error := check_units(depth_m)):
            raise DehazeError(f"no dehazed/points, as the depth is {error.message}")
        self.outputs.publish_points(processed, depth_m, self.inputs.color_info_cache.camera_info)
