"""Launch actions for the dehazing node, the simulator and the recorder."""

from typing import Any

from launch import LaunchDescription
from launch.actions import OpaqueFunction, Shutdown
from launch_ros.actions import Node

from dehaze.errors import DehazeError
from dehaze.pipeline.defaults import AUTO_MODEL
from dehaze.ros.common.settings import CAMERAS, VIDEO_ENVIRONMENT_PREFIX, NodeSettings, SimSettings
from dehaze.ros.common.transport import get_profile_environment
from dehaze.ros.launching.arguments import (
    BOOLEAN_CHOICES,
    LOG_LEVELS,
    LaunchValues,
    argument,
    declare_recorder_arguments,
    declare_setting_arguments,
    declare_simulator_arguments,
    get_absolute_namespace,
    get_file_argument,
    get_setting_overrides,
    is_enabled,
    parse_parameter_value,
    shared_arguments,
)
from dehaze.ros.recorder.settings import RecorderSettings

_NODE_NAMES = {"node": "dehaze", "sim": "crawler", "record": "dehaze_recorder"}
_VIDEO_VARIABLE = "DEHAZE_VIDEO"


def _get_log_level_arguments(node_name: str, launch_values: LaunchValues) -> list[str]:
    """Set the level of the node's logger only, since rcl and rmw log each message at `debug`."""
    level = launch_values["log_level"].lower()
    if not level:
        return []
    if level not in LOG_LEVELS:
        raise DehazeError(f"unknown log_level {level!r}: choose from {', '.join(LOG_LEVELS)}")
    logger_name = f"{get_absolute_namespace(launch_values)}/{node_name}"[1:].replace("/", ".")
    return ["--log-level", f"{logger_name}:={level}"]


def _create_node_action(
    subcommand: str,
    launch_values: LaunchValues,
    overrides: dict[str, Any],
    *arguments: str,
    defaults: dict[str, str] | None = None,
    environment: dict[str, str] | None = None,
    **options: Any,
) -> Node:
    """Create an action that runs `dehaze SUBCOMMAND` with the camera's topics and the DDS profile.

    Args:
        subcommand: `node`, `sim` or `record`.
        launch_values: The values of the launch arguments.
        overrides: Parameter values that override the parameter file.
        *arguments: Further arguments of the subcommand.
        defaults: Parameter values that the parameter file overrides.
        environment: Additional environment variables.
        **options: Passed to `launch_ros.actions.Node`.

    Raises:
        DehazeError: The parameter file does not exist, or `log_level` is unknown.
    """
    node_name = _NODE_NAMES[subcommand]
    preset = CAMERAS.get(launch_values["camera"], ("image", "depth"))
    topics = {
        key: launch_values[key] or topic
        for key, topic in zip(("image", "depth"), preset, strict=True)
    }
    if launch_values["use_sim_time"]:
        overrides = {**overrides, "use_sim_time": is_enabled(launch_values, "use_sim_time")}
    parameter_file = get_file_argument(launch_values, "params_file")
    # These precede the parameter files on the command line, so the files take precedence.
    ros_arguments = _get_log_level_arguments(node_name, launch_values)
    for name, value in (defaults or {}).items():
        ros_arguments += ["-p", f"{name}:={value}"]
    return Node(
        package="dehaze",
        executable="dehaze",
        exec_name=subcommand,
        arguments=[subcommand, *arguments],
        ros_arguments=ros_arguments or None,
        # With both `name` and `namespace`, launch stores `overrides` under the node's qualified
        # name. Under `/**`, a parameter file that names the node would take precedence.
        name=node_name,
        namespace=launch_values["namespace"],
        parameters=[source for source in (parameter_file, overrides) if source],
        remappings=[(source, target) for source, target in topics.items() if source != target],
        additional_env=get_profile_environment() | (environment or {}),
        output="screen",
        **options,
    )


def create_simulator_actions(launch_values: LaunchValues) -> list[Node]:
    """Create the simulator's action if `sim` is true."""
    if not is_enabled(launch_values, "sim"):
        return []
    overrides = get_setting_overrides(SimSettings, launch_values)
    return [_create_node_action("sim", launch_values, overrides)]


def create_recorder_action(launch_values: LaunchValues, **options: Any) -> Node:
    """Create the recorder's action. `options` are passed to `launch_ros.actions.Node`."""
    overrides = get_setting_overrides(RecorderSettings, launch_values)
    if topics := launch_values["extra_topics"].strip("[]"):
        overrides["extra_topics"] = parse_parameter_value("extra_topics", topics, str)
    output = ["-o", launch_values["bag"]] if launch_values["bag"] else []
    # launch sends SIGKILL after 10 s by default, and a slow disk can take longer to finish the bag.
    return _create_node_action(
        "record", launch_values, overrides, *output, sigkill_timeout="60", **options
    )


def _create_robot_actions(context: Any, defaults: dict[str, str]) -> list[Node]:
    launch_values = context.launch_configurations
    if launch_values["video"] and is_enabled(launch_values, "sim"):
        raise DehazeError("`video` and `sim:=true` each replace the camera: give only one")
    overrides = get_setting_overrides(NodeSettings, launch_values)
    environment = {}
    if "://" in launch_values["video"]:
        # A URL may contain a password, and launch never deletes its file of parameter values.
        environment[_VIDEO_VARIABLE] = launch_values["video"]
        reference = VIDEO_ENVIRONMENT_PREFIX + _VIDEO_VARIABLE
        overrides["video"] = parse_parameter_value("video", reference, str)
    actions = [
        _create_node_action(
            "node",
            launch_values,
            overrides,
            defaults=defaults,
            environment=environment,
            on_exit=Shutdown(),
        ),
        *create_simulator_actions(launch_values),
    ]
    if is_enabled(launch_values, "record"):
        actions.append(create_recorder_action(launch_values))
    return actions


def robot_launch(default_model: str = AUTO_MODEL, default_scene: str = "pipe") -> LaunchDescription:
    """Describe the launch of the dehazing node, and optionally the simulator and the recorder.

    Args:
        default_model: The model to use unless an argument or the parameter file sets another.
        default_scene: Likewise the scene, from which the model `auto` is resolved.
    """
    defaults = {"model": default_model, "scene": default_scene}
    return LaunchDescription(
        [
            *shared_arguments(),
            *declare_setting_arguments(NodeSettings, "", **defaults),
            argument("record", "false", "Also record the camera.", choices=BOOLEAN_CHOICES),
            *declare_recorder_arguments("With record:=true. "),
            *declare_simulator_arguments(),
            OpaqueFunction(function=_create_robot_actions, args=[defaults]),
        ]
    )
