"""A camera that was recorded on several image_transport topics is one camera."""

import numpy as np
import pytest
from support.bag_recordings import DEPTH_TOPIC, IMAGE_TOPIC, CameraBagWriter

from dehaze.errors import DehazeError
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.topics import CameraTopics
from dehaze.io.ros_messages.topics import get_camera_info_topic

RGB = np.ones((4, 4, 3), np.uint8)
DEPTH_M = np.ones((4, 4))


def select_topics(path, topics):
    """Record one message on each of `topics`, and return the selected image and depth topics."""
    with CameraBagWriter(path) as recording:
        for topic in topics:
            suffix = topic.rpartition("/")[2]
            is_depth = topic.startswith(DEPTH_TOPIC)
            if topic == DEPTH_TOPIC:
                message = recording.make_depth(0, DEPTH_M)
            elif topic == IMAGE_TOPIC:
                message = recording.make_image(0, RGB[..., 0], "mono8")
            elif suffix in ("compressed", "compressedDepth", "front", "rear"):
                message = recording.make_compressed_image(0, DEPTH_M if is_depth else RGB)
            else:
                fields = recording.make_header(0), suffix, np.zeros(40, np.uint8)
                message = recording.make_message("sensor_msgs/CompressedImage", *fields)
            recording.write_message(topic, 0, message)
    with BagReader(path) as bag:
        camera = CameraTopics(bag)
        image_topic = camera.select_image_topic(None)
        return image_topic, camera.select_depth_topics(None, image_topic)


@pytest.mark.parametrize("suffix", ["zstd", "h264", "avif", "a_new_plugin"])
@pytest.mark.parametrize(
    ("image", "depth"),
    [(IMAGE_TOPIC, DEPTH_TOPIC), (f"{IMAGE_TOPIC}/compressed", f"{DEPTH_TOPIC}/compressedDepth")],
)
def test_best_transport_is_selected(tmp_path, suffix, image, depth):
    topics = {
        image,
        depth,
        f"{IMAGE_TOPIC}/compressed",
        f"{IMAGE_TOPIC}/{suffix}",
        f"{DEPTH_TOPIC}/{suffix}",
    }
    assert select_topics(tmp_path / "bag", sorted(topics)) == (image, [depth])


def test_depth_recorded_only_as_zstd_is_not_a_camera(tmp_path):
    assert select_topics(tmp_path / "bag", [IMAGE_TOPIC, f"{DEPTH_TOPIC}/zstd"]) == (
        IMAGE_TOPIC,
        [],
    )


def test_sibling_topics_without_a_base_topic_are_separate_cameras(tmp_path):
    with pytest.raises(DehazeError, match="several cameras"):
        select_topics(tmp_path / "bag", ["/cameras/front", "/cameras/rear"])


@pytest.mark.parametrize("suffix", ["", "/compressed", "/compressedDepth", "/zstd", "/theora"])
def test_camera_info_topic_is_sibling_of_base_topic(suffix):
    assert get_camera_info_topic(f"/camera/image_raw{suffix}") == "/camera/camera_info"
