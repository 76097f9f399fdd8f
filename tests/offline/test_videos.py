"""`dehaze run` on video files and pipes."""

import os
import signal
import subprocess
import threading
import time
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import DEHAZE_COMMAND
from support.videos import (
    compute_mean_error,
    concatenate_files,
    decode_audio,
    decode_video,
    find_audible_intervals,
    truncate_file,
    write_test_video,
)

from dehaze import Dehazer, __version__
from dehaze.imaging.frame import Frame
from dehaze.io.video.containers import CONTAINER_FORMATS
from dehaze.io.video.conversion import is_top_field_first
from dehaze.io.video.frames import read_frames
from dehaze.io.video.timestamps import MAX_GAP_S, TimestampCorrector
from dehaze.io.video.transcoding import transcode_video
from dehaze.io.video.video_track import FrameTransform
from dehaze.pipeline.dehazer import Stream

BT709 = 1
FULL_RANGE = 2


@pytest.mark.parametrize(
    "color_tags",
    [
        {},
        {"pix_fmt": "yuv444p"},
        {"colorspace": BT709, "video_filter": "scale=out_color_matrix=bt709"},
        {"color_range": FULL_RANGE, "video_filter": "scale=out_range=full"},
    ],
)
def test_output_frames_match_stream_api(run, color_tags):
    write_test_video("a.mp4", **color_tags)
    assert "Wrote 12 frames" in run("a.mp4", "-o", "b.mp4", "--model", "dcp").out
    stream = Dehazer("dcp").stream()
    hazy = decode_video("a.mp4").rgb
    expected = [
        stream.step(Frame(rgb, 1 + 40_000_000 * index)).image for index, rgb in enumerate(hazy)
    ]
    assert compute_mean_error(decode_video("b.mp4").rgb, expected) < min(
        4, compute_mean_error(hazy, expected) / 2
    )


@pytest.mark.parametrize("suffix", CONTAINER_FORMATS)
def test_every_container_preserves_frames_timing_and_audio(run, suffix):
    write_test_video("a.avi", "mpeg4", audio_codec="pcm_alaw")
    run("a.avi", "-o", f"b{suffix.upper()}", "--strength", 0)
    before, after = decode_video("a.avi"), decode_video(f"b{suffix.upper()}")
    assert after.times_ms == before.times_ms
    assert compute_mean_error(after.rgb, before.rgb) < 3
    assert decode_audio(f"b{suffix.upper()}")[0] == pytest.approx(0.44, abs=0.06)
    assert f"dehaze {__version__}, model pipe".encode() in Path(f"b{suffix.upper()}").read_bytes()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_frame_rate_audio_and_title_are_preserved(run, suffix):
    times_ms = [0, 33, 70, 500, 517, 1900, 1940]
    write_test_video(f"a{suffix}", times_ms=times_ms, audio_codec="aac")
    assert not run(f"a{suffix}", "-o", f"b{suffix}").err
    before, after = decode_video(f"a{suffix}"), decode_video(f"b{suffix}")
    assert after.times_ms == times_ms
    assert after.duration_s == pytest.approx(before.duration_s, abs=0.03)
    assert after.metadata["title"] == "Manhole 12"
    assert np.array_equal(decode_audio(f"b{suffix}")[1], decode_audio(f"a{suffix}")[1])


@pytest.mark.parametrize(
    ("name", "codec", "size", "output", "field_order"),
    [
        ("a.mpg", "mpeg2video", (96, 64), "b.mpg", "bff"),
        ("a.ts", "mpeg2video", (96, 64), "b.mkv", "tff"),
        ("a.avi", "dvvideo", (720, 576), "b.mp4", "bff"),
    ],
)
def test_interlacing_and_sample_aspect_ratio_are_preserved(
    run, name, codec, size, output, field_order
):
    aspect = Fraction(64, 45) if codec == "dvvideo" else Fraction(32, 27)
    options = {"flags": "+ildct+ilme"}
    write_test_video(
        name,
        codec,
        size,
        range(0, 160, 40),
        video_filter=f"setfield={field_order}",
        options=options,
        sample_aspect_ratio=aspect,
    )
    run(name, "-o", output, "--strength", 0)
    before, after = decode_video(name), decode_video(output)
    assert all(frame.interlaced_frame for frame in after.frames)
    assert {is_top_field_first(frame) for frame in after.frames} == {field_order == "tff"}
    assert (after.sample_aspect_ratio, after.times_ms) == (aspect, [0, 40, 80, 120])
    assert compute_mean_error(after.rgb, before.rgb) < 3


@pytest.mark.parametrize("size", [(97, 63), (1, 1)])
def test_odd_frame_size_is_preserved(run, size):
    write_test_video("a.mkv", "ffv1", size, pix_fmt="bgr0")
    run("a.mkv", "-o", "b.mp4", "--strength", 0)
    assert decode_video("b.mp4").rgb.shape == (12, size[1], size[0], 3)
    assert compute_mean_error(decode_video("b.mp4").rgb, decode_video("a.mkv").rgb) < 3


@pytest.mark.parametrize(
    ("codec", "tags"),
    [
        (
            "libx264",
            {"video_filter": "scale=out_color_matrix=bt709", "colorspace": BT709, "color_trc": 1},
        ),
        ("libx264", {"video_filter": "scale=out_range=pc", "color_range": FULL_RANGE}),
        ("libx264", {"pix_fmt": "yuv420p10le"}),
        ("mjpeg", {"pix_fmt": "yuvj420p"}),
    ],
)
def test_colors_and_color_tags_are_preserved(run, codec, tags):
    write_test_video("a.mkv", codec, **tags)
    run("a.mkv", "-o", "b.mkv", "--strength", 0)
    before, after = decode_video("a.mkv"), decode_video("b.mkv")
    assert compute_mean_error(after.rgb, before.rgb) < 1.5
    for tag in {"colorspace", "color_trc"} | tags.keys() & {"color_range"}:
        assert getattr(after.frames[0], tag) == getattr(before.frames[0], tag)
    assert after.frames[0].format.name == before.frames[0].format.name


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_side_by_side_displays_input_on_left_at_any_rotation(run, rotation):
    write_test_video("a.mov", rotation=rotation)
    run("a.mov", "-o", "b.mov", "--side-by-side", "--model", "dcp")
    before, after = decode_video("a.mov"), decode_video("b.mov")
    assert after.frames[0].rotation == before.frames[0].rotation
    left, right = np.hsplit(np.rot90(after.rgb[0], rotation // 90), 2)
    displayed = np.rot90(before.rgb[0], rotation // 90)
    assert compute_mean_error(left, displayed) < 3 < compute_mean_error(right, displayed)


def test_reordered_frames_in_avi_stay_evenly_spaced(run):
    write_test_video("a.avi", options={"x264-params": "b-adapt=0"})
    run("a.avi", "-o", "b.mp4")
    assert decode_video("b.mp4").times_ms == list(range(0, 480, 40))


def test_concatenated_clips_play_consecutively(run):
    write_test_video("a.ts", times_ms=range(0, 1600, 40))
    write_test_video("b.ts", size=(64, 48))
    concatenate_files("joined.ts", "a.ts", "b.ts")
    assert "another size" in run("joined.ts", "-o", "out.mp4").err
    assert decode_video("out.mp4").times_ms == list(range(0, 2080, 40))


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "mpeg4"),
        ("a.mkv", "mpeg4"),
        ("a.avi", "mpeg4"),
        ("a.wmv", "wmv2"),
        ("a.ts", "libx264"),
    ],
)
def test_truncated_video_writes_readable_frames_and_fails(run, name, codec):
    muxer_options = {"movflags": "faststart"} if name == "a.mp4" else {}
    write_test_video(name, codec, times_ms=range(0, 2000, 40), muxer_options=muxer_options)
    truncate_file(name, 0.81)
    err = run(name, "-o", "b.mp4", fails=True).err
    assert "truncated" in err or "corrupt" in err
    assert f"has the {len(decode_video('b.mp4').frames)} frames" in err


def test_invalid_arguments_leave_no_output(run):
    write_test_video("a.mp4")
    Path("truncated.mp4").write_bytes(Path("a.mp4").read_bytes()[:2000])
    assert "check that it plays" in run("truncated.mp4", "-o", "b.mp4", fails=True).err
    assert "end it in .mp4" in run("a.mp4", "-o", "b.png", fails=True).err
    assert "leave it out" in run("a.mp4", "-o", "b.mp4", "--depth", "truncated.mp4", fails=True).err
    assert not list(Path().glob("b.*"))


def test_file_name_with_special_characters_is_accepted(run):
    write_test_video("a.mp4")
    name = Path("a.mp4").rename("12:30 [red]%d\udcff.mp4")
    run(name, "-o", "out")
    assert len(decode_video(f"./out/{name}").frames) == 12


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_leaves_no_output(run, monkeypatch, signal_number):
    write_test_video("a.mp4", times_ms=range(0, 4000, 40))
    original_step = Stream.step

    def step_with_signal(self, frame):
        if list(Path().glob(".partial-*")):
            signal.raise_signal(signal_number)
        return original_step(self, frame)

    monkeypatch.setattr(Stream, "step", step_with_signal)
    previous_handler = signal.signal(signal_number, signal.SIG_DFL)
    assert run("a.mp4", "-o", "b.mp4", fails=True).status == 128 + signal_number
    signal.signal(signal_number, previous_handler)
    assert not Path("b.mp4").exists()


def test_sighup_interrupts_read_on_stalled_pipe(run):
    write_test_video("a.mkv", times_ms=range(0, 8000, 40))
    with subprocess.Popen(
        [*DEHAZE_COMMAND, "run", "-", "-o", "b.mp4"],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as child:
        child.stdin.write(Path("a.mkv").read_bytes())
        child.stdin.flush()
        while not list(Path().glob(".partial-*")):
            assert child.poll() is None
            time.sleep(0.05)
        child.send_signal(signal.SIGHUP)
        assert child.wait(60) == 128 + signal.SIGHUP
    assert sorted(os.listdir()) == ["a.mkv", "b.mp4"] and decode_video("b.mp4").frames


def test_stdout_contains_only_video(run):
    write_test_video("a.nut", "rawvideo", audio_codec="pcm_s16le")
    process = subprocess.run(
        [*DEHAZE_COMMAND, "run", "-", "-o", "-"],
        input=Path("a.nut").read_bytes(),
        capture_output=True,
    )
    assert process.returncode == 0 and b"Wrote 12 frames" in process.stderr, process.stderr
    assert b"Wrote" not in process.stdout and os.listdir() == ["a.nut"]
    Path("b.mkv").write_bytes(process.stdout)
    with av.open("b.mkv") as result:
        assert len(list(result.decode(video=0))) == 12
    assert np.array_equal(decode_audio("b.mkv")[1], decode_audio("a.nut")[1])


@pytest.mark.parametrize("name", ["out", "out.mp4", "out.ts"])
def test_fifos_are_accepted_as_input_and_output(run, name):
    write_test_video("a.ts")
    os.mkfifo("in")
    os.mkfifo(name)
    producer = threading.Thread(target=concatenate_files, args=("in", "a.ts"), daemon=True)
    consumer = threading.Thread(target=concatenate_files, args=("received", name), daemon=True)
    producer.start()
    consumer.start()
    run("in", "-o", name)
    consumer.join()
    with av.open("received") as result:
        assert len(list(result.decode(video=0))) == 12
    assert Path(name).is_fifo()


def test_stereo_pcm_is_written_to_mp4(run):
    write_test_video("a.avi", "mpeg4", audio_codec="pcm_s16le")
    run("a.avi", "-o", "b.mp4")
    assert len(decode_video("b.mp4").frames) == 12 and find_audible_intervals("b.mp4") >= {
        0,
        1,
        2,
        3,
    }


@pytest.mark.parametrize("output", ["b.mp4", "b.avi"])
@pytest.mark.parametrize(("suffix", "codec"), [(".mpg", "mpeg2video"), (".ts", "libx264")])
def test_audio_stays_synchronized_across_timestamp_discontinuities(run, suffix, codec, output):
    """The clips: no audio; stereo after a forward jump; no audio and mono, each after a reset."""
    clips = (100, {}), (3600, {"audio_codec": "mp2"}), (0, {})
    clips += ((0, {"audio_codec": "mp2", "layout": "mono", "sample_rate": 32_000}),)
    for index, (start_s, audio_options) in enumerate(clips):
        times_ms = range(1000 * start_s, 1000 * start_s + 1000, 40)
        write_test_video(f"{index}{suffix}", codec, (32, 32), times_ms, **audio_options)
    concatenate_files(f"a{suffix}", *(f"{index}{suffix}" for index in range(4)))
    assert "timestamps are discontinuous" in run(f"a{suffix}", "-o", output).err
    assert decode_video(output).times_ms == list(range(0, 4000, 40))
    audible = find_audible_intervals(output)
    assert {*range(11, 19), *range(31, 39)} <= audible <= {*range(9, 21), *range(29, 41)}


def test_audio_starting_after_default_probe_is_found(run):
    write_test_video("a.mpg", "mpeg2video", (32, 32), range(0, 16_000, 40))
    write_test_video("b.mpg", "mpeg2video", (32, 32), range(16_000, 17_000, 40), audio_codec="mp2")
    concatenate_files("late.mpg", "a.mpg", "b.mpg")
    transcode_video(
        Path("late.mpg"), Path("c.mkv"), FrameTransform(lambda frame: None, accepts_planar=True)
    )
    assert len(decode_video("c.mkv").frames) == 425
    assert set(range(161, 169)) <= find_audible_intervals("c.mkv") <= set(range(159, 171))


@pytest.mark.parametrize("program", [{}, {"mpegts_service_id": "7", "mpegts_pmt_start_pid": "99"}])
def test_clips_with_different_stream_ids_are_all_read(run, program):
    write_test_video("a.ts", audio_codec="aac")
    write_test_video(
        "b.ts", "mpeg2video", audio_codec="mp2", muxer_options={"mpegts_start_pid": "512"} | program
    )
    concatenate_files("joined.ts", "a.ts", "b.ts", "a.ts")
    run("joined.ts", "-o", "c.mp4", "--strength", 0)
    after = decode_video("c.mp4")
    assert after.times_ms == list(range(0, 1440, 40))
    errors = map(compute_mean_error, after.rgb, np.concatenate([decode_video("a.ts").rgb] * 3))
    assert max(errors) < 3 and find_audible_intervals("c.mp4") >= set(range(14))


def test_second_video_stream_is_reported(run):
    write_test_video("a.mkv")
    with av.open("a.mkv") as source, av.open("two.mkv", "w") as output:
        streams = [output.add_stream_from_template(source.streams[0]) for _ in range(2)]
        for packet in filter(lambda packet: packet.size, source.demux()):
            for packet.stream in streams:
                output.mux(packet)
    assert "several videos" in run("two.mkv", "-o", "b.mp4", fails=True).err


def test_fixed_rate_output_preserves_variable_frame_times(run):
    times_ms = [*range(0, 2400, 80), *range(2400, 3000, 20)]
    write_test_video("a.mkv", size=(32, 32), times_ms=times_ms)
    run("a.mkv", "-o", "b.avi")
    with av.open("b.avi") as result:
        stored_ms = [
            packet.dts * float(packet.time_base) * 1000 for packet in result.demux() if packet.size
        ]
    assert stored_ms == pytest.approx(times_ms, abs=10)
    run("a.mkv", "-o", "b.mpg")
    assert decode_video("b.mpg").times_ms[-1] == pytest.approx(times_ms[-1], abs=20)


@pytest.mark.parametrize("suffix", [".mov", ".mp4", ".mkv"])
def test_quicktime_location_and_date_are_preserved_with_provenance(run, suffix):
    location = "+48.1351+011.5820+519.000/"
    date = "2026-05-04T10:00:00+0200"
    tags = {
        "com.apple.quicktime.location.ISO6709": location,
        "com.apple.quicktime.creationdate": date,
    }
    write_test_video(
        "a.mov", tags=tags | {"comment": "Straße"}, muxer_options={"movflags": "use_metadata_tags"}
    )
    run("a.mov", "-o", f"b{suffix}", "--look", "natural", "--brightness", 2)
    after = {key.lower(): text for key, text in decode_video(f"b{suffix}").metadata.items()}
    assert all(after[key.lower()] == text for key, text in tags.items())
    assert after["date"] == date and after["location"].startswith("+48.1351+011.582")
    assert after["comment"].startswith(f"Straße; dehaze {__version__}, model pipe")
    assert after["comment"].endswith("look natural, strength 1, brightness 2")


def test_non_utf8_title_is_accepted(run):
    write_test_video("a.avi", "mpeg4")
    Path("a.avi").write_bytes(Path("a.avi").read_bytes().replace(b"Manhole", b"Stra\xdfen"))
    run("a.avi", "-o", "b.mkv")
    assert decode_video("b.mkv").metadata["title"].endswith("en 12")


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv422p"])
@pytest.mark.parametrize("tags", [{"colorspace": 8}, {"colorspace": 10, "color_trc": 9}])
def test_uncommon_color_tags_are_preserved(run, tags, pix_fmt):
    write_test_video("a.mkv", "libx264", pix_fmt=pix_fmt, **tags)
    run("a.mkv", "-o", "b.mkv", "--strength", 0)
    with av.open("b.mkv") as result:
        frame = next(result.decode(video=0))
    assert {tag: getattr(frame, tag) for tag in tags} == tags
    before, after = (
        [frame.pixels for frame in read_frames(Path(name))] for name in ("a.mkv", "b.mkv")
    )
    assert compute_mean_error(before, after) < 3


def test_heif_photo_is_rejected(run):
    write_test_video("a.mp4", muxer_options={"brand": "heic"})
    for name in ("photo.heic", "photo"):
        Path(name).write_bytes(Path("a.mp4").read_bytes())
        for output in ("b.mp4", "b.jpg"):
            assert "HEIF" in run(name, "-o", output, fails=True).err


def test_read_frames_yields_upright_stamped_bursts(run):
    write_test_video("a.mov", times_ms=range(0, 2200, 40), rotation=90)
    frames = list(read_frames(Path("a.mov"), interval_s=1, burst_length=2))
    assert [round(frame.stamp_ns / 1e6) for frame in frames] == [0, 40, 1000, 1040, 2000, 2040]
    assert compute_mean_error(frames[2].pixels, np.rot90(decode_video("a.mov").rgb[25])) < 2
    assert frames[0].stamp_ns and len(list(read_frames(Path("a.mov")))) == 55


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(5, 30)), min_size=1, max_size=5))
def test_corrected_timestamps_have_no_overlap_or_long_gap(clips):
    corrector = TimestampCorrector(clips[0][0] / 25, 1 / 25, is_concatenable=True)
    corrected_pts = []
    for start, frame_count in clips:
        for tick in range(start, start + frame_count):
            packet = SimpleNamespace(pts=tick, dts=tick, duration=1, time_base=Fraction(1, 25))
            packet.is_keyframe = tick == start
            packet.pos = None
            corrector.correct_video_packet(packet)
            corrected_pts.append(packet.pts)
    assert corrected_pts[0] == clips[0][0]
    assert np.diff(corrected_pts).min() == 1 and np.diff(corrected_pts).max() <= 25 * MAX_GAP_S + 1
