"""`make test-arm`: real aarch64 wheels under qemu-user, with 4 of 12 cores offline.

The file's name keeps it out of `make test`, since it downloads two Pythons.
"""

import re

import cv2
import numpy as np
import pytest
from support.commands import run_dehaze
from support.orin_emulator import EmulatedOrin

from dehaze import Dehazer
from dehaze.inference.model_card import list_shipped_models

# Each JetPack's Python version, and an ONNX Runtime version that our requirements exclude.
JETPACKS = {"JetPack 6": ("3.10", "1.23.2"), "JetPack 7": ("3.12", "1.26.0")}
RUN_MODELS_SCRIPT = """
import sys, numpy
from dehaze import Dehazer
inputs = numpy.load(sys.argv[1])
clear = {name: Dehazer(name)(inputs["rgb"], inputs["depth_m"]) for name in sys.argv[3:]}
numpy.savez(sys.argv[2], **clear)
"""


@pytest.fixture(scope="module", params=JETPACKS)
def jetpack(request):
    return JETPACKS[request.param]


@pytest.fixture(scope="module")
def orin(jetpack, tmp_path_factory):
    return EmulatedOrin(tmp_path_factory.mktemp("orin"), jetpack[0])


def assert_success(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_every_model_matches_its_native_output(orin, foggy, tmp_path):
    input_path, output_path = tmp_path / "inputs.npz", tmp_path / "outputs.npz"
    np.savez(input_path, rgb=foggy.hazy, depth_m=foggy.depth_m)
    assert_success(
        orin.run("-c", RUN_MODELS_SCRIPT, input_path, output_path, *list_shipped_models())
    )
    for name in list_shipped_models():
        expected = Dehazer(name, "onnx")(foggy.hazy, foggy.depth_m)
        assert cv2.PSNR(np.load(output_path)[name], expected) > 45, name


def test_run_dehazes_an_image_and_warns_of_cpu_fallback(orin, foggy, tmp_path):
    source, emulated, native = (
        tmp_path / f"{name}.png" for name in ("foggy", "emulated", "native")
    )
    cv2.imwrite(str(source), foggy.hazy[..., ::-1])
    result = assert_success(orin.run("-m", "dehaze", "run", source, "-o", emulated))
    assert "Jetson is running on its CPU" in result.stderr
    run_dehaze("run", source, "-o", native)
    assert cv2.PSNR(cv2.imread(str(emulated)), cv2.imread(str(native))) > 45


def test_run_dehazes_a_video(orin, foggy, tmp_path):
    def read_frames(path):
        video = cv2.VideoCapture(str(path))
        return np.concatenate([video.read()[1] for _ in range(5)])

    source, emulated, native = (
        tmp_path / f"{name}.mp4" for name in ("foggy", "emulated", "native")
    )
    writer = cv2.VideoWriter(str(source), cv2.VideoWriter_fourcc(*"mp4v"), 10, (320, 240))
    for shift in range(5):
        writer.write(np.roll(foggy.hazy[..., ::-1], shift, 1))
    writer.release()
    assert_success(orin.run("-m", "dehaze", "run", source, "-o", emulated))
    run_dehaze("run", source, "-o", native)
    assert (
        cv2.PSNR(read_frames(emulated), read_frames(native))
        > 35
        > cv2.PSNR(read_frames(emulated), read_frames(source))
    )


def parse_levels(report):
    return {subject.strip(): level for level, subject in re.findall(r"(?m)^(\w+) +(.{17})", report)}


def test_doctor_fails_only_the_checks_that_the_emulator_cannot_pass(orin):
    levels_by_check = parse_levels(orin.run("-m", "dehaze", "doctor").stdout)
    assert (
        levels_by_check["JetPack"]
        == levels_by_check["ONNX Runtime"]
        == levels_by_check["Model"]
        == "ok"
    )
    failed_checks = {subject for subject, level in levels_by_check.items() if level == "FAULT"}
    assert failed_checks - {"ros2 launch"} == {"TensorRT", "pycuda", "ROS 2"}


def test_doctor_names_an_onnx_runtime_that_aborts(orin, jetpack, tmp_path):
    """This also verifies that the emulated offline cores trigger the abort."""
    orin.install_packages(tmp_path, "--no-deps", f"onnxruntime=={jetpack[1]}")
    assert orin.run("-c", "import dehaze, onnxruntime", prepend_path=[tmp_path]).returncode == -6
    report = orin.run("-m", "dehaze", "doctor", prepend_path=[tmp_path]).stdout
    assert re.search(rf"FAULT +ONNX Runtime +{jetpack[1]} aborts .*pip install", report)
