"""Publishers' QoS profiles, in the YAML form that every ROS 2 distribution can play."""

import functools
import io
from typing import Any

from rosbags import interfaces
from ruamel.yaml import YAML

from dehaze.storage import parse_yaml

QOS_POLICIES: dict[str, Any] = {
    "history": interfaces.QosHistory,
    "reliability": interfaces.QosReliability,
    "durability": interfaces.QosDurability,
    "liveliness": interfaces.QosLiveliness,
}
QOS_DURATIONS = "deadline", "lifespan", "liveliness_lease_duration"


def _convert_policy_to_int(policy_enum: Any, value: Any) -> int:
    if isinstance(value, str):
        value = policy_enum.__members__.get(value.upper(), policy_enum.UNKNOWN)
    return int(getattr(value, "value", value))


def serialize_qos(profiles: list[dict[str, Any]]) -> str:
    """Serialise to YAML with integer policies, which Humble requires and later releases accept.

    Args:
        profiles: One mapping per publisher. A policy may be a name, an enum member or an integer.

    Returns:
        The value of `offered_qos_profiles`, or "" if `profiles` is empty.
    """
    if not profiles:
        return ""
    numeric_profiles = [
        profile
        | {name: _convert_policy_to_int(enum, profile[name]) for name, enum in QOS_POLICIES.items()}
        for profile in profiles
    ]
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    stream = io.StringIO()
    yaml.dump(numeric_profiles, stream)
    return stream.getvalue().strip()


@functools.lru_cache(256)
def normalize_qos(qos_yaml: str) -> str:
    """Convert policy names (Jazzy and later) to integers. Other YAML is returned unchanged."""
    profiles = parse_yaml(qos_yaml, "a topic's QoS") or []
    has_names = any(isinstance(profile[name], str) for profile in profiles for name in QOS_POLICIES)
    return serialize_qos(profiles) if has_names else qos_yaml
