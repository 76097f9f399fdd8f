import os
import pty
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from geometry_msgs.msg import TransformStamped
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.serialization import deserialize_message
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image, Imu
from std_srvs.srv import Trigger
from support.bags import read_bag
from support.commands import DEHAZE_COMMAND, run_dehaze, run_dehaze_expecting_error
from support.ros import create_image_message

from dehaze.errors import DehazeError
from dehaze.ros.recorder.topic_metadata import get_message_definition, import_message_type
from dehaze.storage import read_yaml_mapping

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PIXELS = np.arange(24 * 32 * 3, dtype=np.uint8).reshape(24, 32, 3)


def start_recorder(ros, *arguments, **options):
    return ros.start("record", *arguments, **{"min_free_mb": 1} | options)


def wait_for_written_count(ros, count):
    return ros.wait_for_status(lambda status: status["messages_written"] == str(count))


def publish_static_transform(ros):
    # tf2_msgs has no wheel, and the recorder takes whatever type the topic has.
    transform = TransformStamped(child_frame_id="depth_optical")
    ros.create_publisher("/tf_static", TransformStamped, LATCHED, wait_for_match=False).publish(
        transform
    )
    return transform


def test_records_unchanged_with_resolved_names_and_qos(ros, tmp_path):
    bag, transform = tmp_path / "bag", publish_static_transform(ros)
    remap = {"image": "/cam/color/image_raw", "depth": "/cam/depth/image_raw", "__ns": "/robot"}
    depth = ros.create_publisher(
        "/cam/depth/image_raw", qos=qos_profile_sensor_data, wait_for_match=False
    )
    recorder = start_recorder(ros, "-o", bag, remap=remap, extra_topics="[imu,/absent]")
    ros.wait_until(depth.get_subscription_count)
    sent = {
        "/cam/color/image_raw": [create_image_message(PIXELS, "bgr8", stamp) for stamp in range(5)],
        "/cam/color/camera_info": [CameraInfo(width=32)],
        "/cam/depth/camera_info": [CameraInfo(width=16)],
        "/robot/imu": [Imu(orientation_covariance=np.arange(9.0))],
    }
    for topic, messages in sent.items():
        publisher = ros.create_publisher(topic, type(messages[0]))
        for message in messages:
            publisher.publish(message)
    sent |= {
        "/cam/depth/image_raw": [create_image_message(PIXELS, "16UC1")],
        "/tf_static": [transform],
    }
    depth.publish(sent["/cam/depth/image_raw"][0])
    assert wait_for_written_count(ros, 10)["messages_dropped"] == "0"
    assert recorder.stop(signal.SIGTERM) == 0
    assert (
        "10 messages" in recorder.output and "nothing was recorded from /absent" in recorder.output
    )

    assert sent == {
        topic: [deserialize_message(payload, type(sent[topic][0])) for payload in payloads]
        for topic, payloads in read_bag(bag).items()
    }
    with AnyReader([bag]) as reader:
        decoded = {c.topic: reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages()}
        offered_qos = {c.topic: c.ext.offered_qos_profiles[0] for c in reader.connections}
    assert decoded["/robot/imu"].orientation_covariance[8] == 8
    assert offered_qos["/tf_static"].durability.name == "TRANSIENT_LOCAL"
    assert offered_qos["/cam/depth/image_raw"].reliability.name == "BEST_EFFORT"
    assert offered_qos["/cam/color/image_raw"].reliability.name == "RELIABLE"
    # Humble reads QoS only as a string of YAML, with numbers for the policies.
    stored = read_yaml_mapping(bag / "metadata.yaml")["rosbag2_bagfile_information"]
    qos = stored["topics_with_message_count"][0]["topic_metadata"]["offered_qos_profiles"]
    assert stored["version"] == 5 and "liveliness: 1\n" in qos


def test_stop_finishes_the_bag_and_start_makes_another(ros, tmp_path, foggy):
    publish_static_transform(ros)
    recorder = start_recorder(ros, "-o", tmp_path / "bag", keyframes=True)
    camera = ros.create_publisher("image")
    assert not ros.call_service(Trigger, "/dehaze_recorder/start").success
    for stamp in range(3):
        camera.publish(create_image_message(foggy.clear, stamp_s=stamp))
    ros.wait_for_status(lambda status: status["frames_repeated"] == "2")
    assert "2 repeated" in ros.call_service(Trigger, "/dehaze_recorder/stop").message
    assert len(read_bag(tmp_path / "bag")["/image"]) == 1
    assert not ros.call_service(Trigger, "/dehaze_recorder/stop").success

    assert ros.call_service(Trigger, "/dehaze_recorder/start").message == str(tmp_path / "bag-2")
    wait_for_written_count(ros, 1)
    assert recorder.stop() == 0
    assert list(read_bag(tmp_path / "bag-2")) == ["/tf_static"]


def test_received_messages_are_recovered_after_sigkill(ros, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorder, camera = start_recorder(ros), ros.create_publisher("image")
    sent = [create_image_message(PIXELS, stamp_s=stamp) for stamp in range(10)]
    for message in sent:
        camera.publish(message)
    wait_for_written_count(ros, 10)
    (bag,) = tmp_path.glob("dehaze_20*")
    ros.wait_until(lambda: next(bag.glob("*.mcap")).read_bytes().count(PIXELS.tobytes()) == 10)
    recorder.stop(signal.SIGKILL)
    run_dehaze("recover", bag)
    assert [deserialize_message(payload, Image) for payload in read_bag(bag)["/image"]] == sent


def test_a_closed_terminal_finishes_the_bag(ros, tmp_path):
    terminal, child_terminal = pty.openpty()
    command = [
        *DEHAZE_COMMAND,
        "record",
        "-o",
        tmp_path / "bag",
        "--ros-args",
        "-p",
        "min_free_mb:=1",
    ]
    with subprocess.Popen(
        command, stdin=child_terminal, stdout=child_terminal, stderr=child_terminal
    ) as recorder:
        try:
            os.close(child_terminal)
            ros.create_publisher("image").publish(create_image_message(PIXELS))
            wait_for_written_count(ros, 1)
        finally:
            os.close(terminal)
            recorder.send_signal(signal.SIGHUP)
    assert recorder.returncode == 0 and len(read_bag(tmp_path / "bag")["/image"]) == 1


def test_summary_reports_missing_sequence_numbers(ros, tmp_path):
    program = (
        "from dehaze.cli import main; from dehaze.ros.common.loss import LossCounter as C;"
        "count = C.on_message; C.on_message = lambda self, _: count(self, None); main()"
    )
    arguments = "record", "-o", tmp_path / "bag", "--ros-args", "-p", "min_free_mb:=1"
    recorder = ros.run(sys.executable, "-c", program, *arguments)
    ros.create_publisher("image").publish(create_image_message(PIXELS))
    wait_for_written_count(ros, 1)
    assert recorder.stop() == 0 and "no publication sequence numbers" in recorder.output


def test_lost_frames_are_counted_and_reported(ros, tmp_path):
    recorder = start_recorder(ros, "-o", tmp_path / "bag")
    camera = ros.create_publisher("image", qos=qos_profile_sensor_data, wait_for_match=False)
    frame, sent = create_image_message(PIXELS), []

    def publish_frame():
        camera.publish(frame)
        sent.append(frame)

    ros.wait_for_status(lambda status: status["messages_written"] != "0", publish_frame)
    recorder.popen.send_signal(signal.SIGSTOP)
    for _ in range(100):
        publish_frame()
    recorder.popen.send_signal(signal.SIGCONT)
    status = ros.wait_for_status(lambda status: "lost" in status["message"], publish_frame)
    assert status["level"] == 1
    assert recorder.stop() == 0
    [dropped] = re.findall(r"MB, (\d+) dropped", recorder.output)
    assert 50 < int(dropped) <= len(sent) - len(read_bag(tmp_path / "bag")["/image"])
    assert f"{dropped} messages of /image were lost" in recorder.output


def test_low_disk_space_is_error_in_diagnostics_and_exit_status(ros, small_disk):
    recorder, camera = start_recorder(ros, "-o", small_disk / "bag"), ros.create_publisher("image")
    frame = create_image_message(np.zeros((300, 400, 3), np.uint8))
    status = ros.wait_for_status(lambda status: status["level"] == 2, lambda: camera.publish(frame))
    assert "MB left" in status["message"] and int(status["messages_dropped"]) > 0
    assert recorder.stop() == 1
    assert len(read_bag(small_disk / "bag")["/image"]) == int(status["messages_written"])


def test_log_time_uses_simulated_clock(ros, tmp_path):
    recorder = start_recorder(ros, "-o", tmp_path / "bag", use_sim_time=True)
    ros.wait_for_status(lambda status: "waiting for /clock" in status["message"])
    clock, now = ros.create_publisher("/clock", Clock), Clock()
    now.clock.sec = 42
    camera = ros.create_publisher("image", wait_for_match=False)
    ros.wait_until(camera.get_subscription_count, lambda: clock.publish(now))
    ros.wait_for_status(
        lambda s: s["messages_written"] != "0", lambda: camera.publish(create_image_message(PIXELS))
    )
    recorder.stop()
    with AnyReader([tmp_path / "bag"]) as reader:
        assert reader.start_time == 42 * 10**9


def test_invalid_arguments_fail_startup_without_creating_bag(ros, tmp_path):
    assert "never overwritten" in run_dehaze_expecting_error(
        "record", "-o", tmp_path, "--ros-args", "-p", "min_free_mb:=1"
    )
    for setting in ("extra_topics:=/bad-name", "extra_topics:=7", "split_s:=-1.0"):
        message = run_dehaze_expecting_error(
            "record", "-o", tmp_path / "bag", "--ros-args", "-p", setting
        )
        assert setting.partition(":")[0] in message and not (tmp_path / "bag").exists()


@pytest.mark.parametrize(
    "name",
    [
        "sensor_msgs/msg/CameraInfo",
        "sensor_msgs/msg/PointCloud2",
        "diagnostic_msgs/msg/DiagnosticArray",
        "rcl_interfaces/msg/ParameterDescriptor",
        "rcl_interfaces/msg/ParameterEvent",
    ],
)
def test_message_definition_has_standard_type_hash(name):
    typestore = get_typestore(Stores.EMPTY)
    typestore.register(get_types_from_msg(get_message_definition(name), name))
    assert typestore.hash_rihs01(name) == get_typestore(Stores.ROS2_JAZZY).hash_rihs01(name)


@pytest.mark.parametrize("name", ["absent_msgs/msg/Crack", "std_msgs/msg/Crack"])
def test_missing_type_is_named_in_error(name):
    with pytest.raises(DehazeError, match=name):
        import_message_type(name)
