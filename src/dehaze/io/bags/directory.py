"""A ROS 2 bag directory: the storage files that its metadata.yaml lists, read in order."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import zstandard

from dehaze.io.bags import serialization
from dehaze.io.bags.detection import ROS1_SUFFIX
from dehaze.io.bags.mcap.reader import McapFile
from dehaze.io.bags.metadata import METADATA_FILE_NAME, parse_listed_channels, read_metadata
from dehaze.io.bags.records import (
    ALL_TIMES_NS,
    TYPE_HASH_KEY,
    Channel,
    MessageStatistics,
    Record,
    merge_time_ranges,
)
from dehaze.io.bags.splits import is_one_recording, sort_splits
from dehaze.io.bags.sqlite import SqliteFile


def open_storage_file(path: Path, stack: ExitStack) -> Any:
    """Open an `McapFile`, `SqliteFile` or `Ros1File`, by suffix, until `stack` is closed."""
    if path.suffix.lower() == ".mcap":
        return McapFile.open(path)
    if path.suffix.lower() != ROS1_SUFFIX:
        return SqliteFile(path, stack)
    from dehaze.io.bags.ros1 import Ros1File

    return Ros1File(path, stack)


def _load_metadata(directory: Path) -> dict[str, Any]:
    """Read metadata.yaml, or list the splits of a crashed sqlite3 bag, which need no repair."""
    if not (directory / METADATA_FILE_NAME).exists() and not any(directory.glob("*.zstd")):
        splits = sort_splits(directory.glob("*.db3"))
        if is_one_recording(splits):
            names = [split.name for split in splits]
            return {"relative_file_paths": names, "topics_with_message_count": []}
    return read_metadata(directory)


def _decompress_file(path: Path, stack: ExitStack) -> Path:
    """Decompress a .zstd file into a temporary directory that `stack` removes."""
    target = Path(stack.enter_context(TemporaryDirectory()), path.stem)
    with path.open("rb") as compressed, target.open("wb") as decompressed:
        zstandard.ZstdDecompressor().copy_stream(compressed, decompressed)
    return target


def _apply_listed_properties(channel: Channel, listed_channels: Collection[Channel]) -> Channel:
    """Apply the properties in metadata.yaml, which the player uses and where users edit QoS."""
    matches = [
        listed
        for listed in listed_channels
        if (listed.topic, listed.type) == (channel.topic, channel.type)
    ]
    if len(matches) != 1:
        return channel
    properties = {name: value for name, value in matches[0].properties if value}
    if not channel.definition:  # rosbags rejects a type hash without its definition.
        properties.pop(TYPE_HASH_KEY, None)
    return channel.replace_properties(**properties)


class BagDirectory:
    """The storage files of one bag directory, open until `stack` is closed.

    Raises:
        ValueError: The files contain fewer messages than metadata.yaml lists.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.metadata = _load_metadata(path)
        self._compression_mode = str(self.metadata.get("compression_mode") or "").lower()
        file_paths = [path / Path(name).name for name in self.metadata["relative_file_paths"]]
        if self._compression_mode == "file":
            file_paths = [_decompress_file(file_path, stack) for file_path in file_paths]
        self._files = [open_storage_file(file_path, stack) for file_path in file_paths]
        self.profile: str = self._files[0].profile
        listed_counts = parse_listed_channels(self.metadata)
        file_statistics: list[MessageStatistics] = [file.statistics for file in self._files]
        self._effective_channels = {
            channel: _apply_listed_properties(channel, listed_counts)
            for statistics in file_statistics
            for channel in statistics.message_counts
        }
        counts: Counter[Channel] = Counter()
        for statistics in file_statistics:
            for channel, message_count in statistics.message_counts.items():
                counts[self._effective_channels[channel]] += message_count
        if counts.total() < listed_counts.total():
            raise ValueError(
                f"{METADATA_FILE_NAME} lists {listed_counts.total()} messages, and only "
                f"{counts.total()} are in the storage files"
            )
        topics = {channel.topic for channel in counts}
        counts.update({channel: 0 for channel in listed_counts if channel.topic not in topics})
        self.statistics = MessageStatistics(counts, *merge_time_ranges(file_statistics))

    def read_records(
        self, channels: Collection[Channel], times_ns: range = ALL_TIMES_NS
    ) -> Iterator[Record]:
        stored_channels = {
            stored
            for stored, effective in self._effective_channels.items()
            if effective in channels
        }
        for file in self._files:
            records = file.read_records(stored_channels, times_ns)
            for channel, log_ns, payload, *other_fields in records:
                if self._compression_mode == "message":
                    payload = serialization.decompress_zstd(payload)
                yield Record(self._effective_channels[channel], log_ns, payload, *other_fields)

    def has_checksums(self) -> bool:
        return any(file.has_checksums() for file in self._files)

    def read_auxiliary_records(self) -> Iterator[Any]:
        for file in self._files:
            yield from file.read_auxiliary_records()
