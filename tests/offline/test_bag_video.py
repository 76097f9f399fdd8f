"""Video in a bag's topic, a bag written as a video, and the `detect` look in bags."""

from pathlib import Path

import numpy as np
import pytest
from support.bag_recordings import (
    IMAGE_TOPIC,
    CameraBagWriter,
    make_drive_frames,
    write_camera_bag,
    write_video_topic,
)
from support.crawler_videos import make_wall_texture
from support.videos import compute_mean_error, decode_video

from dehaze import Dehazer
from dehaze.data.recordings import BagRecording
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.replay import read_camera_frames
from dehaze.io.ros_messages.encodings import read_color
from dehaze.io.ros_messages.video_decoder import CompressedVideoDecoder

UNCHANGED = "--strength", 0, "--look", "natural"
IMAGES = [np.roll(make_wall_texture(0), 4 * index, 1) for index in range(40)]


def find_image_index(rgb):
    return int(np.argmin([compute_mean_error(rgb, image) for image in IMAGES]))


def read_images(path, topic):
    """Return the images of `topic` by their stamps, in tenths of a second from the bag's start."""
    with BagReader(Path(path)) as bag:
        return {
            (message.header.stamp.sec - 1000) * 10
            + round(message.header.stamp.nanosec / 1e8): read_color(message)
            for message in bag.read_messages(topic)
        }


@pytest.mark.parametrize(("codec", "b_frames"), [("libx264", 0), ("libx264", 2), ("libx265", 0)])
def test_video_topic_is_dehazed_from_first_keyframe(run, codec, b_frames):
    with CameraBagWriter(Path("drive")) as bag:
        write_video_topic(bag, IMAGES, codec, first_index=7, bf=str(b_frames))
    result = run("drive", "-o", "clear", *UNCHANGED)
    assert "Dehazed 30 frames" in result.out
    assert "3 frames before the first keyframe were skipped" in result.out
    images = read_images("clear", "/dehazed/image/compressed")
    assert list(images) == list(map(find_image_index, images.values())) == list(range(10, 40))


def test_sampled_frames_of_video_topic_are_intact(tmp_path, caplog):
    with CameraBagWriter(tmp_path / "drive") as bag:
        write_video_topic(bag, IMAGES, first_index=7)
    frames = list(BagRecording([tmp_path / "drive"]).iter_frames(interval_s=1))
    indices = [find_image_index(frame.decode().pixels) for frame in reversed(frames)]
    assert indices == [37, 27, 17, 10]
    assert "3 frames of" in caplog.text


def test_start_decodes_video_topic_from_an_earlier_keyframe(run, monkeypatch):
    with CameraBagWriter(Path("drive")) as bag:
        write_video_topic(bag, IMAGES)
    messages = []
    decode = CompressedVideoDecoder.decode
    monkeypatch.setattr(
        CompressedVideoDecoder,
        "decode",
        lambda self, message: messages.append(message) or decode(self, message),
    )
    assert "skipped" not in run("drive", "-o", "out.mkv", "--start", 3.5, *UNCHANGED).out
    assert list(map(find_image_index, decode_video("out.mkv").rgb)) == list(range(35, 40))
    assert len(messages) == 20


def test_video_topic_without_keyframe_is_an_error(run):
    with CameraBagWriter(Path("drive")) as bag:
        write_video_topic(bag, IMAGES[:8], first_index=2)
    assert "it has no keyframe" in run("drive", "-o", "clear", fails=True).err
    assert not Path("clear").exists()


def test_corrupt_video_message_fails_frames_until_next_keyframe(run):
    with CameraBagWriter(Path("drive")) as bag:
        write_message = bag.write_message
        bag.write_message = lambda topic, time_s, message: write_message(
            topic, time_s, message, 20 if time_s == 1.4 else None
        )
        write_video_topic(bag, IMAGES)
    assert "6 bad frames" in run("drive", "-o", "clear", *UNCHANGED, fails=True).err
    images = read_images("clear", "/dehazed/image/compressed")
    assert list(map(find_image_index, images.values())) == [*range(14), *range(20, 40)]


@pytest.mark.parametrize(
    ("stamps_s", "expected_ms"),
    [
        ((0, 0.04, 0.3, 0.34), [0, 40, 300, 340]),
        ((-1000,) * 4, [0, 100, 200, 300]),
        ((0, 0.04, 5000, 0.08), [0, 40, 140, 240]),
    ],
)
def test_bag_as_video_is_timed_by_plausible_stamps(run, stamps_s, expected_ms):
    with CameraBagWriter(Path("drive")) as bag:
        for index, stamp_s in enumerate(stamps_s):
            bag.write_message(IMAGE_TOPIC, index / 10, bag.make_image(stamp_s, IMAGES[index]))
    assert "Wrote 4 frames" in run("drive", "-o", "out.mp4", *UNCHANGED).out
    video = decode_video("out.mp4")
    assert video.times_ms == expected_ms
    assert list(map(find_image_index, video.rgb)) == [0, 1, 2, 3]
    assert "dehaze" in video.metadata["comment"]
    assert "exists" in run("drive", "-o", "out.mp4", fails=True).err


@pytest.mark.parametrize("output", ["out.mkv", "out.avi", "out.mpg"])
def test_bag_as_video_matches_bag_output(run, output):
    write_camera_bag(Path("drive"), make_drive_frames(6, "cdpd"))
    run("drive", "-o", "clear", "--side-by-side")
    assert "with depth" in run("drive", "-o", output, "--side-by-side").out
    expected = read_images("clear", "/dehazed/preview")
    assert compute_mean_error(decode_video(output).rgb[-1], expected[5]) < 6


def test_detect_look_passes_frames_through_and_previews_inspect(run):
    write_camera_bag(Path("drive"), make_drive_frames(6, "cdpd"), depth_frame=None)
    run("drive", "-o", "clear", "--look", "detect", "--detect-threshold", 1, "--side-by-side")
    images, previews = (read_images("clear", f"/dehazed/{name}") for name in ("image", "preview"))
    stream = Dehazer(look="detect", detect_threshold=1).stream()
    with BagReader(Path("drive")) as bag:
        for index, bag_frame in enumerate(read_camera_frames(bag, IMAGE_TOPIC)):
            hazy = bag_frame.frame.pixels
            preview = stream.step(bag_frame.frame).create_preview()
            assert np.array_equal(images[index], hazy)
            assert np.array_equal(previews[index], np.hstack([hazy, preview]))
            assert compute_mean_error(preview, hazy) > 3


def test_photo_in_bag_directory_fails_until_it_is_an_input(run, hazy):
    write_camera_bag(Path("drive"))
    hazy.save("drive/manhole.jpg")
    result = run("drive", "-o", "clear", fails=True)
    assert "skipped drive/manhole.jpg" in result.err
    assert "1 files in a bag's directory were not dehazed" in result.err
    assert Path("clear/metadata.yaml").is_file()
    run("drive", "drive/manhole.jpg", "-o", "all")
    assert Path("all/manhole.jpg").is_file()
