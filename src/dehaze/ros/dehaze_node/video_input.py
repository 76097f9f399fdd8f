"""A video file, network stream or V4L2 device as the node's camera."""

import os
import threading
import time
from collections.abc import Callable

from rclpy.node import Node
from sensor_msgs.msg import Image

from dehaze.imaging.arrays import Array
from dehaze.io.ros_messages import cdr
from dehaze.io.video.live.locations import redact_url
from dehaze.io.video.live.source import LiveFrame, LiveState, LiveStatus, LiveVideoSource
from dehaze.ros.common.subscription import POLL_PERIOD_S
from dehaze.ros.dehaze_node.inputs import CameraInputs
from dehaze.ros.dehaze_node.outputs import create_reliable_publisher

_DEFAULT_FRAME_ID = "camera"


class VideoCameraInput:
    """Passes the frames of a `LiveVideoSource` to `inputs`, and publishes them on `image`.

    A stream is connected at once, so that the state of its link is known. A file starts when its
    frames are first needed, so that its beginning is not lost.

    Args:
        node: The node that owns the publisher.
        location: The result of `resolve_video_location`. It may contain a password.
        loop: Whether a file restarts at its end.
        inputs: Receives the frames.
        should_dehaze: Returns whether `inputs` needs frames.
        on_error: Called with any exception on the thread, which then continues.

    Raises:
        DehazeError: `location` is an invalid URL, or a file that is missing or not a video.
    """

    def __init__(
        self,
        node: Node,
        location: str,
        loop: bool,
        inputs: CameraInputs,
        should_dehaze: Callable[[], bool],
        on_error: Callable[[Exception], None],
    ) -> None:
        self.name = redact_url(location)
        self._node = node
        self._location = location
        self._loop = loop
        self._inputs = inputs
        self._should_dehaze = should_dehaze
        self._on_error = on_error
        self._source: LiveVideoSource | None = None
        self._source_lock = threading.Lock()
        self._logged_corrupt_count = 0
        if os.path.isfile(location):
            LiveVideoSource(location, loop).close()  # Validates the file.
        else:
            self._open_source()
        self._publisher = create_reliable_publisher(node, Image, "image")
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run, name="video", daemon=True)
        self._thread.start()

    def get_status(self) -> LiveStatus | None:
        """Get the source's status, or None while a file waits for a subscriber."""
        return self._source.get_status() if self._source else None

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        if self._source:
            self._source.close()
        self._node.destroy_publisher(self._publisher)

    def _open_source(self) -> None:
        # The source's thread may log before the constructor returns.
        with self._source_lock:
            self._source = LiveVideoSource(self._location, self._loop, self._log_event)

    def _log_event(self, message: str) -> None:
        with self._source_lock:
            status = self.get_status()
        assert status
        is_streaming = status.state is LiveState.STREAMING
        if is_streaming and status.corrupt_count == self._logged_corrupt_count:
            self._node.get_logger().info(message)
        else:
            self._node.get_logger().warning(message)
        self._logged_corrupt_count = status.corrupt_count

    def _has_demand(self) -> bool:
        return self._should_dehaze() or bool(self._publisher.get_subscription_count())

    def _run(self) -> None:
        while not (self._stop_event.is_set() or (self._source and self._source.has_ended)):
            try:
                if self._source:
                    frame = self._source.read_frame(POLL_PERIOD_S)
                    if frame and self._has_demand():
                        self._deliver_frame(frame, self._source.convert_to_rgb(frame))
                elif not self._stop_event.wait(POLL_PERIOD_S) and self._has_demand():
                    self._open_source()
            except Exception as error:  # The thread must survive to read the next frame.
                self._on_error(error)

    def _deliver_frame(self, frame: LiveFrame, rgb: Array) -> None:
        age_ns = max(time.time_ns() - frame.arrived_ns, 0)
        stamp_ns = max(self._node.get_clock().now().nanoseconds - age_ns, 0)
        camera_info = self._inputs.color_info_cache.camera_info
        frame_id = camera_info.header.frame_id if camera_info else _DEFAULT_FRAME_ID
        sec, nanosec = divmod(stamp_ns, 10**9)
        header = cdr.Header(sec, nanosec, frame_id)
        if self._should_dehaze():
            self._inputs.add_rgb_frame(header, rgb, time.monotonic_ns() - age_ns)
        if self._publisher.get_subscription_count():
            self._publisher.publish(cdr.write_image(header, rgb))
