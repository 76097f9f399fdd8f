"""Time and memory of `dehaze run`, compared with only decoding and encoding the same files.

Each measurement is of an entire process, including start-up. Run it on an idle Linux machine.
"""

import multiprocessing
import os
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

REPEAT_COUNT = 3
FRAME_COUNT = 120
IMAGE_COUNT = 16
VIDEO_COUNT = 6
VIDEO_BASELINE = """
import sys
from pathlib import Path
from dehaze.io.video.transcoding import transcode_video
from dehaze.io.video.video_track import FrameTransform
source, output = map(Path, sys.argv[1:])
transform = FrameTransform(lambda frame: None, accepts_planar=True)
for path in source.iterdir() if source.is_dir() else [source]:
    transcode_video(path, output / path.name, transform)
"""
IMAGE_BASELINE = """
import sys
from pathlib import Path
from dehaze.io.images.image_file import read_image_file, write_image_file
source, output = map(Path, sys.argv[1:])
output.mkdir()
for path in source.iterdir():
    write_image_file(output / path.name, read_image_file(path))
"""


def write_inputs(directory: Path) -> None:
    """Write videos that pan across a foggy pipe at a camera's bit rate, and images, with noise."""
    import av
    import cv2
    import numpy as np

    from dehaze.imaging.arrays import Array
    from dehaze.io.images.files import write_image
    from dehaze.synthesis.drive import SyntheticDrive

    scene = SyntheticDrive((640, 480), "cdpd").render_frame(0, 1).hazy

    def add_noise(rgb: Array, deviation: float = 2) -> Array:
        noise = cv2.randn(np.empty(rgb.shape, np.int16), 0, (deviation,) * 3)
        return cv2.add(rgb, noise, dtype=cv2.CV_8U if rgb.itemsize == 1 else cv2.CV_16U)

    panorama = cv2.resize(scene, (1280 + 2 * FRAME_COUNT, 720))
    with av.open(str(directory / "1.mp4"), "w") as output:
        options = {"preset": "veryfast", "b": "8M"}
        stream = output.add_stream("libx264", 30, options, width=1280, height=720)
        for index in range(FRAME_COUNT):
            rgb = add_noise(panorama[:, 2 * index : 2 * index + 1280])
            output.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        output.mux(stream.encode())
    with av.open(str(directory / "10.mp4"), "w") as output:
        for repeat in range(10):
            with av.open(str(directory / "1.mp4")) as source:
                clip = source.streams.video[0]
                stream = stream if repeat else output.add_stream_from_template(clip)
                for packet in filter(lambda packet: packet.size, source.demux()):
                    packet.pts += repeat * clip.duration
                    packet.dts += repeat * clip.duration
                    packet.stream = stream
                    output.mux(packet)
    (directory / "videos").mkdir()
    for index in range(VIDEO_COUNT):
        shutil.copy(directory / "1.mp4", directory / f"videos/{index}.mp4")
    write_image(directory / "photo.jpg", add_noise(cv2.resize(scene, (3000, 2000))))
    for scale in (1, 10):
        (directory / str(scale)).mkdir()
        for index in range(scale * IMAGE_COUNT):
            shutil.copy(directory / "photo.jpg", directory / f"{scale}/{index}.jpg")
    write_image(directory / "small.jpg", scene)
    write_image(directory / "48mp-8bit.jpg", add_noise(cv2.resize(scene, (8000, 6000))))
    rgb16 = add_noise(cv2.resize(scene * np.uint16(257), (8000, 6000)), 500)
    cv2.imwrite(str(directory / "48mp-16bit.tif"), rgb16, [cv2.IMWRITE_TIFF_COMPRESSION, 1])


def measure_process(
    source: Path, baseline: str | None = None, scan: bool = False
) -> tuple[float, float]:
    """Return the seconds and peak MB of `dehaze run`, or of the Python source `baseline`.

    With `scan`, the command writes only a haze log.
    """
    with TemporaryDirectory() as directory:
        output = f"{directory}/clear/"
        options = ["--log", f"{directory}/haze.csv"] if scan else ["-o", output]
        command = (
            ["-c", baseline, str(source), output]
            if baseline
            else ["-m", "dehaze", "run", str(source), *options]
        )
        discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        start_s = time.perf_counter()
        child = os.posix_spawn(
            sys.executable, [sys.executable, *command], os.environ, file_actions=discard_stdout
        )
        _, status, usage = os.wait4(child, 0)
        if status:
            sys.exit(f"{source} failed")
        return time.perf_counter() - start_s, usage.ru_maxrss * 1024 / 1e6


def print_row(name: str, source: Path, baseline: str | None = None, repeat_count: int = 1) -> None:
    # Take the minimum, since background load can only increase a measurement.
    runs = [
        (*measure_process(source), measure_process(source, baseline)[0] if baseline else 0)
        for _ in range(repeat_count)
    ]
    seconds, megabytes, baseline_s = map(min, zip(*runs, strict=True))
    baseline_cells = f"{baseline_s:.2f} s | {seconds / baseline_s:.2f}" if baseline else "|"
    print(f"| {name} | {seconds:.2f} s | {baseline_cells} | {megabytes:.0f} MB |", flush=True)


def print_scan_row(name: str, source: Path) -> None:
    dehaze_s = measure_process(source)[0]
    scan_s, megabytes = measure_process(source, scan=True)
    cells = f"{scan_s:.2f} s | {dehaze_s:.2f} s | {dehaze_s / scan_s:.1f} | {megabytes:.0f} MB"
    print(f"| {name} | {cells} |", flush=True)


def main() -> None:
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        # In a separate process, since a child's `ru_maxrss` starts at its parent's value.
        generator = multiprocessing.Process(target=write_inputs, args=(directory,))
        generator.start()
        generator.join()
        print("| Input | `dehaze run` | Decode and encode | Ratio | Peak memory |")
        print("|---|---|---|---|---|")
        for scale, repeat_count in ((1, REPEAT_COUNT), (10, 1)):
            print_row(
                f"720p H.264, {scale * FRAME_COUNT} frames",
                directory / f"{scale}.mp4",
                VIDEO_BASELINE,
                repeat_count,
            )
        print_row(
            f"A directory of {VIDEO_COUNT} such videos of {FRAME_COUNT} frames",
            directory / "videos",
            VIDEO_BASELINE,
        )
        for scale, repeat_count in ((1, REPEAT_COUNT), (10, 1)):
            print_row(
                f"{scale * IMAGE_COUNT} JPEGs of 6 MP",
                directory / str(scale),
                IMAGE_BASELINE,
                repeat_count,
            )
        print_row("One 640x480 JPEG", directory / "small.jpg", repeat_count=REPEAT_COUNT)
        print_row("48 MP, 8-bit JPEG", directory / "48mp-8bit.jpg")
        print_row("48 MP, 16-bit TIFF", directory / "48mp-16bit.tif")
        print("\n| Input | Scan | Dehaze | Speed-up | Peak memory of the scan |")
        print("|---|---|---|---|---|")
        print_scan_row(f"720p H.264, {10 * FRAME_COUNT} frames", directory / "10.mp4")
        print_scan_row(f"{10 * IMAGE_COUNT} JPEGs of 6 MP", directory / "10")


if __name__ == "__main__":
    main()
