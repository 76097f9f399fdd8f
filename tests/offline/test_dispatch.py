import json
from pathlib import Path

import pytest
from rosbags.highlevel import AnyReader
from support.bag_recordings import DEPTH_TOPIC, IMAGE_TOPIC, make_drive_frames, write_camera_bag

from dehaze.storage import JOURNAL_NAME


@pytest.mark.parametrize("name", ["survey", "survey.bag"])
def test_topic_options_are_applied_to_bag(run, name):
    write_camera_bag(Path(name), make_drive_frames(3, "cdpd"))
    out = run(
        name,
        "-o",
        f"clear-{name}",
        "--image",
        IMAGE_TOPIC,
        "--depth",
        DEPTH_TOPIC,
        "--side-by-side",
    ).out
    assert f"3 frames of {IMAGE_TOPIC}" in out and f"with depth from {DEPTH_TOPIC}" in out
    with AnyReader([Path(name)]) as before, AnyReader([Path(f"clear-{name}")]) as after:
        assert set(before.topics) < set(after.topics)
    assert "/absent" in run(name, "-o", f"other-{name}", "--image", "/absent", fails=True).err


def test_bags_in_directory_are_processed_logged_and_resumed(run):
    Path("day").mkdir()
    write_camera_bag(Path("day/survey"), make_drive_frames(3, "cdpd"))
    command = "day", "-o", "out", "--log", "haze.csv"
    assert "Wrote 1 of 1 bags" in run(*command).out
    log = Path("haze.csv").read_text()
    assert '"day/survey",0,' in log
    assert "1 already done" in run(*command).out and Path("haze.csv").read_text() == log
    assert "Wrote 1 of 1 bags" in run(*command, "--strength", 0.5).out


def test_journal_stores_bag_topics_in_released_format(run):
    Path("day").mkdir()
    write_camera_bag(Path("day/survey"), make_drive_frames(3, "cdpd"))
    run("day", "-o", "out", "--image", IMAGE_TOPIC)
    record = json.loads(Path("out", JOURNAL_NAME).read_text())
    assert list(record) == ["format", "name", "content", "origin", "source", "haze", "fault"]
    assert record["origin"].endswith(f" Topics(image='{IMAGE_TOPIC}', depth=None)")
