"""A live recording declares no duration, and is reported as truncated only if it is."""

import os
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

from dehaze.io.video.reader import open_video_reader

FRAME_COUNT = 12
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov", "frag_duration": "100000"}
FORMATS = [
    ("matroska", "libx264", {}),
    ("webm", "libvpx", {}),
    ("mp4", "libx264", FRAGMENTED),
    ("avi", "mjpeg", {}),
    ("flv", "libx264", {}),
    ("ogg", "libvpx", {}),
    ("ivf", "libvpx", {}),
    ("vob", "mpeg2video", {}),
    ("mpegts", "libx264", {}),
    ("mpegts", "libx264", {"mpegts_m2ts_mode": "1"}),
    ("asf", "wmv2", {}),
    ("nut", "rawvideo", {}),
    ("nut", "mpeg4", {"write_index": "0"}),
    ("mxf", "mpeg2video", {}),
    ("yuv4mpegpipe", "rawvideo", {}),
    ("mjpeg", "mjpeg", {}),
]


def encode_live_recording(muxer, codec, options):
    """The muxer cannot seek, so it writes neither a duration nor a size."""
    chunks = []
    rng = np.random.default_rng(0)
    with av.open(SimpleNamespace(write=chunks.append), "w", muxer, options=options) as output:
        pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream = output.add_stream(codec, 25, width=48, height=32, pix_fmt=pix_fmt)
        for _ in range(FRAME_COUNT):
            pixels = rng.integers(60, 200, (32, 48, 3), np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())
    return b"".join(chunks)


def read_video(path):
    with open_video_reader(path) as reader:
        return len(list(reader)), reader.input_error


def read_file(payload):
    Path("input").write_bytes(payload)
    return read_video(Path("input"))


def read_pipe(payload):
    read_fd, write_fd = os.pipe()
    with open(read_fd), open(write_fd, "wb") as writer:
        writer.write(payload)  # It is smaller than the pipe's buffer.
        writer.close()
        return read_video(Path(f"/dev/fd/{read_fd}"))


@pytest.mark.parametrize("read_payload", [read_file, read_pipe])
@pytest.mark.parametrize(("muxer", "codec", "options"), FORMATS)
def test_only_truncated_recording_is_reported(read_payload, muxer, codec, options):
    payload = encode_live_recording(muxer, codec, options)
    assert read_payload(payload) == (FRAME_COUNT, None)
    for percent in (71, 83):
        assert read_payload(payload[: len(payload) * percent // 100])[1]


@pytest.mark.parametrize("trailer", [bytes(1000), b"\xff" * 1000, b"Camera trailer " * 50])
@pytest.mark.parametrize(("muxer", "codec", "options"), FORMATS[:3])
def test_trailing_bytes_are_not_truncation(muxer, codec, options, trailer):
    assert read_file(encode_live_recording(muxer, codec, options) + trailer) == (FRAME_COUNT, None)


def test_matroska_cluster_of_unknown_size():
    payload = bytearray(encode_live_recording("matroska", "libx264", {}))
    offset = payload.index(bytes.fromhex("1f43b675")) + 4
    size_bytes = 9 - payload[offset].bit_length()
    payload[offset : offset + size_bytes] = ((2 << 7 * size_bytes) - 1).to_bytes(size_bytes, "big")
    assert read_file(payload) == (FRAME_COUNT, None)
    assert read_file(payload[:-20]) == (FRAME_COUNT - 1, "truncated")
