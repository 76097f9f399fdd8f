"""Benchmark dataset building and evaluation, and measure the gain from fine-tuning.

python benchmarks/datasets.py synth | length | finetune [--minutes 10]
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np
import psutil
import typer
from rich.progress import Progress

from dehaze import Dehazer
from dehaze.data.build.selection import ExtractSettings
from dehaze.data.pairs import find_pairs, get_recording_name
from dehaze.data.recordings import find_recordings
from dehaze.imaging.arrays import Array, Size, to_uint8
from dehaze.io.images.files import read_depth_m, read_rgb
from dehaze.synthesis.drive import DriveFrame, SyntheticDrive
from dehaze.synthesis.noise import generate_smooth_noise, get_coordinate_grid
from dehaze.synthesis.renderer import PipeRenderer, get_driving_pose
from dehaze.training.adaptation.frame_search import search_recordings
from dehaze.training.adaptation.split import format_selection_summary

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.bag_recordings import write_camera_bag
from support.crawler_videos import add_overlay, write_video

DEHAZE_ARGUMENTS = "-m", "dehaze"
app = typer.Typer(add_completion=False, help=__doc__)


def measure_python(*arguments: object) -> tuple[float, float]:
    """Run Python, and return its duration in seconds and its peak memory in MB."""
    start_s = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    # RSS is sampled, since a child's `ru_maxrss` starts at its parent's value.
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start_s, peak_bytes / 1e6


def measure_dehaze(*arguments: object) -> tuple[float, float]:
    return measure_python(*DEHAZE_ARGUMENTS, *arguments)


def add_sensor_noise(rgb: Array, seed: int) -> Array:
    """Add noise, so that PNG encoding is as slow as on real frames."""
    noise = np.random.default_rng(seed).standard_normal(rgb.shape, np.float32)
    return to_uint8(rgb + noise * 0.005)


def generate_looped_frames(size: Size, haze: str, count: int) -> Iterable[DriveFrame]:
    drive = SyntheticDrive(size, haze)
    frames = [drive.render_frame(index, 7) for index in range(7)]
    frames = [frame._replace(hazy=add_sensor_noise(frame.hazy / 255, 0)) for frame in frames]
    return (frames[index % 7] for index in range(count))


@app.command("synth")
def benchmark_synthesis(frames: int = 150) -> None:
    """Measure pairs per second from 640x480 frames, including the command's start-up."""
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        bag = write_camera_bag(
            directory / "bag", generate_looped_frames((640, 480), "none", frames)
        )
        measure_dehaze("dataset", "extract", bag, "-o", directory / "frames")
        for recipe in ("cdpd", "lamp"):
            output = directory / recipe
            seconds, _ = measure_dehaze(
                "dataset", "synth", directory / "frames", "-o", output, "--recipe", recipe
            )
            pairs = list(output.glob("*/hazy/*"))
            kilobytes = sum(path.stat().st_size for path in output.rglob("*")) / len(pairs) / 1000
            print(f"{recipe}: {len(pairs) / seconds:.0f} pairs a second, {kilobytes:.0f} kB a pair")


def print_measurement(name: str, input_label: str, *arguments: object) -> None:
    seconds, megabytes = measure_python(*arguments)
    print(f"{name}, {input_label}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


def write_pal_video(path: Path, seconds: int) -> Path:
    """Write alternating seconds of clear and foggy video with an overlay, by repeating one clip."""
    images = (
        frame.hazy
        for haze in ("none", "lamp")
        for frame in generate_looped_frames((600, 576), haze, 25)
    )
    clip = write_video(path.with_name("clip.mp4"), map(add_overlay, images, range(50)), 25)
    with av.open(str(path), "w") as video:
        for repeat in range(seconds // 2):
            with av.open(str(clip)) as source:
                stream = source.streams.video[0]
                if not repeat:
                    output_stream = video.add_stream_from_template(stream)
                for packet in source.demux(stream):
                    if packet.size:
                        packet.pts = packet.dts = packet.pts + repeat * stream.duration
                        packet.stream = output_stream
                        video.mux(packet)
    return path


@app.command("search", hidden=True)
def run_frame_search(video: Path, directory: Path) -> None:
    """Run only the first stage of `dehaze adapt`."""
    selection = search_recordings(
        find_recordings([video]), directory, ExtractSettings(), Progress(disable=True)
    )
    print(format_selection_summary(selection))


@app.command("length")
def benchmark_input_length(seconds: int = 20, frames: int = 20) -> None:
    """Measure time and peak memory on a PAL video and a 720p RGB-D bag, at 1x and 10x length."""
    with TemporaryDirectory() as temporary_directory:
        for scale in (1, 10):
            directory = Path(temporary_directory, str(scale))
            video = write_pal_video(directory / "pal.mp4", seconds * scale)
            input_label = f"{seconds * scale} s"
            print_measurement(
                "eval", input_label, *DEHAZE_ARGUMENTS, "eval", video, "-o", directory / "report"
            )
            print_measurement(
                "adapt's search", input_label, __file__, "search", video, directory / "search"
            )
            extract = *DEHAZE_ARGUMENTS, "dataset", "extract"
            print_measurement(
                "extract", input_label, *extract, video, "-o", directory / "from-video"
            )
            bag = write_camera_bag(
                directory / "bag", generate_looped_frames((1280, 720), "none", frames * scale)
            )
            input_label = f"a bag of {frames * scale} frames"
            print_measurement("extract", input_label, *extract, bag, "-o", directory / "from-bag")
            shutil.rmtree(directory)


class LinedPipeRenderer(PipeRenderer):
    """Pale blue, ribbed plastic. Training covers only concrete, clay, grey plastic and mortar."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        rng = np.random.default_rng(seed)
        size = 1024, 1536
        around, along = get_coordinate_grid(size)
        ribs = np.sin(np.pi * (along * int(rng.integers(20, 32)) + around))
        shade = (1 + 0.18 * np.tanh(4 * ribs)) * np.exp(
            generate_smooth_noise(rng, size, 6, 6, 0.8) * 0.08
        )
        silt = np.clip(generate_smooth_noise(rng, size, 5, 4, 0.6) * 0.5 - 0.3, 0, 1)
        colour = np.array([0.42, 0.64, 0.85]) * rng.uniform(0.92, 1.08, 3)
        planes = [
            shade * (wall + (deposit - wall) * silt)
            for wall, deposit in zip(colour, (0.4, 0.33, 0.22), strict=True)
        ]
        self._wall = cv2.merge(planes).astype(np.float32)

    def render_drive(self, count: int) -> Iterable[DriveFrame]:
        for index in range(count):
            rgb, depth_m = self.render(get_driving_pose(index / count), (640, 480))
            frame = add_sensor_noise(rgb, index)
            yield DriveFrame(frame, frame, depth_m)


def compute_mean_psnr(directory: Path, model: str | Path | None, with_depth: bool) -> float:
    dehazer = Dehazer(model, look="natural") if model else None
    scores = []
    for pair in find_pairs(directory):
        rgb = read_rgb(pair.hazy)
        depth_m = read_depth_m(pair.depth) if with_depth else None
        scores.append(cv2.PSNR(dehazer(rgb, depth_m) if dehazer else rgb, read_rgb(pair.clear)))
    return float(np.mean(scores))


@app.command("finetune")
def benchmark_fine_tuning(minutes: float = 10, runs: int = 16, frames: int = 24) -> None:
    """Compare the shipped model before and after fine-tuning, on held-out recordings."""
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        bags = [
            write_camera_bag(
                directory / f"run{index}",
                LinedPipeRenderer(5000 + index).render_drive(frames),
                start_s=1000 * (index + 1),
            )
            for index in range(runs)
        ]
        # The shipped model may mistake the pale liner for fog.
        measure_dehaze("dataset", "extract", *bags, "-o", directory / "frames", "--max-haze", 1)
        for recipe in ("lamp", "cdpd"):
            options = "--recipe", recipe, "--versions", 4, "--max-haze", 1
            measure_dehaze(
                "dataset", "synth", directory / "frames", "-o", directory / recipe, *options
            )
        tuned_model = directory / "tuned.onnx"
        budget = f"minutes={minutes}"
        measure_dehaze(
            "train",
            "finetune",
            "--data",
            directory / "lamp",
            "-o",
            directory / "run",
            "--set",
            budget,
        )
        measure_dehaze("export", directory / "run", "-o", tuned_model)

        training_recordings = {
            get_recording_name(path)
            for split in ("train", "val")
            for path in directory.glob(f"lamp/{split}/clear/*")
        }
        print("| Haze | Depth | Pairs | Hazy | Shipped | Fine-tuned |\n|---|---|---|---|---|---|")
        for recipe in ("lamp", "cdpd"):
            test_directory = directory / recipe / "test"
            pairs = find_pairs(test_directory)
            assert not training_recordings & {get_recording_name(pair.clear) for pair in pairs}
            for with_depth in (True, False):
                scores = (
                    f"{compute_mean_psnr(test_directory, model, with_depth):.2f}"
                    for model in (None, "pipe", tuned_model)
                )
                depth = "yes" if with_depth else "no"
                print(f"| `{recipe}` | {depth} | {len(pairs)} | {' | '.join(scores)} |")


if __name__ == "__main__":
    app()
