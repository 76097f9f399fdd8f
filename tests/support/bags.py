"""Writing test bags, and reading them back with an independent library (rosbags)."""

import os
import subprocess
from collections import defaultdict
from contextlib import closing

import pytest
from rosbags.highlevel import AnyReader

from dehaze.io.bags.live_writer import BagLimits, LiveBagWriter
from dehaze.io.bags.records import Channel, Record

NUMBERS_CHANNEL = Channel("/numbers", "std_msgs/msg/String", b"string data\n")


def read_bag(path):
    """Map each topic to its payloads, and check the message counts that the bag lists."""
    payloads = defaultdict(list)
    with AnyReader([path]) as reader:
        for connection, _, payload in reader.messages():
            payloads[connection.topic].append(bytes(payload))
        listed_counts = {
            connection.topic: connection.msgcount
            for connection in reader.connections
            if connection.msgcount
        }
        assert listed_counts == {topic: len(messages) for topic, messages in payloads.items()}
    return payloads


def make_numbered_record(index, size=100):
    """Return record `index` of a 30 Hz stream: `index` as a String of `size` bytes."""
    text = f"{index:0{size - 1}}\0".encode()
    payload = b"\0\1\0\0" + size.to_bytes(4, "little") + text
    return Record(NUMBERS_CHANNEL, 10**18 + index * 10**9 // 30, payload)


def write_bag(path, count, size=100, **limits):
    """Write `count` numbered records with `BagLimits(**limits)`, and return their payloads."""
    records = [make_numbered_record(index, size) for index in range(count)]
    with closing(LiveBagWriter(path, BagLimits(**limits))) as writer:
        for record in records:
            writer.write(record)
        writer.finish()
    return [record.payload for record in records]


@pytest.fixture
def small_disk(tmp_path):
    """An 8 MB tmpfs, mounted in the private mount namespace of a child process."""
    mount = tmp_path / "disk"
    mount.mkdir()
    script = 'mount -t tmpfs -o size=8000000 tmpfs "$0" && echo mounted && cat'
    unshare = ["unshare", "-m" if os.geteuid() == 0 else "-rm"]
    with subprocess.Popen(
        [*unshare, "sh", "-c", script, mount], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        if not process.stdout.readline():
            pytest.skip("mounting a small disk needs root or user namespaces")
        yield type(mount)(f"/proc/{process.pid}/root{mount}")
