"""Files, network streams and H.264 or H.265 topics as the node's camera."""

import base64

import cv2
import pytest
from rcl_interfaces.msg import ParameterEvent
from rcl_interfaces.srv import GetParameters
from sensor_msgs.msg import CompressedImage
from support.ros import get_message_pixels
from support.streams import HttpStreamServer, read_frame_index, write_indexed_video
from support.video_messages import (
    PERIOD_NS,
    create_moving_frames,
    create_video_messages,
    encode_packets,
)

from dehaze.errors import DehazeError
from dehaze.io.ros_messages import cdr
from dehaze.ros.common.video_location import resolve_video_location

PASSWORD = "s3cretword"


def get_frame_indices(messages):
    return [read_frame_index(get_message_pixels(message)) for message in messages]


def test_video_topic_survives_dropped_frames_and_resynchronizes_after_loss(ros):
    node = ros.start("node", enabled=False, **{"qos_overrides./image.subscription.depth": 100})
    outputs = ros.subscribe("dehazed/image")
    camera = ros.create_publisher("image", CompressedImage, 100)
    frames = create_moving_frames(64)

    def publish_packets(codec, indices, parameters="bframes=0"):
        outputs.clear()
        messages = create_video_messages(encode_packets(frames, codec, parameters), codec)
        for message in (messages[index] for index in indices):
            camera.publish(cdr.write_compressed(message.header, message.format, message.data))
        ros.wait_until(lambda: indices[-1] in map(get_output_index, outputs))
        for output in outputs:
            assert cv2.PSNR(get_message_pixels(output), frames[get_output_index(output)]) > 35
        return set(map(get_output_index, outputs))

    def get_output_index(output):
        return (output.header.stamp.sec * 10**9 + output.header.stamp.nanosec) // PERIOD_NS

    # A burst with one keyframe overflows the frame queue, and the last frame depends on all others.
    publish_packets("h264", range(64), "bframes=0:keyint=64")
    assert ros.wait_for_status()["frames_skipped"] == "0" and "keyframe" not in node.output
    for codec in ("h264", "hevc"):
        assert publish_packets(codec, [0, 1, 2, *range(4, 10)]) <= {0, 1, 2, 8, 9}
    ros.wait_for_status(lambda status: status["frames_skipped"] == "8")
    assert "waiting for a keyframe" in node.output


def test_file_starts_on_demand_is_republished_and_reports_its_end(ros, tmp_path):
    path = write_indexed_video(tmp_path / 'it\'s a "survey": #1.mp4', 25)
    node = ros.start("node", "--video", path)
    ros.wait_for_status(lambda s: s["message"].startswith("idle") and s["video_state"] == "idle")
    raw, dehazed = ros.subscribe("image"), ros.subscribe("dehazed/image")
    status = ros.wait_for_status(lambda s: s["video_state"] == "ended")
    assert status["level"] == 1 and "has ended after 25 frames" in status["message"]
    ros.wait_until(lambda: get_frame_indices(raw[-1:] + dehazed[-1:]) == [24, 24])
    assert get_frame_indices(raw)[0] < 10 and raw[-1].header == dehazed[-1].header
    assert node.stop() == 0 and "has ended after 25 frames" in node.output


def test_looping_file_from_environment_restarts(ros, tmp_path):
    ros.environment["SURVEY"] = str(write_indexed_video(tmp_path / "survey.mp4", 5))
    ros.start("node", video="env:SURVEY", loop=True)
    dehazed = ros.subscribe("dehazed/image")
    ros.wait_until(lambda: get_frame_indices(dehazed).count(4) > 1)


def test_stream_reconnects_and_its_password_is_never_visible(ros):
    authorization = f"Basic {base64.b64encode(f'admin:{PASSWORD}'.encode()).decode()}"
    events = ros.subscribe("/parameter_events", ParameterEvent, 1000)
    dehazed = ros.subscribe("dehazed/image")
    with HttpStreamServer(authorization=authorization) as server:
        node = ros.start("node", video=server.url.replace("//", f"//admin:{PASSWORD}@"))
        ros.wait_until(lambda: dehazed)
    failed = ros.wait_for_status(lambda s: s["video_state"] == "reconnecting")
    assert failed["level"] == 1 and failed["message"].startswith("reconnecting to http://***@")
    with HttpStreamServer(server.port, authorization):
        resumed = ros.wait_for_status(lambda s: s["video_reconnects"] == "1")
        dehazed.clear()
        ros.wait_until(lambda: dehazed)
        (value,) = ros.call_service(GetParameters, "/dehaze/get_parameters", names=["video"]).values
        assert node.stop() == 0
    assert value.string_value == server.url.replace("//", "//***@")
    assert "reconnecting in" in node.output and "reconnected" in node.output
    assert PASSWORD not in f"{node.output}{failed}{resumed}{events}"


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--video", "absent.mp4"], "absent.mp4 is not a file"),
        (["--ros-args", "-p", f"video:=ftp://admin:{PASSWORD}@127.0.0.1/"], "not a supported URL"),
        (["--ros-args", "-p", f"video:='rtsp://admin:{PASSWORD}@127.0.0.1/"], "ROS rejected"),
        (["--ros-args", "-p", f"video=rtsp://admin:{PASSWORD}@127.0.0.1/"], "ROS rejected"),
    ],
)
def test_invalid_video_fails_startup_without_showing_the_password(ros, arguments, expected_text):
    node = ros.start("node", *arguments)
    assert node.popen.wait(60) == 1
    assert expected_text in node.output
    assert PASSWORD not in node.output and "Traceback" not in node.output


def test_unset_environment_variable_is_an_error(monkeypatch):
    monkeypatch.delenv("SURVEY", raising=False)
    with pytest.raises(DehazeError, match="SURVEY"):
        resolve_video_location("env:SURVEY")
