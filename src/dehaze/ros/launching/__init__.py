"""Shared code of the launch files.

`ros2 launch` runs under the system's Python, so this package may import only the standard library
and what ROS itself requires. Users' launch files import the names below.
"""

from dehaze.ros.launching.arguments import argument, shared_arguments
from dehaze.ros.launching.nodes import robot_launch

__all__ = ["argument", "robot_launch", "shared_arguments"]
