"""`dehaze_live` between files, UDP, HTTP and RTSP."""

import csv
import io
import os
import signal
import socket
import subprocess
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import av
import numpy as np
import pytest
from rich.console import Console
from rich.progress import Progress
from support import streams
from support.commands import DEHAZE_COMMAND
from support.streams import HttpStreamServer, StreamSender, read_frame_index, wait_until
from support.videos import write_test_video

from dehaze.errors import DehazeError
from dehaze.io.video.frames import read_frames
from dehaze.io.video.live import network
from dehaze.io.video.live.source import LiveVideoSource
from dehaze.offline import live
from dehaze.offline.haze_log import HazeLog
from dehaze.offline.job import IncompleteError, OfflineJob
from dehaze.offline.live import dehaze_live


@pytest.fixture
def create_job(dehazer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def create(**settings):
        progress = Progress(console=Console(file=io.StringIO()), disable=True)
        return OfflineJob(dehazer, progress, **settings)

    return create


def get_log(job):
    return job.progress.console.file.getvalue()


def read_file_indices(name):
    return [read_frame_index(frame.pixels) for frame in read_frames(Path(name))]


def assert_increasing(indices, min_count=2):
    assert len(indices) >= min_count
    assert indices == sorted(set(indices))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".ts"])
def test_a_stream_is_recorded_for_a_duration(create_job, suffix):
    url = streams.create_udp_url()
    with StreamSender(url):
        summary = dehaze_live(create_job(), url, f"out{suffix}", duration_s=0.6)
    indices = read_file_indices(f"out{suffix}")
    assert_increasing(indices, min_count=1)
    assert indices[-1] - indices[0] < 15
    assert summary.startswith(f"Wrote {len(indices)} frames to out{suffix}")


@pytest.mark.parametrize("side_by_side", [False, True])
def test_the_pixels_equal_those_of_the_dehazer(create_job, dehazer, foggy, side_by_side):
    with av.open("in.mkv", "w") as output:
        stream = streams.add_video_stream(output, (320, 240))
        output.mux(stream.encode(av.VideoFrame.from_ndarray(foggy.hazy, "rgb24")))
    dehaze_live(create_job(side_by_side=side_by_side), "in.mkv", "out.mkv", quality=1)
    (hazy,), (result,) = read_frames(Path("in.mkv")), read_frames(Path("out.mkv"))
    dehazed = dehazer(hazy.pixels)
    expected = np.hstack([hazy.pixels, dehazed]) if side_by_side else dehazed
    assert np.abs(result.pixels - expected.astype(int)).mean() < 3
    assert np.abs(hazy.pixels - dehazed.astype(int)).mean() > 10


def test_rotation_is_applied_and_an_odd_size_is_kept(create_job):
    write_test_video(
        "in.mp4", size=(97, 65), times_ms=range(0, 80, 40), rotation=90, pix_fmt="yuv444p"
    )
    dehaze_live(create_job(), "in.mp4", "out.ts")
    assert next(read_frames(Path("out.ts"))).size == (65, 97)


def test_the_password_is_in_no_output_or_message(create_job, tmp_path, capfd):
    password = "s3cret/p@ss #1"
    authorization = f"Basic {b64encode(f'admin:{password}'.encode()).decode()}"
    job = create_job()
    with HttpStreamServer(authorization=authorization) as server:
        url = server.url.replace("//", "//admin:s3cret%2Fp@ss %231@") + "?token=s3cret"
        summary = dehaze_live(job, url, "out.mkv", Path("haze.csv"), duration_s=0.2)
    with open("haze.csv") as file:
        (row,) = csv.DictReader(file)
    assert row["file"] == f"http://***@127.0.0.1:{server.port}/camera?***"
    assert 0 <= float(row["haze_level"]) <= 1
    assert "s3cret" not in summary + get_log(job) + "".join(capfd.readouterr())
    assert not [path for path in tmp_path.iterdir() if b"s3cret" in path.read_bytes()]


def test_without_an_output_only_the_log_is_written(create_job, tmp_path):
    with HttpStreamServer() as server:
        summary = dehaze_live(create_job(), server.url, None, Path("haze.csv"), duration_s=0.2)
    assert summary.startswith("Measured")
    assert os.listdir(tmp_path) == ["haze.csv"]


@pytest.mark.parametrize("name", ["out.mp4", "haze.csv"])
def test_an_existing_file_is_replaced_only_with_overwrite(create_job, name):
    streams.write_indexed_video("in.mp4", 1)
    Path(name).write_text("an earlier survey")
    with pytest.raises(DehazeError, match="--overwrite"):
        dehaze_live(create_job(), "in.mp4", "out.mp4", Path("haze.csv"))
    assert Path(name).read_text() == "an earlier survey"
    dehaze_live(create_job(overwrite=True), "in.mp4", "out.mp4", Path("haze.csv"))
    assert b"an earlier survey" not in Path(name).read_bytes()


def test_a_file_created_before_the_first_frame_is_kept(create_job):
    job = create_job()
    port = streams.find_free_port()
    with ThreadPoolExecutor() as executor:
        url = f"http://127.0.0.1:{port}/camera"
        future = executor.submit(dehaze_live, job, url, "out.mp4", duration_s=0.2)
        wait_until(lambda: "reconnecting" in get_log(job))
        Path("out.mp4").write_text("an earlier survey")
        with HttpStreamServer(port), pytest.raises(DehazeError, match="File exists"):
            future.result()
    assert Path("out.mp4").read_text() == "an earlier survey"


def test_an_absent_server_is_an_error_after_the_duration(create_job, monkeypatch):
    monkeypatch.setattr(live, "_MIN_FIRST_FRAME_TIMEOUT_S", 0.5)
    Path("out.mp4").write_text("an earlier survey")
    url = f"rtsp://admin:s3cret@127.0.0.1:{streams.find_free_port()}/camera"
    with pytest.raises(DehazeError, match=r"rtsp://\*\*\*@127.0.0.1:\d+/camera cannot be read"):
        dehaze_live(create_job(overwrite=True), url, "out.mp4", duration_s=0.1)
    assert Path("out.mp4").read_text() == "an earlier survey"


def test_an_output_that_never_connects_is_an_error(create_job):
    streams.write_indexed_video("in.mp4", 3)
    url = f"rtsp://admin:s3cret@127.0.0.1:{streams.find_free_port()}/out"
    with pytest.raises(DehazeError, match=r"\*\*\*@.* cannot be written: Connection refused"):
        dehaze_live(create_job(), "in.mp4", url)


def test_a_truncated_file_is_reported(create_job):
    content = Path(streams.write_indexed_video("in.ts", 8)).read_bytes()
    Path("in.ts").write_bytes(content[:-100])
    with pytest.raises(IncompleteError, match=r"in\.ts is .*truncated\. Wrote"):
        dehaze_live(create_job(), "in.ts", streams.create_udp_url())


@pytest.mark.parametrize(
    ("output", "arguments", "message"),
    [
        ("out.avi", {}, "cannot store live video"),
        ("out", {}, "cannot store live video"),
        ("in.mp4", {}, "is an input"),
        ("http://127.0.0.1:1/out", {}, "not a supported URL"),
        ("udp://@:5000", {}, "no host"),
        ("udp://127.0.0.1:1?localport=5", {}, "invalid parameter"),
        ("out.mp4", {"quality": 52}, "--quality"),
        ("out.mp4", {"duration_s": 0}, "--end"),
        ("out.mp4", {"log_path": Path("out.mp4")}, r"\.csv"),
    ],
)
def test_invalid_arguments_are_rejected(create_job, tmp_path, output, arguments, message):
    streams.write_indexed_video("in.mp4", 1)
    with pytest.raises(DehazeError, match=message):
        dehaze_live(create_job(overwrite=True), "in.mp4", output, **arguments)
    assert os.listdir(tmp_path) == ["in.mp4"]


def test_a_change_of_resolution_is_scaled_to_the_first(create_job):
    clips = [
        streams.write_indexed_video(f"{size[0]}.ts", 5, size) for size in ((160, 96), (80, 48))
    ]
    Path("in.ts").write_bytes(b"".join(Path(clip).read_bytes() for clip in clips))
    job = create_job()
    dehaze_live(job, "in.ts", "out.mkv")
    with av.open("out.mkv") as container:
        frames = list(container.decode(video=0))
    assert {(frame.width, frame.height) for frame in frames} == {(160, 96)}
    assert read_frame_index(frames[-1].to_ndarray(format="rgb24")) == 4
    assert "changed from 160x96 to 80x48" in get_log(job)


def run_until_interrupt(observe, job, *arguments):
    """Run `dehaze_live`, send SIGINT once `observe` returns on a thread, and return its result."""
    interrupt_times_s = []
    has_returned = threading.Event()

    def observe_and_interrupt():
        try:
            return observe()
        finally:
            interrupt_times_s.append(time.monotonic())
            if not has_returned.is_set():
                os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor() as executor, pytest.raises(KeyboardInterrupt):
        try:
            future = executor.submit(observe_and_interrupt)
            dehaze_live(job, *arguments)
        finally:
            has_returned.set()
    assert time.monotonic() - interrupt_times_s[0] < 0.8 * network.IO_TIMEOUT_S
    return future.result()


def decode_indices(content):
    """Return the frame indices in a video that may be empty or truncated."""
    indices = []
    with suppress(av.FFmpegError, IndexError), av.open(io.BytesIO(content)) as container:
        for frame in container.decode(video=0):
            indices.append(read_frame_index(frame.to_ndarray(format="rgb24")))
    return indices


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm", ".ts"])
def test_a_recording_is_playable_before_it_is_finalised(create_job, suffix):
    """The file's content during the run is what remains after SIGKILL."""
    path = Path(f"out{suffix}")

    def read_unfinalised_indices():
        return wait_until(lambda: path.exists() and decode_indices(path.read_bytes())[1:])

    with HttpStreamServer() as server:
        indices = run_until_interrupt(
            read_unfinalised_indices, create_job(), server.url, str(path), Path("haze.csv")
        )
    assert_increasing(indices, min_count=1)
    assert set(indices) <= set(read_file_indices(path))
    assert Path("haze.csv").is_file()


def test_udp_output_is_within_3_frames_of_its_input_and_opens_no_port(create_job):
    content = bytearray()
    with socket.socket(type=socket.SOCK_DGRAM) as receiver, HttpStreamServer() as server:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        previous_addresses = streams.list_listening_addresses()

        def receive_until_current():
            content.extend(receiver.recv(65536))
            assert streams.list_listening_addresses() <= previous_addresses
            # Without further input, any frame that a buffer still holds would never arrive.
            sender = server.senders[-1]
            wait_until(lambda: len(sender.send_times_s) > 10)
            sender.is_paused = True
            while max(decode_indices(content), default=0) < len(sender.send_times_s) - 3:
                datagram = receiver.recv(65536)
                assert len(datagram) <= 1316 and len(datagram) % 188 == 0
                content.extend(datagram)
            return decode_indices(content)

        url = f"udp://127.0.0.1:{receiver.getsockname()[1]}"
        job = create_job()
        assert_increasing(run_until_interrupt(receive_until_current, job, server.url, url), 1)
    assert "timed out" not in get_log(job)  # A timeout would flush the buffers.


def test_the_command_leaves_a_playable_recording_after_sigkill(tmp_path):
    path = tmp_path / "out.mp4"
    with (
        HttpStreamServer() as server,
        subprocess.Popen([*DEHAZE_COMMAND, "run", server.url, "-o", path]) as process,
    ):
        try:
            wait_until(lambda: path.exists() and decode_indices(path.read_bytes())[1:], 120)
        finally:
            process.kill()
    assert_increasing(decode_indices(path.read_bytes()))


def test_an_interrupt_is_prompt_while_both_servers_are_silent(create_job):
    job = create_job(haze_log=HazeLog(0.01))
    with socket.create_server(("127.0.0.1", 0)) as silent_server, ExitStack() as stack:
        silent_server.settimeout(30)
        server = stack.enter_context(HttpStreamServer())

        def stall_both():
            stack.enter_context(silent_server.accept()[0])
            server.senders[-1].is_paused = True

        url = f"rtsp://127.0.0.1:{silent_server.getsockname()[1]}/out"
        run_until_interrupt(stall_both, job, server.url, url)
    assert "Interrupted: Wrote 0 frames" in get_log(job)
    assert "Too foggy" in get_log(job)


@streams.requires_mediamtx
def test_rtsp_to_rtsp_resumes_after_a_server_restart(create_job, tmp_path):
    port, job = streams.find_free_port(), create_job(side_by_side=True)
    server_url = f"rtsp://admin:s3cret@127.0.0.1:{port}"

    def receive_from_two_servers():
        for _ in range(2):
            with (
                streams.run_rtsp_server(tmp_path, port, "admin", "s3cret"),
                StreamSender(f"{server_url}/camera") as sender,
                LiveVideoSource(f"{server_url}/clear") as receiver,
            ):
                original, dehazed = np.hsplit(receiver.convert_to_rgb(receiver.read_frame(60)), 2)
                assert read_frame_index(original) == read_frame_index(dehazed)
                assert read_frame_index(dehazed) < len(sender.send_times_s)

    run_until_interrupt(
        receive_from_two_servers, job, f"{server_url}/camera", f"{server_url}/clear"
    )
    assert "/camera: reconnected" in get_log(job)
    assert "/clear: connected" in get_log(job)
    assert "s3cret" not in get_log(job)
