"""Invalid input, overload and failures, against the real node."""

import sys

import cv2
import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from support.camera import FakeCamera, create_node_dehazer, set_parameters
from support.ros import create_image_message, get_message_pixels

from dehaze.imaging.depth import to_millimetres


def test_adapts_to_camera_that_starts_late_and_restarts_with_other_qos(ros, foggy):
    ros.start("node")
    ros.wait_for_status(lambda s: s["message"].startswith("no publisher"))
    for qos, rgb, encoding in (
        (qos_profile_sensor_data, foggy.hazy[:100, :150], "bgr8"),
        (10, foggy.hazy, "rgb8"),
        (qos_profile_sensor_data, foggy.hazy[:60], "bgr8"),
    ):
        camera = FakeCamera(ros, foggy.hazy[:8, :8], qos=qos)
        expected_reliability = camera.publisher.qos_profile.reliability
        ros.wait_until(
            lambda r=expected_reliability: (
                [
                    s.qos_profile.reliability
                    for s in ros.node.get_subscriptions_info_by_topic("/image")
                ]
                == [r]
            )
        )
        ros.wait_until(
            lambda c=camera: c.outputs.clear() or (c.send() and (ros.spin(0.1) or c.outputs))
        )
        output = camera.send_and_receive(
            create_image_message(rgb[..., ::-1] if encoding == "bgr8" else rgb, encoding)
        )
        assert np.array_equal(get_message_pixels(output), create_node_dehazer()(rgb))
        ros.node.destroy_publisher(camera.publisher)


def test_qos_override_takes_precedence_and_mismatch_is_reported(ros):
    ros.start("node", lazy=False, **{"qos_overrides./image.subscription.reliability": "reliable"})
    ros.create_publisher("image", qos=qos_profile_sensor_data, wait_for_match=False)
    assert ros.wait_for_status(lambda s: "QoS mismatch" in s["message"])["level"] == 1


def test_invalid_messages_are_counted_and_degenerate_frames_are_processed(ros, foggy):
    node = ros.start("node", use_sim_time=True)
    camera, depth = FakeCamera(ros, foggy.hazy), ros.create_publisher("depth")
    truncated, oversized = create_image_message(foggy.hazy), create_image_message(foggy.hazy)
    truncated.data = truncated.data[:-1]
    oversized.width = oversized.height = 2**31
    for bad in (Image(), truncated, oversized, create_image_message(foggy.hazy, "h264")):
        camera.send(bad)
        depth.publish(bad)
        ros.spin(0.1)
    for rgb in (foggy.hazy[:1, :1], np.zeros_like(foggy.hazy), np.full((90, 90, 3), 255, np.uint8)):
        assert np.array_equal(
            get_message_pixels(camera.send_and_receive(create_image_message(rgb, stamp_s=0))),
            create_node_dehazer()(rgb),
        )
    status = ros.wait_for_status()
    assert (status["frames_bad"], status["depth_bad"], status["frames_failed"]) == ("4", "4", "0")
    assert node.output.count("bad frame skipped") == 1


def test_color_is_processed_after_depth_stops(ros, foggy):
    ros.start("node")
    camera, depth = FakeCamera(ros, foggy.hazy), ros.create_publisher("depth")

    def send_rgbd():
        depth.publish(create_image_message(to_millimetres(foggy.depth_m), "16UC1", 0))
        camera.send(create_image_message(foggy.hazy, stamp_s=0))

    ros.wait_for_status(lambda s: s["depth"] == "used", send_rgbd)
    ros.wait_for_status(
        lambda s: "stale" in s["depth"],
        lambda: camera.send(create_image_message(foggy.hazy, stamp_s=0)),
    )
    assert (
        cv2.PSNR(get_message_pixels(camera.send_and_receive()), create_node_dehazer()(foggy.hazy))
        > 45
    )


def test_overload_drops_old_frames_and_publishes_the_latest(ros, foggy):
    ros.start("node", model="mspanet", backend="onnx")
    camera = FakeCamera(ros, foggy.hazy)

    def send_burst():
        for _ in range(30):
            camera.send()
            ros.spin(1 / 300)

    def is_every_frame_counted(status):
        dropped, published = int(status["frames_dropped"]), int(status["frames_published"])
        return dropped > 50 and int(status["frames_received"]) == dropped + published

    # On a loaded machine a fixed number of frames is sent too slowly, or is partly lost in DDS.
    ros.wait_for_status(lambda status: int(status["frames_dropped"]) > 50, send_burst)
    send_burst()
    camera.send_and_receive()
    # A status that was taken while a frame was being processed may still be in transit.
    ros.wait_for_status(is_every_frame_counted)


def test_stalled_reliable_subscriber_does_not_block_others(ros, foggy):
    ros.start("node")
    camera = FakeCamera(ros, cv2.resize(foggy.hazy, (1280, 720)))
    stalled = ros.run(
        sys.executable,
        "-c",
        "import rclpy, time; from sensor_msgs.msg import Image;"
        "rclpy.init(); n = rclpy.create_node('slow');"
        "n.create_subscription(Image, 'dehazed/image', lambda _: 0, 1); time.sleep(200)",
    )
    ros.wait_until(lambda: ros.node.count_subscribers("dehazed/image") == 2)
    assert (
        all(camera.send_and_receive().width == 1280 for _ in range(30))
        and stalled.popen.poll() is None
    )
    stalled.popen.kill()


def test_lifecycle_transitions_while_streaming(ros, foggy):
    node = ros.start("node")
    camera = FakeCamera(ros, foggy.hazy)

    def change_state(transition):
        camera.send()
        return ros.call_service(
            ChangeState, "/dehaze/change_state", transition=Transition(id=transition)
        ).success

    assert change_state(Transition.TRANSITION_DEACTIVATE)
    camera.outputs.clear()
    ros.wait_for_status(lambda s: s["message"] == "inactive", camera.send)
    assert len(camera.outputs) <= 1
    assert (
        change_state(Transition.TRANSITION_CLEANUP)
        and set_parameters(ros, model="absent.onnx").successful
    )
    assert not change_state(Transition.TRANSITION_CONFIGURE)
    assert set_parameters(ros, model="dcp").successful
    assert change_state(Transition.TRANSITION_CONFIGURE) and change_state(
        Transition.TRANSITION_ACTIVATE
    )
    assert np.array_equal(
        get_message_pixels(FakeCamera(ros, foggy.hazy).send_and_receive()),
        create_node_dehazer("dcp")(foggy.hazy),
    )
    # A transition that is not allowed gets no response before Kilted, and must not end the node.
    client = ros.node.create_client(ChangeState, "/dehaze/change_state")
    ros.wait_until(client.service_is_ready)
    client.call_async(
        ChangeState.Request(transition=Transition(id=Transition.TRANSITION_CONFIGURE))
    )
    ros.spin(0.5)
    assert ros.call_service(GetState, "/dehaze/get_state").current_state.label == "active"
    assert node.stop() == 0


def test_two_cameras_in_two_namespaces(ros, foggy):
    for name, model in (("front", "pipe"), ("rear", "dcp")):
        ros.start("node", remap={"__ns": f"/{name}"}, model=model)
    for name, model, rgb in (("front", "pipe", foggy.hazy), ("rear", "dcp", foggy.hazy[:100])):
        camera = FakeCamera(ros, rgb, f"/{name}/image", output=f"/{name}/dehazed/image")
        assert np.array_equal(
            get_message_pixels(camera.send_and_receive()), create_node_dehazer(model)(rgb)
        )
        assert ros.wait_for_status(lambda s, n=name: s["name"] == f"/{n}/dehaze")["model"] == model


def test_inference_failure_passes_input_image_through(ros, foggy, tmp_path):
    import torch

    from dehaze.training.export import write_model
    from dehaze.training.pretrained import build_network
    from dehaze.training.recipe import NetworkRecipe

    recipe = NetworkRecipe(name="aod-net", head="rgb")
    overflowing = build_network(recipe)
    for parameter in overflowing.parameters():
        torch.nn.init.constant_(parameter, 1e30)
    write_model(overflowing, recipe, tmp_path / "broken.onnx")
    ros.start("node", model=tmp_path / "broken.onnx", backend="onnx")
    camera = FakeCamera(ros, foggy.hazy)
    assert np.array_equal(get_message_pixels(camera.send_and_receive()), foggy.hazy)
    assert (
        "inference failed" in ros.wait_for_status(lambda s: s["level"] == 2, camera.send)["message"]
    )


def test_point_cloud_matches_depth_and_intrinsics(ros, foggy):
    reader = pytest.importorskip(
        "sensor_msgs_py.point_cloud2", reason="sensor_msgs_py comes with a system ROS"
    )
    ros.start("node")
    clouds, camera = ros.subscribe("dehazed/points", PointCloud2), FakeCamera(ros, foggy.hazy)
    depth, info = ros.create_publisher("depth"), ros.create_publisher("camera_info", CameraInfo)

    def send_rgbd():
        info.publish(
            CameraInfo(
                width=320, height=240, k=[100.0, 0.0, 160.0, 0.0, 100.0, 120.0, 0.0, 0.0, 1.0]
            )
        )
        depth.publish(create_image_message(foggy.depth_m, "32FC1", 5))
        camera.send(create_image_message(foggy.hazy, stamp_s=5))

    cloud = ros.wait_until(lambda: [cloud for cloud in clouds if cloud.width == 320], send_rgbd)[0]
    points = reader.read_points(cloud).reshape(240, 320)
    assert np.array_equal(points["z"], foggy.depth_m) and points[0, 260]["x"] == pytest.approx(
        foggy.depth_m[0, 260]
    )
