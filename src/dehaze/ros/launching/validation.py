"""Rejection of launch arguments that would have no effect, since launch accepts any name."""

import difflib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from launch import LaunchDescription
from launch.actions import GroupAction, IncludeLaunchDescription, LogInfo, OpaqueFunction
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions

from dehaze.errors import DehazeError
from dehaze.ros.launching.arguments import (
    LaunchValues,
    declare_recorder_arguments,
    declare_simulator_arguments,
)

# Launch configurations that launch and launch_ros read without declaring them.
_BUILT_IN_NAMES = {
    "emulate_tty",
    "launch-prefix",
    "launch-prefix-filter",
    "ros_namespace",
    "sigkill_timeout",
    "sigterm_timeout",
}
_CONFIGURATION_REFERENCE = re.compile(r"""LaunchConfiguration\(\s*["']([\w.-]+)["']""")
_MIN_NAME_SIMILARITY = 0.8


def _get_declared_names(description: LaunchDescription) -> set[str]:
    return {declaration.name for declaration in description.get_launch_arguments()}


def read_argument_names(context: Any, launch_file: Path) -> set[str]:
    """Return the arguments of another package's Python launch file, without executing its actions.

    Its source is searched too, since it may declare an argument in an `OpaqueFunction`, or never.
    """
    description = PythonLaunchDescriptionSource(str(launch_file)).get_launch_description(context)
    referenced_names = _CONFIGURATION_REFERENCE.findall(launch_file.read_text(encoding="utf-8"))
    return _get_declared_names(description).union(referenced_names)


def _iter_includes(entity: Any, description: LaunchDescription) -> Iterator[Any]:
    """Yield the actions under `entity` that include `description`."""
    for child in entity.describe_sub_entities():
        if child is not description:
            yield from _iter_includes(child, description)
        elif isinstance(entity, IncludeLaunchDescription):
            yield entity


def _format_suggestion(name: str, known_names: set[str]) -> str | None:
    matches = difflib.get_close_matches(name.lower(), known_names, 1, _MIN_NAME_SIMILARITY)
    return f"did you mean `{matches[0]}`?" if matches else None


def _reject_urls_as_topics(launch_values: LaunchValues) -> None:
    """Fail before launch or ROS can print the URL, which may contain a password."""
    for name in ("camera", "image", "depth"):
        if "://" in launch_values.get(name, ""):
            raise DehazeError(
                f"`{name}` cannot be a URL: give it to the dehazing node as `video:=URL`"
            )


def _reject_arguments_of_disabled_nodes(launch_values: LaunchValues, known_names: set[str]) -> None:
    node_arguments = {"sim": declare_simulator_arguments(), "record": declare_recorder_arguments()}
    for switch, declarations in node_arguments.items():
        if switch in known_names and launch_values.get(switch, "").lower() != "true":
            for declaration in declarations:
                if launch_values.get(declaration.name):
                    raise DehazeError(
                        f"`{declaration.name}` has no effect without `{switch}:=true`"
                    )


def _validate_arguments(
    context: Any, description: LaunchDescription, known_names: set[str]
) -> list[LogInfo]:
    """Validate the arguments of the action that included `description`.

    The other launch configurations may belong to an including file, so they are not errors.

    Returns:
        A log message for each of those that nothing declares, and that resembles a known name.

    Raises:
        DehazeError: An argument would have no effect.
    """
    launch_values = context.launch_configurations
    _reject_urls_as_topics(launch_values)
    # The event that is being handled holds the root of all launch descriptions.
    root = getattr(context.locals.event, "launch_description", description)
    accepted_names = known_names | _BUILT_IN_NAMES | _get_declared_names(root)
    for include in _iter_includes(root, description):
        for key, _ in include.launch_arguments:
            name = perform_substitutions(context, normalize_to_list_of_substitutions(key))
            if name not in accepted_names:
                hint = _format_suggestion(name, known_names) or "`--show-args` lists the arguments"
                raise DehazeError(f"unknown launch argument `{name}`: {hint}")
        # An including file may pass `bag` regardless of its own argument for `record`.
        if include in root.entities:
            _reject_arguments_of_disabled_nodes(launch_values, known_names)
    return [
        LogInfo(msg=f"dehaze ignores `{name}`: {suggestion}")
        for name in launch_values.keys() - accepted_names
        if (suggestion := _format_suggestion(name, known_names))
    ]


def describe_launch_file(
    *entities: Any, get_forwarded_names: Callable[[Any], set[str]] = lambda _: set()
) -> LaunchDescription:
    """Describe a launch file that rejects unknown arguments before it starts any process.

    `entities` get a scope of their own. Otherwise their empty defaults would displace those of a
    file that is included later and declares the same name, such as `log_level`.

    Args:
        *entities: The launch file's declarations and actions.
        get_forwarded_names: Returns the arguments of an included detector, given the context.
    """

    def validate(context: Any) -> list[LogInfo]:
        known_names = _get_declared_names(description) | get_forwarded_names(context)
        return _validate_arguments(context, description, known_names)

    description = LaunchDescription([OpaqueFunction(function=validate), GroupAction(entities)])
    return description
