"""A common reader for ROS 1 and ROS 2 bags."""

import errno
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from dehaze.errors import BadFrameError, DehazeError
from dehaze.io.bags import realsense, serialization
from dehaze.io.bags.detection import ROS1_SUFFIX, is_bag
from dehaze.io.bags.directory import BagDirectory, open_storage_file
from dehaze.io.bags.records import (
    ALL_TIMES_NS,
    COMPRESSED_IMAGE,
    IMAGE,
    Channel,
    Record,
    merge_time_ranges,
)

# The range of the interval between consecutive splits of one recording. Negative means overlap.
_MIN_SPLIT_GAP_NS = -(10**7)
_MAX_SPLIT_GAP_NS = 10**9


def _is_ros1(path: Path) -> bool:
    return path.suffix.lower() == ROS1_SUFFIX and not path.is_dir()


def get_recovery_hint(path: Path) -> str:
    """Return a hint that names the repair command for the storage format of the bag at `path`."""
    if _is_ros1(path):
        command = "rosbag reindex"
    elif path.suffix.lower() == ".db3" or any(path.glob("*.db3*")):
        command = "ros2 bag reindex"
    else:
        command = "dehaze recover"
    return f"if it is truncated or corrupt, run `{command}` on it"


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:  # Decompressors and parsers raise any exception on corrupt input.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DehazeError(
                f"reading {path} needs a temporary copy, and {tempfile.gettempdir()} is full: "
                "set TMPDIR to a directory with more free space"
            ) from error
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise DehazeError(f"{path} cannot be read ({reason}): {get_recovery_hint(path)}") from error


class BagReader:
    """A context manager that reads one recording. It decodes only standard message types.

    Args:
        paths: One or more consecutive bags: .bag, .mcap or .db3 files, or ROS 2 bag directories.

    Raises:
        DehazeError: A path is missing, is not a bag, or is corrupt.
    """

    def __init__(self, *paths: Path) -> None:
        for path in paths:
            if not path.exists():
                raise DehazeError(f"{path} is missing")
            if not is_bag(path):
                raise DehazeError(
                    f"{path} is not a bag: name a .bag, .mcap or .db3 file, or a ROS 2 bag "
                    "directory"
                )
        self.path = paths[0]
        self.is_ros1 = _is_ros1(self.path)
        self._storages: dict[Path, Any] = {}
        with ExitStack() as stack:
            for path in paths:
                with _translate_read_errors(path):
                    open_storage = BagDirectory if path.is_dir() else open_storage_file
                    self._storages[path] = open_storage(path, stack)
            self._stack = stack.pop_all()
        self.profile: str = self._storages[self.path].profile
        self.metadata: dict[str, Any] = getattr(self._storages[self.path], "metadata", {})
        """The metadata.yaml of a ROS 2 bag directory, or {} for a file."""
        self.message_counts: Counter[Channel] = Counter()
        storage_statistics = [storage.statistics for storage in self._storages.values()]
        for statistics in storage_statistics:
            self.message_counts.update(statistics.message_counts)
        self.start_ns, last_ns = merge_time_ranges(storage_statistics)
        self.end_ns = last_ns + 1
        """The exclusive end of the time range."""
        # Decoding the option messages reads `_depth_units`, so it must exist first.
        self._depth_units: dict[str, float] = {}
        option_topics = self.get_topics(*realsense.OPTION_TYPES)
        self._depth_units |= realsense.read_depth_units(option_topics, self.read_first_message)

    def __enter__(self) -> "BagReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def get_topics(self, *message_types: str) -> list[str]:
        """Return the sorted non-empty topics that have a ROS encoding and one of these types."""
        topics = {
            channel.topic
            for channel in +self.message_counts
            if channel.encoding in serialization.ENCODINGS and channel.ros2_type in message_types
        }
        return sorted(topics)

    def count_messages(self, topic: str | None = None) -> int:
        """Count the messages on `topic` (default: all topics)."""
        counts = self.message_counts
        return sum(counts[channel] for channel in counts if topic in (None, channel.topic))

    def read_records(
        self, topics: Collection[str] | None = None, times_ns: range = ALL_TIMES_NS
    ) -> Iterator[Record]:
        """Yield records in recording order.

        Args:
            topics: The topics to read, or None for all.
            times_ns: The log times to read. The bag's index is used to skip the others.

        Raises:
            DehazeError: The bag is corrupt.
        """
        channels = {
            channel for channel in self.message_counts if topics is None or channel.topic in topics
        }
        for path, storage in self._storages.items():
            with _translate_read_errors(path):
                yield from storage.read_records(channels, times_ns)

    def has_checksums(self) -> bool:
        return any(storage.has_checksums() for storage in self._storages.values())

    def read_auxiliary_records(self) -> Iterator[Any]:
        """Yield the MCAP attachments and metadata, as the mcap library's records."""
        for path, storage in self._storages.items():
            with _translate_read_errors(path):
                yield from storage.read_auxiliary_records()

    def decode_record(self, record: Record) -> Any:
        """Return the rosbags message object of `record`.

        Raises:
            BadFrameError: The payload is corrupt, or its type or encoding is not standard.
        """
        channel = record.channel
        if channel.encoding not in serialization.ENCODINGS:
            raise BadFrameError(f"the message encoding is {channel.encoding!r}, not cdr or ros1")
        return realsense.decode_message(channel, record.payload, self._depth_units)

    def read_messages(self, topic: str) -> Iterator[Any]:
        """Yield the decoded messages of `topic`, skipping those that cannot be decoded."""
        for record in self.read_records([topic]):
            with suppress(BadFrameError):
                yield self.decode_record(record)

    def read_first_message(self, topic: str) -> Any:
        """Return the first decodable message of `topic`, or None."""
        return next(self.read_messages(topic), None)


def group_recordings(paths: list[Path]) -> list[list[Path]]:
    """Group bags that are consecutive splits of a recording, as from `rosbag record --split`.

    Args:
        paths: Bags in any order. Paths that resolve to the same bag count once.

    Returns:
        The paths of each recording, in time order. They share a ROS version and image topics.
    """
    entries = []
    for path in {path.resolve(): path for path in paths}.values():
        with BagReader(path) as bag:
            group_key = bag.is_ros1, bag.get_topics(IMAGE, COMPRESSED_IMAGE)
            entries.append((group_key, bag.start_ns, bag.end_ns, path))
    groups: list[list[Path]] = []
    previous_key = None
    previous_end_ns = 0
    for group_key, start_ns, end_ns, path in sorted(entries):
        is_contiguous = _MIN_SPLIT_GAP_NS <= start_ns - previous_end_ns < _MAX_SPLIT_GAP_NS
        if group_key != previous_key or not is_contiguous:
            groups.append([])
        groups[-1].append(path)
        previous_key = group_key
        previous_end_ns = end_ns
    return groups
