"""Dehaze a camera, and run yolo_ros on the result. `--show-args` lists the arguments."""

from launch import LaunchDescription
from launch.actions import OpaqueFunction

from dehaze.ros.launching import argument, robot_launch, shared_arguments
from dehaze.ros.launching.validation import describe_launch_file
from dehaze.ros.launching.yolo_ros import get_forwarded_names, include_yolo_ros


def generate_launch_description() -> LaunchDescription:
    return describe_launch_file(
        argument("yolo_model", "", "The detector's weights. If empty: yolo_ros's default."),
        argument("yolo_device", "", "The detector's device, such as cpu. If empty: cuda:0."),
        argument("yolo_params_file", "", "A parameter file for yolo_ros 5. If empty: its own."),
        *shared_arguments(),
        OpaqueFunction(function=include_yolo_ros),
        robot_launch(),
        get_forwarded_names=get_forwarded_names,
    )
