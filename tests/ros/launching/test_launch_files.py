"""The launch files' argument handling, in a real launch service that starts no process."""

import logging
import os
import sys
from pathlib import Path

import pytest

from dehaze.storage import write_bytes

pytest.importorskip("launch_ros", reason="launch_ros is missing: source a ROS 2 install")

import onnx
import yaml
from launch import LaunchDescription, LaunchDescriptionSource, LaunchService
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, OpaqueFunction
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.logging import launch_config

from dehaze.ros.launching import nodes

LAUNCH_DIRECTORY = Path(__file__).parents[3] / "launch"
ISAAC_ARGUMENTS = "engine_file_path:=a.plan input_image_width:=320 input_image_height:=240"
# A fake detector launch file that saves its launch configurations.
FAKE_DETECTOR_LAUNCH = """
import json, pathlib
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration

def save_configurations(context):
    LaunchConfiguration("threshold"), LaunchConfiguration("input_image_topic")
    pathlib.Path("detector.json").write_text(json.dumps(context.launch_configurations))

def generate_launch_description():
    defaults = {"params_file": "default.yaml", "model": "default.pt", "device": "cuda:0"}
    declared = [DeclareLaunchArgument(name, default_value=text) for name, text in defaults.items()]
    return LaunchDescription([*declared, OpaqueFunction(function=save_configurations)])
"""
YOLO_5_PARAMETERS = """
/yolo/yolo_node:
  ros__parameters:
    plugins: [detection, detection3d]
    cameras: [left]
    left: {rgb: {topic: /rgb}, depth: {topic: /depth}}
    detection: {model: {repo: hub, filename: coco.onnx}}
    detection3d: {target_frame: base}
"""


@pytest.fixture(autouse=True)
def node_options(tmp_path, monkeypatch):
    """The options of each node action, by node name. The actions themselves do nothing."""
    options_by_name = {}

    def record_options(**options):
        options_by_name[options["name"]] = options
        return LaunchDescription()

    monkeypatch.setattr(nodes, "Node", record_options)
    monkeypatch.setattr(launch_config, "_log_dir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path), prepend=os.pathsep)
    return options_by_name


def include(name, arguments=""):
    source = PythonLaunchDescriptionSource(str(LAUNCH_DIRECTORY / f"{name}.launch.py"))
    pairs = [argument.split(":=") for argument in arguments.split()]
    return IncludeLaunchDescription(source, launch_arguments=pairs)


def run_launch(entity):
    """Run `entity` as `ros2 launch` runs its include action. Return the exit status and the log."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    service = LaunchService()
    service.include_launch_description(LaunchDescription([entity]))
    logging.getLogger("launch").addHandler(handler)
    try:
        return service.run(), "\n".join(messages)
    finally:
        logging.getLogger("launch").removeHandler(handler)


def install_detector(package, version, launch_file):
    write_bytes(Path("share/ament_index/resource_index/packages", package), b"")
    write_bytes(Path("share", package, "launch", launch_file), FAKE_DETECTOR_LAUNCH.encode())
    manifest = f"<package><version>{version}</version></package>"
    Path("share", package, "package.xml").write_text(manifest)
    Path("default.yaml").write_text(YOLO_5_PARAMETERS)


def run_detector_launch(name, arguments):
    status, log = run_launch(include(name, arguments))
    assert status == 0, log
    return yaml.safe_load(Path("detector.json").read_text())


@pytest.mark.parametrize(
    ("name", "arguments", "expected_text"),
    [
        ("pipeline_robot", "Strenght:=1", "did you mean `strength`?"),
        ("uav_inspection", "rviz:=true", "unknown launch argument `rviz`: `--show-args`"),
        ("pipeline_robot", "haze:=none", "`haze` has no effect without `sim:=true`"),
        ("pipeline_robot", "extra_topics:=/imu", "without `record:=true`"),
        ("pipeline_robot", "sim:=true video:=a.mp4", "give only one"),
        ("pipeline_robot", "log_level:=loud", "choose from debug"),
        ("pipeline_robot", "image:=rtsp://pilot:s3cret@127.0.0.1/a", "`video:=URL`"),
        ("pipeline_robot", "camera:=rtsp://pilot:s3cret@127.0.0.1/a", "`video:=URL`"),
        ("pipeline_robot", "vidoe:=rtsp://pilot:s3cret@127.0.0.1/a", "did you mean `video`?"),
        ("yolo_ros", "treshold:=0.3", "did you mean `threshold`?"),
        ("yolo_ros", "input_image_topic:=/rgb", "unknown launch argument"),
        ("yolo_ros", "yolo_model:=cracks.pt", "yolo export model=cracks.pt format=onnx"),
    ],
)
def test_ineffective_argument_is_an_error(node_options, name, arguments, expected_text):
    install_detector("yolo_bringup", "5.0.0", "yolo.launch.py")
    status, log = run_launch(include(name, arguments))
    assert status == 1 and expected_text in log and "s3cret" not in log
    assert not node_options


def test_including_file_keeps_its_own_arguments_and_defaults(node_options):
    values = {}
    user_file = LaunchDescription(
        [
            DeclareLaunchArgument("images", default_value="a"),
            include("pipeline_robot", "images:=b bag:=drive launch-prefix:=nice"),
            DeclareLaunchArgument("log_level", default_value="info"),
            OpaqueFunction(function=lambda context: values.update(context.launch_configurations)),
        ]
    )
    source = LaunchDescriptionSource(user_file)
    status, log = run_launch(IncludeLaunchDescription(source, launch_arguments=[("rviz", "1")]))
    assert status == 0, log
    assert values["log_level"] == "info" and list(node_options) == ["dehaze"]


def test_misspelled_argument_of_nested_include_is_an_error():
    status, log = run_launch(LaunchDescription([include("pipeline_robot", "brightnes:=2")]))
    assert status == 1 and "did you mean `brightness`?" in log


def test_log_level_applies_to_each_node_logger(node_options):
    run_launch(include("uav_inspection", "log_level:=WARN namespace:=a/b sim:=true record:=true"))
    assert len(node_options) == 3
    for name, options in node_options.items():
        assert options["ros_arguments"][:2] == ["--log-level", f"a.b.{name}:=warn"]


def test_yolo_ros_4_gets_its_own_default_model_and_forwarded_arguments():
    install_detector("yolo_bringup", "4.7.1", "yolo.launch.py")
    values = run_detector_launch("yolo_ros", "model:=aerial threshold:=0.3 device:=cpu")
    assert (values["model"], values["threshold"], values["device"]) == ("default.pt", "0.3", "cpu")
    assert values["input_image_topic"] == "/dehazed/image"


@pytest.mark.parametrize("user_file", ["", "default.yaml"])
def test_yolo_ros_5_gets_topic_and_local_model(user_file):
    install_detector("yolo_bringup", "5.0.0", "yolo.launch.py")
    arguments = f"namespace:=a yolo_model:=b.onnx yolo_device:=cpu yolo_params_file:={user_file}"
    values = run_detector_launch("yolo_ros", arguments)
    assert (values["model_path"], values["provider"]) == ("b.onnx", "cpu")
    sections = yaml.safe_load(Path(values["params_file"]).read_text())
    parameters = sections["/a/yolo/yolo_node"]["ros__parameters"]
    assert parameters["left"]["rgb"]["topic"] == "/a/dehazed/image"
    assert not parameters["detection"]["model"]["repo"]
    assert ("depth" in parameters["left"]) == bool(user_file)
    assert ("detection3d" in parameters["plugins"]) == bool(user_file)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model_file_path:=cracks.onnx", 3),
        ("model_file_path:=cracks.onnx num_classes:=7", 7),
        ("model_file_path:=absent.onnx", 80),
    ],
)
def test_isaac_decoder_gets_class_count(monkeypatch, arguments, expected):
    install_detector("isaac_ros_yolov8", "5.2.0", "yolov8_tensor_rt.launch.py")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    output = onnx.helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, [1, 7, 8400])
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "a", [], [output])), "cracks.onnx")
    values = run_detector_launch("isaac_ros_yolov8", f"{ISAAC_ARGUMENTS} {arguments}")
    assert values["global_params"] == [["num_classes", expected]]
