"""Serialisation of standard messages in the ROS 1 and ROS 2 (CDR) wire formats."""

import functools
from typing import Any

import zstandard
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from dehaze.errors import BadFrameError
from dehaze.io.bags.records import CDR, ROS1, TF_MESSAGE, Channel

ENCODINGS = CDR, ROS1
_ZSTD_MAGIC = zstandard.FRAME_HEADER


@functools.cache
def get_standard_typestore(encoding: str) -> Typestore:
    """Return the message types of Humble for `CDR`, and of Noetic for `ROS1`."""
    if encoding == CDR:
        return get_typestore(Stores.ROS2_HUMBLE)
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE))
    return store


def decompress_zstd(payload: bytes | memoryview) -> bytes:
    return zstandard.ZstdDecompressor().decompressobj().decompress(payload)


def deserialize_message(payload: bytes | memoryview, message_type: str, encoding: str) -> Any:
    """Deserialise a standard message.

    Args:
        payload: The stored bytes. A zstd-compressed CDR payload is decompressed.
        message_type: The ROS 2 type name, such as `sensor_msgs/msg/Image`.
        encoding: `CDR` or `ROS1`.

    Returns:
        The rosbags message object.

    Raises:
        BadFrameError: `payload` is not a valid message of `message_type`.
    """
    store = get_standard_typestore(encoding)
    deserialize = store.deserialize_cdr if encoding == CDR else store.deserialize_ros1
    try:
        # Only metadata.yaml declares per-message compression, and a bare storage file has none.
        if encoding == CDR and payload[: len(_ZSTD_MAGIC)] == _ZSTD_MAGIC:
            payload = decompress_zstd(payload)
        return deserialize(payload, message_type)
    except Exception as error:  # The generated deserialisers raise any exception on a bad length.
        raise BadFrameError("the message is corrupt or truncated") from error


def serialize_message(message: Any, encoding: str) -> memoryview:
    """Serialise a rosbags message object with an `encoding` of `CDR` or `ROS1`."""
    store = get_standard_typestore(encoding)
    serialize = store.serialize_cdr if encoding == CDR else store.serialize_ros1
    return serialize(message, message.__msgtype__)


@functools.lru_cache(64)
def create_standard_channel(topic: str, message_type: str, encoding: str = CDR) -> Channel:
    """Create a channel with the standard definition of the ROS 2 type name `message_type`.

    It declares no QoS, so it is played as reliable, which is compatible with every subscriber.
    """
    store = get_standard_typestore(encoding)
    if encoding == CDR:
        definition, _ = store.generate_msgdef(message_type, ros_version=2)
        return Channel(topic, message_type, definition.encode())
    definition, md5sum = store.generate_msgdef(message_type)
    ros1_type = message_type.replace("/msg/", "/")
    return Channel(topic, ros1_type, definition.encode(), (("md5sum", md5sum),), ROS1, "ros1msg")
