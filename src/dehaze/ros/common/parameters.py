"""Declaration of a settings dataclass as ROS parameters."""

from collections.abc import Callable
from dataclasses import fields
from typing import TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from dehaze.errors import DehazeError
from dehaze.ros.common.settings import ValidatedSettings

SettingsT = TypeVar("SettingsT", bound=ValidatedSettings)


def redact_parameter_override(node: Node, name: str, redact: Callable[[str], str]) -> str:
    """Replace the override of an undeclared string parameter by its redacted form.

    Declaring a parameter publishes its value on /parameter_events, and any node can then read it.

    Returns:
        The original value, or an empty string if there is no override of type string.
    """
    # rclpy has no public access to an override before its declaration.
    overrides = node._parameter_overrides
    value = overrides[name].value if name in overrides else None
    if not isinstance(value, str):
        return ""
    overrides[name] = Parameter(name, value=redact(value))
    return value


def declare_settings(node: Node, settings_class: type[SettingsT]) -> SettingsT:
    """Declare each field of `settings_class` as a parameter of `node`.

    Returns:
        The settings, with the overrides from the command line and parameter files.

    Raises:
        DehazeError: An override has the wrong type or is out of range.
    """
    values = {}
    for field in fields(settings_class):  # type: ignore[arg-type]
        is_float = isinstance(field.default, float)
        descriptor = ParameterDescriptor(
            description=field.metadata["description"],
            read_only=field.metadata["read_only"],
            dynamic_typing=is_float,
        )
        if limits := field.metadata["limits"]:
            bounds = {"from_value": limits[0], "to_value": limits[1]}
            if is_float:
                descriptor.floating_point_range = [FloatingPointRange(**bounds)]
            else:
                descriptor.integer_range = [IntegerRange(**bounds)]
        try:
            values[field.name] = node.declare_parameter(field.name, field.default, descriptor).value
        except ParameterException as error:
            raise DehazeError(f"parameter {field.name}: {error}") from error
    return settings_class(**values)
