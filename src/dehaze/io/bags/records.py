"""Channels, records and message statistics, independent of the storage format."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

# Message types.
IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
TF_MESSAGE = "tf2_msgs/msg/TFMessage"
STRING = "std_msgs/msg/String"

# Message encodings.
CDR = "cdr"
ROS1 = "ros1"

# Keys of `Channel.properties`.
QOS_KEY = "offered_qos_profiles"
TYPE_HASH_KEY = "topic_type_hash"

MB = 10**6

ALL_TIMES_NS = range(2**64)
"""Every log time that a bag can store."""


class Channel(NamedTuple):
    """A topic, with the type information and properties needed to decode and play it."""

    topic: str
    type: str
    definition: bytes = b""
    properties: tuple[tuple[str, str], ...] = ()
    encoding: str = CDR
    definition_encoding: str = "ros2msg"

    @property
    def ros2_type(self) -> str:
        """`type` in the ROS 2 form, `package/msg/Name`."""
        return self.type.replace("/", "/msg/") if self.type.count("/") == 1 else self.type

    def get_property(self, name: str) -> str:
        """Return the value of the property `name`, or "" if it is not set."""
        return dict(self.properties).get(name, "")

    def replace_properties(self, **properties: str) -> "Channel":
        """Return a copy with `properties` added or overwritten."""
        return self._replace(properties=tuple((dict(self.properties) | properties).items()))


class Record(NamedTuple):
    """One serialised message."""

    channel: Channel
    log_ns: int
    payload: bytes | memoryview
    publish_ns: int | None = None
    """None if the storage format has only the log time."""
    sequence: int = 0


@dataclass
class MessageStatistics:
    """The message count of each channel of a file, and its first and last log time."""

    message_counts: Counter[Channel] = field(default_factory=Counter)
    start_ns: int = 0
    end_ns: int = 0

    def extend_time_range(self, log_ns: int) -> None:
        """Include `log_ns`. Call this before adding its message to `message_counts`."""
        if not (self.end_ns or self.message_counts.total()):
            self.start_ns = log_ns
        self.start_ns = min(self.start_ns, log_ns)
        self.end_ns = max(self.end_ns, log_ns)


def merge_time_ranges(files: Collection[MessageStatistics]) -> tuple[int, int]:
    """Return the first and last log time, ignoring empty files, whose times are 0 (1970)."""
    files = [file for file in files if file.message_counts.total()] or files
    return min(file.start_ns for file in files), max(file.end_ns for file in files)
