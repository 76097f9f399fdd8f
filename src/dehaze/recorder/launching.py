"""The launch description of the dehaze_recorder package."""

from typing import Any

from launch import LaunchDescription
from launch.actions import OpaqueFunction, Shutdown
from launch_ros.actions import Node

from dehaze.ros.launching import arguments, nodes


def _create_node_actions(context: Any) -> list[Node]:
    launch_values = context.launch_configurations
    return [
        nodes.create_recorder_action(launch_values, on_exit=Shutdown()),
        *nodes.create_simulator_actions(launch_values),
    ]


def record_launch() -> LaunchDescription:
    """Describe the launch of the recorder. Users' launch files import this by name."""
    return LaunchDescription(
        [
            *arguments.shared_arguments(),
            *arguments.declare_recorder_arguments(),
            *arguments.declare_simulator_arguments(),
            OpaqueFunction(function=_create_node_actions),
        ]
    )
