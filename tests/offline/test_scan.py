"""`dehaze run --log` without an output."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.bag_recordings import make_drive_frames, write_camera_bag
from support.crawler_videos import write_video
from support.videos import truncate_file, write_test_video

from dehaze.io.images.files import write_image
from dehaze.pipeline.dehazer import Stream


def read_log(name):
    with Path(name).open(newline="") as file:
        rows = csv.DictReader(file)
        return {(row["file"], int(row["time_s"])): float(row["haze_level"]) for row in rows}


def test_scan_matches_full_run_from_few_frames_and_writes_only_the_log(run, monkeypatch):
    clear, foggy = make_drive_frames(), make_drive_frames(6, "cdpd")
    write_video(Path("in/a.mp4"), [clear[0].hazy] * 30 + [foggy[0].hazy] * 31, rate=30)
    write_camera_bag(Path("in/drive"), clear[:1] * 10 + foggy[:1] * 10)
    write_image(Path("in/large.jpg"), cv2.resize(foggy[0].hazy, (2000, 1500)))
    write_image(Path("in/drive/photo.png"), foggy[0].hazy)
    inputs = set(Path().rglob("*"))
    sizes = []
    step = Stream.step
    with monkeypatch.context() as patch:
        patch.setattr(
            Stream,
            "step",
            lambda self, frame, *args, **options: (
                sizes.append(frame.size) or step(self, frame, *args, **options)
            ),
        )
        assert "Scanned 4 of 4 files" in run("in", "--log", "scan.csv").out
    assert {path.name for path in set(Path().rglob("*")) - inputs} == {
        "scan.csv",
        ".dehaze-outputs.jsonl",
    }
    # 7 of the video's 61 frames, 6 of the bag's 20, and the PNG. The JPEG is never at full size.
    assert sizes == [(160, 120)] * (7 + 6 + 1)

    run("in", "in/drive/photo.png", "-o", "out", "--log", "full.csv")
    levels = read_log("full.csv")
    assert levels["in/a.mp4", 1] > levels["in/a.mp4", 0] + 0.2
    assert read_log("scan.csv") == pytest.approx(levels, abs=0.02)
    assert "Scanned" in run("in", "--log", "scan.csv").out


def test_thin_conductors_against_the_sky_are_measured_at_full_size(run):
    sky = np.full((1920, 2560, 3), (205, 215, 225), np.uint8)
    for row in (500, 900, 1300):
        cv2.line(sky, (0, row), (2560, row + 200), (40, 40, 40))
    write_image(Path("in.jpg"), sky + np.random.default_rng(0).integers(0, 6, sky.shape, np.uint8))
    run("in.jpg", "--log", "scan.csv")
    run("in.jpg", "-o", "out.jpg", "--log", "full.csv")
    assert read_log("scan.csv") == read_log("full.csv")
    assert read_log("scan.csv")["in.jpg", 0] < 0.2


def test_scan_has_each_second_that_has_a_frame(run):
    times_ms = [*range(0, 1000, 40), 1500, 2500, 3500, *range(6000, 7100, 40)]
    write_test_video("in.mkv", times_ms=times_ms, max_b_frames=3)
    run("in.mkv", "--log", "all.csv")
    assert [second for _, second in read_log("all.csv")] == [0, 1, 2, 3, 6, 7]
    run("in.mkv", "--log", "part.csv", "--start", 2, "--end", 6.5)
    assert [second for _, second in read_log("part.csv")] == [2, 3, 6]


def test_scan_logs_readable_input_and_fails_for_the_rest(run, hazy):
    write_test_video("cut.mkv", times_ms=range(0, 4000, 40), gop_size=10)
    truncate_file("cut.mkv", 0.6)
    Path("bad.jpg").write_bytes(b"\xff\xd8 not a photo")
    result = run("in.png", "cut.mkv", "bad.jpg", "--log", "haze.csv", fails=True)
    assert "cut.mkv is truncated" in result.err
    assert "Scanned 1 of 3 files; 2 failed" in result.err
    assert {name for name, _ in read_log("haze.csv")} == {"in.png", "cut.mkv"}
