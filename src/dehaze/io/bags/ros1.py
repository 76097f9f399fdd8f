"""Reading and writing ROS 1 .bag files with rosbags."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rosbags import rosbag1

from dehaze.io.bags.records import ALL_TIMES_NS, ROS1, Channel, MessageStatistics, Record


def _convert_connection(connection: Any) -> Channel:
    header = {"md5sum": connection.digest, **connection.ext._asdict()}
    properties = tuple((name, str(value)) for name, value in header.items() if value is not None)
    definition = connection.msgdef.data.encode()
    return Channel(connection.topic, connection.msgtype, definition, properties, ROS1, "ros1msg")


class Ros1File:
    """One .bag file, open until `stack` is closed."""

    profile = ROS1

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._reader: Any = stack.enter_context(rosbag1.Reader(path))
        self._channels = {
            connection.id: _convert_connection(connection)
            for connection in self._reader.connections
        }
        # A publisher that reconnected is listed twice.
        counts: Counter[Channel] = Counter()
        for connection in self._reader.connections:
            counts[self._channels[connection.id]] += connection.msgcount
        time_range = (self._reader.start_time, self._reader.end_time - 1) if counts.total() else ()
        self.statistics = MessageStatistics(counts, *time_range)

    def read_records(
        self, channels: Collection[Channel], times_ns: range = ALL_TIMES_NS
    ) -> Iterator[Record]:
        connections = [
            connection
            for connection in self._reader.connections
            if self._channels[connection.id] in channels
        ]
        if connections:  # rosbags reads every connection if the list is empty.
            messages = self._reader.messages(connections, times_ns.start, times_ns.stop)
            for connection, log_ns, payload in messages:
                yield Record(self._channels[connection.id], log_ns, payload)

    def has_checksums(self) -> bool:
        return False

    def read_auxiliary_records(self) -> Iterator[Any]:
        return iter(())


class Ros1Writer:
    """Write a new .bag file at `path`. `close` writes its index."""

    def __init__(self, path: Path) -> None:
        self._stack = ExitStack()
        self._writer = self._stack.enter_context(rosbag1.Writer(path))
        self._connections: dict[Channel, Any] = {}

    def register_channel(self, channel: Channel) -> Any:
        if channel not in self._connections:
            properties = dict(channel.properties)
            self._connections[channel] = self._writer.add_connection(
                channel.topic,
                channel.ros2_type,
                msgdef=channel.definition.decode(),
                md5sum=properties["md5sum"],
                callerid=properties.get("callerid"),
                latching=int(properties["latching"]) if "latching" in properties else None,
            )
        return self._connections[channel]

    def write(self, record: Record) -> None:
        self._writer.write(self.register_channel(record.channel), record.log_ns, record.payload)

    def close(self) -> None:
        self._stack.close()
