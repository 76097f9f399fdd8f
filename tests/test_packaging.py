"""The lock files, the requirement ranges and the version numbers are consistent."""

import importlib.metadata
import itertools
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
import setuptools
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from dehaze import __version__
from dehaze.ros.doctor import system
from dehaze.storage import write_bytes

ROOT = Path(__file__).parents[1]
PYTHON_VERSIONS = "3.10", "3.11", "3.12", "3.13", "3.14"
MACHINES = ("x86_64", "6.8.0-generic"), ("aarch64", "6.8.0-raspi"), ("aarch64", "5.15.148-tegra")


def select_requirements(lines, python, machine, kernel):
    environment = {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "platform_machine": machine,
        "platform_release": kernel,
        "sys_platform": "linux",
    }
    requirements = (Requirement(line) for line in lines if line[:1].isalpha())
    return [
        requirement
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate(environment)
    ]


@pytest.fixture
def setup_arguments(monkeypatch):
    arguments = {}
    monkeypatch.setattr(setuptools, "setup", arguments.update)
    runpy.run_path(str(ROOT / "setup.py"))
    return arguments


@pytest.mark.parametrize(("lock", "extra"), [("no-ros", "ros"), ("system-ros", "jetson")])
def test_lock_pins_all_requirements_on_every_python(setup_arguments, lock, extra):
    """If this fails, run `make lock`."""
    text = (ROOT / "locks" / f"{lock}.txt").read_text()
    assert "://" not in text
    required = (
        setup_arguments["install_requires"] + (ROOT / "locks/tools.in").read_text().splitlines()
    )
    for name in ("eval", "train", "dev", extra):
        required += setup_arguments["extras_require"][name]
    if lock == "system-ros":
        required = [line for line in required if not line.startswith("opencv")]
        required += (ROOT / "ros2_ws/constraints.txt").read_text().splitlines()
    for python, machine in itertools.product(PYTHON_VERSIONS, MACHINES):
        pins = select_requirements(text.splitlines(), python, *machine)
        versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
        assert len(versions) == len(pins)
        for requirement in select_requirements(required, python, *machine):
            version = Version(versions[canonicalize_name(requirement.name)])
            assert version in requirement.specifier, (requirement, python, machine)


@pytest.mark.parametrize("python", PYTHON_VERSIONS)
def test_aborting_onnx_runtime_versions_are_excluded_on_arm(setup_arguments, python):
    requirements = select_requirements(setup_arguments["install_requires"], python, *MACHINES[2])
    (runtime,) = (requirement for requirement in requirements if requirement.name == "onnxruntime")
    assert not list(runtime.specifier.filter(f"1.{minor}.1" for minor in range(19, 27)))


@pytest.mark.parametrize(
    ("machine", "version", "level"),
    [
        ("aarch64", "1.18.1", "ok"),
        ("aarch64", "1.19.0", "FAULT"),
        ("aarch64", "1.26.2", "FAULT"),
        ("aarch64", "1.27.0", "ok"),
        ("x86_64", "1.23.2", "ok"),
    ],
)
def test_doctor_detects_aborting_onnx_runtime_versions(
    tmp_path, monkeypatch, machine, version, level
):
    metadata = tmp_path / f"onnxruntime-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Name: onnxruntime\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(system.platform, "machine", lambda: machine)
    assert system.check_onnx_runtime().level == level


def test_library_list_installs_no_opencv_and_constrains_no_numpy(setup_arguments):
    """The documented installation beside Ultralytics relies on this."""
    lines = (ROOT / "ros2_ws/libraries.txt").read_text().splitlines()
    libraries = {line for line in lines if not line.startswith("#")}
    assert libraries == {
        line
        for line in setup_arguments["install_requires"]
        if not line.startswith(("numpy", "opencv"))
    }


def test_doctor_reports_conflicting_opencv_wheels(tmp_path, monkeypatch):
    monkeypatch.setattr(system.sys, "path", [str(tmp_path)])
    for name, result_count in (("opencv_python_headless", 0), ("opencv_python", 1)):
        write_bytes(tmp_path / f"{name}-5.0.dist-info/METADATA", f"Name: {name}\n".encode())
        importlib.metadata.MetadataPathFinder().invalidate_caches()
        assert len(list(system.check_opencv_wheels())) == result_count


def test_ros_package_versions_match_release():
    for directory in (".", "ros2_ws/src/dehaze_recorder"):
        assert (
            ElementTree.parse(ROOT / directory / "package.xml").findtext("version") == __version__
        )
