"""An interrupt ends a piped input, and the output is finalised."""

import os
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.videos import IDENTITY_TRANSFORM, decode_video, write_test_video

from dehaze.io.video.transcoding import transcode_video


@pytest.fixture(autouse=True)
def install_handlers():
    handlers = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: lambda signal_number, _frame: sys.exit(128 + signal_number),
    }
    previous = {
        signal_number: signal.signal(signal_number, handler)
        for signal_number, handler in handlers.items()
    }
    yield
    restored = {
        signal_number: signal.signal(signal_number, handler)
        for signal_number, handler in previous.items()
    }
    assert restored == handlers


@contextmanager
def open_stalled_pipe(payload):
    read_fd, write_fd = os.pipe()
    os.write(write_fd, payload)
    try:
        yield Path(f"/dev/fd/{read_fd}")
    finally:
        os.close(read_fd)
        os.close(write_fd)


def schedule_signal(signal_number):
    threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal_number]).start()


def encode_clip(name="in.mkv", frame_count=12):
    write_test_video(name, times_ms=range(0, 40 * frame_count, 40), options={"crf": "30"})
    return Path(name).read_bytes()


@pytest.mark.parametrize(
    ("name", "signal_number", "exception_type"),
    [("in.mkv", signal.SIGINT, KeyboardInterrupt), ("in.ts", signal.SIGTERM, SystemExit)],
)
def test_signal_on_stalled_pipe_keeps_every_frame(name, signal_number, exception_type):
    with open_stalled_pipe(encode_clip(name)) as path:
        schedule_signal(signal_number)
        result = transcode_video(path, Path("out.mp4"), IDENTITY_TRANSFORM)
    assert result.interrupted
    assert isinstance(result.interrupt, exception_type)
    assert result.input_error is None
    assert result.frame_count == len(decode_video("out.mp4").frames) == 12


def test_repeated_signals_during_processing_keep_every_frame():
    with open_stalled_pipe(encode_clip(frame_count=100)) as path:
        result = transcode_video(
            path, Path("out.mp4"), IDENTITY_TRANSFORM, lambda _: signal.raise_signal(signal.SIGINT)
        )
    assert result.interrupted
    assert result.frame_count == len(decode_video("out.mp4").frames) == 100


def test_signal_before_first_frame_propagates():
    with open_stalled_pipe(b"") as path, pytest.raises(KeyboardInterrupt):
        schedule_signal(signal.SIGINT)
        transcode_video(path, Path("out.mp4"), IDENTITY_TRANSFORM)
    assert not list(Path().iterdir())


def test_signal_with_regular_file_propagates_and_leaves_no_output():
    encode_clip()
    with pytest.raises(KeyboardInterrupt):
        transcode_video(
            Path("in.mkv"),
            Path("out.mp4"),
            IDENTITY_TRANSFORM,
            lambda _: signal.raise_signal(signal.SIGINT),
        )
    assert os.listdir() == ["in.mkv"]
