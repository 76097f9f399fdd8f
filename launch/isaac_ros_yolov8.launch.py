"""Dehaze a camera, and run Isaac ROS YOLOv8 on the result. `--show-args` lists the arguments."""

import subprocess
from pathlib import Path
from typing import Any

from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    LogInfo,
    OpaqueFunction,
)
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import SetParameter, SetRemap
from launch_ros.substitutions import FindPackageShare

from dehaze.errors import DehazeError
from dehaze.ros.launching import argument, robot_launch
from dehaze.ros.launching.validation import describe_launch_file, read_argument_names

# The values that an Ultralytics export needs. Isaac's launch file has other defaults, or none.
_YOLOV8_DEFAULTS = {
    "network_image_width": "640",
    "network_image_height": "640",
    "input_binding_names": '["images"]',
    "output_binding_names": '["output0"]',
    "image_mean": "[0.0, 0.0, 0.0]",
    "image_stddev": "[1.0, 1.0, 1.0]",
    "confidence_threshold": "0.25",
    "nms_threshold": "0.45",
}
_REQUIRED_ARGUMENTS = {
    "model_file_path": "The detector's ONNX file.",
    "engine_file_path": "The path of Isaac's TensorRT engine.",
    "input_image_width": "The camera's width.",
    "input_image_height": "The camera's height.",
}
_COCO_CLASS_COUNT = 80
# A YOLOv8 export has the output shape [1, 4 + classes, anchors].
_CLASS_COUNT_PROGRAM = """
import sys, onnx
model = onnx.load(sys.argv[1], load_external_data=False)
print(model.graph.output[0].type.tensor_type.shape.dim[1].dim_value - 4)
"""


def _get_launch_file(context: Any) -> Path:
    share_directory = FindPackageShare("isaac_ros_yolov8").perform(context)
    return Path(share_directory, "launch/yolov8_tensor_rt.launch.py")


def _get_class_count(launch_values: dict[str, str]) -> int:
    """Return `num_classes`, or else the class count of the ONNX file, if that exists."""
    text = launch_values["num_classes"]
    model_path = launch_values["model_file_path"]
    error = f"num_classes must be a positive integer, not {text!r}"
    if not text:
        if not Path(model_path).is_file():
            return _COCO_CLASS_COUNT
        # `ros2 launch` runs under the system's Python. The nodes' Python has onnx.
        command = ["python3", "-c", _CLASS_COUNT_PROGRAM, model_path]
        text = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        error = f"cannot read the class count of {model_path}: give `num_classes`"
    if not (text.isdecimal() and int(text)):
        raise DehazeError(error)
    return int(text)


def _include_detector(context: Any) -> list[Any]:
    class_count = _get_class_count(context.launch_configurations)
    source = PythonLaunchDescriptionSource(str(_get_launch_file(context)))
    # Isaac's launch file has no such argument, so every node in the group gets the parameter.
    return [
        LogInfo(msg=f"Isaac ROS decodes {class_count} classes (num_classes)"),
        GroupAction([SetParameter("num_classes", class_count), IncludeLaunchDescription(source)]),
    ]


def generate_launch_description() -> LaunchDescription:
    return describe_launch_file(
        *(
            DeclareLaunchArgument(name, description=text)
            for name, text in _REQUIRED_ARGUMENTS.items()
        ),
        *(
            argument(name, value, "Passed to Isaac ROS.")
            for name, value in _YOLOV8_DEFAULTS.items()
        ),
        argument(
            "num_classes",
            "",
            "The detector's class count. If empty: that of model_file_path, "
            f"or {_COCO_CLASS_COUNT} if only the engine exists.",
        ),
        OpaqueFunction(function=_include_detector),
        # Isaac's inputs are fixed as /image and /camera_info, so the output is remapped to
        # them, and the namespace moves the node's default input away from /image.
        SetRemap("dehazed/image", "/image"),
        argument("namespace", "dehaze", "The namespace of the dehazing node."),
        robot_launch(),
        get_forwarded_names=lambda context: read_argument_names(context, _get_launch_file(context)),
    )
