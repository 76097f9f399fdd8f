import json
import sqlite3

import numpy as np
import pytest
from mcap.reader import make_reader
from rich.progress import Progress
from rosbags import interfaces
from rosbags.highlevel import AnyReader
from ruamel.yaml import YAML
from support.bag_recordings import (
    DEPTH_TOPIC,
    IMAGE_TOPIC,
    CameraBagWriter,
    make_drive_frames,
    read_directory_files,
    write_camera_bag,
)

from dehaze.errors import DehazeError
from dehaze.imaging.depth import to_metres, to_millimetres
from dehaze.imaging.frame import Frame
from dehaze.io.ros_messages.encodings import read_color
from dehaze.offline.bag import dehaze_bag
from dehaze.offline.job import OfflineJob
from dehaze.pipeline.depth.synchronizer import DepthMatch
from dehaze.storage import read_yaml_mapping

FOGGY_FRAMES = make_drive_frames(6, "cdpd")
LATCHED_QOS = interfaces.Qos(
    interfaces.QosHistory.KEEP_LAST,
    7,
    interfaces.QosReliability.BEST_EFFORT,
    interfaces.QosDurability.TRANSIENT_LOCAL,
    interfaces.QosTime(1, 2),
    interfaces.QosTime(3, 4),
    interfaces.QosLiveliness.AUTOMATIC,
    interfaces.QosTime(5, 6),
    False,
)


def run_dehaze_bag(
    dehazer, source, output, image=None, depth=None, side_by_side=False, progress=None
):
    progress = progress or Progress(disable=True)
    return dehaze_bag(OfflineJob(dehazer, progress, side_by_side), source, output, image, depth)


def read_raw_records(path):
    with AnyReader([path]) as bag:
        return [
            (
                connection.topic,
                connection.msgtype,
                connection.msgdef,
                connection.ext,
                log_ns,
                payload,
            )
            for connection, log_ns, payload in bag.messages()
        ]


def read_messages(path, topic):
    with AnyReader([path]) as bag:
        records = bag.messages(bag.topics[topic].connections)
        return [bag.deserialize(payload, connection.msgtype) for connection, _, payload in records]


@pytest.mark.parametrize(
    ("name", "storage", "output"),
    [("a.bag", "", "b.bag"), ("a", "MCAP", "b"), ("a", "SQLITE3", "b"), ("a", "MCAP", "b.mcap")],
)
def test_output_keeps_all_topics_and_adds_dehazed_topics(tmp_path, dehazer, name, storage, output):
    source, output = tmp_path / name, tmp_path / output
    with CameraBagWriter(source, storage) as bag:
        bag.write_frames(FOGGY_FRAMES)
        qos = (
            {"offered_qos_profiles": [LATCHED_QOS]}
            if storage
            else {"latching": 1, "callerid": "/reel"}
        )
        bag.write_message("/tether", 0.25, bag.make_message("crawler_msgs/Tether", 12.5), **qos)
    before = read_directory_files(tmp_path)
    summary = run_dehaze_bag(dehazer, source, output)
    assert f"6 frames of {IMAGE_TOPIC}" in summary and f"5 with depth from {DEPTH_TOPIC}" in summary
    assert before.items() < read_directory_files(tmp_path).items()
    assert set(tmp_path.iterdir()) == {source, output}
    assert [row for row in read_raw_records(output) if "dehazed" not in row[0]] == read_raw_records(
        source
    )

    stream = dehazer.stream()
    images, infos = (
        read_messages(output, f"/dehazed/{topic}") for topic in ("image", "camera_info")
    )
    # Depth is recorded 20 ms after its frame, so each frame gets the previous depth, as when live.
    depths = [None, *(to_metres(to_millimetres(frame.depth_m)) for frame in FOGGY_FRAMES[:-1])]
    for depth_m, hazy, image, info in zip(
        depths, read_messages(source, IMAGE_TOPIC), images, infos, strict=True
    ):
        stamp_ns = hazy.header.stamp.sec * 10**9 + hazy.header.stamp.nanosec
        expected = stream.step(Frame(read_color(hazy), stamp_ns), DepthMatch(depth_m)).image
        assert (read_color(image) == expected).all()
        assert repr(hazy.header) == repr(image.header) == repr(info.header) and info.width == 160


def test_humble_bag_without_definitions_keeps_custom_message_types(tmp_path, dehazer):
    with CameraBagWriter(tmp_path / "a", "SQLITE3") as bag:
        bag.write_frames(FOGGY_FRAMES)
        bag.write_message("/tether", 0.25, bag.make_message("crawler_msgs/Tether", 12.5))
    expected = [(row[0], row[1], *row[3:]) for row in read_raw_records(tmp_path / "a")]
    database = sqlite3.connect(tmp_path / "a" / "a.db3")
    database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    database.close()
    run_dehaze_bag(dehazer, tmp_path / "a" / "a.db3", tmp_path / "b")
    copied = [
        (row[0], row[1], *row[3:])
        for row in read_raw_records(tmp_path / "b")
        if "dehazed" not in row[0]
    ]
    assert copied == expected
    assert read_messages(tmp_path / "b", IMAGE_TOPIC)[0].width == 160


def test_unaligned_depth_is_ignored_and_reported(tmp_path, dehazer):
    summary = run_dehaze_bag(
        dehazer, write_camera_bag(tmp_path / "a", FOGGY_FRAMES, "depth"), tmp_path / "b"
    )
    assert f"{DEPTH_TOPIC} was ignored for 5 (not aligned" in summary
    run_dehaze_bag(dehazer, write_camera_bag(tmp_path / "c", FOGGY_FRAMES, None), tmp_path / "d")
    with_unaligned, without_depth = (
        read_messages(tmp_path / name, "/dehazed/image") for name in "bd"
    )
    assert all((a.data == b.data).all() for a, b in zip(with_unaligned, without_depth, strict=True))


def test_depth_checks_can_be_disabled(tmp_path, dehazer):
    job = OfflineJob(dehazer, Progress(disable=True), check_depth=False)
    summary = dehaze_bag(
        job, write_camera_bag(tmp_path / "a", FOGGY_FRAMES, "depth"), tmp_path / "b"
    )
    assert "5 with depth" in summary and "ignored" not in summary


def test_haze_log_receives_time_and_level_of_each_frame(tmp_path, dehazer):
    class FakeHazeLog(list):
        def record_level(self, *row):
            self.append(row)

    job = OfflineJob(dehazer, Progress(disable=True), haze_log=FakeHazeLog())
    dehaze_bag(job, source := write_camera_bag(tmp_path / "a", FOGGY_FRAMES), tmp_path / "b")
    assert [row[:2] for row in job.haze_log] == [(source, index / 10) for index in range(6)]
    assert all(0.2 < level < 1 for *_, level in job.haze_log)


def test_output_records_provenance(tmp_path, dehazer):
    job = OfflineJob(dehazer, Progress(disable=True))
    expected = {"software": job.provenance, "image": IMAGE_TOPIC, "depth": DEPTH_TOPIC}
    dehaze_bag(job, write_camera_bag(tmp_path / "a", FOGGY_FRAMES), tmp_path / "b")
    with (tmp_path / "b" / "b_0.mcap").open("rb") as file:
        metadata = {record.name: record.metadata for record in make_reader(file).iter_metadata()}
    assert metadata["dehazed/provenance"] == expected
    custom = read_yaml_mapping(tmp_path / "b" / "metadata.yaml")["rosbag2_bagfile_information"]
    assert json.loads(custom["custom_data"]["dehazed/provenance"]) == expected
    dehaze_bag(job, write_camera_bag(tmp_path / "a.bag", FOGGY_FRAMES), tmp_path / "b.bag")
    [message] = read_messages(tmp_path / "b.bag", "/dehazed/provenance")
    assert json.loads(message.data) == expected


def test_compressed_input_gives_compressed_output_in_new_namespace(tmp_path, dehazer):
    with CameraBagWriter(tmp_path / "a") as bag:
        bag.write_frames(FOGGY_FRAMES)
        bag.write_message(
            "/rear/image/compressed", 0, bag.make_compressed_image(0, FOGGY_FRAMES[0].hazy)
        )
    run_dehaze_bag(dehazer, tmp_path / "a", tmp_path / "b", IMAGE_TOPIC)
    summary = run_dehaze_bag(
        dehazer, tmp_path / "b", tmp_path / "c", "rear/image/compressed", side_by_side=True
    )
    assert "to /dehazed2/image/compressed" in summary and "no camera_info" in summary
    assert len(read_messages(tmp_path / "c", "/dehazed/image")) == 6
    [preview] = read_messages(tmp_path / "c", "/dehazed2/preview/compressed")
    left, right = np.hsplit(read_color(preview).astype(int), 2)
    assert np.abs(left - FOGGY_FRAMES[0].hazy).mean() < 2 < 20 < (left - right).mean()


def test_bad_frames_are_copied_and_counted(tmp_path, dehazer):
    with CameraBagWriter(tmp_path / "a") as bag:
        bag.write_message(IMAGE_TOPIC, -1, bag.make_image(-1, FOGGY_FRAMES[0].hazy), truncate_at=60)
        bag.write_frames(FOGGY_FRAMES)
        bag.write_message(IMAGE_TOPIC, 1, bag.make_image(1, FOGGY_FRAMES[0].hazy, "xyz8"))
    with pytest.raises(DehazeError, match=r"Dehazed 6 .* 2 bad frames were only copied \('xyz8'"):
        run_dehaze_bag(dehazer, tmp_path / "a", tmp_path / "b")
    assert sum(row[0] == IMAGE_TOPIC for row in read_raw_records(tmp_path / "b")) == 8


def test_failure_leaves_no_overwritten_or_partial_output(tmp_path, dehazer):
    class InterruptingProgress(Progress):
        def advance(self, task, step=1):
            raise KeyboardInterrupt

    source, ros1_bag = (
        write_camera_bag(tmp_path / "a", FOGGY_FRAMES),
        write_camera_bag(tmp_path / "ros1.bag", FOGGY_FRAMES),
    )
    before = read_directory_files(tmp_path)
    for input_path, output, message in (
        (source, source, "exists already"),
        (source, tmp_path / "b.bag", "name a directory or an .mcap"),
        (ros1_bag, tmp_path / "b", r"end the output's name in \.bag"),
    ):
        with pytest.raises(DehazeError, match=message):
            run_dehaze_bag(dehazer, input_path, output)
    for input_path, output in ((source, "b"), (ros1_bag, "b.bag")):
        with pytest.raises(KeyboardInterrupt):
            run_dehaze_bag(
                dehazer, input_path, tmp_path / output, progress=InterruptingProgress(disable=True)
            )
    assert read_directory_files(tmp_path) == before and set(tmp_path.iterdir()) == {
        source,
        ros1_bag,
    }


def test_qos_declared_only_in_metadata_is_preserved(tmp_path, dehazer):
    source = write_camera_bag(tmp_path / "a", FOGGY_FRAMES)
    metadata = read_yaml_mapping(source / "metadata.yaml")
    qos_fields = {
        name: value._asdict() if isinstance(value, tuple) else getattr(value, "name", value)
        for name, value in LATCHED_QOS._asdict().items()
    }
    for topic in metadata["rosbag2_bagfile_information"]["topics_with_message_count"]:
        topic["topic_metadata"]["offered_qos_profiles"] = [qos_fields]
    YAML().dump(metadata, source / "metadata.yaml")
    run_dehaze_bag(dehazer, source, tmp_path / "b")
    copied = [row[3] for row in read_raw_records(tmp_path / "b") if "dehazed" not in row[0]]
    assert [ext.offered_qos_profiles for ext in copied] == [[LATCHED_QOS]] * 18


def test_unreadable_messages_raise_error(tmp_path, dehazer):
    source = write_camera_bag(tmp_path / "a", FOGGY_FRAMES)
    metadata = read_yaml_mapping(source / "metadata.yaml")
    metadata["rosbag2_bagfile_information"]["topics_with_message_count"][1]["message_count"] += 1
    YAML().dump(metadata, source / "metadata.yaml")
    with pytest.raises(DehazeError, match="lists 19 messages, and only 18"):
        run_dehaze_bag(dehazer, source, tmp_path / "b")
    assert not (tmp_path / "b").exists()
