"""The metadata is here because Humble's setuptools ignores it in pyproject.toml."""

import re
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

# `colcon build --symlink-install` runs a link to this file, from another folder.
ROOT = Path(__file__).resolve().parent
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "src/dehaze/__init__.py").read_text())[0]
# All but NumPy and OpenCV, which a machine with ROS already has.
LIBRARIES = re.findall(r"^\w.*", (ROOT / "ros2_ws/libraries.txt").read_text(), re.MULTILINE)
# colcon never looks beneath a package, so in a user's workspace this installs the companion too.
RECORDER = "ros2_ws/src/dehaze_recorder"
ROS_WHEELS = ["ros-rclpy[fastrtps]<10", "ros-sensor-msgs", "ros-diagnostic-msgs", "ros-std-srvs"]
# A Jetson's ROS is built against the system's OpenCV and NumPy 1, which pip must leave alone.
JETSON = 'platform_machine == "aarch64" and "tegra" in platform_release'
ELSEWHERE = 'platform_machine != "aarch64" or "tegra" not in platform_release'

setup(
    name="dehaze",
    version=VERSION,
    description="Real-time fog removal for sewer crawlers and power-line drones",
    license="Apache-2.0",
    python_requires=">=3.10",
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={
        "dehaze": ["py.typed", "models/*", "recipes/*.yaml", "config/*", "evaluation/*.html"]
    },
    data_files=[
        (
            "share/ament_index/resource_index/packages",
            ["resource/dehaze", f"{RECORDER}/resource/dehaze_recorder"],
        ),
        ("share/dehaze", ["package.xml"]),
        ("share/dehaze/launch", glob("launch/*.launch.py")),
        ("share/dehaze/config", glob("config/*")),
        ("lib/dehaze", ["scripts/dehaze", "scripts/node"]),
        ("share/dehaze_recorder", [f"{RECORDER}/package.xml"]),
        ("share/dehaze_recorder/launch", [f"{RECORDER}/launch/record.launch.py"]),
        ("lib/dehaze_recorder", [f"{RECORDER}/scripts/record"]),
    ],
    install_requires=[
        "numpy>=1.21.6,<3",
        f'numpy<2; {JETSON} and python_version < "3.13"',
        f"opencv-python-headless>=4.5,<6; {ELSEWHERE}",
        *LIBRARIES,
    ],
    extras_require={
        "ros": ROS_WHEELS,
        "jetson": ["pycuda>=2024.1"],
        "eval": ["scikit-image>=0.19,<1"],
        "train": [
            # The export uses the older ONNX exporter, which torch has deprecated.
            "torch>=2.4,<2.17",
            "accelerate>=1,<2",
            "huggingface_hub<3",
            "safetensors<1",
            "scikit-image>=0.19,<1",
            "tensorboard<3",
        ],
        "dev": [
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "ruff",
            "types-psutil",
        ],
    },
    entry_points={"console_scripts": ["dehaze = dehaze.cli:main"]},
    zip_safe=False,
)
