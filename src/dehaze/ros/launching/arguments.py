"""Declaration and parsing of launch arguments. Most derive from the nodes' settings."""

from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.utilities import make_namespace_absolute, prefix_namespace

from dehaze.errors import DehazeError
from dehaze.ros.common.settings import CAMERAS, SimSettings
from dehaze.ros.recorder.settings import EXTRA_TOPICS_DESCRIPTION, RecorderSettings

BOOLEAN_CHOICES = ["true", "false", "True", "False"]
LOG_LEVELS = "debug", "info", "warn", "error", "fatal"

LaunchValues = dict[str, str]
"""The value of each launch argument."""


def argument(name: str, default: str, description: str, **options: Any) -> DeclareLaunchArgument:
    """Declare a launch argument. `options` are passed to `DeclareLaunchArgument`."""
    return DeclareLaunchArgument(name, default_value=default, description=description, **options)


def shared_arguments() -> list[DeclareLaunchArgument]:
    """Declare the arguments that apply to all nodes."""
    return [
        argument("camera", "none", "A driver whose topics to use.", choices=["none", *CAMERAS]),
        argument("image", "", "The colour topic. If empty: the camera's, or `image`."),
        argument("depth", "", "The depth topic. If empty: the camera's, or `depth`."),
        argument("namespace", "", "The namespace of the nodes and their relative topics."),
        argument("params_file", "", "A ROS parameter file. Launch arguments override it."),
        argument("log_level", "", f"One of {', '.join(LOG_LEVELS)}. If empty: info."),
        argument("use_sim_time", "", "Use the clock on /clock.", choices=["", *BOOLEAN_CHOICES]),
        argument("sim", "false", "Also start the simulated crawler.", choices=BOOLEAN_CHOICES),
    ]


def declare_simulator_arguments() -> list[DeclareLaunchArgument]:
    return declare_setting_arguments(SimSettings, "With sim:=true. ")


def declare_recorder_arguments(prefix: str = "") -> list[DeclareLaunchArgument]:
    """Declare the recorder's arguments, with `prefix` before each description."""
    return [
        argument("bag", "", f"{prefix}The bag directory to create. If empty: the start time."),
        argument("extra_topics", "", prefix + EXTRA_TOPICS_DESCRIPTION),
        *declare_setting_arguments(RecorderSettings, prefix),
    ]


def _get_launch_fields(settings_class: Any) -> list[Field[Any]]:
    return [field for field in fields(settings_class) if field.name != "autostart"]


def declare_setting_arguments(
    settings_class: Any, prefix: str = "", **defaults: str
) -> list[DeclareLaunchArgument]:
    """Declare an argument for each setting, empty so as not to override the parameter file.

    Args:
        settings_class: A dataclass of `define_setting` fields.
        prefix: Text before each description.
        **defaults: The launch file's defaults, where they differ from those of `settings_class`.
    """
    declarations = []
    for field in _get_launch_fields(settings_class):
        default = defaults.get(field.name, field.default)
        suffix = "" if default == "" else f" If empty: {default}."
        declarations.append(
            argument(field.name, "", prefix + field.metadata["description"] + suffix)
        )
    return declarations


def get_setting_overrides(settings_class: Any, launch_values: LaunchValues) -> dict[str, Any]:
    """Convert each non-empty launch argument that is a setting to a parameter value."""
    return {
        field.name: parse_parameter_value(
            field.name, launch_values[field.name], type(field.default)
        )
        for field in _get_launch_fields(settings_class)
        if launch_values[field.name]
    }


def parse_parameter_value(name: str, text: str, value_type: type) -> Any:
    """Parse the launch argument `name` as a `ParameterValue` of type `value_type`.

    Raises:
        DehazeError: `text` is not a valid value of that type.
    """
    try:
        value = (
            {"true": True, "false": False}[text.lower()] if value_type is bool else value_type(text)
        )
    except (KeyError, ValueError) as error:
        raise DehazeError(f"{name} must be a {value_type.__name__}, not {text!r}") from error
    return ParameterValue(value, value_type=value_type)


def is_enabled(launch_values: LaunchValues, name: str) -> bool:
    return launch_values[name].lower() == "true"


def get_file_argument(launch_values: LaunchValues, name: str) -> Path | None:
    """Return the path that the argument `name` holds, or None if it is empty.

    Raises:
        DehazeError: The file does not exist.
    """
    if not launch_values[name]:
        return None
    path = Path(launch_values[name]).expanduser()
    if not path.is_file():
        raise DehazeError(f"{name} {path} does not exist")
    return path


def get_absolute_namespace(launch_values: LaunchValues) -> str:
    """Return the nodes' namespace, including a pushed one, without a trailing slash."""
    namespace = prefix_namespace(launch_values.get("ros_namespace"), launch_values["namespace"])
    return str(make_namespace_absolute(namespace)).rstrip("/")
