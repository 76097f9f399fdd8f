"""The write queue, the bag and the keyframe filter, without ROS."""

import shutil
import time
from dataclasses import fields
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.rosbag2 import Reader
from support.bags import make_numbered_record, read_bag, write_bag

from dehaze.errors import DehazeError
from dehaze.imaging.keyframes import KeyframeFilter
from dehaze.io.bags.records import Channel, Record
from dehaze.io.bags.recovery import recover_bag
from dehaze.io.ros_messages import cdr
from dehaze.ros.recorder.keyframe_filter import KeyframeRecordFilter
from dehaze.ros.recorder.session import RecordingSession
from dehaze.ros.recorder.settings import EXTRA_TOPICS_DESCRIPTION, RecorderSettings
from dehaze.storage import read_yaml_mapping
from dehaze.synthesis.drive import SyntheticDrive

IMAGE, DEPTH = (Channel(name, "sensor_msgs/msg/Image") for name in ("/image", "/depth"))


@pytest.fixture(scope="module")
def clear_images():
    drive = SyntheticDrive((320, 240), "none")
    return [drive.render_frame(index, 120).hazy for index in range(0, 120, 15)]


def enqueue_messages(recording, messages):
    """Enqueue each message after the previous one is dequeued, or at once after a failure."""
    for message in messages:
        recording.put(message)
        while recording.queued_bytes and not recording.failure:
            time.sleep(0.001)


@pytest.mark.parametrize(
    ("settings", "counts"),
    [({"split_s": 1}, [30, 30, 10]), ({"split_mb": 0.0255}, [25, 25, 20]), ({"split_mb": 0}, [70])],
)
def test_splitting_and_metadata(tmp_path, settings, counts):
    sent = write_bag(tmp_path / "bag", 70, size=1000, **settings)
    assert read_bag(tmp_path / "bag")["/numbers"] == sent
    files = read_yaml_mapping(tmp_path / "bag" / "metadata.yaml")["rosbag2_bagfile_information"][
        "files"
    ]
    assert [file["message_count"] for file in files] == counts
    with Reader(tmp_path / "bag") as reader:
        assert (reader.start_time, reader.duration) == (10**18, 23 * 10**8 + 1)


def test_an_empty_recording_is_a_bag_and_is_not_overwritten(tmp_path):
    write_bag(tmp_path / "bag", 0)
    assert not read_bag(tmp_path / "bag")
    with pytest.raises(DehazeError, match="never overwritten"):
        write_bag(tmp_path / "bag", 1)


def test_a_burst_is_bounded_and_every_drop_is_counted(tmp_path):
    recording = RecordingSession(tmp_path / "bag", RecorderSettings(queue_mb=0.1, min_free_mb=1))
    accepted = []
    for message in [make_numbered_record(number, 30_000) for number in range(500)]:
        accepted += [message.payload] * recording.put(message)
        assert recording.queued_bytes <= 100_000
    recording.close()
    assert read_bag(tmp_path / "bag")["/numbers"] == accepted and len(accepted) < 500
    assert (
        f"/numbers: {len(accepted)} written, {500 - len(accepted)} dropped"
        in recording.format_summary()
    )


def test_stops_with_intact_bag_before_disk_is_full(small_disk):
    with pytest.raises(DehazeError, match="lower min_free_mb"):
        RecordingSession(small_disk / "bag", RecorderSettings())
    recording = RecordingSession(small_disk / "bag", RecorderSettings(min_free_mb=1))
    enqueue_messages(recording, (make_numbered_record(number, 300_000) for number in range(40)))
    recording.close()
    written, dropped = recording.get_totals()
    assert "MB left" in recording.failure and written + dropped == 40
    assert len(read_bag(small_disk / "bag")["/numbers"]) == written > 15
    assert shutil.disk_usage(small_disk).free > 900_000


def test_bag_is_recoverable_after_other_writer_fills_disk(small_disk):
    recording = RecordingSession(small_disk / "bag", RecorderSettings(min_free_mb=1))
    enqueue_messages(recording, (make_numbered_record(number, 50_000) for number in range(30)))
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(8_000_000))
    recording.close()
    assert "dehaze recover" in recording.failure
    (small_disk / "filler").unlink()
    recover_bag(small_disk / "bag")
    assert len(read_bag(small_disk / "bag")["/numbers"]) >= 30 - 7


def test_dark_frames_are_accepted_and_blurred_or_blank_frames_rejected(clear_images):
    for image in clear_images:
        assert (
            KeyframeFilter().get_rejection_reason(image)
            is KeyframeFilter().get_rejection_reason(image // 6)
            is None
        )
        assert KeyframeFilter().get_rejection_reason(cv2.blur(image, (25, 1))) == "blurred"
    for blank in (np.zeros((48, 64, 3), np.uint8), np.full((1, 1, 3), 255, np.uint8)):
        assert KeyframeFilter().get_rejection_reason(blank) == "blurred"


def test_repeated_and_blurred_frames_are_rejected(clear_images):
    keyframes, last = KeyframeFilter(), clear_images[-1]
    assert [keyframes.get_rejection_reason(image) for image in clear_images] == [None] * len(
        clear_images
    )
    noisy = np.clip(last * 0.8 + np.random.default_rng(0).normal(0, 2, last.shape), 0, 255)
    assert keyframes.get_rejection_reason(noisy.astype(np.uint8)) == "repeated"
    assert keyframes.get_rejection_reason(cv2.GaussianBlur(clear_images[0], (0, 0), 5)) == "blurred"


@given(
    depth_lag_frames=st.integers(-5, 5),
    skew_ms=st.integers(-15, 15),
    repeat_counts=st.lists(st.integers(1, 3), min_size=1, max_size=5),
)
def test_each_keyframe_gets_matching_depth_in_any_arrival_order(
    clear_images, depth_lag_frames, skew_ms, repeat_counts
):
    def create_record(topic, index, pixels, encoding, offset_ms=0):
        header = cdr.Header(*divmod((1000 + index * 33 + offset_ms) * 10**6, 10**9), "")
        return Record(topic, 0, cdr.write_image(header, pixels, encoding))

    shown = [
        image
        for image, repeat_count in zip(clear_images, repeat_counts, strict=False)
        for _ in range(repeat_count)
    ]
    color = [create_record(IMAGE, index, image, "rgb8") for index, image in enumerate(shown)]
    depth = [
        create_record(DEPTH, i, np.ones((2, 2), "u2"), "16UC1", skew_ms) for i in range(len(shown))
    ]
    arrivals = sorted(
        [*enumerate(color), *enumerate(depth, depth_lag_frames)], key=lambda pair: pair[0]
    )
    keyframe_filter, selected = KeyframeRecordFilter("/image", "/depth"), []
    for tick, record in arrivals:
        selected += keyframe_filter.select_records(
            record._replace(log_ns=(100 + tick) * 33 * 10**6)
        )
    selected += keyframe_filter.pop_due_depth()
    first_indices = np.cumsum([0, *repeat_counts[:-1]])
    frames, depths = (
        [record for record in selected if record.channel == c] for c in (IMAGE, DEPTH)
    )
    assert [record.payload for record in frames] == [
        color[index].payload for index in first_indices
    ]
    assert [record.payload for record in depths] == [
        depth[index].payload for index in first_indices
    ]
    assert all(
        depth_record.log_ns <= frame.log_ns
        for frame, depth_record in zip(frames, depths, strict=True)
    )


def test_unreadable_frame_is_recorded():
    keyframe_filter = KeyframeRecordFilter("/image", "/depth")
    record = Record(IMAGE, 0, b"\0\1\0\0cut")
    assert keyframe_filter.select_records(record) == [record]
    assert keyframe_filter.counts["unreadable"] == 1


def test_docs_list_parameters_as_defined():
    page = (Path(__file__).parents[3] / "docs" / "recording.md").read_text()
    assert EXTRA_TOPICS_DESCRIPTION in page
    for setting in fields(RecorderSettings):
        assert (
            f"| `{setting.name}` | {setting.default} | {setting.metadata['description']} |" in page
        )
