"""The launch files under the real `ros2 launch`, from a colcon build of this checkout."""

import os
import re
import signal
import socket
from pathlib import Path

import av
import psutil
import pytest
from rcl_interfaces.srv import GetParameters
from rosbags.rosbag2 import Reader
from support.camera import FakeCamera
from support.colcon import build_workspace, start_ros2

from dehaze.io.ros_messages.topics import get_camera_info_topic
from dehaze.ros.common.settings import CAMERAS
from dehaze.storage import write_bytes

for module in ("launch_ros", "ros2launch", "ros2run", "colcon_core"):
    pytest.importorskip(module, reason=f"{module} is missing: source a ROS 2 install with colcon")

ROOT = Path(__file__).parents[2]
SMALL_SIM = "/**/crawler: {ros__parameters: {width: 160, height: 120, loop_frames: 4}}\n"
SMALL_RESERVE = "/**/dehaze_recorder: {ros__parameters: {min_free_mb: 1.0}}\n"
# A fake detector launch file that prints its launch arguments.
FAKE_DETECTOR_LAUNCH = """
from launch import LaunchDescription
from launch.actions import OpaqueFunction

def generate_launch_description():
    show = lambda context: print("given", context.launch_configurations, flush=True)
    return LaunchDescription([OpaqueFunction(function=show)])
"""


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return build_workspace(tmp_path_factory.getbasetemp())


@pytest.fixture
def ros2(ros, install, tmp_path, monkeypatch):
    """Runs `ros2 ARGUMENTS` from outside the checkout."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: start_ros2(ros, install, *arguments)


def get_parameter(ros, node, name):
    return ros.call_service(GetParameters, f"{node}/get_parameters", names=[name]).values[0]


def assert_clean_shutdown(launch):
    assert launch.stop() == 0
    assert "Traceback" not in launch.output and "has died" not in launch.output


def test_robot_launch_dehazes_and_records_simulator(ros, ros2, tmp_path):
    (tmp_path / "robot.yaml").write_text(SMALL_SIM + SMALL_RESERVE)
    frames = ros.subscribe("/front/dehazed/image")
    arguments = "sim:=true record:=true namespace:=front camera:=oak params_file:=robot.yaml"
    arguments += " haze:=none extra_topics:=/diagnostics"
    launch = ros2("launch", "dehaze", "pipeline_robot.launch.py", *arguments.split())
    assert ros.wait_until(lambda: frames)[0].width == 160
    assert ros.wait_for_status(lambda s: s["name"] == "/front/dehaze")["model"] == "pipe"
    ros.wait_for_status(lambda s: int(s.get("messages_written", 0)) > 20)
    # The simulator's default haze reads over 0.5.
    assert float(ros.wait_for_status(lambda s: s["name"] == "/front/dehaze")["haze_level"]) < 0.25
    ros.wait_for_status()
    assert_clean_shutdown(launch)
    with Reader(next(tmp_path.glob("dehaze_20*"))) as bag:
        assert {*CAMERAS["oak"], "/diagnostics"} < set(bag.topics)


@pytest.mark.parametrize("launch_file", ["pipeline_robot.launch.py", "uav_inspection.launch.py"])
def test_looping_video_is_recorded_without_another_subscriber(ros, ros2, tmp_path, launch_file):
    with av.open(tmp_path / "survey.mkv", "w") as container:
        stream = container.add_stream("mpeg4", 30, width=160, height=120)
        for frame in [*(av.VideoFrame(160, 120, "yuv420p") for _ in range(5)), None]:
            container.mux(stream.encode(frame))
    arguments = "video:=survey.mkv loop:=true record:=true bag:=drive min_free_mb:=1 namespace:=a"
    launch = ros2("launch", "dehaze", launch_file, *arguments.split())
    ros.wait_for_status(lambda s: int(s.get("messages_written", 0)) > 30)
    scene = "pipe" if launch_file.startswith("pipe") else "aerial"
    assert ros.wait_for_status(lambda s: s["name"] == "/a/dehaze")["model"] == scene
    assert_clean_shutdown(launch)
    with Reader(tmp_path / "drive") as bag:
        assert bag.topics["/a/image"].msgcount > 10


def test_video_password_is_in_no_log_or_child_command_line(ros, ros2, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"rtsp://pilot:s3cret@127.0.0.1:{server.getsockname()[1]}/gimbal"
        arguments = f"video:={url} log_level:=debug lazy:=false record:=true min_free_mb:=1"
        launch = ros2("launch", "--debug", "dehaze", "uav_inspection.launch.py", *arguments.split())
        server.accept()[0].close()
    texts = [" ".join(child.cmdline()) for child in psutil.Process(launch.popen.pid).children()]
    assert len(texts) == 2
    texts += [
        Path(path).read_text() for path in re.findall(r"--params-file (\S+)", " ".join(texts))
    ]
    ros.wait_until(lambda: "127.0.0.1" in launch.output)
    assert_clean_shutdown(launch)
    texts += [path.read_text() for path in tmp_path.rglob("*.log")]
    assert not [text for text in texts if "s3cret" in text]


@pytest.mark.parametrize(("key", "namespace"), [("/**", ""), ("dehaze", ""), ("dehaze", "/front")])
def test_argument_overrides_parameter_file_which_overrides_default(
    ros, ros2, tmp_path, key, namespace
):
    values = "{model: dcp, strength: 0.25, lazy: false}"
    (tmp_path / "mine.yaml").write_text(f"{key}: {{ros__parameters: {values}}}")
    arguments = "params_file:=mine.yaml strength:=1 lazy:=True look:=natural"
    arguments += f" namespace:={namespace}" if namespace else ""
    launch = ros2("launch", "dehaze", "uav_inspection.launch.py", *arguments.split())
    assert ros.wait_for_status()["model"] == "dcp"
    assert get_parameter(ros, f"{namespace}/dehaze", "strength").double_value == 1
    assert get_parameter(ros, f"{namespace}/dehaze", "lazy").bool_value
    assert get_parameter(ros, f"{namespace}/dehaze", "look").string_value == "natural"
    assert_clean_shutdown(launch)


@pytest.mark.parametrize(
    ("argument", "expected_text"),
    [
        ("params_file:=absent.yaml", "does not exist"),
        ("strength:=much", "must be a float"),
        ("model:=absent", "aerial"),
        ("brightnes:=2", "did you mean `brightness`"),
    ],
)
def test_invalid_argument_ends_launch_with_error_message(ros2, argument, expected_text):
    launch = ros2("launch", "dehaze", "pipeline_robot.launch.py", argument)
    launch.popen.wait(30)
    assert expected_text in launch.output


def test_recorder_package_launch_writes_bag(ros, ros2, tmp_path):
    (tmp_path / "sim.yaml").write_text(SMALL_SIM)
    arguments = "sim:=true params_file:=sim.yaml bag:=drive min_free_mb:=1 split_s:=0.2"
    arguments += " image:=/cam/rgb extra_topics:=[/diagnostics]"
    launch = ros2("launch", "dehaze_recorder", "record.launch.py", *arguments.split())
    ros.wait_for_status(lambda s: int(s["messages_written"]) > 60)
    ros.wait_for_status()
    assert_clean_shutdown(launch)
    with Reader(tmp_path / "drive") as bag:
        assert {"/cam/rgb", "/depth", "/cam/camera_info", "/diagnostics"} <= set(bag.topics)
    assert (tmp_path / "drive" / "drive_1.mcap").exists()


def test_ros2_run(ros, ros2, foggy):
    run = ros2("run", "dehaze", "node", "--ros-args", "-p", "model:=aerial")
    try:
        assert FakeCamera(ros, foggy.hazy).send_and_receive().width == 320
        assert ros.wait_for_status()["model"] == "aerial"
    finally:
        # `ros2 run` does not forward signals: a terminal also sends SIGINT to its child.
        for child in psutil.Process(run.popen.pid).children():
            child.send_signal(signal.SIGINT)
    assert run.popen.wait(20) == 0


@pytest.mark.parametrize(
    ("detector", "arguments", "camera", "output", "expected"),
    [
        (
            "yolo_bringup/launch/yolo.launch.py",
            "yolo_ros.launch.py namespace:=front yolo_model:=cracks.pt",
            "/front/image",
            "/front/dehazed/image",
            ["'input_image_topic': '/front/dehazed/image'", "'model': 'cracks.pt'"],
        ),
        (
            "isaac_ros_yolov8/launch/yolov8_tensor_rt.launch.py",
            "isaac_ros_yolov8.launch.py model_file_path:=a.onnx engine_file_path:=a.plan "
            "input_image_width:=320 input_image_height:=240",
            "/dehaze/image",
            "/image",
            ["'input_image_width': '320'", "'network_image_width': '640'"],
        ),
    ],
    ids=["yolo_ros", "isaac"],
)
def test_detector_launch_is_connected_to_output_topic(
    ros, ros2, tmp_path, foggy, detector, arguments, camera, output, expected
):
    marker = f"ament_index/resource_index/packages/{detector.partition('/')[0]}"
    manifest = f"{detector.partition('/')[0]}/package.xml"
    version = "<package><version>4.7.1</version></package>"
    for name, content in ((marker, ""), (manifest, version), (detector, FAKE_DETECTOR_LAUNCH)):
        write_bytes(tmp_path / "share" / name, content.encode())
    ros.environment["AMENT_PREFIX_PATH"] = f"{tmp_path}:{os.environ['AMENT_PREFIX_PATH']}"
    launch = ros2("launch", "dehaze", *arguments.split())
    assert FakeCamera(ros, foggy.hazy, camera, output=output).send_and_receive().encoding == "rgb8"
    assert ros.node.count_publishers(get_camera_info_topic(output)) == 1
    assert all(expected_text in launch.output for expected_text in expected)
    assert_clean_shutdown(launch)
