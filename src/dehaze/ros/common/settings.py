"""Definitions of the nodes' parameters and topics. Launch arguments and docs derive from them.

Launch files import this module, so it depends only on the standard library.
"""

from dataclasses import dataclass, field, fields
from typing import Any

from dehaze.errors import DehazeError
from dehaze.pipeline import defaults

VIDEO_ENVIRONMENT_PREFIX = "env:"
"""With `video` set to `env:NAME`, the node reads the location from the environment variable NAME.

Every local user can read a command line, and launch logs it. A launch file therefore passes a URL
as `additional_env={"DEHAZE_VIDEO": url}`, with the parameter `video` set to `env:DEHAZE_VIDEO`.
"""


def define_setting(
    default: Any,
    description: str,
    limits: tuple[float, float] | None = None,
    read_only: bool = False,
) -> Any:
    """Define a dataclass field that is declared as a ROS parameter.

    Args:
        default: The default value, which also determines the type.
        description: The text for the parameter descriptor, the launch argument and the docs.
        limits: The inclusive minimum and maximum.
        read_only: If True, the parameter can only be set at start-up.
    """
    return field(
        default=default,
        metadata={"description": description, "limits": limits, "read_only": read_only},
    )


class ValidatedSettings:
    """Base of a dataclass of `define_setting` fields. Validates each value's type and range."""

    def __post_init__(self) -> None:
        for definition in fields(self):  # type: ignore[arg-type]
            name = definition.name
            value = getattr(self, name)
            expected_type = type(definition.default)
            # ROS parses `strength:=1` as an integer, so an int is accepted for a float.
            if type(value) is not expected_type and (type(value), expected_type) != (int, float):
                raise DehazeError(f"{name} must be a {expected_type.__name__}, not {value!r}")
            limits = definition.metadata["limits"]
            if limits and not limits[0] <= value <= limits[1]:
                raise DehazeError(f"{name} must be from {limits[0]} to {limits[1]}, not {value}")


@dataclass(frozen=True)
class NodeSettings(ValidatedSettings):
    model: str = define_setting(
        defaults.AUTO_MODEL,
        "A shipped model's name, the path of an exported .onnx file, or auto to choose by scene.",
    )
    scene: str = define_setting("pipe", "pipe or aerial: the scene for which auto chooses a model.")
    backend: str = define_setting(defaults.DEFAULT_BACKEND, "auto, tensorrt or onnx.")
    strength: float = define_setting(
        defaults.DEFAULT_STRENGTH, "The fraction of the fog to remove.", defaults.STRENGTH_RANGE
    )
    look: str = define_setting(
        defaults.DEFAULT_NODE_ENHANCEMENT_MODE,
        "detect corrects only dense fog. inspect also corrects thin haze. natural only removes "
        "the fog, without raising brightness and local contrast.",
    )
    detect_threshold: float = define_setting(
        defaults.DEFAULT_DETECT_THRESHOLD,
        "The haze level up to which detect publishes the camera's image unchanged.",
        defaults.DETECT_THRESHOLD_RANGE,
    )
    brightness: float = define_setting(
        defaults.DEFAULT_BRIGHTNESS, "A gain on the output's brightness.", defaults.BRIGHTNESS_RANGE
    )
    enabled: bool = define_setting(
        True, "If false, the camera's image is passed through unchanged."
    )
    smoothing: bool = define_setting(True, "Smooth the haze maps over time.")
    max_depth_gap_s: float = define_setting(
        0.1,
        "The maximum difference between the depth and colour stamps, excluding hold_depth.",
        (0.0, 10.0),
    )
    hold_depth: bool = define_setting(True, "Keep using the last depth until the next is overdue.")
    check_depth: bool = define_setting(True, "Ignore depth that is unaligned or mostly holes.")
    jpeg_quality: int = define_setting(85, "The quality of the compressed outputs.", (1, 100))
    lazy: bool = define_setting(
        True, "Subscribe to the camera only while an output has a subscriber."
    )
    video: str = define_setting(
        "",
        "A video file, URL or V4L2 device to use as the camera, or env:NAME to read that from an "
        "environment variable.",
        read_only=True,
    )
    loop: bool = define_setting(False, "Restart the video file at its end.", read_only=True)
    autostart: bool = define_setting(True, "Configure and activate at start-up.", read_only=True)


@dataclass(frozen=True)
class SimSettings(ValidatedSettings):
    width: int = define_setting(640, "The frame width in pixels.", (16, 4096), read_only=True)
    height: int = define_setting(480, "The frame height in pixels.", (16, 4096), read_only=True)
    rate_hz: float = define_setting(30.0, "The frame rate.", (0.1, 1000.0), read_only=True)
    encoding: str = define_setting(
        "rgb8", "The colour encoding: rgb8, bgr8, rgb16, jpeg or h264.", read_only=True
    )
    haze: str = define_setting(
        "lamp", "A haze recipe, such as lamp, cdpd, veil or none.", read_only=True
    )
    seed: int = define_setting(
        1000, "The seed of the pipe. Training uses seeds under 1000.", (0, 2**31), read_only=True
    )
    loop_frames: int = define_setting(
        120, "Frames in the 3 m drive that repeats.", (1, 900), read_only=True
    )
    shuttle_frames: int = define_setting(
        0,
        "If above 0: play only this many frames, forwards and backwards.",
        (0, 900),
        read_only=True,
    )
    count: int = define_setting(
        0,
        "If above 0: wait for a subscriber, publish this many frames, and print their stamps.",
        (0, 10**9),
        read_only=True,
    )


INPUTS = {
    "image": ("sensor_msgs/Image or CompressedImage", "The camera."),
    "depth": (
        "sensor_msgs/Image or CompressedImage",
        "Optional depth, aligned to `image`, of any size.",
    ),
    "camera_info": ("sensor_msgs/CameraInfo", "Optional. A sibling of `image` after remapping."),
}
OUTPUTS = {
    "dehazed/image": ("sensor_msgs/Image", "rgb8, with the input's size and header."),
    "dehazed/camera_info": ("sensor_msgs/CameraInfo", "The camera's, with each frame's stamp."),
    "dehazed/image/compressed": (
        "sensor_msgs/CompressedImage",
        "JPEG, for a tether or radio link.",
    ),
    "dehazed/preview": ("sensor_msgs/Image", "For the operator: before and after, side by side."),
    "dehazed/preview/compressed": ("sensor_msgs/CompressedImage", "The preview as JPEG."),
    "dehazed/transmission": (
        "sensor_msgs/Image",
        "32FC1 from 0 (opaque) to 1 (clear), at the input's size.",
    ),
    "dehazed/haze_level": ("std_msgs/Float32", "From 0 in clear air to 1 in a white-out."),
    "dehazed/points": ("sensor_msgs/PointCloud2", "Organised XYZRGB. Needs depth and camera_info."),
}

CAMERAS = {
    "realsense": (
        "/camera/camera/color/image_raw",
        "/camera/camera/aligned_depth_to_color/image_raw",
    ),
    "zed": ("/zed/zed_node/rgb/color/rect/image", "/zed/zed_node/depth/depth_registered"),
    "oak": ("/oak/rgb/image_raw", "/oak/stereo/image_raw"),
    "orbbec": ("/camera/color/image_raw", "/camera/depth/image_raw"),
    "usb_cam": ("/image_raw", "depth"),
}
"""The default colour and depth topics of each camera driver."""
