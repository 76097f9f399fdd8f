import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from dehaze.synthesis.drive import SyntheticDrive

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def reset_signals_in_children():
    """Keep child processes from inheriting the SIG_IGN of `nohup` or a shell's background job.

    `exec` resets a handled signal to its default, while this process still ignores it.
    """
    for signal_number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(signal_number) == signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: None)


@pytest.fixture(scope="session")
def foggy():
    """One rendered 320x240 frame with `hazy`, `clear` and `depth_m`. Do not modify it."""
    return SyntheticDrive((320, 240), "cdpd").render_frame(0, 1)


@pytest.fixture
def ros(tmp_path):
    """A real rclpy node for the test, in a private ROS domain on localhost."""
    from support.ros import RosTestSession

    with RosTestSession(tmp_path) as session:
        yield session
