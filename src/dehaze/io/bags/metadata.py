"""Reading, building and writing the metadata.yaml of a ROS 2 bag directory."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from dehaze.errors import DehazeError
from dehaze.io.bags.qos import normalize_qos, serialize_qos
from dehaze.io.bags.records import (
    CDR,
    QOS_KEY,
    TYPE_HASH_KEY,
    Channel,
    MessageStatistics,
    merge_time_ranges,
)
from dehaze.storage import parse_yaml, write_document

METADATA_FILE_NAME = "metadata.yaml"
METADATA_ROOT_KEY = "rosbag2_bagfile_information"
# The metadata version that Humble writes.
_DEFAULT_VERSION = 5
# The last version whose QoS Humble can parse. It supports `custom_data`.
_CUSTOM_DATA_VERSION = 8
_TOPIC_KEYS = "name", "type", "serialization_format", QOS_KEY, "type_description_hash"


def fsync_path(path: Path) -> None:
    """Flush a file's data, or a directory's entries, to the storage device."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_metadata(directory: Path) -> dict[str, Any]:
    """Return the mapping under the root key of the metadata.yaml in `directory`."""
    document = parse_yaml((directory / METADATA_FILE_NAME).read_bytes(), METADATA_FILE_NAME)
    return dict(document[METADATA_ROOT_KEY])


def try_read_metadata(directory: Path) -> dict[str, Any]:
    """Call `read_metadata`, or return {} if a crash left the file missing or unparsable."""
    with suppress(FileNotFoundError, DehazeError, KeyError, TypeError, ValueError):
        return read_metadata(directory)
    return {}


def write_metadata(directory: Path, metadata: dict[str, Any]) -> None:
    """Write metadata.yaml, and fsync both it and `directory`."""
    write_document(directory / METADATA_FILE_NAME, {METADATA_ROOT_KEY: metadata})
    fsync_path(directory / METADATA_FILE_NAME)
    fsync_path(directory)


def parse_listed_channels(metadata: dict[str, Any]) -> Counter[Channel]:
    """Return the message count of each topic in `metadata`. The channels have no definitions."""
    counts: Counter[Channel] = Counter()
    for entry in metadata["topics_with_message_count"]:
        topic = entry["topic_metadata"]
        profiles = topic.get(QOS_KEY) or ""
        qos = normalize_qos(profiles) if isinstance(profiles, str) else serialize_qos(profiles)
        properties = (QOS_KEY, qos), (TYPE_HASH_KEY, topic.get("type_description_hash") or "")
        encoding = topic.get("serialization_format", CDR)
        channel = Channel(topic["name"], topic["type"], b"", properties, encoding)
        counts[channel] += entry["message_count"]
    return counts


def _format_time_range(start_ns: int, end_ns: int, message_count: int) -> dict[str, Any]:
    return {
        "starting_time": {"nanoseconds_since_epoch": start_ns},
        "duration": {"nanoseconds": end_ns - start_ns},
        "message_count": message_count,
    }


def build_metadata(
    files: dict[str, MessageStatistics], previous: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Build the metadata of an MCAP bag.

    Args:
        files: The statistics of each storage file, keyed by file name, in playback order.
        previous: Existing metadata, whose `custom_data` and `ros_distro` are preserved.

    Returns:
        The mapping under `METADATA_ROOT_KEY`. Empty files are omitted, unless all are empty.
    """
    previous = previous or {}
    custom_data = previous.get("custom_data")
    counts: Counter[tuple[str, ...]] = Counter()
    for statistics in files.values():
        for channel, message_count in statistics.message_counts.items():
            values = [channel.topic, channel.type, channel.encoding, channel.get_property(QOS_KEY)]
            if custom_data:
                values.append(channel.get_property(TYPE_HASH_KEY))
            counts[tuple(values)] += message_count
    ranges = {
        name: (statistics.start_ns, statistics.end_ns, statistics.message_counts.total())
        for name, statistics in files.items()
    }
    ranges = {name: ranges[name] for name in files if files[name].message_counts.total()} or ranges
    metadata = {
        "version": _CUSTOM_DATA_VERSION if custom_data else _DEFAULT_VERSION,
        "storage_identifier": "mcap",
        **_format_time_range(*merge_time_ranges(files.values()), counts.total()),
        "topics_with_message_count": [
            {"topic_metadata": dict(zip(_TOPIC_KEYS, topic, strict=False)), "message_count": count}
            for topic, count in counts.items()
        ],
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": list(ranges),
        "files": [{"path": name, **_format_time_range(*ranges[name])} for name in ranges],
    }
    if custom_data:
        metadata |= {"custom_data": custom_data, "ros_distro": previous.get("ros_distro") or ""}
    return metadata


def is_embedded_bag_metadata(record: Any) -> bool:
    """Whether `record` is the metadata.yaml that MCAP files embed since Iron, stale in a copy."""
    return record.name == "rosbag2" and "serialized_metadata" in getattr(record, "metadata", ())
