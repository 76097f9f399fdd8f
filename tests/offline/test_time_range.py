"""`--start`, `--end` and `--quality`."""

import csv
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rosbags.highlevel import AnyReader
from support.bag_recordings import (
    DEPTH_TOPIC,
    IMAGE_TOPIC,
    CameraBagWriter,
    make_drive_frames,
    write_camera_bag,
)
from support.videos import (
    IDENTITY_TRANSFORM,
    compute_mean_error,
    decode_audio,
    decode_video,
    truncate_file,
    write_test_video,
)

from dehaze.cli.options import parse_time_s
from dehaze.io.time_range import TimeRange
from dehaze.io.video.reader import VideoReader, open_video_reader
from dehaze.io.video.transcoding import transcode_video
from dehaze.io.video.trimming import trim_chapters

EIGHT_SECONDS_MS = range(0, 8000, 40)


def read_log_seconds(name):
    with Path(name).open(newline="") as file:
        return [int(row["time_s"]) for row in csv.DictReader(file)]


def read_frames_by_time(path, time_range):
    with open_video_reader(path, time_range=time_range) as reader:
        frames = {
            round(1000 * (item.time_s + time_range.start_s)): item.payload.to_ndarray().tobytes()
            for item in reader
            if isinstance(item.payload, av.VideoFrame)
        }
    assert reader.input_error is None
    return frames


@settings(derandomize=True, max_examples=30)
@given(st.integers(0, 10**8))
def test_all_time_notations_agree(time_ms):
    minutes, milliseconds = divmod(time_ms, 60_000)
    seconds = f"{milliseconds / 1000:06.3f}"
    for text in (
        time_ms / 1000,
        f"{minutes}:{seconds}",
        f"{minutes // 60}:{minutes % 60}:{seconds}",
    ):
        assert parse_time_s(str(text), "--start") == pytest.approx(time_ms / 1000)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("in.mp4", "libx264"),
        ("in.mkv", "libx265"),
        ("in.ts", "libx264"),
        ("in.mpg", "mpeg2video"),
        ("in.avi", "libx264"),
    ],
)
def test_range_has_exact_frames_and_skips_decoding(tmp_path, monkeypatch, name, codec):
    path = tmp_path / name
    write_test_video(str(path), codec, times_ms=EIGHT_SECONDS_MS, gop_size=20, max_b_frames=2)
    all_frames = read_frames_by_time(path, TimeRange())
    decoded_packets = []
    decode_packet = VideoReader._decode_packet
    monkeypatch.setattr(
        VideoReader,
        "_decode_packet",
        lambda *arguments: decoded_packets.append(arguments[2]) or decode_packet(*arguments),
    )
    frames = read_frames_by_time(path, TimeRange(5.2, 6.0))
    assert len(frames) == 20
    assert frames == {ms: frame for ms, frame in all_frames.items() if 5200 <= ms < 6000}
    assert len(decoded_packets) < 90


def test_raw_stream_without_timestamps_is_trimmed(tmp_path):
    path = tmp_path / "in.h264"
    write_test_video(str(path), times_ms=EIGHT_SECONDS_MS, gop_size=20)
    all_frames = read_frames_by_time(path, TimeRange())
    assert read_frames_by_time(path, TimeRange(7.9)) == {
        time_ms: all_frames[time_ms] for time_ms in (7920, 7960)
    }


@pytest.mark.parametrize("output", ["out.mp4", "out.avi"])
def test_trimmed_video_has_audio_and_log_has_source_times(run, output):
    write_test_video("in.mp4", times_ms=EIGHT_SECONDS_MS, audio_codec="aac", gop_size=25)
    run("in.mp4", "-o", output, "--start", "0:04.4", "--end", 6, "--log", "haze.csv")
    video = decode_video(output)
    assert len(video.frames) == 40
    assert video.duration_s == pytest.approx(1.6, abs=0.1)
    assert decode_audio(output)[0] == pytest.approx(1.6, abs=0.05)
    assert "from 4.4 s to 6 s" in video.metadata["comment"]
    assert read_log_seconds("haze.csv") == [4, 5]


def test_truncation_is_an_error_only_inside_the_range(tmp_path):
    path = tmp_path / "in.mkv"
    write_test_video(str(path), times_ms=EIGHT_SECONDS_MS, gop_size=10)
    truncate_file(path, 0.7)
    errors = [
        transcode_video(
            path, tmp_path / "out.mkv", IDENTITY_TRANSFORM, time_range=limits
        ).input_error
        for limits in (TimeRange(1, 2), TimeRange(4, 7.5))
    ]
    assert errors[0] is None
    assert "truncated" in errors[1]


def test_chapters_are_clipped_and_shifted():
    chapters = [{"start": start, "end": start + 10, "time_base": 1} for start in (0, 10, 20, 30)]
    trimmed = trim_chapters(chapters, TimeRange(15, 30))
    assert [(chapter["start"], chapter["end"]) for chapter in trimmed] == [(0, 5), (5, 15)]


@pytest.mark.parametrize(
    ("name", "storage"), [("drive", "MCAP"), ("drive", "SQLITE3"), ("drive.bag", None)]
)
def test_trimmed_bag_has_the_range_and_static_transforms(run, name, storage):
    with CameraBagWriter(Path(name), storage) as bag:
        bag.write_static_transform("base", "colour")
        bag.write_frames(make_drive_frames() * 6)
    output = Path(f"clear-{name}")
    result = run(name, "-o", output, "--start", 2.8, "--end", 3.2, "--log", "haze.csv")
    assert "Dehazed 4 frames" in result.out
    assert "4 with depth" in result.out
    with AnyReader([output]) as reader:
        records = [(channel.topic, log_ns / 1e9 - 1000) for channel, log_ns, _ in reader.messages()]
    topics = [topic for topic, _ in records]
    for topic in (IMAGE_TOPIC, DEPTH_TOPIC, "/dehazed/image"):
        assert topics.count(topic) == 4
    assert topics.count("/tf_static") == 1
    assert all(2.799 < time_s < 3.2 for _, time_s in records)
    assert read_log_seconds("haze.csv") == [2, 3]
    assert "no frame" in run(name, "-o", f"late-{name}", "--start", 60, fails=True).err
    assert not Path(f"late-{name}").exists()


def test_journal_records_each_setting_only_where_it_applies(run, hazy):
    Path("in").mkdir()
    hazy.save("in/a.png")
    hazy.save("in/b.jpg")
    write_test_video("in/c.mp4")
    assert "Wrote 3 of 3" in run("in", "-o", "out").out
    assert "Wrote 1 of 3" in run("in", "-o", "out", "--end", 0.2).out
    assert "Wrote 2 of 3" in run("in", "-o", "out", "--end", 0.2, "--quality", 50).out
    assert "Wrote 0 of 3" in run("in", "-o", "out", "--end", "0:0.2", "--quality", 50).out
    assert len(decode_video("out/c.mp4").frames) == 5


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".mp4", ".webm", ".mpg"])
def test_higher_quality_gives_larger_and_closer_output(run, hazy, suffix):
    is_image = suffix in (".jpg", ".webp")
    source = "in.png" if is_image else "in.mkv"
    write_test_video("in.mkv", video_filter="noise=alls=30:allf=t")

    def read_pixels(name):
        return np.asarray(Image.open(name)) if is_image else decode_video(name).rgb

    sizes, errors = [], []
    for quality in (20, 90):
        name = f"{quality}{suffix}"
        run(source, "-o", name, "--quality", quality, "--strength", 0, "--look", "natural")
        sizes.append(Path(name).stat().st_size)
        errors.append(compute_mean_error(read_pixels(name), read_pixels(source)))
    assert sizes[0] < sizes[1]
    assert errors[0] > errors[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.png -o out.png --start 1", "apply to videos and bags"),
        ("in.png -o out.png --quality 50", "--quality applies to"),
        ("in.png drive -o out --quality 50", "--quality applies to"),
        ("drive -o out --quality 50", "--quality applies to"),
        ("in.png -o out.png --detect-threshold 0.3", "without --look detect"),
        ("in.mp4 -o out.mp4 --start 2 --end 1", "must be later"),
        ("in.mp4 -o out.mp4 --start 1:75", "seconds or [H:]M:S"),
        ("in.mp4 -o out.mp4 --end nan", "seconds or [H:]M:S"),
        ("in.mp4 -o out.mp4 --start 30", "no frame from 30 s to the end"),
        ("in.mp4", "give -o"),
        ("in.mp4 --log out.csv --look inspect --side-by-side", "--look and --side-by-side"),
        ("in.mp4 --log out.csv --quality 5", "--quality would have no effect"),
    ],
)
def test_invalid_or_ineffective_option_is_an_error(run, hazy, arguments, message):
    write_test_video("in.mp4")
    write_camera_bag(Path("drive"))
    assert message in run(*arguments.split(), fails=True).err
    assert not list(Path().glob("out*"))
