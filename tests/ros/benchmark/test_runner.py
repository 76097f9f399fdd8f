import re
import shutil
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from support.commands import run_dehaze
from support.streams import read_frame_index, write_indexed_video

from dehaze.errors import DehazeError
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.encodings import read_color
from dehaze.ros.benchmark.demo import run_video_demo
from dehaze.ros.benchmark.runner import build_node_command, run_node_benchmark
from dehaze.ros.common.settings import SimSettings
from dehaze.synthesis.drive import SyntheticDrive

QUOTED_NAME = 'it\'s a "survey" $HOME $(x) #1.mp4'


def test_demo_improves_psnr_and_writes_side_by_side_video(tmp_path):
    output = run_dehaze(
        "demo", "-o", tmp_path / "demo.mp4", "--size", "320x240", "--frames", 30
    ).stdout
    before, after = map(float, re.search(r"([\d.]+) dB before, ([\d.]+) dB after", output).groups())
    assert after > before + 7
    with av.open(str(tmp_path / "demo.mp4")) as video:
        assert {(frame.width, frame.height) for frame in video.decode(video=0)} == {(640, 240)}


def test_demo_plays_a_video_to_its_end_and_never_replaces_it(tmp_path):
    path = write_indexed_video(tmp_path / QUOTED_NAME, 25, (480, 288))
    assert "of 25 frames" in run_dehaze("demo", "--video", path, "-o", tmp_path / "demo.mp4").stdout
    with av.open(str(tmp_path / "demo.mp4")) as video:
        last = list(video.decode(video=0))[-1]
    halves = np.hsplit(last.to_ndarray(format="rgb24"), 2)
    assert list(map(read_frame_index, halves)) == [24, 24] and last.width == 960
    with pytest.raises(DehazeError, match="is the input video"):
        run_video_demo(str(path), "pipe", 30, path, overwrite=True)


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_make_demo_passes_video_unchanged(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/dehaze").write_text('#!/bin/sh\nprintf "%s\\n" "$@" "$DEMO_VIDEO"\n')
    (tmp_path / "bin/dehaze").chmod(0o755)
    command = ["make", "-s", "--no-print-directory", "-C", Path(__file__).parents[3], "demo"]
    command += [f"--assume-old={tmp_path}/.run", f"VENV={tmp_path}", f"VIDEO={QUOTED_NAME}"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines == ["demo", "--video", "env:DEMO_VIDEO", QUOTED_NAME]


def test_benchmark_corrects_the_frames_of_an_h264_camera():
    settings = SimSettings(width=160, height=120, encoding="h264", loop_frames=1, count=40)
    (message,) = run_node_benchmark(build_node_command(), settings, 1).frames.values()
    hazy = SyntheticDrive((160, 120), settings.haze, settings.seed).render_frame(0, 1).hazy
    assert read_color(cdr.read_image(message)).std() > 1.2 * hazy.std()


@pytest.mark.slow
def test_memory_and_latency_are_stable_for_twenty_minutes():
    result = run_node_benchmark(
        build_node_command(),
        SimSettings(width=1280, height=720, loop_frames=30, count=20 * 60 * 30),
    )
    minutes = [np.median(chunk, 0) for chunk in np.array_split(np.array(result.history), 20)]
    print(
        result.metrics, *(f"{ms:.1f} ms, {megabytes:.0f} MB" for ms, megabytes in minutes), sep="\n"
    )
    # Queues reach their peak size at the first stall, so only the second half must be stable.
    assert minutes[-1][1] < minutes[9][1] + 5 and result.metrics["delivered %"] > 95
    assert minutes[-1][0] < 2 * minutes[0][0]
