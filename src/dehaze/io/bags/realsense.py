"""Support for bags written by the RealSense SDK, whose messages differ from a ROS driver's."""

import dataclasses
import math
import re
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from dehaze.errors import BadFrameError
from dehaze.io.bags import serialization
from dehaze.io.bags.records import CAMERA_INFO, CDR, IMAGE, ROS1, STRING, Channel
from dehaze.io.ros_messages.encodings import decode_depth, is_depth_encoding

OPTION_TYPES = "std_msgs/msg/Float32", STRING
_DEPTH_UNIT = struct.Struct("<f")
_MILLIMETRE_M = 0.001
_DEPTH_UNITS_TOPIC = re.compile(r"(.*/sensor_\d+/)option/Depth[ _]Units/value")
_IMAGE_TOPIC = re.compile(r"(/device_\d+/sensor_\d+/\w+)/image/data")
_CAMERA_INFO_TOPIC = re.compile(r"/device_\d+/sensor_\d+/\w+/(info/)?camera_info")


def get_camera_info_topics(image_topic: str) -> list[str]:
    """Return the stream's calibration topics in .bag and .db3 files; [] for a non-SDK topic."""
    stream = _IMAGE_TOPIC.fullmatch(image_topic)
    return [f"{stream[1]}/{name}" for name in ("info/camera_info", "camera_info")] if stream else []


def read_depth_units(
    topics: Iterable[str], read_first_message: Callable[[str], Any]
) -> dict[str, float]:
    """Read the SDK's "Depth Units" options.

    Args:
        topics: The bag's topics whose type is in `OPTION_TYPES`.
        read_first_message: Returns a topic's first decoded message, or None.

    Returns:
        Metres per depth unit, keyed by the prefix of the topics that it applies to.
    """
    units = {}
    for option in filter(None, map(_DEPTH_UNITS_TOPIC.fullmatch, topics)):
        with suppress(AttributeError, ValueError):
            units[f"{option[1]}Depth_"] = float(read_first_message(option[0]).data)
    return units


def _parse_camera_info(text: str) -> Any:
    """Parse `width=640;height=480;fx=...` into a CameraInfo message."""
    types = serialization.get_standard_typestore(CDR).types
    try:
        fields = dict(item.split("=", 1) for item in text.split(";") if "=" in item)
        fx, fy, cx, cy = (float(fields[name]) for name in ("fx", "fy", "ppx", "ppy"))
        size = int(fields["height"]), int(fields["width"])
        distortion = np.array([float(value) for value in fields.get("coeffs", "0").split(",")])
    except (KeyError, ValueError) as error:
        raise BadFrameError(f"the RealSense calibration {text[:60]!r} is corrupt") from error
    camera_matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    matrices = (
        distortion,
        camera_matrix.ravel(),
        np.eye(3).ravel(),
        (camera_matrix @ np.eye(3, 4)).ravel(),
    )
    header = types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](0, 0), "")
    roi = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
    return types[CAMERA_INFO](header, *size, "plumb_bob", *matrices, 0, 0, roi)


def _scale_depth_image(image: Any, unit_m: float) -> Any:
    """Convert a depth image to 32FC1 metres if `unit_m` is valid and is not one millimetre."""
    is_scaled = 0 < unit_m < 1 and not math.isclose(unit_m, _MILLIMETRE_M, rel_tol=1e-3)
    if not (is_scaled and is_depth_encoding(image.encoding)):
        return image
    depth_m = (decode_depth(image) * (unit_m / _MILLIMETRE_M)).astype("<f4")
    layout = {"encoding": "32FC1", "is_bigendian": 0, "step": depth_m[0].nbytes}
    return dataclasses.replace(image, data=depth_m.reshape(-1).view(np.uint8), **layout)


def decode_message(
    channel: Channel, payload: bytes | memoryview, depth_units: dict[str, float]
) -> Any:
    """Deserialise a standard message, converting SDK messages to those of a ROS driver.

    Args:
        channel: The message's channel, whose encoding must be CDR or ROS 1.
        payload: The serialised message.
        depth_units: The result of `read_depth_units`.

    Returns:
        The rosbags message object.

    Raises:
        BadFrameError: The message is corrupt or truncated.
    """
    unit_m = next(
        (unit for prefix, unit in depth_units.items() if channel.topic.startswith(prefix)), 0.0
    )
    try:
        message = serialization.deserialize_message(payload, channel.ros2_type, channel.encoding)
    except BadFrameError:
        if (channel.ros2_type, channel.encoding) != (IMAGE, ROS1):
            raise
        # Since 2021 the SDK appends the depth unit to every Image of a .bag file.
        message = serialization.deserialize_message(
            memoryview(payload)[: -_DEPTH_UNIT.size], IMAGE, ROS1
        )
        unit_m = _DEPTH_UNIT.unpack(payload[-_DEPTH_UNIT.size :])[0] or unit_m
    if channel.ros2_type == STRING and _CAMERA_INFO_TOPIC.fullmatch(channel.topic):
        return _parse_camera_info(message.data)
    return _scale_depth_image(message, unit_m) if channel.ros2_type == IMAGE else message
