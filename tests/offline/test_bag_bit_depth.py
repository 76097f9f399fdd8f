"""Bags from cameras with 10 to 16 bits in 16-bit samples."""

import dataclasses

import cv2
import numpy as np
import pytest
from rich.progress import Progress
from support.bag_recordings import IMAGE_TOPIC, CameraBagWriter

from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.replay import read_camera_frames
from dehaze.offline.bag import dehaze_bag
from dehaze.offline.job import OfflineJob


def quantize_frame(rgb, bit_depth):
    return np.rint(rgb * ((2**bit_depth - 1) / 255)).astype(np.uint16)


def make_message(writer, time_s, rgb, encoding):
    if encoding == "png":
        data = cv2.imencode(".png", rgb[..., ::-1])[1].ravel()
        header = writer.make_header(time_s)
        return writer.make_message(
            "sensor_msgs/CompressedImage", header, "rgb16; png compressed bgr16", data
        )
    if encoding == "big-endian rgb16":
        message = writer.make_image(time_s, rgb.astype(">u2"), "rgb16")
        return dataclasses.replace(message, is_bigendian=1)
    channels = {"16UC3": [2, 1, 0], "rgba16": [0, 1, 2, 2], "mono16": [1], "16UC1": [1]}
    return writer.make_image(time_s, rgb[..., channels.get(encoding, [0, 1, 2])], encoding)


def write_bag(path, frames, encoding):
    with CameraBagWriter(path) as writer:
        for index, rgb in enumerate(frames):
            writer.write_message(
                IMAGE_TOPIC, index / 30, make_message(writer, index / 30, rgb, encoding)
            )
    return path


def read_frames(path, topic):
    with BagReader(path) as bag:
        return [bag_frame.frame.pixels for bag_frame in read_camera_frames(bag, topic)]


def dehaze_frames(dehazer, directory, frames, encoding):
    """Return the left and right halves of each preview, and each dehazed frame."""
    source, output = write_bag(directory / "in", frames, encoding), directory / "out"
    dehaze_bag(OfflineJob(dehazer, Progress(disable=True), True), source, output)
    suffix = "/compressed" * (encoding == "png")
    previews = [np.hsplit(frame, 2) for frame in read_frames(output, f"/dehazed/preview{suffix}")]
    return previews, read_frames(output, f"/dehazed/image{suffix}")


@pytest.mark.parametrize(
    ("encoding", "bit_depth", "shift"),
    [
        ("mono16", 10, 0),
        ("16UC1", 12, 0),
        ("rgb16", 12, 0),
        ("rgb16", 12, 4),
        ("big-endian rgb16", 10, 0),
        ("rgba16", 14, 0),
        ("16UC3", 12, 0),
        ("png", 10, 0),
    ],
)
def test_output_matches_an_8_bit_camera(dehazer, foggy, tmp_path, encoding, bit_depth, shift):
    hazy = foggy.hazy[..., [1, 1, 1]] if encoding in ("mono16", "16UC1") else foggy.hazy
    frames = [quantize_frame(hazy, bit_depth) << shift]
    [(left, right)], [clear] = dehaze_frames(dehazer, tmp_path, frames, encoding)
    expected = dehazer(hazy)
    for actual, reference in ((left, hazy), (right, expected), (clear, expected)):
        assert np.abs(actual.astype(int) - reference).mean() < 2


def test_low_bits_reach_the_dehazer(dehazer, foggy, tmp_path):
    frame = foggy.hazy * np.uint16(256) + np.arange(320, dtype=np.uint16)[:, None] % 256
    _, [clear] = dehaze_frames(dehazer, tmp_path, [frame], "rgb16")
    assert np.array_equal(clear, np.rint(dehazer(frame) / 257))


def test_extracted_frames_are_uint8_and_a_dark_scene_stays_dark(foggy, tmp_path):
    expected = [foggy.hazy, foggy.hazy // 8]
    source = write_bag(tmp_path / "in", [quantize_frame(rgb, 12) for rgb in expected], "rgb16")
    for actual, reference in zip(read_frames(source, IMAGE_TOPIC), expected, strict=True):
        assert actual.dtype == np.uint8 and np.array_equal(actual, reference)
