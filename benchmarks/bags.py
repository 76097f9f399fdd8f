"""Compare dehazing a 720p bag with only reading and writing it, in milliseconds per frame.

python benchmarks/bags.py [--frames 150] [--rounds 7]
"""

import os
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from rich.progress import Progress

from dehaze import Dehazer
from dehaze.imaging.arrays import Array, raise_malloc_trim_threshold
from dehaze.io.bags import serialization
from dehaze.io.bags.bag_copy import open_bag_copy
from dehaze.io.bags.reader import BagReader
from dehaze.io.bags.topics import is_compressed, is_video_message
from dehaze.io.bags.video_topic import VideoTopicDecoder
from dehaze.io.images.files import encode_image
from dehaze.io.ros_messages.encodings import read_color
from dehaze.offline.bag import dehaze_bag
from dehaze.offline.job import OfflineJob
from dehaze.synthesis.drive import SyntheticDrive, make_ping_pong_loop

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.bag_recordings import (
    DEPTH_TOPIC,
    IMAGE_TOPIC,
    INFO_TOPIC,
    CameraBagWriter,
    write_video_topic,
)

FRAME_SIZE = 1280, 720
RATE_HZ = 30
RENDERED_FRAME_COUNT = 12


def add_sensor_noise(rgb: Array, seed: int) -> Array:
    noise = np.random.default_rng(seed).standard_normal(rgb.shape, np.float32)
    return (rgb + 1.3 * noise).clip(0, 255).round().astype(np.uint8)


def write_input_bags(raw_path: Path, jpeg_path: Path, h264_path: Path, frame_count: int) -> None:
    """Write the same drive as a raw RGB-D bag and as JPEG and H.264 bags without depth."""
    drive = SyntheticDrive(FRAME_SIZE, "lamp")
    frames = []
    for index in range(RENDERED_FRAME_COUNT):
        frame = drive.render_frame(index, 300)
        frames.append(frame._replace(hazy=add_sensor_noise(frame.hazy, index)))
    frames = make_ping_pong_loop(frames)
    with CameraBagWriter(raw_path) as raw, CameraBagWriter(jpeg_path) as jpeg:
        for index in range(frame_count):
            time_s = index / RATE_HZ
            frame = frames[index % len(frames)]
            raw.write_message(IMAGE_TOPIC, time_s, raw.make_image(time_s, frame.hazy))
            raw.write_message(INFO_TOPIC, time_s, raw.make_camera_info(time_s, FRAME_SIZE, 900))
            raw.write_message(DEPTH_TOPIC, time_s + 0.005, raw.make_depth(time_s, frame.depth_m))
            compressed = jpeg.make_compressed_image(time_s, frame.hazy)
            jpeg.write_message(f"{IMAGE_TOPIC}/compressed", time_s, compressed)
    with CameraBagWriter(h264_path) as h264:
        images = [frames[index % len(frames)].hazy for index in range(frame_count)]
        write_video_topic(h264, images, rate=RATE_HZ, g=str(RATE_HZ), preset="veryfast", b="8M")


def copy_without_dehazing(source: Path, output: Path) -> None:
    """The baseline: `dehaze_bag` without dehazing, and without decoding depth or camera_info."""
    decoder = VideoTopicDecoder()
    with BagReader(source) as bag, open_bag_copy(bag, output) as writer:
        for record in bag.read_records():
            writer.copy_record(record)
            if record.channel.topic.startswith(IMAGE_TOPIC):
                message = bag.decode_record(record)
                video = decoder.decode_message(message) if is_video_message(message) else None
                rgb = video.decoded.to_rgb() if video and video.decoded else read_color(message)
                data = encode_image(rgb, ".jpg") if is_compressed(message) else rgb
                message.data = np.frombuffer(data, np.uint8)
                channel = record.channel._replace(topic="/dehazed/image")
                payload = serialization.serialize_message(message, "cdr")
                writer.add_record(record._replace(channel=channel, payload=payload))


def print_timings(name: str, bag: Path, frame_count: int, round_count: int, flush: bool) -> None:
    """Alternate the baseline and `dehaze_bag`, and print the minimum wall and CPU time of each."""
    job = OfflineJob(Dehazer(), Progress(disable=True))
    output = bag.with_name("output")
    times_s = []
    for process_bag in (
        copy_without_dehazing,
        lambda *paths: dehaze_bag(job, *paths),
    ) * round_count:
        wall_start_s, cpu_start_s = time.perf_counter(), time.process_time()
        process_bag(bag, output)
        if flush:
            os.sync()
        times_s.append((time.perf_counter() - wall_start_s, time.process_time() - cpu_start_s))
        shutil.rmtree(output)
    times_ms = np.reshape(times_s, (-1, 2, 2)).min(axis=0) * 1000 / frame_count
    (copy_ms, copy_cpu_ms), (dehaze_ms, dehaze_cpu_ms) = times_ms
    print(
        f"{name}: {copy_ms:.1f} copied, {dehaze_ms:.1f} dehazed, {dehaze_ms / copy_ms:.2f}x; "
        f"CPU {copy_cpu_ms:.1f} and {dehaze_cpu_ms:.1f}"
    )


def main(frames: int = 150, rounds: int = 7) -> None:
    raise_malloc_trim_threshold()
    with TemporaryDirectory() as directory:
        raw_path, jpeg_path, h264_path = (Path(directory, name) for name in ("raw", "jpeg", "h264"))
        write_input_bags(raw_path, jpeg_path, h264_path, frames)
        os.sync()
        print_timings("JPEG", jpeg_path, frames, rounds, flush=False)
        print_timings("H.264", h264_path, frames, rounds, flush=False)
        print_timings("raw RGB-D, flushed to disk", raw_path, frames, rounds, flush=True)
        print_timings("raw RGB-D, left in the page cache", raw_path, frames, rounds, flush=False)


if __name__ == "__main__":
    typer.run(main)
