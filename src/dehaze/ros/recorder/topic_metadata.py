"""The metadata that a bag stores for a live topic: the message definition and the offered QoS."""

import importlib
from typing import Any

from rosidl_parser import definition as idl

from dehaze.errors import DehazeError
from dehaze.io.bags.qos import QOS_DURATIONS, QOS_POLICIES, serialize_qos
from dehaze.io.bags.records import QOS_KEY, Channel

_IDL_TO_MSG_TYPES = {"boolean": "bool", "octet": "byte", "float": "float32", "double": "float64"}
_SEPARATOR = "=" * 80


def import_message_type(type_name: str) -> Any:
    """Import the class of a type such as `sensor_msgs/msg/Imu`.

    Raises:
        DehazeError: The package is not installed, or does not define the type.
    """
    *module_path, class_name = type_name.split("/")
    # The topics of an action have types that only its private module exports.
    if module_path[-1:] == ["action"]:
        action_name = class_name.partition("_")[0]
        action = getattr(_import_module(type_name, module_path), action_name, None)
        module_path = action.__module__.split(".") if action else module_path
    module = _import_module(type_name, module_path)
    if not hasattr(module, class_name):
        raise DehazeError(
            f"the installed {module_path[0]} has no {type_name}: source the publisher's version"
        )
    return getattr(module, class_name)


def _import_module(type_name: str, module_path: list[str]) -> Any:
    try:
        return importlib.import_module(".".join(module_path))
    except (ImportError, ValueError) as error:
        raise DehazeError(
            f"the type {type_name} is not installed: source the workspace that has it"
        ) from error


def _format_field_type(slot: Any, type_names: list[str]) -> str:
    """Format an IDL type in .msg syntax, and append each new nested type to `type_names`."""
    if isinstance(slot, idl.Array):
        return f"{_format_field_type(slot.value_type, type_names)}[{slot.size}]"
    bound = f"<={slot.maximum_size}" if hasattr(slot, "maximum_size") else ""
    if isinstance(slot, idl.AbstractSequence):
        return f"{_format_field_type(slot.value_type, type_names)}[{bound}]"
    if isinstance(slot, idl.AbstractGenericString):
        return ("wstring" if isinstance(slot, idl.AbstractWString) else "string") + bound
    if isinstance(slot, idl.NamespacedType):
        name = "/".join(slot.namespaced_name())
        if name not in type_names:
            type_names.append(name)
        return name.replace("/msg/", "/")
    return str(_IDL_TO_MSG_TYPES.get(slot.typename, slot.typename))


def get_message_definition(type_name: str) -> str:
    """Get the fields of a type and of its nested types, in .msg syntax.

    They are read from the message class, because not every type has a .msg file.

    Raises:
        DehazeError: A type is not installed.
    """
    type_names = [type_name]
    lines = []
    for name in type_names:  # `_format_field_type` extends the list during the iteration.
        message_type = import_message_type(name)
        if name != type_name:
            lines += [_SEPARATOR, f"MSG: {name.replace('/msg/', '/')}"]
        field_names = message_type.get_fields_and_field_types()
        for field_name, slot in zip(field_names, message_type.SLOT_TYPES, strict=True):
            lines.append(f"{_format_field_type(slot, type_names)} {field_name}")
    return "".join(f"{line}\n" for line in lines)


def _convert_qos_to_dict(qos: Any) -> dict[str, Any]:
    profile: dict[str, Any] = {name: int(getattr(qos, name)) for name in (*QOS_POLICIES, "depth")}
    for name in QOS_DURATIONS:
        sec, nsec = divmod(getattr(qos, name).nanoseconds, 10**9)
        profile[name] = {"sec": sec, "nsec": nsec}
    profile["avoid_ros_namespace_conventions"] = qos.avoid_ros_namespace_conventions
    return profile


def create_channel(topic: str, type_name: str, publishers: list[Any]) -> Channel:
    """Create the bag channel of a live topic.

    Args:
        topic: The resolved topic name.
        type_name: The recorded type, such as `sensor_msgs/msg/Image`.
        publishers: The topic's endpoint info. The QoS of those with `type_name` is stored.
    """
    profiles = [
        _convert_qos_to_dict(info.qos_profile)
        for info in publishers
        if info.topic_type == type_name
    ]
    definition = get_message_definition(type_name).encode()
    return Channel(topic, type_name, definition, ((QOS_KEY, serialize_qos(profiles)),))
