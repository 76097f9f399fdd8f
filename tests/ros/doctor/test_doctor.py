import re

import pytest
from support.commands import DEHAZE_COMMAND

from dehaze.ros.doctor import system


def test_doctor_checks_a_live_camera(ros):
    ros.start("sim", width=160, height=120, loop_frames=3)
    ros.wait_until(lambda: ros.node.count_publishers("image"))
    doctor = ros.run(*DEHAZE_COMMAND, "doctor", "/image", "--depth", "/absent", "--seconds", 3)
    assert doctor.popen.wait(90) == 1
    assert re.search(r"ok +Camera encoding +160x120 rgb8", doctor.output)
    assert re.search(r"FAULT +Depth rate +no publisher on /absent.* /depth", doctor.output)
    assert re.search(r"ok +NumPy and OpenCV", doctor.output)


@pytest.mark.parametrize(
    ("release", "level"),
    [
        ("R35 (release), REVISION: 5.0", "FAULT"),
        ("R36 (release), REVISION: 3.0", "FAULT"),
        ("R36 (release), REVISION: 4.3", "ok"),
        ("R38 (release), REVISION: 2.0", "ok"),
    ],
)
def test_doctor_checks_jetpack_version(tmp_path, monkeypatch, release, level):
    monkeypatch.setattr(system, "TEGRA_RELEASE", tmp_path / "release")
    system.TEGRA_RELEASE.write_text(f"# {release}, GCID: 1")
    assert system.check_jetpack().level == level
