"""Record an RGB-D camera. `--show-args` lists the arguments."""

from launch import LaunchDescription

from dehaze.recorder.launching import record_launch
from dehaze.ros.launching.validation import describe_launch_file


def generate_launch_description() -> LaunchDescription:
    return describe_launch_file(record_launch())
