"""`dehaze run` replaces only its own results of the same input, and only with complete ones."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from support.bag_recordings import make_drive_frames, write_camera_bag
from support.commands import DEHAZE_COMMAND
from support.videos import decode_video, write_test_video

from dehaze.io.images.files import write_image
from dehaze.storage import SIDECAR_JOURNAL_NAME

LOG_OPTION = "--log", "haze.csv"


def read_tree(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("output", ["out", "other"])
def test_different_input_at_same_path_replaces_no_output_or_log(run, foggy, output):
    write_image(Path("card/a.bmp"), foggy.hazy)
    run("card", "-o", "out", *LOG_OPTION)
    write_image(Path("card/a.bmp"), foggy.clear)
    expected = read_tree()
    assert "haze.csv exists" in run("card", "-o", output, *LOG_OPTION, fails=True).err
    assert "other input" in run("card", "-o", "out", fails=True).err
    assert read_tree() == expected


@pytest.mark.parametrize("is_journalled", [True, False])
def test_log_is_extended_unless_edited(run, foggy, is_journalled):
    write_image(Path("card/a.png"), foggy.hazy)
    run("card", "-o", "out", *LOG_OPTION)
    if not is_journalled:
        Path(SIDECAR_JOURNAL_NAME).unlink()
    write_image(Path("card/b.png"), foggy.clear)
    run("card", "-o", "out", *LOG_OPTION)
    log = Path("haze.csv").read_bytes()
    assert len(log.splitlines()) == 3
    Path("haze.csv").write_bytes(log + b'"card/a.png",1,0.5\r\n')
    assert "haze.csv exists" in run("card", "-o", "out", *LOG_OPTION, fails=True).err


def test_second_piped_video_keeps_first_log(run):
    write_test_video("a.ts")
    os.mkfifo("feed")
    payload = Path("a.ts").read_bytes()
    threading.Thread(target=Path("feed").write_bytes, args=[payload], daemon=True).start()
    run("feed", "-o", "first.mp4", *LOG_OPTION)
    expected = read_tree()
    assert "haze.csv exists" in run("feed", "-o", "second.mp4", *LOG_OPTION, fails=True).err
    assert read_tree() == expected


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interrupted_live_stream_keeps_recording_and_log(run, signal_number):
    write_test_video("a.mkv", times_ms=range(0, 8000, 40))
    with subprocess.Popen(
        [*DEHAZE_COMMAND, "run", "-", "-o", "b.mp4", *LOG_OPTION],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    ) as child:
        child.stdin.write(Path("a.mkv").read_bytes())
        child.stdin.flush()
        while not list(Path().glob(".partial-*.mp4")):
            assert child.poll() is None
            time.sleep(0.05)
        child.send_signal(signal_number)
        assert child.wait(60) == 128 + signal_number
    assert sorted(os.listdir()) == ["a.mkv", "b.mp4", "haze.csv"]
    second_count = len(Path("haze.csv").read_text().splitlines()) - 1
    assert second_count == (len(decode_video("b.mp4").frames) + 24) // 25 > 0


@pytest.mark.parametrize("name", ["survey", "survey.bag"])
def test_failed_rerun_keeps_earlier_bag_and_log(run, name):
    Path("day").mkdir()
    write_camera_bag(Path("day", name), make_drive_frames(2, "cdpd"))
    run("day", "-o", "out", *LOG_OPTION)
    expected = read_tree()
    for options in ([], ["--overwrite"]):
        err = run("day", "-o", "out", *LOG_OPTION, "--image", "/typo", *options, fails=True).err
        assert "still an earlier run's" in err and read_tree() == expected


def test_os_metadata_in_bag_does_not_prevent_resuming(run):
    Path("day").mkdir()
    write_camera_bag(Path("day/survey"), make_drive_frames(2, "cdpd"))
    run("day", "-o", "out")
    for path in ("day/survey/.DS_Store", "out/survey/Thumbs.db", "day/desktop.ini"):
        Path(path).write_text("view settings")
    out = run("day", "-o", "out").out
    assert "1 already done" in out and "skipped" not in out


@pytest.mark.parametrize("name", ["drive_0.mcap", "0_drive_2027_01_08-10_00_00.mcap"])
def test_standalone_bag_split_does_not_hide_sibling_media(run, foggy, name):
    write_camera_bag(Path("drive"), make_drive_frames(2, "cdpd"))
    write_image(Path("day/photos/a.png"), foggy.hazy)
    Path("drive/drive.mcap").rename(Path("day", name))
    assert "Wrote 2 of 2" in run("day", "-o", "out").out
    assert Path("out/photos/a.png").is_file() and Path("out", name).is_file()


def test_media_in_bag_directory_is_reported_as_skipped(run, foggy):
    write_camera_bag(Path("drive"), make_drive_frames(2, "cdpd"))
    write_image(Path("drive/photos/a.png"), foggy.hazy)
    assert "skipped drive/photos/a.png" in run("drive", "-o", "out", fails=True).err


def test_urls_and_file_names_never_become_directories(run, foggy):
    write_camera_bag(Path("drive"), make_drive_frames(2, "cdpd"))
    write_image(Path("card/a.png"), foggy.hazy)
    for command, expected in (
        ("drive -o new/x.wmv", "a bag is written as a bag"),
        ("drive -o x.JPG", "a bag is written as a bag"),
        ("card -o x.mp4", "name a directory"),
        ("card -o rtsp://user:secret@localhost/live", "only a video can be sent"),
        ("card --output=udp://localhost:5000", "only a video can be sent"),
        ("ftp://user:secret@localhost/live -o x.mp4", "is not a supported URL"),
    ):
        err = run(*command.split(), fails=True).err
        assert expected in err and "secret" not in err
        assert sorted(os.listdir()) == ["card", "drive"]
