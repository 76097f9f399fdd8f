"""No entry point of the package attempts a network connection or writes to HOME."""

import os
import subprocess
import sys

import cv2
import pytest

UNSHARE_NETWORK = "unshare", "--map-root-user", "--net"
# The kernel counts each connection or packet for which it has no route. ONNX Runtime's uploader
# would make its first attempt 9 s after it started.
COUNT_ATTEMPTS_AT_EXIT = """
import atexit, time

@atexit.register
def count_attempts():
    time.sleep(11)
    names, counts = (line.split() for line in open("/proc/net/snmp").readlines()[:2])
    print("attempts:", counts[names.index("OutNoRoutes")])
"""
ENTRY_POINTS = {
    "library": "import numpy, dehaze; dehaze.Dehazer()(numpy.zeros((48, 64, 3), 'u1'))",
    "host program": "import dehaze, onnxruntime; dehaze.Dehazer()",
    "command": "from dehaze.cli import main; main()",
}
SINGLE_ATTEMPT = "import socket; socket.socket().connect_ex(('127.0.0.1', 9))"


def test_no_network_attempts_and_no_files_in_home(tmp_path, foggy):
    if subprocess.run([*UNSHARE_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("this kernel does not allow a network namespace")
    home = tmp_path / "home"
    home.mkdir()
    cv2.imwrite(str(tmp_path / "foggy.png"), foggy.hazy)
    environment = {
        name: value
        for name, value in os.environ.items()
        if "TELEMETRY" not in name and not name.startswith("XDG_") and name != "CI"
    }
    command = ["run", "foggy.png", "-o", "clear.png"]
    processes = {
        name: subprocess.Popen(
            [*UNSHARE_NETWORK, sys.executable, "-c", COUNT_ATTEMPTS_AT_EXIT + program, *command],
            env=environment | {"HOME": str(home)},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, program in (ENTRY_POINTS | {"control": SINGLE_ATTEMPT}).items()
    }
    attempt_counts = {
        name: int(process.communicate()[0].split()[-1]) for name, process in processes.items()
    }
    assert [process.returncode for process in processes.values()] == [0] * len(processes)
    assert attempt_counts == dict.fromkeys(ENTRY_POINTS, 0) | {"control": 1}
    assert not list(home.iterdir())
