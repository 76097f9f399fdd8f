"""Recovery of bags that a crash has truncated."""

import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import NonSeekingReader, SeekingReader
from mcap.writer import Writer
from support.bags import make_numbered_record, read_bag, write_bag
from support.commands import run_dehaze, run_dehaze_expecting_error

from dehaze.errors import DehazeError
from dehaze.io.bags.live_writer import BagLimits, LiveBagWriter
from dehaze.io.bags.recovery import recover_bag


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def simulate_crash(bag, name, length):
    (bag / "metadata.yaml").unlink()
    truncated = (bag / name).read_bytes()[:length]
    (bag / name).write_bytes(truncated)
    return truncated


@pytest.fixture(scope="module")
def intact_bag(tmp_path_factory):
    """The payloads of three seconds of messages, and the bytes of their MCAP file."""
    bag = tmp_path_factory.mktemp("intact") / "bag"
    return write_bag(bag, 90), (bag / "bag_0.mcap").read_bytes()


def check_truncation(directory, intact_bag, length, tail=b""):
    payloads, file = intact_bag
    directory.mkdir(exist_ok=True)
    (directory / "bag_0.mcap").write_bytes(file[:length] + tail)
    recover_bag(directory)
    saved = read_bag(directory)["/numbers"]
    assert saved == payloads[: len(saved)]
    # Of the complete messages before the truncation, at most 0.25 s may be lost.
    assert len(saved) >= sum(payload in file[:length] for payload in payloads) - 7
    assert file[:length] + tail in read_files(directory).values()


def test_truncation_at_any_offset_loses_only_the_last_chunk(tmp_path, intact_bag):
    size = len(intact_bag[1])
    for length in {*range(50), *range(50, size, 131), *range(size - 40, size + 1)}:
        check_truncation(tmp_path / str(length), intact_bag, length)


@given(fraction=st.floats(0, 1), tail=st.binary(max_size=64) | st.just(bytes(20_000_000)))
def test_garbage_after_truncation_creates_no_message(tmp_path_factory, intact_bag, fraction, tail):
    directory = tmp_path_factory.mktemp("garbage")
    check_truncation(directory, intact_bag, int(fraction * len(intact_bag[1])), tail)
    shutil.rmtree(directory)


def test_corrupt_chunk_loses_only_its_own_messages(tmp_path, intact_bag):
    payloads, file = intact_bag
    (tmp_path / "bag_0.mcap").write_bytes(file.replace(payloads[45], bytes(len(payloads[45])))[:-1])
    recover_bag(tmp_path)
    saved = read_bag(tmp_path)["/numbers"]
    assert payloads[45] not in saved and set(saved) < set(payloads) and len(saved) >= 90 - 7


def test_split_order_and_intact_splits_are_preserved(tmp_path):
    bag = tmp_path / "bag"
    payloads = write_bag(bag, 180, split_s=0.5)
    before = read_files(bag)
    assert "already whole, 180 messages" in run_dehaze("recover", bag).stdout
    assert read_files(bag) == before

    simulate_crash(bag, "bag_11.mcap", 0)
    assert "recovered, 165 messages, 5.5 s" in run_dehaze("recover", bag).stdout
    assert read_bag(bag)["/numbers"] == payloads[:165]
    assert read_files(bag)["bag_10.mcap"] == before["bag_10.mcap"]


def test_truncated_or_stale_metadata_is_replaced_and_backed_up(tmp_path):
    bag = tmp_path / "bag"
    payloads = write_bag(bag, 60, split_s=1)
    text = (bag / "metadata.yaml").read_bytes()
    for length in (*range(0, len(text), 37), *range(len(text) - 30, len(text) - 1)):
        (bag / "metadata.yaml").write_bytes(text[:length])
        recover_bag(bag)
        assert (bag / "metadata.yaml").read_bytes() == text
        assert text[:length] in read_files(bag).values()
    (bag / "bag_0.mcap").unlink()
    recover_bag(bag)
    assert read_bag(bag)["/numbers"] == payloads[30:]


@pytest.mark.parametrize("options", [{"chunk_size": 500}, {"use_chunking": False}])
def test_compressed_or_unchunked_third_party_file_is_recovered(tmp_path, options):
    payloads = [make_numbered_record(number) for number in range(60)]
    with (tmp_path / "third_party.mcap").open("wb") as file:
        writer = Writer(file, **options)
        writer.start("ros2")
        schema = writer.register_schema("std_msgs/msg/String", "ros2msg", b"string data")
        channel = writer.register_channel("/numbers", "cdr", schema)
        writer.add_metadata("robot", {"name": "crawler"})
        writer.add_attachment(0, 0, "calibration", "text/plain", b"k")
        for message in payloads:
            writer.add_message(channel, message.log_ns, message.payload, message.log_ns)
        file.truncate(file.tell() - 50)
    recover_bag(tmp_path)
    saved = read_bag(tmp_path)["/numbers"]
    assert 50 <= len(saved) < 60 and saved == [
        message.payload for message in payloads[: len(saved)]
    ]
    with (tmp_path / "third_party.mcap").open("rb") as file:
        reader = SeekingReader(file, validate_crcs=True)
        assert [record.name for record in reader.iter_metadata()] == ["robot"]
        assert [record.data for record in reader.iter_attachments()] == [b"k"]


# Sends itself SIGKILL just before its Nth open, rename or remove call.
KILLED_RECOVERY_SCRIPT = """
import os, signal, sys
from pathlib import Path
from dehaze.io.bags.recovery import recover_bag

remaining = int(sys.argv[2])
def count_event(event, arguments):
    global remaining
    if event in ("os.rename", "os.remove") or event == "open" and sys.argv[1] in str(arguments[0]):
        remaining -= 1
        if remaining < 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count_event)
recover_bag(Path(sys.argv[1]))
"""


def test_recovery_resumes_after_sigkill_at_any_step(tmp_path):
    payloads = write_bag(tmp_path / "bag", 60, split_s=1)
    original = simulate_crash(tmp_path / "bag", "bag_1.mcap", -1)
    (tmp_path / "bag" / "metadata.yaml").write_text("truncated")
    for steps in range(100):
        bag = shutil.copytree(tmp_path / "bag", tmp_path / f"killed{steps}")
        status = subprocess.call([sys.executable, "-c", KILLED_RECOVERY_SCRIPT, bag, str(steps)])
        assert status in (0, -9) and original in read_files(bag).values()
        recover_bag(bag)
        assert read_bag(bag)["/numbers"] == payloads
        assert read_files(bag)["bag_1.mcap.damaged"] == original and len(read_files(bag)) == 5
        if status == 0:
            break
    assert 10 < steps < 99


def test_full_disk_leaves_bag_unmodified_and_output_on_another_disk_succeeds(small_disk, tmp_path):
    bag = small_disk / "bag"
    payloads = write_bag(bag, 50, size=100_000, split_mb=0.6)
    simulate_crash(bag, "bag_9.mcap", -1)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(8_000_000))
    before = read_files(bag)
    assert "another disk" in run_dehaze_expecting_error("recover", bag)
    assert "needs" in run_dehaze_expecting_error("recover", bag, "-o", small_disk / "copy")
    run_dehaze("recover", bag, "-o", tmp_path / "copy")
    assert read_bag(tmp_path / "copy")["/numbers"] == payloads
    assert read_files(bag) == before and not (small_disk / "copy").exists()

    (small_disk / "filler").unlink()
    recover_bag(bag)
    with (bag / "bag_9.mcap").open("rb") as file:
        assert len(list(NonSeekingReader(file, validate_crcs=True).iter_messages())) == 5


def test_invalid_source_or_output_is_rejected(tmp_path):
    write_bag(tmp_path / "bag", 1)
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "old_0.db3").touch()
    writer = LiveBagWriter(tmp_path / "live", BagLimits())
    for arguments, pattern in (
        ([tmp_path / "absent"], "does not exist"),
        ([tmp_path / "bag" / "bag_0.mcap"], "give the directory"),
        ([tmp_path], "has no .mcap"),
        ([tmp_path / "old"], "sqlite3"),
        ([tmp_path / "live"], "being recorded"),
        ([tmp_path / "bag", tmp_path / "old"], "never overwritten"),
    ):
        with pytest.raises(DehazeError, match=pattern):
            recover_bag(*arguments)
    writer.close()
    assert (tmp_path / "old" / "old_0.db3").exists()


def test_recover_command_runs_without_ros(tmp_path):
    write_bag(tmp_path / "bag", 30)
    simulate_crash(tmp_path / "bag", "bag_0.mcap", -1)
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['rclpy', 'sensor_msgs', 'rosidl_parser']));"
        "from dehaze.cli import main; main()"
    )
    output = subprocess.check_output([sys.executable, "-c", script, "recover", tmp_path / "bag"])
    assert b"recovered, 30 messages" in output
