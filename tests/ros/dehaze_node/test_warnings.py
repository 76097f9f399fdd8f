"""The node's warnings about its camera and about other publishers."""

import signal
import time

import cv2
import numpy as np
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Float32
from support.camera import FakeCamera
from support.ros import create_image_message

from dehaze.imaging.depth import to_millimetres
from dehaze.pipeline.result import VisibilityLoss


def test_visibility_loss_and_duplicate_publisher_are_warnings(ros, foggy):
    ros.start("node")
    camera, levels = FakeCamera(ros, foggy.hazy), ros.subscribe("dehazed/haze_level", Float32)

    # The node may discover this subscription later than the others.
    ros.wait_until(lambda: levels, camera.send)

    def send_until_status(rgb, message):
        def send_frame():
            camera.send(create_image_message(rgb, stamp_s=time.monotonic()))

        return ros.wait_for_status(lambda s: message in s["message"], send_frame)

    assert (
        send_until_status(np.full_like(foggy.hazy, 190), VisibilityLoss.WHITE_OUT.value)["level"]
        == 1
    )
    assert levels[-1].data >= 0.9
    assert send_until_status(np.zeros_like(foggy.hazy), VisibilityLoss.DARK.value)["level"] == 1
    assert send_until_status(foggy.hazy, "dehazing")["level"] == 0
    ros.create_publisher("dehazed/image", wait_for_match=False)
    assert send_until_status(foggy.hazy, "also publishes on /dehazed/image")["level"] == 1


def test_lost_frames_are_counted(ros, foggy):
    node = ros.start("node")
    camera = FakeCamera(ros, foggy.hazy, qos=qos_profile_sensor_data)
    camera.send_and_receive()
    assert ros.wait_for_status()["frames_lost"] == "0"
    # Far more than shared memory holds, while the node cannot read.
    node.popen.send_signal(signal.SIGSTOP)
    large = create_image_message(cv2.resize(foggy.hazy, (1920, 1080)))
    for _ in range(40):
        camera.send(large)
    node.popen.send_signal(signal.SIGCONT)
    # An earlier status may have been taken while the node was still reading its backlog.
    status = ros.wait_for_status(
        lambda s: "were lost" in s["message"] and int(s["frames_lost"]) > 20, camera.send
    )
    assert status["level"] == 1 and int(status["frames_lost"]) <= 60


def test_unaligned_depth_is_detected_from_camera_info(ros, foggy):
    ros.start("node", remap={"image": "/color/image", "depth": "/depth/image"})
    camera, depth = (
        FakeCamera(ros, foggy.hazy, "/color/image"),
        ros.create_publisher("/depth/image"),
    )
    infos = [
        ros.create_publisher(f"/{name}/camera_info", CameraInfo) for name in ("color", "depth")
    ]

    def send_frame(*focal_lengths):
        for publisher, focal_length in zip(infos, focal_lengths, strict=True):
            k = [focal_length, 0.0, 160.0, 0.0, focal_length, 120.0, 0.0, 0.0, 1.0]
            publisher.publish(CameraInfo(width=320, height=240, k=k))
        depth.publish(create_image_message(to_millimetres(foggy.depth_m), "16UC1"))
        camera.send(create_image_message(foggy.hazy))

    ros.wait_for_status(
        lambda s: "camera_info gives another view" in s["depth"], lambda: send_frame(306.0, 195.0)
    )
    ros.wait_for_status(lambda s: s["depth"] == "used", lambda: send_frame(306.0, 306.0))


def test_resubscribes_immediately_when_killed_camera_is_replaced_by_other_type(ros):
    ros.start("node")
    outputs = ros.subscribe("dehazed/image", Image)
    killed = ros.start("sim", width=64, height=48, loop_frames=1)
    # The test node queries the graph below, and may discover the camera after the dehaze node.
    ros.wait_until(lambda: outputs and ros.node.count_publishers("/image"))
    killed.popen.kill()
    ros.start("sim", width=32, height=24, loop_frames=1, encoding="jpeg")
    ros.wait_until(lambda: outputs[-1].width == 32)
    types = [publisher.topic_type for publisher in ros.node.get_publishers_info_by_topic("/image")]
    assert "sensor_msgs/msg/Image" in types, "the node waited for the first publisher to expire"
