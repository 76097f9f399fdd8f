"""ROS 2's sqlite3 storage files, read without writing to the bag's directory."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dehaze.io.bags import serialization
from dehaze.io.bags.qos import normalize_qos
from dehaze.io.bags.records import (
    ALL_TIMES_NS,
    CDR,
    QOS_KEY,
    TYPE_HASH_KEY,
    Channel,
    MessageStatistics,
    Record,
)

_JOURNAL_SUFFIXES = "-wal", "-journal"
_DEFINITION_ENCODINGS = "ros2msg", "ros2idl"


def _open_database(path: Path, stack: ExitStack) -> sqlite3.Connection:
    """Open the database at its last committed transaction.

    SQLite applies a write-ahead log or a hot rollback journal by writing to the database, so one
    that has either is copied first. Others are opened as immutable, which creates no lock files.
    """
    path = path.resolve()
    journals = [Path(f"{path}{suffix}") for suffix in _JOURNAL_SUFFIXES]
    journals = [journal for journal in journals if journal.is_file() and journal.stat().st_size]
    if journals:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        for source in (*journals, path):
            shutil.copyfile(source, directory / source.name)
        uri = (directory / path.name).as_uri()
    else:
        path.open("rb").close()  # SQLite's own error does not state the errno.
        uri = f"{path.as_uri()}?mode=ro&immutable=1"
    return stack.enter_context(closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))


def _read_definitions(database: sqlite3.Connection) -> dict[str, tuple[bytes, str]]:
    """Map each type to its definition and that definition's encoding.

    The table exists since Iron. For a type whose definition rosbag2 did not find, it has a row
    with the encoding "" or "unknown", which is skipped.
    """
    if not database.execute("PRAGMA table_info(message_definitions)").fetchall():
        return {}
    rows = database.execute(
        "SELECT topic_type, CAST(encoded_message_definition AS BLOB), encoding "
        "FROM message_definitions"
    )
    return {
        type_name: (definition, encoding)
        for type_name, definition, encoding in rows
        if definition and encoding in _DEFINITION_ENCODINGS
    }


def _read_channels(database: sqlite3.Connection) -> dict[int, Channel]:
    """Map topic ids to channels. Older schemas lack the QoS and type hash columns."""
    definitions = _read_definitions(database)
    channels = {}
    cursor = database.execute("SELECT * FROM topics ORDER BY id")
    columns = [column[0] for column in cursor.description]
    for row in (dict(zip(columns, values, strict=True)) for values in cursor):
        topic, type_name = row["name"], row["type"]
        definition, encoding = definitions.get(type_name, (b"", "ros2msg"))
        # A copy in MCAP should have the definitions of the standard types.
        if not definition and type_name in serialization.get_standard_typestore(CDR).types:
            definition = serialization.create_standard_channel(topic, type_name).definition
        # rosbags rejects a copy whose type hash does not match its definition.
        type_hash = row.get("type_description_hash") if type_name in definitions else ""
        properties = (
            (QOS_KEY, normalize_qos(row.get(QOS_KEY) or "")),
            (TYPE_HASH_KEY, type_hash or ""),
        )
        channels[row["id"]] = Channel(
            topic, type_name, definition, properties, row["serialization_format"], encoding
        )
    return channels


class SqliteFile:
    """One .db3 file, open until `stack` is closed."""

    profile = "ros2"

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._database = _open_database(path, stack)
        self._channels = _read_channels(self._database)
        self.statistics = MessageStatistics(Counter(dict.fromkeys(self._channels.values(), 0)))
        for topic_id, message_count, start_ns, end_ns in self._database.execute(
            "SELECT topic_id, count(*), min(timestamp), max(timestamp) FROM messages "
            "GROUP BY topic_id"
        ):
            if topic_id not in self._channels:
                raise ValueError(f"{message_count} messages have the undeclared topic {topic_id}")
            self.statistics.extend_time_range(start_ns)
            self.statistics.message_counts[self._channels[topic_id]] += message_count
            self.statistics.extend_time_range(end_ns)

    def read_records(
        self, channels: Collection[Channel], times_ns: range = ALL_TIMES_NS
    ) -> Iterator[Record]:
        topic_ids = [str(key) for key, channel in self._channels.items() if channel in channels]
        time_filter = f"AND timestamp >= {times_ns.start} AND timestamp < {times_ns.stop}"
        time_filter = "" if times_ns == ALL_TIMES_NS else time_filter
        for topic_id, log_ns, payload in self._database.execute(
            "SELECT topic_id, timestamp, data FROM messages "
            f"WHERE topic_id IN ({','.join(topic_ids)}) {time_filter} ORDER BY timestamp, id"
        ):
            yield Record(self._channels[topic_id], log_ns, payload)

    def has_checksums(self) -> bool:
        return False

    def read_auxiliary_records(self) -> Iterator[Any]:
        return iter(())
