"""Bags from other writers: optional MCAP layouts, rosbag2 options and the RealSense SDK."""

import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import SeekingReader
from mcap.writer import CompressionType, IndexType, Writer
from rosbags import rosbag2
from support.bag_recordings import CameraBagWriter, make_drive_frames
from support.bags import NUMBERS_CHANNEL, make_numbered_record, read_bag

from dehaze.io.bags import serialization
from dehaze.io.bags.bag_copy import open_bag_copy
from dehaze.io.bags.metadata import read_metadata
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.records import IMAGE, QOS_KEY, ROS1
from dehaze.io.bags.recovery import recover_bag
from dehaze.io.bags.replay import read_camera_frames
from dehaze.io.bags.topics import CameraTopics
from dehaze.pipeline.depth.validation import UnalignedDepth

BOOLEAN_OPTIONS = (
    "repeat_channels repeat_schemas use_chunking use_statistics use_summary_offsets enable_crcs"
)
LAYOUTS = st.fixed_dictionaries(
    {
        **dict.fromkeys(BOOLEAN_OPTIONS.split(), st.booleans()),
        "chunk_size": st.sampled_from([1, 200, 10**6]),
        "compression": st.sampled_from(CompressionType),
        "index_types": st.sampled_from([IndexType.ALL, IndexType.NONE, IndexType.CHUNK]),
    }
)
JAZZY_QOS = """- {history: keep_last, depth: 1, reliability: reliable, durability: transient_local,
  deadline: {sec: 1, nsec: 2}, lifespan: {sec: 1, nsec: 2}, liveliness: automatic,
  liveliness_lease_duration: {sec: 1, nsec: 2}, avoid_ros_namespace_conventions: false}"""


def copy_bag(source, output):
    with BagReader(source) as bag, open_bag_copy(bag, output) as writer:
        for record in bag.read_records():
            writer.copy_record(record)


@given(
    layout=LAYOUTS,
    profile=st.sampled_from(["", "ros2", "own"]),
    log_times_ns=st.lists(st.integers(0, 20).map(lambda seconds: seconds * 10**9), max_size=25),
)
def test_every_layout_is_read_in_order_and_copied_losslessly(
    tmp_path_factory, layout, profile, log_times_ns
):
    source = tmp_path_factory.mktemp("layout") / "a.mcap"
    expected = []
    with source.open("wb") as file:
        writer = Writer(file, **layout)
        writer.start(profile)
        json_schema_id = writer.register_schema("note", "jsonschema", b"{}")
        idl_schema_id = writer.register_schema(
            NUMBERS_CHANNEL.type, "ros2idl", b"module std_msgs {};"
        )
        channels = [
            ("/note", "json", json_schema_id, {"a": "b"}),
            ("/raw", "cbor", 0, {}),
            ("/t", "cdr", idl_schema_id, {}),
        ]
        channel_ids = [writer.register_channel(*channel) for channel in channels]
        writer.add_metadata("site", {"manhole": "A1"})
        for index, log_ns in enumerate(log_times_ns):
            topic, encoding, _, properties = channels[index % 3]
            payload = bytes([index]) * index
            writer.add_message(channel_ids[index % 3], log_ns, payload, index + 5, index)
            expected.append((log_ns, index, topic, encoding, properties, payload, index + 5))
        writer.add_attachment(1, 2, "calibration.yaml", "text/yaml", b"fx: 600")
        writer.finish()
    assert "already whole" in recover_bag(source).lines[-1]
    with BagReader(source) as bag:
        assert [(record.log_ns, record.sequence) for record in bag.read_records()] == [
            row[:2] for row in sorted(expected)
        ]
        assert (
            bag.count_messages("/raw")
            == len(list(bag.read_records(["/raw"])))
            == len(expected[1::3])
        )
    copy_bag(source, output := source.with_name("b.mcap"))
    with BagReader(output) as bag:
        has_checksums = layout["enable_crcs"] and layout["use_chunking"] and bool(log_times_ns)
        assert bag.has_checksums() == has_checksums
    with output.open("rb") as file:
        reader = SeekingReader(file, validate_crcs=True)
        assert reader.get_header().profile == profile
        assert sorted(expected) == [
            (
                message.log_time,
                message.sequence,
                channel.topic,
                channel.message_encoding,
                channel.metadata,
                message.data,
                message.publish_time,
            )
            for _, channel, message in reader.iter_messages()
        ]
        assert next(reader.iter_metadata()).metadata == {"manhole": "A1"}
        [attachment] = reader.iter_attachments()
        assert (attachment.create_time, attachment.log_time, attachment.data) == (1, 2, b"fx: 600")


def test_private_records_and_unknown_fields_are_skipped(tmp_path):
    def pack_record(opcode, body, padding=b"\x01\xff\xff"):
        return struct.pack("<BQ", opcode, len(body + padding)) + body + padding

    def pack_string(value):
        return struct.pack("<I", len(value)) + value

    chunk_records = pack_record(
        4, struct.pack("<HH", 1, 0) + pack_string(b"/t") + pack_string(b"json") + bytes(4)
    )
    chunk_records += pack_record(0x80, b"own") + pack_record(
        5, struct.pack("<HIQQ", 1, 0, 7, 7), b"{}"
    )
    chunk = (
        struct.pack("<QQQIIQ", 7, 7, len(chunk_records), 0, 0, len(chunk_records)) + chunk_records
    )
    records = (
        pack_record(1, bytes(8)),
        pack_record(0x81, b"own"),
        pack_record(6, chunk),
        pack_record(15, bytes(4)),
    )
    magic = b"\x89MCAP0\r\n"
    (tmp_path / "a.mcap").write_bytes(
        b"".join([magic, *records, pack_record(2, bytes(20), b""), magic])
    )
    with BagReader(tmp_path / "a.mcap") as bag:
        assert [
            (record.channel.topic, record.log_ns, record.payload) for record in bag.read_records()
        ] == [("/t", 7, b"{}")]


def test_topic_on_another_clock_is_read_in_bounded_memory(tmp_path):
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file, 100_000, CompressionType.NONE)
        writer.start()
        channel = writer.register_channel("/t", "raw", 0)
        for index in range(100):
            writer.add_message(channel, index, b"", 0)
            writer.add_message(channel, 10**18 + index, bytes(100_000), 0)
        writer.finish()
    tracemalloc.start()
    with BagReader(tmp_path / "a.mcap") as bag:
        log_times_ns = [record.log_ns for record in bag.read_records()]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert log_times_ns == [start + index for start in (0, 10**18) for index in range(100)]
    assert peak_bytes < 2_000_000


def test_ros1_image_in_mcap_is_decoded(tmp_path):
    image = CameraBagWriter(tmp_path / "unused.bag").make_image(0, make_drive_frames(1)[0].hazy)
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros1")
        schema = writer.register_schema("sensor_msgs/Image", "ros1msg", b"")
        writer.add_message(
            writer.register_channel("/c", ROS1, schema),
            1,
            serialization.serialize_message(image, ROS1),
            1,
        )
        writer.finish()
    with BagReader(tmp_path / "a.mcap") as bag:
        [bag_frame] = read_camera_frames(bag, CameraTopics(bag).select_image_topic(None))
        assert (bag_frame.frame.pixels == make_drive_frames(1)[0].hazy).all()


def test_qos_policy_names_are_copied_as_integers_for_humble(tmp_path):
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        schema = writer.register_schema(NUMBERS_CHANNEL.type, "ros2msg", NUMBERS_CHANNEL.definition)
        writer.register_channel("/t", "cdr", schema, {QOS_KEY: JAZZY_QOS})
        writer.finish()
    copy_bag(tmp_path / "a.mcap", tmp_path / "b")
    [topic] = read_metadata(tmp_path / "b")["topics_with_message_count"]
    assert "durability: 1\n" in topic["topic_metadata"][QOS_KEY]


@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_copy_of_compressed_rosbag2_preserves_messages_and_custom_data(tmp_path, mode):
    expected = [make_numbered_record(number) for number in range(5)]
    writer = rosbag2.Writer(tmp_path / "a", version=9)
    writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    writer.set_custom_data("client", "Waterworks")
    with writer:
        topic = writer.add_connection(
            "/numbers", NUMBERS_CHANNEL.type, typestore=serialization.get_standard_typestore("cdr")
        )
        for record in expected:
            writer.write(topic, record.log_ns, record.payload)
    copy_bag(tmp_path / "a", tmp_path / "b")
    assert read_bag(tmp_path / "b") == {"/numbers": [record.payload for record in expected]}
    assert read_metadata(tmp_path / "b")["custom_data"] == {"client": "Waterworks"}
    if mode == "MESSAGE":
        with BagReader(tmp_path / "a" / "a.db3") as bag:
            assert bag.read_first_message("/numbers").data == "0" * 99


def write_sdk_bag(path, depth_focal=100, appended_unit_m=None, option_unit_m=None):
    """Write a bag whose depth is 2000 units at every pixel and has the colour's frame_id."""
    streams = {
        "sensor_0/Depth_0": (np.full((12, 16), 2000, "u2"), "mono16", depth_focal),
        "sensor_0/Infrared_1": (np.ones((12, 16), "u2"), "16UC1", depth_focal),
        "sensor_1/Color_0": (np.ones((12, 16, 3), "u1"), "rgb8", 100),
    }
    with CameraBagWriter(path) as bag:
        if option_unit_m:
            value = bag.make_message("std_msgs/Float32", option_unit_m)
            bag.write_message("/device_0/sensor_0/option/Depth_Units/value", 0, value)
        for name, (pixels, encoding, focal) in streams.items():
            bag.write_message(
                f"/device_0/{name}/info/camera_info",
                0,
                bag.make_camera_info(0, (16, 12), focal, ""),
            )
            bag.write_message(
                f"/device_0/{name}/image/data", 0, bag.make_image(0, pixels, encoding, "0")
            )
    if appended_unit_m is None:
        return path
    with BagReader(path) as bag, open_bag_copy(bag, path.with_name("recent.bag")) as writer:
        for record in bag.read_records():
            unit = appended_unit_m if "Depth_0" in record.channel.topic else 0
            tail = struct.pack("<f", unit) * (record.channel.ros2_type == IMAGE)
            writer.copy_record(record._replace(payload=record.payload + tail))
    return path.with_name("recent.bag")


def read_depth_match(path):
    with BagReader(path) as bag:
        topics = CameraTopics(bag)
        [depth] = topics.select_depth_topics(None, image := topics.select_image_topic(None))
        [bag_frame] = read_camera_frames(bag, image, depth)
        return bag_frame.match


@pytest.mark.parametrize(
    ("units", "expected_m"),
    [
        ({}, 2),
        ({"appended_unit_m": 0.001}, 2),
        ({"appended_unit_m": 0.0001}, 0.2),
        ({"option_unit_m": 0.00025}, 0.5),
    ],
)
def test_sdk_depth_is_scaled_to_metres(tmp_path, units, expected_m):
    assert read_depth_match(write_sdk_bag(tmp_path / "a.bag", **units)).depth_m == pytest.approx(
        expected_m
    )


def test_unaligned_sdk_depth_is_rejected_by_camera_info(tmp_path):
    match = read_depth_match(write_sdk_bag(tmp_path / "a.bag", depth_focal=64))
    assert match.depth_m is None and isinstance(match.rejection, UnalignedDepth)


@pytest.mark.parametrize("depth_focal", [100, 64])
def test_sdk_db3_calibration_and_units_are_parsed_from_strings(tmp_path, depth_focal):
    streams = {
        "sensor_0/Depth_0": (np.full((12, 16), 2000, "u2"), "mono16", depth_focal),
        "sensor_1/Color_0": (np.ones((12, 16, 3), "u1"), "rgb8", 100),
    }
    with CameraBagWriter(tmp_path / "a", "SQLITE3") as bag:
        unit = bag.make_message("std_msgs/String", "0.000100")
        bag.write_message("/device_0/sensor_0/option/Depth_Units/value", 0, unit)
        for name, (pixels, encoding, focal) in streams.items():
            text = f"width=16;height=12;fx={focal};ppx=8;fy={focal};ppy=6;coeffs=0,0,0,0,0"
            bag.write_message(
                f"/device_0/{name}/camera_info", 0, bag.make_message("std_msgs/String", text)
            )
            bag.write_message(
                f"/device_0/{name}/image/data", 0, bag.make_image(0, pixels, encoding, "")
            )
    match = read_depth_match(tmp_path / "a" / "a.db3")
    if depth_focal == 100:
        assert match.depth_m == pytest.approx(0.2)
    else:
        assert isinstance(match.rejection, UnalignedDepth)
