"""The demo: a synthetic drive or a video through the real node, written as a comparison video."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from dehaze.errors import DehazeError
from dehaze.evaluation.metrics import compute_psnr
from dehaze.imaging.arrays import Array, Size
from dehaze.io.replacement import OutputGroup, select_default_directory
from dehaze.io.ros_messages import cdr
from dehaze.io.ros_messages.encodings import read_color
from dehaze.ros.benchmark.runner import (
    build_node_command,
    record_video_previews,
    run_node_benchmark,
)
from dehaze.ros.common.settings import SimSettings
from dehaze.ros.common.video_location import resolve_video_location
from dehaze.synthesis.drive import SyntheticDrive

_DEFAULT_DIRECTORY = Path("demo")
_DEFAULT_NAME = "demo.mp4"
# All demos have the same input ID in the journal, so each may replace an earlier one.
_INPUT_IDS = {"demo"}
_FRAME_RATE_HZ = 30
_TIME_BASE = Fraction(1, 90_000)


class DemoResult(NamedTuple):
    video_path: Path
    received_count: int
    rate_hz: float
    median_latency_ms: float
    hazy_psnr_db: float
    dehazed_psnr_db: float


class VideoDemoResult(NamedTuple):
    video_path: Path
    received_count: int
    decoded_count: int | None
    """The number of frames in the input, or None if the demo stopped before its end."""
    duration_s: float
    rate_hz: float
    median_latency_ms: float


def _prepare_output(output: Path | None, overwrite: bool) -> tuple[Path, OutputGroup]:
    if output is None:
        names = [_DEFAULT_NAME]
        directory = select_default_directory(_DEFAULT_DIRECTORY, names, _INPUT_IDS, overwrite)
        output = directory / _DEFAULT_NAME
    outputs = OutputGroup([output], overwrite)
    outputs.check_replaceable(_INPUT_IDS)
    return output, outputs


def _write_comparison(
    output: Path, outputs: OutputGroup, model: str, frames: Iterable[tuple[float, Array]]
) -> None:
    """Label and encode side-by-side images, each with its time in seconds."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    with (
        outputs.stage_outputs(_INPUT_IDS) as directory,
        av.open(str(directory.absolute() / output.name), "w", format="mp4") as video,
    ):
        stream = video.add_stream("libx264", _FRAME_RATE_HZ, {"preset": "veryfast"})
        stream.codec_context.time_base = _TIME_BASE
        last_pts = -1
        for time_s, comparison in frames:
            height, width = comparison.shape[:2]
            if last_pts < 0:
                # H.264 needs an even size.
                stream.width, stream.height = width, height // 2 * 2
            for label, left in (("camera", 0), (f"dehaze ({Path(model).stem})", width // 2)):
                # A shadow keeps the text legible in white fog.
                for color, offset in (((0, 0, 0), 2), ((255, 255, 255), 0)):
                    origin = left + 14 + offset, 34 + offset
                    cv2.putText(comparison, label, origin, font, 0.8, color, 2, cv2.LINE_AA)
            frame = av.VideoFrame.from_ndarray(comparison[: height // 2 * 2], "rgb24")
            frame.pts = last_pts = max(round(time_s / _TIME_BASE), last_pts + 1)
            frame.time_base = _TIME_BASE
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def run_video_demo(
    video: str, model: str, max_frame_count: int, output: Path | None, overwrite: bool
) -> VideoDemoResult:
    """Play a video through the node in real time, and write the previews that it published.

    Args:
        video: A value of the node's `video` parameter.
        model: A shipped model, or the path of an export.
        max_frame_count: The number of previews after which to stop.
        output: The MP4 file to write. If None, `demo/demo.mp4`, or `demo-2/demo.mp4` and so on.
        overwrite: Whether to replace a file that is not an earlier demo.

    Returns:
        The output's path, the frame counts and the node's speed.

    Raises:
        DehazeError: `output` is `video` or must not be replaced, or the video cannot be played.
    """
    output, outputs = _prepare_output(output, overwrite)
    with suppress(OSError):
        if output.samefile(resolve_video_location(video)):
            raise DehazeError(f"{output} is the input video: name another output with -o")
    recording = record_video_previews(video, model, max_frame_count)
    arrivals_ns = np.array([arrived_ns for arrived_ns, _ in recording.messages])
    previews = [cdr.read_image(message, compressed=True) for _, message in recording.messages]
    stamps_ns = np.array([preview.header.stamp_ns for preview in previews])
    times_s = (stamps_ns - stamps_ns[0]) / 1e9
    _write_comparison(output, outputs, model, zip(times_s, map(read_color, previews), strict=True))
    has_ended = recording.status.get("video_state") == "ended"
    return VideoDemoResult(
        video_path=output,
        received_count=len(previews),
        decoded_count=int(recording.status["video_frames_decoded"]) if has_ended else None,
        duration_s=float(times_s[-1]),
        rate_hz=(len(previews) - 1) / max(float(times_s[-1]), 1e-3),
        median_latency_ms=float(np.median(arrivals_ns - stamps_ns)) / 1e6,
    )


def run_demo(
    model: str, size: Size, frame_count: int, output: Path | None, overwrite: bool
) -> DemoResult:
    """Run the simulator, the node and a sink, and write the frames that the sink received.

    Args:
        model: A shipped model, or the path of an export.
        size: The camera's width and height.
        frame_count: The number of frames to publish.
        output: The MP4 file to write. If None, `demo/demo.mp4`, or `demo-2/demo.mp4` and so on.
        overwrite: Whether to replace a file that is not an earlier demo.

    Returns:
        The video's path, the node's speed, and the mean PSNR against the ground truth.

    Raises:
        DehazeError: `output` must not be replaced, or one of the processes failed.
    """
    output, outputs = _prepare_output(output, overwrite)
    width, height = size
    settings = SimSettings(width=width, height=height, loop_frames=frame_count, count=frame_count)
    drive = SyntheticDrive(size, settings.haze, settings.seed)
    pairs: list[tuple[Array, Array]] = []

    def render_pairs() -> None:
        pairs.extend(drive.render_frame(index, frame_count)[:2] for index in range(frame_count))

    # Only the natural look targets the ground truth, which PSNR is measured against.
    node_command = build_node_command(model=model, look="natural")
    benchmark = run_node_benchmark(node_command, settings, frame_count, render_pairs)
    psnrs_db = []

    def score_frames() -> Iterator[tuple[float, Array]]:
        for index, message in benchmark.frames.items():
            hazy, clear = pairs[index]
            dehazed = read_color(cdr.read_image(message))
            psnrs_db.append((compute_psnr(hazy, clear), compute_psnr(dehazed, clear)))
            yield (index - min(benchmark.frames)) / _FRAME_RATE_HZ, np.hstack([hazy, dehazed])

    _write_comparison(output, outputs, model, score_frames())
    hazy_psnr_db, dehazed_psnr_db = np.mean(psnrs_db, 0)
    return DemoResult(
        video_path=output,
        received_count=len(psnrs_db),
        rate_hz=benchmark.metrics["Hz"],
        median_latency_ms=benchmark.metrics["median ms"],
        hazy_psnr_db=hazy_psnr_db,
        dehazed_psnr_db=dehazed_psnr_db,
    )
