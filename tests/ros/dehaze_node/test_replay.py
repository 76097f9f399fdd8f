"""Comparison of the node with `dehaze run` on the same recording."""

import cv2
import numpy as np
from rclpy.serialization import deserialize_message, serialize_message
from rosbags.rosbag2 import Reader, Writer
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import Image
from support.commands import run_dehaze
from support.ros import create_image_message, get_message_pixels

from dehaze.imaging.depth import to_millimetres
from dehaze.synthesis.drive import SyntheticDrive

COLOR_TOPIC = "/camera/color/image_raw"
DEPTH_TOPIC = "/camera/depth/image_raw"
NS_PER_MS = 10**6


def create_events():
    """Create (time_ns, topic, message): 30 Hz colour, and two 6 Hz depths that are 20 ms late.

    The air is clear at first, and then fog fades in.
    """
    drive, events = SyntheticDrive((160, 120), "cdpd"), []
    for index in range(24):
        frame, stamp_s = drive.render_frame(index, 60), 100 + index / 30
        time_ns = round(stamp_s * 1e9)
        fog_weight = np.clip((index - 4) / 12, 0, 1)
        rgb = cv2.addWeighted(frame.hazy, fog_weight, frame.clear, 1 - fog_weight, 0)
        events.append((time_ns, COLOR_TOPIC, create_image_message(rgb[..., ::-1], "bgr8", stamp_s)))
        if index in (0, 5):
            depth = create_image_message(to_millimetres(frame.depth_m), "16UC1", stamp_s)
            events.append((time_ns + 20 * NS_PER_MS, DEPTH_TOPIC, depth))
    return events


def replay_offline(events, directory):
    types = get_typestore(Stores.ROS2_HUMBLE)
    with Writer(directory / "drive", version=9) as bag:
        connections = {
            topic: bag.add_connection(topic, "sensor_msgs/msg/Image", typestore=types)
            for topic in (COLOR_TOPIC, DEPTH_TOPIC)
        }
        for time_ns, topic, message in events:
            bag.write(connections[topic], time_ns, serialize_message(message))
    run_dehaze(
        "run",
        directory / "drive",
        "-o",
        directory / "clear",
        "--backend",
        "onnx",
        "--look",
        "detect",
    )
    with Reader(directory / "clear") as bag:
        messages = bag.messages(bag.topics["/dehazed/image"].connections)
        return [deserialize_message(bytes(payload), Image) for *_, payload in messages]


def test_node_and_bag_with_look_detect_give_identical_frames(ros, tmp_path):
    events = create_events()
    ros.start("node", remap={"image": COLOR_TOPIC, "depth": DEPTH_TOPIC}, backend="onnx")
    replayed = replay_offline(events, tmp_path)
    live = ros.subscribe("dehazed/image")
    # Rendering the preview, which reads more of the estimate, must not affect the output.
    previews = ros.subscribe("dehazed/preview")
    publishers = {topic: ros.create_publisher(topic) for topic in (COLOR_TOPIC, DEPTH_TOPIC)}
    ros.spin(0.3)
    # Publish in lockstep with the node, so that CPU load cannot drop or delay a frame.
    for _, topic, message in events:
        output_count = len(live)
        publishers[topic].publish(message)
        if topic == COLOR_TOPIC:
            ros.wait_until(lambda output_count=output_count: len(live) > output_count)
        else:
            ros.spin(0.3)

    assert [output.header for output in live] == [output.header for output in replayed]
    for actual, expected in zip(live, replayed, strict=True):
        assert np.array_equal(get_message_pixels(actual), get_message_pixels(expected))
    inputs = [message for _, topic, message in events if topic == COLOR_TOPIC]
    is_unchanged = [
        np.array_equal(get_message_pixels(output), get_message_pixels(source)[..., ::-1])
        for output, source in zip(live, inputs, strict=True)
    ]
    assert previews and is_unchanged[0] and not is_unchanged[-1]
    # Not the first frame, whose depth is late, nor those more than 0.43 s after the last depth.
    assert ros.wait_for_status()["frames_with_depth"] in ("17", "18")
