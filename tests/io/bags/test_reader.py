"""Bag detection, topic selection and depth synchronisation."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bag_recordings import (
    DEPTH_TOPIC,
    IMAGE_TOPIC,
    CameraBagWriter,
    make_drive_frames,
    write_camera_bag,
)

from dehaze.errors import BadFrameError, DehazeError
from dehaze.io.bags.depth import decode_point_cloud
from dehaze.io.bags.detection import is_bag
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.replay import CameraReplay
from dehaze.io.bags.topics import CameraTopics
from dehaze.pipeline.depth.synchronizer import DepthPolicy, DepthSynchronizer

TINY_RGB = np.ones((2, 2, 3), np.uint8)


def test_is_bag_distinguishes_bags_from_other_input(tmp_path):
    directory = write_camera_bag(tmp_path / "drive")
    assert is_bag(directory) and is_bag(directory / "drive.mcap") and is_bag(tmp_path / "OLD.BAG")
    (tmp_path / "metadata.yaml").write_text("photographer: Ana")
    assert not is_bag(tmp_path) and not is_bag(tmp_path / "video.mp4")
    (directory / "metadata.yaml").unlink()
    (directory / "drive.mcap").rename(directory / "drive_0.mcap")
    assert is_bag(directory)
    with pytest.raises(DehazeError, match="dehaze recover"):
        BagReader(directory)


@pytest.mark.parametrize("name", ["truncated.bag", "truncated.mcap"])
@given(fraction=st.floats(0, 0.99))
def test_truncated_bag_is_rejected_with_a_single_line_error(tmp_path, name, fraction):
    intact_path = tmp_path / name.replace("truncated", "intact").removesuffix(".mcap")
    if not intact_path.exists():
        write_camera_bag(intact_path, make_drive_frames(1))
    data = (intact_path / "intact.mcap" if intact_path.is_dir() else intact_path).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * fraction)])
    with pytest.raises(DehazeError, match=r"^.* cannot be read .*(recover|reindex)` on it$"):
        BagReader(tmp_path / name)


def replay_frames(path):
    synchronizer = DepthSynchronizer(DepthPolicy(wait_s=0.5, max_gap_s=1))
    with BagReader(path) as bag:
        entries = list(
            CameraReplay(bag, IMAGE_TOPIC, DEPTH_TOPIC, synchronizer).replay_records(
                bag.read_records()
            )
        )
        assert [entry[0] for entry in entries] == list(bag.read_records())
    return [bag_frame for _, bag_frame in entries if bag_frame]


@given(
    color_period_ms=st.integers(20, 200),
    depth_period_ms=st.integers(20, 200),
    offset_ms=st.integers(0, 100),
    delay_ms=st.integers(-250, 250),
)
def test_frame_gets_nearest_depth_regardless_of_arrival_delay(
    tmp_path, color_period_ms, depth_period_ms, offset_ms, delay_ms
):
    shutil.rmtree(tmp_path / "bag", ignore_errors=True)
    depth_stamps_ms = range(offset_ms, 1000, depth_period_ms)
    with CameraBagWriter(tmp_path / "bag") as bag:
        for stamp_ms in range(0, 1000, color_period_ms):
            bag.write_message(
                IMAGE_TOPIC, stamp_ms / 1000, bag.make_image(stamp_ms / 1000, TINY_RGB)
            )
        for stamp_ms in depth_stamps_ms:
            bag.write_message(
                DEPTH_TOPIC,
                (stamp_ms + delay_ms) / 1000,
                bag.make_depth(stamp_ms / 1000, TINY_RGB[..., 0] * 1.0),
            )
    for bag_frame in replay_frames(tmp_path / "bag"):
        image_ns, depth_ns = bag_frame.frame.stamp_ns, bag_frame.depth.stamp_ns
        min_gap_ms = min(abs(image_ns / 1e6 - 1e6 - stamp_ms) for stamp_ms in depth_stamps_ms)
        assert abs(image_ns - depth_ns) / 1e6 == pytest.approx(min_gap_ms)


@pytest.mark.parametrize("stamps_s", [[0] * 6, [50, 51, 52, 1, 2, 3]], ids=["zero", "jumping"])
def test_depth_is_paired_despite_invalid_stamps(tmp_path, stamps_s):
    with CameraBagWriter(tmp_path / "bag", start_s=0) as bag:
        for index, stamp_s in enumerate(stamps_s, 1):
            bag.write_message(IMAGE_TOPIC, index / 10, bag.make_image(stamp_s, TINY_RGB))
            bag.write_message(
                DEPTH_TOPIC, index / 10 + 0.01, bag.make_depth(stamp_s, TINY_RGB[..., 0] * 1.0)
            )
    gaps_ms = [
        (bag_frame.depth.arrived_ns - bag_frame.log_ns) / 1e6
        for bag_frame in replay_frames(tmp_path / "bag")
    ]
    assert gaps_ms == [10] * 6


def test_realsense_driver_topics_are_selected_automatically(tmp_path):
    rgb, _, depth_m = make_drive_frames()[0]
    aligned_topic = "/camera/aligned_depth_to_color/image_raw"
    with CameraBagWriter(tmp_path / "bag") as bag:
        bag.write_message(IMAGE_TOPIC, 0, bag.make_image(0, rgb))
        bag.write_message(f"{IMAGE_TOPIC}/compressed", 0, bag.make_compressed_image(0, rgb))
        bag.write_message(
            "/camera/infra1/image_rect_raw", 0, bag.make_image(0, rgb[..., 0], "mono8")
        )
        bag.write_message("/dehazed/image", 0, bag.make_image(0, rgb))
        bag.write_message(DEPTH_TOPIC, 0, bag.make_depth(0, depth_m, "depth"))
        bag.write_message(aligned_topic, 0, bag.make_depth(0, depth_m))
        bag.write_message(
            f"{aligned_topic}/compressedDepth", 0, bag.make_compressed_image(0, depth_m)
        )
        bag.write_message("/camera/points", 0, bag.make_point_cloud(0, np.ones((4, 4, 3))))
    with BagReader(tmp_path / "bag") as bag:
        topics = CameraTopics(bag)
        assert topics.select_image_topic(None) == IMAGE_TOPIC
        assert topics.select_depth_topics(None, IMAGE_TOPIC) == [aligned_topic]
        assert topics.select_depth_topics("camera/points", IMAGE_TOPIC) == ["/camera/points"]
        # 16UC1 is also a monochrome encoding, so it is accepted on request.
        assert topics.select_image_topic(DEPTH_TOPIC) == DEPTH_TOPIC
        with pytest.raises(DehazeError, match=f"choose from .*{IMAGE_TOPIC}, "):
            topics.select_image_topic("/camera/points")


def test_multiple_cameras_raise_error_listing_topics(tmp_path):
    with CameraBagWriter(tmp_path / "bag") as bag:
        for topic in ("/front/image", "/rear/image"):
            bag.write_message(topic, 0, bag.make_image(0, TINY_RGB))
    with (
        BagReader(tmp_path / "bag") as bag,
        pytest.raises(DehazeError, match="--image one of /front/image, /rear/image"),
    ):
        CameraTopics(bag).select_image_topic(None)


def test_truncated_point_cloud_raises_bad_frame_error(tmp_path):
    points = np.arange(36.0).reshape(3, 4, 3)
    cloud = CameraBagWriter(tmp_path / "bag").make_point_cloud(0, points)
    assert (decode_point_cloud(cloud) == points).all()
    cloud.data = cloud.data[:100]
    with pytest.raises(BadFrameError, match="truncated"):
        decode_point_cloud(cloud)
