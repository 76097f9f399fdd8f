"""Dehaze a drone's camera. `--show-args` lists the arguments."""

from launch import LaunchDescription

from dehaze.ros.launching import robot_launch
from dehaze.ros.launching.validation import describe_launch_file


def generate_launch_description() -> LaunchDescription:
    return describe_launch_file(robot_launch(default_scene="aerial"))
