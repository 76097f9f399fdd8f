"""The node's publishers. Each output is computed only while it has a subscriber."""

from typing import Any

import cv2
import numpy as np
from builtin_interfaces.msg import Time
from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2, PointField
from std_msgs.msg import Float32, Header

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, get_image_size
from dehaze.io.images.files import encode_image
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.topics import get_camera_info_topic
from dehaze.ros.common.settings import OUTPUTS
from dehaze.ros.common.subscription import DEFAULT_QUEUE_SIZE
from dehaze.ros.common.topics import select_sibling_topic
from dehaze.ros.dehaze_node.point_cloud import POINT_DTYPE, create_colored_points
from dehaze.ros.dehaze_node.processed_frame import ProcessedFrame

_MESSAGE_TYPES = {
    cls.__name__: cls for cls in (Image, CameraInfo, CompressedImage, Float32, PointCloud2)
}
_JPEG_FORMAT = "rgb8; jpeg compressed bgr8"


def get_output_message_type(topic: str) -> Any:
    """Get the message class of a topic in `OUTPUTS`."""
    return _MESSAGE_TYPES[OUTPUTS[topic][0].partition("/")[2]]


def create_reliable_publisher(node: Node, message_type: Any, topic: str) -> Any:
    """Create a publisher whose QoS the user can override with parameters."""
    return node.create_publisher(
        message_type,
        topic,
        DEFAULT_QUEUE_SIZE,
        qos_overriding_options=QoSOverridingOptions.with_default_policies(),
    )


class OutputPublishers:
    """The publishers of `OUTPUTS`. An `output` argument is a topic without `dehazed/`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.image_topic: str = node.resolve_topic_name("dehazed/image")
        preview_topic = node.resolve_topic_name("dehazed/preview")
        derived_topics = {
            "dehazed/camera_info": get_camera_info_topic(self.image_topic),
            "dehazed/image/compressed": f"{self.image_topic}/compressed",
            "dehazed/preview/compressed": f"{preview_topic}/compressed",
        }
        topics = {
            name: select_sibling_topic(node, name, derived_topics.get(name, name))
            for name in OUTPUTS
        }
        input_info_topic = select_sibling_topic(
            node, "camera_info", get_camera_info_topic(node.resolve_topic_name("image"))
        )
        output_info_topic = topics["dehazed/camera_info"]
        # If the output is in the namespace of the input, the camera already publishes camera_info.
        if node.resolve_topic_name(output_info_topic) == node.resolve_topic_name(input_info_topic):
            del topics["dehazed/camera_info"]
        self._publishers = {
            name.removeprefix("dehazed/"): create_reliable_publisher(
                node, get_output_message_type(name), topic
            )
            for name, topic in topics.items()
        }

    def has_subscribers(self, output: str) -> bool:
        publisher = self._publishers.get(output)
        return bool(publisher and publisher.get_subscription_count())

    def has_any_subscribers(self) -> bool:
        return any(map(self.has_subscribers, self._publishers))

    def find_topic_with_other_publisher(self) -> str | None:
        """Find an output that another node also publishes, among `image` and those subscribed."""
        for output, publisher in self._publishers.items():
            is_in_use = output == "image" or self.has_subscribers(output)
            if is_in_use and self._node.count_publishers(publisher.topic_name) > 1:
                return str(publisher.topic_name)
        return None

    def close(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def publish_camera_info(self, header: cdr.Header, serialized: bytes) -> None:
        """Publish a serialised CameraInfo with the stamp of `header`."""
        if self.has_subscribers("camera_info"):
            self._publishers["camera_info"].publish(cdr.replace_stamp(serialized, header))

    def publish_image(self, frame: ProcessedFrame) -> None:
        if self.has_subscribers("image"):
            self._publishers["image"].publish(cdr.write_image(frame.header, frame.get_dehazed()))

    def publish_auxiliary_outputs(self, frame: ProcessedFrame, jpeg_quality: int) -> None:
        """Publish the haze level, the compressed image, the previews and the transmission."""
        header, publishers = frame.header, self._publishers

        def publish_jpeg(output: str, rgb: Array) -> None:
            jpeg = encode_image(rgb, ".jpg", jpeg_quality)
            publishers[output].publish(cdr.write_compressed(header, _JPEG_FORMAT, jpeg))

        result = frame.result
        if result and result.haze_level is not None and self.has_subscribers("haze_level"):
            publishers["haze_level"].publish(Float32(data=float(result.haze_level)))
        if self.has_subscribers("image/compressed"):
            publish_jpeg("image/compressed", frame.get_dehazed())
        if self.has_subscribers("preview") or self.has_subscribers("preview/compressed"):
            preview = frame.create_preview()
            if self.has_subscribers("preview"):
                publishers["preview"].publish(cdr.write_image(header, preview))
            if self.has_subscribers("preview/compressed"):
                publish_jpeg("preview/compressed", preview)
        if result and result.transmission is not None and self.has_subscribers("transmission"):
            transmission = result.transmission.astype(np.float32, copy=False)
            upsampled = cv2.resize(transmission, get_image_size(frame.hazy))
            publishers["transmission"].publish(cdr.write_image(header, upsampled, "32FC1"))

    def publish_points(
        self, frame: ProcessedFrame, depth_m: Array | None, camera_info: Any
    ) -> None:
        """Publish the coloured point cloud.

        Raises:
            DehazeError: `depth_m` is None, `camera_info` is None or uncalibrated, or
                sensor_msgs_py is not installed.
        """
        self._publishers["points"].publish(_create_cloud_message(frame, depth_m, camera_info))


def _create_cloud_message(
    frame: ProcessedFrame, depth_m: Array | None, camera_info: Any
) -> PointCloud2:
    try:
        from sensor_msgs_py.point_cloud2 import create_cloud
    except ImportError as error:
        raise DehazeError("dehazed/points needs the ROS package sensor_msgs_py") from error
    if depth_m is None or camera_info is None or not camera_info.k[0]:
        raise DehazeError("dehazed/points needs valid depth and a calibrated camera_info")
    calibrated_size = (
        (camera_info.width, camera_info.height) if camera_info.width else get_image_size(frame.hazy)
    )
    points = create_colored_points(
        frame.get_dehazed(), depth_m, np.array(camera_info.k), calibrated_size
    )
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate(POINT_DTYPE.names or ())
    ]
    stamp = Time(sec=frame.header.sec, nanosec=frame.header.nanosec)
    header = Header(stamp=stamp, frame_id=frame.header.frame_id)
    cloud = create_cloud(header, fields, points.ravel())
    # ROS distributions disagree on which axis of a 2-D array is the width.
    cloud.height, cloud.width = points.shape
    cloud.row_step = cloud.point_step * cloud.width
    return cloud
