import csv
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support.videos import decode_video, truncate_file, write_test_video

from dehaze import Dehazer
from dehaze.io.images.files import read_rgb, write_image
from dehaze.io.journal import compute_digest
from dehaze.offline import image
from dehaze.pipeline.dehazer import Stream
from dehaze.storage import JOURNAL_NAME

IMAGE_NAMES = ["a.png", "b.bmp", "day 2/[bold]a.png"]


def list_file_names(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return sorted(str(path.relative_to(directory)) for path in paths if path.name != JOURNAL_NAME)


@pytest.fixture(autouse=True)
def input_images(run, foggy):
    for shift, name in enumerate(IMAGE_NAMES):
        write_image(Path("in", name), np.roll(foggy.hazy, 40 * shift, 1))


def assert_outputs_match(dehazer, output="out"):
    for name in IMAGE_NAMES:
        assert np.array_equal(read_rgb(Path(output, name)), dehazer(read_rgb(Path("in", name))))


def test_output_mirrors_input_tree_and_skipped_files_are_counted(run, dehazer):
    for name in ("notes.txt", "._a.png"):
        Path("in", name).write_text("not an image")
    out = run("in", "-o", "out").out
    assert "Wrote 3 of 3" in out and "skipped 1 .txt" in out
    assert list_file_names("out") == IMAGE_NAMES
    assert_outputs_match(dehazer)


def test_invalid_images_are_reported_and_others_processed(run):
    Path("in/0[red].jpg").write_text("not an image")
    Path("in/link.png").symlink_to("absent.png")
    os.mkfifo("in/pipe.png")
    err = run("in", "-o", "out", fails=True).err
    assert all(
        expected in err for expected in ("in/0[red].jpg", "in/link.png", "in/pipe.png", "3 failed")
    )
    assert list_file_names("out") == IMAGE_NAMES


def test_rerun_writes_nothing_even_in_copied_output(run):
    run("in", "-o", "out")
    shutil.copytree("out", "moved", copy_function=shutil.copyfile)
    with Path("moved", JOURNAL_NAME).open("a") as journal:
        journal.write('\n["a truncated line')
    Path("moved/.partial-0123456789ab.png").touch()
    assert "Wrote 0 of 3" in run("in", "-o", "moved").out


def test_changed_settings_rewrite_all_outputs(run):
    run("in", "-o", "out", "--side-by-side")
    for settings in (
        {},
        {"model": "dcp"},
        {"strength": 0.5},
        {"look": "natural"},
        {"brightness": 2},
    ):
        run("in", "-o", "out", *(f"--{name}={value}" for name, value in settings.items()))
        assert_outputs_match(Dehazer(**settings))
        run("in", "-o", "out")
    assert "Wrote 3 of 3" in run("in", "-o", "out", "--no-check-depth").out


def test_changed_input_with_same_size_and_mtime_requires_overwrite(run, foggy, dehazer):
    run("in", "-o", "out")
    before = Path("in/b.bmp").stat()
    write_image(Path("in/b.bmp"), foggy.hazy[::-1])
    os.utime("in/b.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "is the result of other input" in run("in", "-o", "out", fails=True).err
    assert "Wrote 1 of 3" in run("in", "-o", "out", "--overwrite").out
    assert_outputs_match(dehazer)
    Path("in/b.bmp").write_text("now corrupt")
    err = run("in", "-o", "out", "--overwrite", fails=True).err
    assert "out/b.bmp is still an earlier run's" in err


def test_modified_output_requires_overwrite(run, dehazer):
    run("in", "-o", "out")
    Path("out/a.png").write_text("annotated by an inspector")
    assert "out/a.png exists" in run("in", "-o", "out", fails=True).err
    assert Path("out/a.png").read_text() == "annotated by an inspector"
    run("in", "-o", "out", "--overwrite")
    assert_outputs_match(dehazer)


def test_outputs_inside_input_directory_are_not_inputs(run):
    for output in ("in/clear", "in/clear", "in/other"):
        run("in", "-o", output)
        assert list_file_names(output) == IMAGE_NAMES


def test_symlinked_directories_are_scanned_once(run, foggy):
    write_image(Path("elsewhere/c.png"), foggy.hazy)
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/day 2/loop").symlink_to("..")
    run("in", "-o", "out")
    assert list_file_names("out") == [*IMAGE_NAMES, "linked/c.png"]


@pytest.mark.parametrize("output", ["in", "link", "in/day 2", "hard", "mixed", "in/a.png"])
def test_output_never_modifies_input(run, output):
    Path("link").symlink_to("in")
    shutil.copytree("in", "hard", copy_function=os.link)
    Path("mixed").mkdir()
    Path("mixed/day 2").symlink_to("../in/day 2")
    before = {name: Path("in", name).read_bytes() for name in IMAGE_NAMES}
    run("in", "-o", output, "--overwrite", fails=True)
    assert {name: Path("in", name).read_bytes() for name in list_file_names("in")} == before


def test_depth_files_are_matched_by_name(run, foggy, dehazer):
    run("in", "-o", "out")
    millimetres = np.nan_to_num(foggy.depth_m * 1000).astype(np.uint16)
    write_image(Path("in/depth/a.png"), millimetres)
    result = run("in", "-o", "out", "--depth", "in/depth")
    assert "Wrote 1 of 3" in result.out and "in/b.bmp has no depth file" in result.err
    depth_m = np.where(millimetres, millimetres * np.float32(0.001), np.nan)
    assert np.array_equal(read_rgb(Path("out/a.png")), dehazer(foggy.hazy, depth_m))


def test_directory_without_images_is_rejected(run):
    Path("empty").mkdir()
    assert "contains no images" in run("empty", "-o", "out", fails=True).err
    assert not Path("out").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_resumes(run, dehazer, monkeypatch, signal_number):
    write_image_file = image.write_image_file
    for index in range(40):
        Path(f"in/day 2/z{index}.png").write_bytes(Path("in/a.png").read_bytes())

    def write_and_raise_signal(path, image_file):
        write_image_file(path, image_file)
        if path.suffix == ".bmp":
            signal.raise_signal(signal_number)

    # A shell starts background jobs with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(image, "write_image_file", write_and_raise_signal)
        assert run("in", "-o", "out", fails=True).status == 128 + signal_number
    signal.signal(signal.SIGINT, previous_handler)
    written_count = len(list_file_names("out"))
    assert 0 < written_count < 43 and not list(Path("out").rglob(".partial-*"))
    assert f"Wrote {43 - written_count} of 43" in run("in", "-o", "out").out
    assert_outputs_match(dehazer)


def read_log_rows(name="haze.csv"):
    with open(name, newline="") as file:
        return [(row["file"], row["time_s"], row["haze_level"]) for row in csv.DictReader(file)]


def test_mixed_batch_is_processed_resumed_and_logged(run):
    write_test_video("in/day 2/run.mp4", times_ms=range(0, 1200, 40))
    write_test_video("in/day 2/run.wmv", "wmv2")
    write_test_video("loose.mpg", "mpeg2video")
    shutil.copy("loose.mpg", "in/AVSEQ01.DAT")
    write_test_video("in/cut.avi", "mpeg4", times_ms=range(0, 800, 40))
    truncate_file("in/cut.avi", 0.9)
    Path("in/broken.mp4").write_text("not a video")
    command = "in", "loose.mpg", "-o", "out", "--log", "haze.csv"
    err = run(*command, fails=True).err
    assert all(
        expected in err for expected in ("in/broken.mp4", "in/cut.avi is truncated", "Wrote 7 of 9")
    )
    videos = ["AVSEQ01.mp4", "cut.avi", "day 2/run.mp4", "day 2/run.wmv.mp4"]
    assert list_file_names("out") == sorted(
        ["loose.mpg", *(f"in/{name}" for name in IMAGE_NAMES + videos)]
    )
    assert len(decode_video("out/in/day 2/run.wmv.mp4").frames) == 12
    rows = read_log_rows()
    assert len(rows) == 9 and [row[1] for row in rows if "run.mp4" in row[0]] == ["0", "1"]
    err = run(*command, fails=True).err
    assert "in/cut.avi is truncated" in err and "Wrote 0 of 9" in err and "7 already done" in err
    assert read_log_rows() == rows


def test_summary_lists_foggy_segments(run, monkeypatch):
    write_test_video("a.mp4", size=(32, 32), times_ms=list(range(0, 6000, 500)))
    original_step = Stream.step

    def step(self, frame, *match):
        output = original_step(self, frame, *match)
        output.haze_level = [0.1, 0.9, 0.95, 0.5, 0.2, 0.85][frame.stamp_ns // 10**9]
        return output

    monkeypatch.setattr(Stream, "step", step)
    out = run("a.mp4", "-o", "b.mp4", "--log", "haze.csv").out
    assert "survey again:\n  a.mp4: 0:00:01 to 0:00:03, 0:00:05 to 0:00:06\n" in out
    assert [row[2] for row in read_log_rows()] == ["0.1", "0.9", "0.95", "0.5", "0.2", "0.85"]
    assert "survey" not in run("a.mp4", "-o", "c.mp4", "--too-foggy", 0.99).out


def test_log_contains_haze_levels_and_spreadsheet_safe_names(run, dehazer):
    names = ["=1+1.png", "+a.png", "-a.png", "@a.png", 'a,"b";=c\n.png']
    for name in names:
        shutil.copy("in/a.png", name)
    run("-o", "out", "--log", "haze.csv", "--", *names)
    rows, stream = read_log_rows(), dehazer.stream()
    assert [row[0] for row in rows] == [f"./{name}" for name in names[:4]] + ['a,"b";=c\\n.png']
    stream(read_rgb(Path("in/a.png")))
    assert float(rows[0][2]) == pytest.approx(stream.haze_level, abs=0.001)
    assert "haze.csv exists" in run("in", "-o", "other", "--log", "haze.csv", fails=True).err
    assert read_log_rows() == rows and not Path("other").exists()


def test_inputs_with_same_name_get_distinct_outputs(run):
    shutil.copy("in/day 2/[bold]a.png", "in/day 2/a.png")
    run("in/a.png", "in/day 2/a.png", "in/b.bmp", "-o", "out")
    assert list_file_names("out") == ["a.png", "b.bmp", "day 2/a.png"]
    before = Path("out/a.png").read_bytes()
    assert "out/a.png exists" in run("in/day 2", "-o", "out", fails=True).err
    assert Path("out/a.png").read_bytes() == before
    Path("in").rename("moved")
    assert "2 already done" in run("moved/a.png", "moved/b.bmp", "-o", "out").out


def test_new_files_in_earlier_output_directory_are_processed(run):
    run("in", "-o", "in/clear")
    shutil.copy("in/a.png", "in/clear/new.png")
    assert "3 written by an earlier run" in run("in", "-o", "out").out
    assert list_file_names("out") == sorted([*IMAGE_NAMES, "clear/new.png"])


def test_real_directory_is_preferred_to_its_symlink(run):
    Path("in/a link").symlink_to("day 2")
    assert "1 linked" in run("in", "-o", "out").out
    assert list_file_names("out") == IMAGE_NAMES


def test_trailing_slash_makes_output_a_directory(run):
    run("in/a.png", "-o", "2027.01.04/")
    assert list_file_names("2027.01.04") == ["a.png"]


def test_depth_file_matches_exact_stem_only(run, foggy, dehazer):
    for name in ("pipe_1.png", "pipe_1_2.png"):
        write_image(Path("pipes", name), foggy.hazy)
    Path("depth").mkdir()
    np.save("depth/pipe_1.npy", foggy.depth_m)
    assert "pipe_1_2.png has no depth file" in run("pipes", "-o", "out", "--depth", "depth").err
    assert np.array_equal(read_rgb(Path("out/pipe_1_2.png")), dehazer(foggy.hazy))


def test_out_of_memory_fails_only_that_image(run, monkeypatch):
    read_image_file = image.read_image_file

    def read_or_exhaust_memory(path):
        return np.empty(1 << 60, np.uint8) if path.suffix == ".bmp" else read_image_file(path)

    monkeypatch.setattr(image, "read_image_file", read_or_exhaust_memory)
    assert "in/b.bmp needs more memory" in run("in", "-o", "out", fails=True).err
    assert list_file_names("out") == ["a.png", "day 2/[bold]a.png"]


def test_journal_of_format_1_identifies_outputs(run, dehazer):
    write_image(Path("out/a.png"), np.zeros((2, 2, 3), np.uint8))
    origin = f"0.1.0 abc 1.0 False {compute_digest(Path('in/a.png'))} None"
    line = json.dumps(["a.png", compute_digest(Path("out/a.png")), origin])
    Path("out", JOURNAL_NAME).write_text("\n" + line)
    run("in", "-o", "out")
    assert_outputs_match(dehazer)


def test_rerun_with_output_and_log_among_inputs_resumes(run):
    options = "-o", "out", "--log", "haze.csv"
    assert "Wrote 3 of 3" in run("in/a.png", "in", *options).out
    assert "3 already done" in run("haze.csv", "in/a.png", "in", "out", *options).out


def test_backend_warning_after_first_frame_is_printed(run, monkeypatch):
    original_step = Stream.step

    def step(self, *arguments):
        monkeypatch.setattr(type(self.dehazer.backend), "warning", "on the CPU", raising=False)
        return original_step(self, *arguments)

    monkeypatch.setattr(Stream, "step", step)
    assert "on the CPU" in run("in/a.png", "-o", "b.png").err
