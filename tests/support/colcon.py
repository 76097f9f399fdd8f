"""The real `ros2` command, with a colcon build of this checkout."""

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

_WORKSPACE = Path(__file__).parents[2] / "ros2_ws"
HAS_ROS2_LAUNCH = all(
    map(importlib.util.find_spec, ("launch_ros", "ros2launch", "ros2run", "colcon_core"))
)


@functools.cache
def build_workspace(session_directory):
    """Build once per session, and return the install directory."""
    base = session_directory / "workspace"
    colcon = [sys.executable, "-m", "colcon", "--log-base", base / "log", "build"]
    bases = ["--build-base", base / "build", "--install-base", base / "install"]
    subprocess.run([*colcon, *bases], cwd=_WORKSPACE, check=True)
    return base / "install"


def start_ros2(ros, install_directory, *arguments):
    """Start `ros2 ARGUMENTS` in the session `ros`, with `install_directory` sourced."""
    ros.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = 'source "$0/local_setup.bash" && exec ros2 "$@"'
    return ros.run("bash", "-c", script, install_directory, *arguments)
