"""`dehaze demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dehaze.cli.options import ModelOption, parse_size
from dehaze.errors import DehazeError
from dehaze.pipeline.defaults import DEFAULT_MODEL

_CRAWLER_FRAME_COUNT = 150
_MAX_FRAME_COUNT = 900


def _run_video_demo(
    video: str, model: str, max_frame_count: int, output: Path | None, overwrite: bool
) -> None:
    from dehaze.ros.benchmark.demo import run_video_demo

    result = run_video_demo(video, model, max_frame_count, output, overwrite)
    extent = (
        f"{result.received_count} of {result.decoded_count} frames"
        if result.decoded_count
        else f"{result.received_count} frames from the first {result.duration_s:.1f} s "
        "(`dehaze run` dehazes a whole video)"
    )
    print(f"Rate:    {result.rate_hz:.1f} Hz, {extent}")
    print(f"Latency: {result.median_latency_ms:.1f} ms in the median, from decoder to subscriber")
    print(f"Video:   {result.video_path}")


def demo(
    video: Annotated[
        str | None, Option(help="A file, URL or V4L2 device to use instead of the crawler.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The video to write.", show_default="demo/demo.mp4"),
    ] = None,
    model: ModelOption = DEFAULT_MODEL,
    size: Annotated[str, Option(help="The rendered crawler's WIDTHxHEIGHT.")] = "848x480",
    frames: Annotated[
        int | None,
        Option(
            min=30,
            max=_MAX_FRAME_COUNT,
            help="The number of frames.",
            show_default=f"{_CRAWLER_FRAME_COUNT}, or up to {_MAX_FRAME_COUNT} of a video",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace a file that is not an earlier demo.")
    ] = False,
) -> None:
    """Send the rendered crawler or a video through the real node, and write before and after."""
    if video is not None:
        if not video:
            raise DehazeError("--video is empty: name a file, a URL or a V4L2 device")
        _run_video_demo(video, model, frames or _MAX_FRAME_COUNT, output, overwrite)
        return
    from dehaze.ros.benchmark.demo import run_demo

    frames = frames or _CRAWLER_FRAME_COUNT
    width, height = parse_size(size)
    result = run_demo(model, (width, height), frames, output, overwrite)
    print(
        f"Rate:    {result.rate_hz:.1f} Hz, "
        f"{result.received_count} of {frames} frames of {width}x{height} RGB-D"
    )
    print(f"Latency: {result.median_latency_ms:.1f} ms in the median, from camera to subscriber")
    print(
        f"PSNR:    {result.hazy_psnr_db:.1f} dB before, {result.dehazed_psnr_db:.1f} dB after, "
        "with the natural look"
    )
    print(f"Video:   {result.video_path}")
