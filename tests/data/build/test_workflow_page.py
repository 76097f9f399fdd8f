"""Runs the commands of docs/workflow.md in order, on a tiny recording.

The ROS wheels have no `ros2 launch`. With them, the nodes of each launch are started directly.
"""

import re
import shlex
from pathlib import Path

import pytest
from support.colcon import HAS_ROS2_LAUNCH, build_workspace, start_ros2
from support.gpu import FakeGpu
from typer.testing import CliRunner

from dehaze.cli import app
from dehaze.data.pairs import find_pairs
from dehaze.inference.model_card import load_model
from dehaze.io.images.files import read_rgb

DOC_PATH = Path(__file__).parents[3] / "docs" / "workflow.md"
PARAMETERS = """
/**/crawler: {ros__parameters: {width: 160, height: 120, loop_frames: 30, haze: none}}
/**/dehaze_recorder: {ros__parameters: {min_free_mb: 1.0}}
"""
TRAIN_ARGUMENTS = "--set steps=2 --set batch=3 --set data.validation_samples=2 --workers 0"


def get_launch_value(arguments, name):
    return dict(argument.split(":=") for argument in arguments if ":=" in argument)[name]


def invoke_dehaze(arguments, extra_arguments=""):
    result = CliRunner().invoke(app, arguments + extra_arguments.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_documented_commands_produce_a_model_that_the_node_runs(
    ros, tmp_path, tmp_path_factory, monkeypatch
):
    pytest.importorskip("torch")
    from support.camera import FakeCamera
    from support.ros import get_message_pixels

    monkeypatch.chdir(tmp_path)
    lines = "".join(re.findall(r"```sh\n(.*?)```", DOC_PATH.read_text(), re.DOTALL)).splitlines()
    record, extract, synth, train, export, compare, engine, deploy = (
        shlex.split(line.replace("$PWD", str(tmp_path)))[1:] for line in lines
    )
    Path("small.yaml").write_text(PARAMETERS)
    if HAS_ROS2_LAUNCH:
        install_directory = build_workspace(tmp_path_factory.getbasetemp())
        arguments = *record, "sim:=true", "params_file:=small.yaml"
        processes = [start_ros2(ros, install_directory, *arguments)]
    else:
        processes = [
            ros.start("record", "-o", get_launch_value(record, "bag"), min_free_mb=1),
            ros.start("sim", width=160, height=120, loop_frames=30, haze="none"),
        ]
    ros.wait_for_status(lambda status: int(status.get("messages_written", 0)) > 120)
    assert [process.stop() for process in processes] == [0] * len(processes)

    assert "with depth from" in invoke_dehaze(extract)
    invoke_dehaze(synth, "--size 160x120 --versions 1")
    invoke_dehaze(train, TRAIN_ARGUMENTS)
    invoke_dehaze(export)
    card = load_model("my-mspanet.onnx").card
    assert card.network == "mspanet"
    assert card.training.steps == load_model("mspanet").card.training.steps + 2
    assert "my-mspanet" in invoke_dehaze(compare)

    # There is no GPU in the tests, so the engines are those of the test double.
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        gpu = FakeGpu(patch)
        invoke_dehaze(engine, "--size 160x120")
    assert gpu.build_count >= len(list(Path("cache").rglob("*.engine"))) == 2

    if HAS_ROS2_LAUNCH:
        start_ros2(ros, install_directory, *deploy, "image:=image", "look:=natural")
    else:
        ros.start("node", model=get_launch_value(deploy, "model"), look="natural")
    pair = find_pairs(Path("pairs/test"))[0]
    hazy, clear = read_rgb(pair.hazy), read_rgb(pair.clear).astype(int)
    dehazed = get_message_pixels(FakeCamera(ros, hazy).send_and_receive())
    assert abs(dehazed - clear).mean() < abs(hazy - clear).mean()
    ros.wait_for_status(lambda status: "my-mspanet" in status.get("model", ""))
