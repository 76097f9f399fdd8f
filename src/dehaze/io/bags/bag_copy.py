"""Writing a copy of a bag with additional topics."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mcap.records import Metadata

from dehaze.errors import DehazeError
from dehaze.io.bags import serialization
from dehaze.io.bags.detection import ROS1_SUFFIX
from dehaze.io.bags.mcap.writer import McapWriter
from dehaze.io.bags.metadata import (
    METADATA_FILE_NAME,
    METADATA_ROOT_KEY,
    build_metadata,
    is_embedded_bag_metadata,
)
from dehaze.io.bags.reader import BagReader, get_recovery_hint
from dehaze.io.bags.records import ROS1, STRING, Record
from dehaze.storage import create_staging_directory, write_document


class BagCopyWriter:
    """The writer that `open_bag_copy` yields. `writer` is an `McapWriter` or a `Ros1Writer`."""

    def __init__(self, source: BagReader, writer: Any) -> None:
        self._source = source
        self._writer = writer
        self.copied_count = 0
        self.custom_data: dict[str, str] = {}
        for channel in source.message_counts:
            writer.register_channel(channel)

    def copy_record(self, record: Record) -> None:
        """Write a record of the source bag."""
        self._writer.write(record)
        self.copied_count += 1

    def add_record(self, record: Record) -> None:
        """Write a record that is not in the source bag."""
        self._writer.write(record)

    def add_metadata(self, name: str, values: dict[str, str], log_ns: int = 0) -> None:
        """Store `values` as metadata or, since ROS 1 has none, as JSON on the topic `/name`.

        That message is logged at `log_ns`, or at the start of the source if that is later.
        """
        self.custom_data[name] = json.dumps(values)
        if not self._source.is_ros1:
            self._writer.add_auxiliary_record(Metadata(name, values))
            return
        channel = serialization.create_standard_channel(f"/{name}", STRING, ROS1)
        channel = channel.replace_properties(latching="1")
        message = serialization.get_standard_typestore(ROS1).types[STRING](self.custom_data[name])
        payload = serialization.serialize_message(message, ROS1)
        self.add_record(Record(channel, max(log_ns, self._source.start_ns), payload))


def _validate_output(source: BagReader, output: Path) -> None:
    if output.exists() or output.is_symlink():
        raise DehazeError(
            f"{output} exists already, and a bag is never overwritten: choose a new name"
        )
    suffix = output.suffix.lower()
    if source.is_ros1 and suffix != ROS1_SUFFIX:
        raise DehazeError(f"{source.path} is a ROS 1 bag: end the output's name in {ROS1_SUFFIX}")
    if not source.is_ros1 and suffix in (ROS1_SUFFIX, ".db3"):
        raise DehazeError(
            f"a ROS 2 bag is written as MCAP, not {output.suffix}: "
            "name a directory or an .mcap file"
        )


@contextmanager
def _open_ros1_copy(source: BagReader, path: Path) -> Iterator[BagCopyWriter]:
    from dehaze.io.bags.ros1 import Ros1Writer

    with closing(Ros1Writer(path)) as writer:
        yield BagCopyWriter(source, writer)


@contextmanager
def _open_mcap_copy(source: BagReader, path: Path) -> Iterator[BagCopyWriter]:
    name = path.name.encode(errors="replace").decode()
    is_bare_file = path.suffix.lower() == ".mcap"
    mcap_path = path if is_bare_file else path / f"{name}_0.mcap"
    mcap_path.parent.mkdir(exist_ok=True)
    # Checksums take a third of the write time, so a copy has them only if its source does.
    with closing(McapWriter(mcap_path, source.profile, source.has_checksums())) as writer:
        for record in source.read_auxiliary_records():
            if not is_embedded_bag_metadata(record):
                writer.add_auxiliary_record(record)
        copy_writer = BagCopyWriter(source, writer)
        yield copy_writer
        custom_data = (source.metadata.get("custom_data") or {}) | copy_writer.custom_data
        metadata = build_metadata(
            {name if is_bare_file else mcap_path.name: writer.statistics},
            source.metadata | {"custom_data": custom_data},
        )
        # A bare file can store the bag's custom data only in this record. JSON is valid YAML.
        serialized = json.dumps(metadata, default=str, ensure_ascii=False)
        writer.add_auxiliary_record(Metadata("rosbag2", {"serialized_metadata": serialized}))
        writer.finish()
    if not is_bare_file:
        write_document(path / METADATA_FILE_NAME, {METADATA_ROOT_KEY: metadata})


@contextmanager
def open_bag_copy(
    source: BagReader, output: Path, is_partial: bool = False
) -> Iterator[BagCopyWriter]:
    """Write a copy of `source`, which is renamed to `output` once it is complete.

    Args:
        source: The bag to copy.
        output: A new .bag file if `source` is ROS 1, else a new .mcap file or directory.
        is_partial: Whether the caller copies only some of the records.

    Yields:
        The writer. The caller must pass the records of `source` to its `copy_record`.

    Raises:
        DehazeError: `output` exists or has the wrong suffix, or fewer records were copied than
            `source` lists.
    """
    _validate_output(source, output)
    open_copy = _open_ros1_copy if source.is_ros1 else _open_mcap_copy
    with create_staging_directory(output.parent) as directory:
        staged_path = directory / output.name
        with open_copy(source, staged_path) as writer:
            yield writer
        if writer.copied_count < source.count_messages() and not is_partial:
            raise DehazeError(
                f"{source.path} lists {source.count_messages()} messages, and only "
                f"{writer.copied_count} can be read: {get_recovery_hint(source.path)}"
            )
        _validate_output(source, output)
        staged_path.rename(output)
