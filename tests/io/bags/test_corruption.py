"""Corruption loses only the affected chunks, and the loss is reported."""

import io
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import SeekingReader
from mcap.writer import CompressionType, IndexType, Writer
from support.bags import NUMBERS_CHANNEL, make_numbered_record, read_bag, write_bag
from support.commands import run_dehaze

from dehaze.errors import DehazeError
from dehaze.io.bags.mcap.file_recovery import McapRecovery
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.recovery import recover_bag
from dehaze.io.ros_messages import cdr

PAYLOADS = [make_numbered_record(index, 40).payload for index in range(24)]
MESSAGES_PER_CHUNK = 4


def make_mcap_data(
    payloads=PAYLOADS, message_type=NUMBERS_CHANNEL.type, is_finished=False, **options
):
    """Return a file that declares its topic only in the first chunk, as release 0.1.0 does."""
    stream = io.BytesIO()
    writer = Writer(stream, **{"compression": CompressionType.NONE} | options)
    writer.start("ros2")
    schema = writer.register_schema(message_type, "ros2msg", NUMBERS_CHANNEL.definition)
    channel = writer.register_channel("/numbers", "cdr", schema)
    for index, payload in enumerate(payloads):
        writer.add_message(channel, make_numbered_record(index).log_ns, payload, 0)
        if index % MESSAGES_PER_CHUNK == MESSAGES_PER_CHUNK - 1:
            writer.flush()
    if is_finished:
        writer.finish()
    return stream.getvalue()


def flip_bit(file, bit):
    return file[: bit // 8] + bytes([file[bit // 8] ^ 1 << bit % 8]) + file[bit // 8 + 1 :]


def recover_data(tmp_path_factory, file):
    bag = tmp_path_factory.mktemp("bag")
    (bag / "bag_0.mcap").write_bytes(file)
    return bag, recover_bag(bag)


def check_bit_flip(tmp_path_factory, file, bit):
    path = tmp_path_factory.getbasetemp() / "flipped.mcap"
    path.write_bytes(flip_bit(file, bit))
    recovery = McapRecovery(path)
    output = path.with_name("recovered.mcap")
    output.unlink(missing_ok=True)
    recovery.write(output)
    with output.open("rb") as stream:
        entries = list(SeekingReader(stream, validate_crcs=True).iter_messages())
    payloads = [message.data for *_, message in entries]
    assert payloads == [payload for payload in PAYLOADS if payload in payloads]
    assert len(payloads) >= len(PAYLOADS) - MESSAGES_PER_CHUNK
    declarations = {
        (schema and schema.name, schema and schema.data, channel.topic)
        for schema, channel, _ in entries
    }
    if declarations != {(NUMBERS_CHANNEL.type, NUMBERS_CHANNEL.definition, "/numbers")}:
        assert re.search("may be wrong|description was lost", "".join(recovery.format_report()))
    if len(payloads) < len(PAYLOADS):
        assert not recovery.is_intact and "lost" in "".join(recovery.format_report())


@pytest.mark.parametrize("options", [{}, {"is_finished": True}, {"index_types": IndexType.NONE}])
@settings(max_examples=100)
@given(data=st.data())
def test_single_bit_flip_loses_at_most_one_chunk(tmp_path_factory, options, data):
    file = make_mcap_data(**options)
    # Draw from the first chunk's header and declarations, or from the entire file.
    bit = data.draw(st.integers(0, 200 * 8) | st.integers(0, len(file) * 8 - 1))
    check_bit_flip(tmp_path_factory, file, bit)


def test_bit_flip_in_file_header_creates_no_message(tmp_path_factory):
    for bit in range(8 * 17):
        check_bit_flip(tmp_path_factory, make_mcap_data(), bit)


def test_recover_command_reports_lost_messages_and_exits_with_1(tmp_path):
    file = make_mcap_data()
    (tmp_path / "bag_0.mcap").write_bytes(flip_bit(file, file.index(b"/numbers") * 8 + 9)[:-100])
    result = run_dehaze("recover", tmp_path, check=False)
    assert result.returncode == 1 and read_bag(tmp_path) == {"/lumbers": PAYLOADS[4:20]}
    assert re.search("/lumbers .* corrupt chunk, and may be wrong", result.stdout)
    assert "corrupt bytes at the start: lost 4 messages" in result.stdout
    assert re.search(r"last \d+ bytes were unfinished: lost at least 3 messages", result.stdout)
    assert "partly recovered, 16 messages" in result.stdout


@given(start=st.floats(0, 1), length=st.integers(1, 600), fill=st.sampled_from([0, 255, None]))
def test_corrupt_sector_loses_only_the_overlapping_chunks(tmp_path_factory, start, length, fill):
    bag = tmp_path_factory.mktemp("sector") / "bag"
    payloads = write_bag(bag, 60)
    path = bag / "bag_0.mcap"
    (bag / "metadata.yaml").unlink()
    file = bytearray(path.read_bytes())
    del file[file.index(payloads[-1]) + len(payloads[-1]) :]
    offset = int(start * (len(file) - length))
    noise = np.random.default_rng(offset).bytes(length)
    file[offset : offset + length] = noise if fill is None else bytes([fill]) * length
    path.write_bytes(file)
    report = recover_bag(bag)
    saved = read_bag(bag)
    assert list(saved) == ["/numbers"] and len(saved["/numbers"]) >= 60 - 2 * 7
    assert saved["/numbers"] == [payload for payload in payloads if payload in saved["/numbers"]]
    assert len(saved["/numbers"]) == 60 or "lost" in "".join(report.lines)


def test_messages_of_undeclared_channel_are_recovered_on_a_new_topic(tmp_path_factory):
    pixels = np.ones((4, 4, 3), np.uint8)
    frames = [
        cdr.write_image(cdr.Header(index, 0, "camera"), pixels * index) for index in range(12)
    ]
    file = make_mcap_data(frames, "sensor_msgs/msg/Image")
    bag, report = recover_data(tmp_path_factory, bytes(300) + file[300:])
    assert read_bag(bag) == {"/recovered/channel_1": frames[4:]} and report.is_incomplete
    assert "looks like sensor_msgs/msg/Image" in "".join(report.lines)
    with BagReader(bag) as reader:
        assert reader.read_first_message("/recovered/channel_1").header.stamp.sec == 4


def test_undeclared_channel_is_recovered_from_another_split(tmp_path):
    (tmp_path / "bag_0.mcap").write_bytes(make_mcap_data(is_finished=True))
    (tmp_path / "bag_1.mcap").write_bytes(bytes(300) + make_mcap_data()[300:])
    assert "lost at least 4 messages" in "".join(recover_bag(tmp_path).lines)
    assert read_bag(tmp_path) == {"/numbers": PAYLOADS + PAYLOADS[4:]}


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_channel_is_recovered_from_compressed_chunk_with_corrupt_header(
    tmp_path_factory, compression
):
    file = make_mcap_data(compression=compression)
    size_offset = file.index(compression.name.lower().encode()) - 16
    bag, report = recover_data(tmp_path_factory, flip_bit(file, size_offset * 8))
    assert read_bag(bag) == {"/numbers": PAYLOADS[4:]} and report.is_incomplete


def test_corruption_in_unchunked_file_loses_only_adjacent_messages(tmp_path_factory):
    file = make_mcap_data(use_chunking=False)
    offset = file.index(PAYLOADS[10]) - 31
    bag, report = recover_data(tmp_path_factory, file[:offset] + bytes(20) + file[offset + 20 :])
    assert read_bag(bag) == {"/numbers": PAYLOADS[:9] + PAYLOADS[11:]} and report.is_incomplete


def test_finished_bag_with_corrupt_chunk_is_rejected_then_repaired(tmp_path):
    payloads = write_bag(tmp_path / "bag", 60)
    path = tmp_path / "bag" / "bag_0.mcap"
    file = path.read_bytes()
    path.write_bytes(flip_bit(file, file.index(payloads[30]) * 8 + 100))
    with (
        BagReader(path.parent) as bag,
        pytest.raises(DehazeError, match=r"checksum.*dehaze recover"),
    ):
        list(bag.read_records())
    report = recover_bag(path.parent)
    assert report.is_incomplete and "53 messages saved, 7 lost" in report.lines[0]
    assert len(read_bag(path.parent)["/numbers"]) == 53


def test_bare_file_is_repaired_in_place(tmp_path):
    (path := tmp_path / "drive.mcap").write_bytes(make_mcap_data())
    assert not recover_bag(path).is_incomplete
    assert read_bag(path) == {"/numbers": PAYLOADS}
    assert {file.name for file in tmp_path.iterdir()} == {"drive.mcap", "drive.mcap.damaged"}


def test_recovery_of_no_messages_is_incomplete(tmp_path_factory):
    _, report = recover_data(tmp_path_factory, np.random.default_rng(0).bytes(100_000))
    assert report.is_incomplete and "bytes" in report.lines[1]


def test_peak_memory_is_independent_of_bag_size(tmp_path):
    peaks = []
    for count in (12, 120):
        write_bag(bag := tmp_path / str(count), count, size=300_000)
        with (bag / f"{count}_0.mcap").open("ab") as file:
            file.truncate(file.tell() - 1)
        tracemalloc.start()
        recover_bag(bag)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
