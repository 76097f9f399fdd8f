import signal

import cv2
import numpy as np
import pytest
from rcl_interfaces.srv import DescribeParameters
from sensor_msgs.msg import CameraInfo, CompressedImage
from std_msgs.msg import Float32
from support.camera import FakeCamera, create_node_dehazer, set_parameters
from support.commands import DEHAZE_COMMAND
from support.ros import create_image_message, get_message_pixels

from dehaze.imaging.depth import to_millimetres


def test_output_matches_library_with_header_and_camera_info(ros, foggy):
    node = ros.start("node", remap={"image": "/cam/color/image_raw"}, smoothing=False)
    infos = ros.subscribe("dehazed/camera_info", CameraInfo)
    camera = FakeCamera(ros, foggy.hazy, "/cam/color/image_raw")
    info = CameraInfo(width=320, height=240, k=np.arange(9.0))
    ros.create_publisher("/cam/color/camera_info", CameraInfo).publish(info)

    output = camera.send_and_receive()
    assert (output.encoding, output.header.frame_id, output.step) == ("rgb8", "camera", 960)
    assert np.array_equal(get_message_pixels(output), create_node_dehazer()(foggy.hazy))
    (output_info,) = ros.wait_until(
        lambda: [i for i in infos if i.header.stamp == output.header.stamp]
    )
    assert list(output_info.k) == list(info.k)

    status = ros.wait_for_status(lambda s: s["message"] == "dehazing", camera.send)
    assert (status["model"], status["level"], status["frames_bad"]) == ("pipe", 0, "0")
    assert status["backend"].startswith(("onnx", "tensorrt"))
    assert node.stop() == 0


def test_thin_haze_passes_through_while_preview_shows_inspect(ros, foggy):
    node = ros.start("node", smoothing=False, detect_threshold=1, model="auto", scene="aerial")
    previews, camera = ros.subscribe("dehazed/preview"), FakeCamera(ros, foggy.hazy)
    inspected = create_node_dehazer("aerial", look="inspect")(foggy.hazy)
    assert not np.array_equal(inspected, foggy.hazy)

    def get_preview():
        header = camera.send_and_receive().header
        ros.wait_until(lambda: previews and previews[-1].header == header)
        return np.hsplit(get_message_pixels(previews[-1]), 2)[1]

    status = ros.wait_for_status(lambda s: s["message"].startswith("thin haze"), camera.send)
    assert (status["level"], status["output"], status["model"]) == (0, "unchanged", "aerial")
    assert "model auto is aerial, because scene is aerial" in node.output
    assert np.array_equal(get_message_pixels(camera.send_and_receive()), foggy.hazy)
    assert np.array_equal(get_preview(), inspected)

    assert set_parameters(ros, detect_threshold=0.0).successful
    corrected = create_node_dehazer("aerial", look="detect", detect_threshold=0)(foggy.hazy)
    assert not np.array_equal(corrected, foggy.hazy)
    assert np.array_equal(get_message_pixels(camera.send_and_receive()), corrected)
    ros.wait_for_status(lambda s: s["output"] == "corrected", camera.send)

    assert not set_parameters(ros, scene="street").successful
    assert set_parameters(ros, scene="pipe", look="natural").successful
    assert np.array_equal(get_preview(), create_node_dehazer(look="natural")(foggy.hazy))


def test_depth_is_matched_by_stamp_or_rejected_with_reason(ros, foggy):
    ros.start("node", smoothing=False)
    camera, depth = FakeCamera(ros, foggy.hazy), ros.create_publisher("depth")
    depth_mm = to_millimetres(foggy.depth_m)[::2, ::2]
    with_depth, without_depth = (
        create_node_dehazer()(foggy.hazy, depth_mm / np.float32(1000)),
        create_node_dehazer()(foggy.hazy),
    )
    assert cv2.PSNR(with_depth, without_depth) < 50

    def dehaze_with_depth(depth_message, stamp_s):
        depth.publish(depth_message)
        ros.spin(0.2)
        return get_message_pixels(
            camera.send_and_receive(create_image_message(foggy.hazy, stamp_s=stamp_s))
        )

    depth.publish(create_image_message(depth_mm, "16UC1", 500))
    assert (
        cv2.PSNR(
            dehaze_with_depth(create_image_message(depth_mm * 0, "16UC1", 500.07), 500.01),
            with_depth,
        )
        > 55
    )
    # The stamps jump backwards, as when a bag loops.
    assert (
        cv2.PSNR(dehaze_with_depth(create_image_message(depth_mm, "mono16", 3), 3), with_depth) > 55
    )
    for reason, message, stamp_s in (
        ("stale", create_image_message(depth_mm, "16UC1", 10), 11),
        ("not aligned", create_image_message(depth_mm, "16UC1", 20, frame_id="depth_optical"), 20),
        ("holes", create_image_message(depth_mm * 0, "16UC1", 30), 30),
    ):
        assert np.array_equal(dehaze_with_depth(message, stamp_s), without_depth)

        def send_frames(message=message, stamp_s=stamp_s, reason=reason):
            # Depth that is not republished expires, which would hide the other reasons.
            if reason != "stale":
                depth.publish(message)
            camera.send(create_image_message(foggy.hazy, stamp_s=stamp_s))

        ros.wait_for_status(lambda s, reason=reason: reason in s["depth"], send_frames)


def test_parameters_are_described_dynamic_and_validated_atomically(ros, foggy):
    ros.start("node", strength=1, smoothing=False)
    camera = FakeCamera(ros, foggy.hazy)
    (descriptor,) = ros.call_service(
        DescribeParameters, "/dehaze/describe_parameters", names=["strength"]
    ).descriptors
    assert descriptor.description and descriptor.floating_point_range[0].to_value == 1

    assert set_parameters(ros, strength=0.5).successful
    assert np.array_equal(
        get_message_pixels(camera.send_and_receive()), create_node_dehazer(strength=0.5)(foggy.hazy)
    )
    assert not set_parameters(ros, strength=2).successful
    response = set_parameters(ros, strength=1.0, model="nonsense")
    assert not response.successful and "pipe" in response.reason
    assert np.array_equal(
        get_message_pixels(camera.send_and_receive()), create_node_dehazer(strength=0.5)(foggy.hazy)
    )

    assert not set_parameters(ros, strength=1.0, look="vivid").successful
    assert set_parameters(ros, look="natural", brightness=2).successful
    expected = create_node_dehazer(strength=0.5, look="natural", brightness=2)(foggy.hazy)
    assert np.array_equal(get_message_pixels(camera.send_and_receive()), expected)

    assert set_parameters(ros, look="detect", brightness=1.0).successful
    assert set_parameters(ros, strength=1.0, model="aerial").successful
    assert np.array_equal(
        get_message_pixels(camera.send_and_receive()), create_node_dehazer("aerial")(foggy.hazy)
    )
    assert set_parameters(ros, enabled=False).successful
    assert np.array_equal(get_message_pixels(camera.send_and_receive()), foggy.hazy)
    assert ros.wait_for_status()["model"] == "aerial"


def test_compressed_input_and_the_outputs_on_demand(ros, foggy):
    ros.start("node", remap={"image": "/cam/image/compressed"}, smoothing=False)
    jpegs, levels = (
        ros.subscribe("dehazed/image/compressed", CompressedImage),
        ros.subscribe("dehazed/haze_level", Float32),
    )
    previews, transmissions = (
        ros.subscribe("dehazed/preview"),
        ros.subscribe("dehazed/transmission"),
    )
    compressed_previews = ros.subscribe("dehazed/preview/compressed", CompressedImage)
    png = cv2.imencode(".png", foggy.hazy[..., ::-1])[1].tobytes()
    camera = ros.create_publisher("/cam/image/compressed", CompressedImage)
    message = CompressedImage(format="rgb8; png compressed bgr8", data=png)
    ros.wait_until(
        lambda: all([jpegs, levels, previews, compressed_previews, transmissions]),
        lambda: camera.publish(message),
    )

    hazy, clear = np.hsplit(get_message_pixels(previews[0]), 2)
    assert np.array_equal(hazy, foggy.hazy)
    assert np.array_equal(clear, create_node_dehazer(look="inspect")(foggy.hazy))
    expected = create_node_dehazer(bgr=True)(foggy.hazy[..., ::-1].copy())
    assert cv2.PSNR(cv2.imdecode(np.array(jpegs[0].data), 1), expected) > 30
    compressed_preview = cv2.imdecode(np.array(compressed_previews[0].data), 1)
    assert cv2.PSNR(compressed_preview, get_message_pixels(previews[0])[..., ::-1].copy()) > 30
    transmission = np.frombuffer(transmissions[0].data, np.float32).reshape(240, 320)
    assert 0.3 < levels[0].data == pytest.approx(1 - transmission.mean(), abs=0.01)


def test_subscribes_lazily_and_diagnoses_missing_input(ros, foggy):
    ros.start("node")
    ros.create_publisher("/front/image_raw", wait_for_match=False)
    status = ros.wait_for_status(lambda s: "/front/image_raw" in s["message"])
    assert "no publisher on /image" in status["message"] and status["level"] == 1
    camera = ros.create_publisher("image", wait_for_match=False)
    ros.wait_for_status(lambda s: s["message"].startswith("idle"))
    assert camera.get_subscription_count() == 0
    ros.subscribe("dehazed/image")
    ros.wait_for_status(lambda s: s["message"].startswith("no frames from /image"))
    # Discovery of the subscription is not ordered with the diagnostics.
    assert ros.wait_until(camera.get_subscription_count) == 1


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_while_streaming_exits_cleanly_with_read_only_home(ros, foggy, signal_number):
    del ros.environment["ROS_LOG_DIR"]
    ros.environment |= {"HOME": "/proc/none", "ROS_HOME": ""}
    node = ros.start("node")
    camera = FakeCamera(ros, foggy.hazy)
    camera.send_and_receive()
    for _ in range(5):
        camera.send()
    assert node.stop(signal_number) == 0
    assert "Traceback" not in node.output and "set ROS_LOG_DIR" in node.output


def test_a_node_under_nohup_survives_sighup(ros, foggy):
    node = ros.run("nohup", *DEHAZE_COMMAND, "node")
    camera = FakeCamera(ros, foggy.hazy)
    node.popen.send_signal(signal.SIGHUP)
    ros.spin(1)
    assert camera.send_and_receive().width == 320 and node.popen.poll() is None


@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        ({"model": "/absent/mine.onnx"}, "is missing"),
        ({"strength": 3.0}, "strength"),
        ({"backend": "cuda"}, "tensorrt"),
        ({"look": "vivid"}, "natural"),
    ],
)
def test_invalid_parameter_fails_startup(ros, parameters, expected_text):
    node = ros.start("node", **parameters)
    assert node.popen.wait(30) == 1
    assert expected_text in node.output and "Traceback" not in node.output
