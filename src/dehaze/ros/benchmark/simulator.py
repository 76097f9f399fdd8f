"""A simulated RGB-D camera that publishes a synthetic drive through a pipe."""

import threading
import time
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import av
import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array
from dehaze.imaging.depth import to_millimetres
from dehaze.io.images.files import encode_image
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.topics import get_camera_info_topic
from dehaze.ros.common.parameter_files import warn_about_unknown_parameters
from dehaze.ros.common.parameters import declare_settings
from dehaze.ros.common.settings import SimSettings
from dehaze.ros.common.subscription import DEFAULT_QUEUE_SIZE
from dehaze.synthesis.drive import SyntheticDrive, make_ping_pong_loop

_FRAME_ID = "crawler_optical_frame"
_HEADER = cdr.Header(0, 0, _FRAME_ID)
_MAX_BUFFER_BYTES = 2 << 30
_SETTLE_TIME_S = 1.0
_ENCODERS: dict[str, Callable[[Array], bytes]] = {
    "rgb8": lambda rgb: cdr.write_image(_HEADER, rgb),
    "bgr8": lambda rgb: cdr.write_image(_HEADER, rgb[..., ::-1], "bgr8"),
    "rgb16": lambda rgb: cdr.write_image(_HEADER, rgb.astype("<u2") * np.uint16(257), "rgb16"),
    "jpeg": lambda rgb: cdr.write_compressed(_HEADER, "jpeg", encode_image(rgb, ".jpg", 90)),
}
_VIDEO_ENCODING = "h264"
_ENCODINGS = *_ENCODERS, _VIDEO_ENCODING


def _encode_h264(images: list[Array], rate_hz: float) -> list[bytes]:
    """Serialise a message for each image, like a live camera: no B-frames, and a GOP of 30."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = 1 / Fraction(rate_hz).limit_denominator(1001)
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "g": "30", "crf": "20"}
    encoder.thread_count = 1
    packets = []
    for index, rgb in enumerate(images):
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    packets += encoder.encode()
    return [cdr.write_compressed(_HEADER, _VIDEO_ENCODING, bytes(packet)) for packet in packets]


def _render_messages(
    drive: SyntheticDrive, settings: SimSettings, frame_count: int, stop_event: threading.Event
) -> list[tuple[bytes, bytes]]:
    """Serialise the colour and depth of each frame of the loop. Returns none if it is stopped."""
    frames: list[tuple[Any, bytes]] = []
    for index in range(frame_count):
        if stop_event.is_set():
            return []
        frame = drive.render_frame(index, settings.loop_frames)
        depth_message = cdr.write_image(_HEADER, to_millimetres(frame.depth_m), "16UC1")
        encode = _ENCODERS.get(settings.encoding)
        frames.append((encode(frame.hazy) if encode else frame.hazy, depth_message))
    if settings.shuttle_frames:
        frames = make_ping_pong_loop(frames)
    if settings.encoding != _VIDEO_ENCODING:
        return frames
    messages = _encode_h264([rgb for rgb, _ in frames], settings.rate_hz)
    return [(message, depth) for message, (_, depth) in zip(messages, frames, strict=True)]


def run_simulator(stop_event: threading.Event, arguments: list[str]) -> list[int]:
    """Publish frames until `stop_event` is set or the parameter `count` is reached.

    Args:
        stop_event: Ends the simulation when set.
        arguments: The ROS command-line arguments, which are checked for unknown parameters.

    Returns:
        The published stamps in nanoseconds, or an empty list if `count` is 0.

    Raises:
        DehazeError: A parameter is invalid, or the frames would need too much memory.
    """
    node = Node("crawler")
    settings = declare_settings(node, SimSettings)
    warn_about_unknown_parameters(node, arguments)
    if settings.encoding not in _ENCODINGS:
        raise DehazeError(
            f"encoding must be one of {', '.join(_ENCODINGS)}, not {settings.encoding!r}"
        )
    if settings.encoding == _VIDEO_ENCODING and (settings.width % 2 or settings.height % 2):
        raise DehazeError(f"h264 needs an even size, not {settings.width}x{settings.height}")
    bytes_per_pixel = 8 if settings.encoding == "rgb16" else 5
    frame_count = min(settings.shuttle_frames or settings.loop_frames, settings.loop_frames)
    if settings.width * settings.height * frame_count * bytes_per_pixel > _MAX_BUFFER_BYTES:
        raise DehazeError(f"{frame_count} frames would need over 2 GB of memory: lower loop_frames")
    drive = SyntheticDrive((settings.width, settings.height), settings.haze, settings.seed)
    node.get_logger().info(f"rendering {frame_count} frames")
    frames = _render_messages(drive, settings, frame_count, stop_event)

    image_type = CompressedImage if settings.encoding in ("jpeg", _VIDEO_ENCODING) else Image
    image_publisher = node.create_publisher(image_type, "image", DEFAULT_QUEUE_SIZE)
    depth_publisher = node.create_publisher(Image, "depth", DEFAULT_QUEUE_SIZE)
    info_topics = {
        get_camera_info_topic(publisher.topic_name)
        for publisher in (image_publisher, depth_publisher)
    }
    info_publishers = [
        node.create_publisher(CameraInfo, topic, DEFAULT_QUEUE_SIZE) for topic in info_topics
    ]
    k = np.reshape(drive.intrinsics, (3, 3))
    camera_info = CameraInfo(
        width=settings.width,
        height=settings.height,
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=k.ravel(),
        r=np.eye(3).ravel(),
        p=(k @ np.eye(3, 4)).ravel(),
    )
    camera_info.header.frame_id = _FRAME_ID
    if settings.count:
        while not (image_publisher.get_subscription_count() or stop_event.wait(0.05)):
            pass
        stop_event.wait(_SETTLE_TIME_S)

    stamps_ns: list[int] = []
    next_frame_time_s = time.monotonic()
    published_count = 0
    while published_count != (settings.count or -1) and not stop_event.wait(
        next_frame_time_s - time.monotonic()
    ):
        image_message, depth_message = frames[published_count % len(frames)]
        header = cdr.Header(*divmod(time.time_ns(), 10**9), _FRAME_ID)
        camera_info.header.stamp.sec, camera_info.header.stamp.nanosec = header[:2]
        for publisher in info_publishers:
            publisher.publish(camera_info)
        depth_publisher.publish(cdr.replace_stamp(depth_message, header))
        image_publisher.publish(cdr.replace_stamp(image_message, header))
        if settings.count:
            stamps_ns.append(header.stamp_ns)
        published_count += 1
        # Like a real camera, do not publish a burst after a stall.
        next_frame_time_s = max(next_frame_time_s + 1 / settings.rate_hz, time.monotonic())
    # DDS may still have to retransmit the last frames.
    stop_event.wait(_SETTLE_TIME_S)
    node.destroy_node()
    return stamps_ns
