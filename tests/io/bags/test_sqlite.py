"""sqlite3 bags after a crash, and in each schema that rosbag2 has written."""

import errno
import shutil
import sqlite3
from contextlib import closing

import pytest
from rosbags import rosbag2
from support.bag_recordings import CameraBagWriter
from support.bags import NUMBERS_CHANNEL, make_numbered_record, read_bag

from dehaze.errors import DehazeError
from dehaze.io.bags import serialization
from dehaze.io.bags.bag_copy import open_bag_copy
from dehaze.io.bags.reader import BagReader

INSERT = "INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)"
RECORDS = [make_numbered_record(index, 3000) for index in range(40)]


def create_database(directory, records=RECORDS[:4]):
    with rosbag2.Writer(directory, version=9) as writer:
        topic = writer.add_connection(
            *NUMBERS_CHANNEL[:2], typestore=serialization.get_standard_typestore("cdr")
        )
        for record in records:
            writer.write(topic, record.log_ns, record.payload)
    return directory / f"{directory.name}.db3"


def create_crashed_bag(tmp_path, journal_mode):
    """Copy the files during a transaction: 12 records are committed, and the others are not."""
    path = create_database(tmp_path / "live")
    rows = [(record.log_ns, record.payload) for record in RECORDS]
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(f"PRAGMA journal_mode = {journal_mode}; PRAGMA cache_size = 1")
        database.executemany(INSERT, rows[4:12])
        database.execute("BEGIN")
        database.execute("UPDATE messages SET data = zeroblob(3000)")
        database.executemany(INSERT, rows[12:])
        (crashed := tmp_path / "drive").mkdir()
        for source in path.parent.glob("*.db3*"):
            shutil.copyfile(source, crashed / source.name.replace("live", "drive_0"))
    return crashed


def read_payloads(path):
    with BagReader(path) as bag:
        payloads = [record.payload for record in bag.read_records([NUMBERS_CHANNEL.topic])]
        assert bag.count_messages(NUMBERS_CHANNEL.topic) == len(payloads)
    return payloads


def snapshot_directory(directory):
    files = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}
    return files, directory.stat().st_mtime_ns


@pytest.mark.parametrize("journal_mode", ["WAL", "DELETE", "PERSIST"])
@pytest.mark.parametrize("name", ["drive", "drive/drive_0.db3", "link.db3"])
def test_crashed_bag_yields_its_committed_messages_and_is_unmodified(tmp_path, journal_mode, name):
    directory = create_crashed_bag(tmp_path, journal_mode)
    (tmp_path / "link.db3").symlink_to(directory / "drive_0.db3")
    before = snapshot_directory(directory)
    assert read_payloads(tmp_path / name) == [record.payload for record in RECORDS[:12]]
    assert snapshot_directory(directory) == before


def test_closed_wal_database_gets_no_sidecar_files(tmp_path):
    path = create_database(tmp_path / "drive")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    before = snapshot_directory(path.parent)
    assert len(read_payloads(path.parent)) == 4
    assert snapshot_directory(path.parent) == before


def test_full_temporary_directory_is_not_reported_as_corruption(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    directory = create_crashed_bag(tmp_path, "WAL")
    monkeypatch.setattr(shutil, "copyfile", raise_disk_full)
    with pytest.raises(DehazeError, match="is full: set TMPDIR"):
        BagReader(directory)


@pytest.mark.parametrize("name", ["run #3.db3", "why?.db3", "50%25.db3", "A.DB3", "\udcff霧.db3"])
def test_file_name_is_not_parsed_as_a_uri(tmp_path, name):
    assert len(read_payloads(create_database(tmp_path / "drive").rename(tmp_path / name))) == 4


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE message_definitions SET encoding = '', encoded_message_definition = ''",
        "UPDATE message_definitions SET encoding = 'unknown', encoded_message_definition = ''",
        "DELETE FROM message_definitions",
        "DROP TABLE message_definitions; DROP TABLE schema; DROP TABLE metadata;"
        "CREATE TABLE old AS SELECT id, name, type, serialization_format FROM topics;"
        "DROP TABLE topics; ALTER TABLE old RENAME TO topics",
    ],
)
def test_missing_definition_is_replaced_by_the_standard_one(tmp_path, script):
    path = create_database(tmp_path / "drive")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    with BagReader(path) as bag:
        [channel] = bag.message_counts
        assert (channel.definition, channel.definition_encoding) == (b"string data\n", "ros2msg")
        assert bag.count_messages() == 4
        assert (bag.start_ns, bag.end_ns) == (RECORDS[0].log_ns, RECORDS[3].log_ns + 1)


@pytest.mark.parametrize("name", ["drive", "drive/drive.db3"])
def test_copy_of_a_custom_type_without_definition_is_readable(tmp_path, name):
    with CameraBagWriter(tmp_path / "drive", "SQLITE3") as recording:
        recording.write_message("/text", 0, recording.make_message("std_msgs/String", "a"))
        recording.write_message("/tether", 0, recording.make_message("crawler_msgs/Tether", 12.5))
    with closing(sqlite3.connect(tmp_path / "drive/drive.db3")) as database:
        database.executescript(
            "UPDATE message_definitions SET encoding = '', encoded_message_definition = '' "
            "WHERE topic_type LIKE 'crawler%'"
        )
    with BagReader(tmp_path / name) as bag, open_bag_copy(bag, tmp_path / "copy") as writer:
        for record in bag.read_records():
            writer.copy_record(record)
    assert read_bag(tmp_path / "copy").keys() == {"/text", "/tether"}


def test_definition_that_is_not_utf8_is_preserved(tmp_path):
    path, definition = create_database(tmp_path / "drive"), b"string data  # \xb0C\n"
    with closing(sqlite3.connect(path)) as database, database:
        query = "UPDATE message_definitions SET encoded_message_definition = CAST(? AS TEXT)"
        database.execute(query, [definition])
    with BagReader(path) as bag:
        assert [channel.definition for channel in bag.message_counts] == [definition]


def test_crashed_bag_with_a_missing_split_is_rejected(tmp_path):
    directory = create_crashed_bag(tmp_path, "WAL")
    create_database(tmp_path / "later").rename(directory / "drive_2.db3")
    with pytest.raises(DehazeError, match="ros2 bag reindex"):
        BagReader(directory)
