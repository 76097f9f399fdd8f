"""`dehaze run`."""

import math
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NoReturn

from typer import Argument, Option

from dehaze.cli.options import BackendOption, ModelOption, drop_unset, parse_time_s
from dehaze.errors import DehazeError
from dehaze.io.time_range import TimeRange
from dehaze.io.video.pipes import STDIN, STDOUT
from dehaze.offline.escaping import escape_unprintable
from dehaze.offline.haze_log import DEFAULT_HAZE_THRESHOLD, HazeLog
from dehaze.pipeline.defaults import (
    DEFAULT_BACKEND,
    DEFAULT_BRIGHTNESS,
    DEFAULT_DETECT_THRESHOLD,
    DEFAULT_ENHANCEMENT_MODE,
    DEFAULT_MODEL,
    DEFAULT_STRENGTH,
)

# The options after which an argument is an input or the output.
_OPTIONS_BEFORE_LOCATION = {"-o", "--output", "--", "-"}
_OPTIONS_BEFORE_LOCATION |= {"--side-by-side", "--overwrite", "--check-depth", "--no-check-depth"}


def omit_locations(arguments: list[str]) -> list[str]:
    """Return the arguments of `dehaze run` without its inputs and output, which may be URLs."""

    def is_location(previous: str, argument: str) -> bool:
        if argument.startswith("-"):
            return argument.startswith(("-o", "--output="))
        has_value = "=" in previous or previous.startswith("-o")
        return not previous.startswith("-") or has_value or previous in _OPTIONS_BEFORE_LOCATION

    return [pair[1] for pair in pairwise(["", *arguments]) if not is_location(*pair)]


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the stack like Ctrl-C, to finalise or remove the output."""

    def handle_signal(signal_number: int, _frame: object) -> NoReturn:
        # A closing terminal sends two signals, and the second must not interrupt the cleanup.
        for number in previous_handlers:
            signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + signal_number)

    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in (signal.SIGTERM, signal.SIGHUP)
        # Under `nohup`, SIGHUP stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _parse_time_range(start: str | None, end: str | None) -> TimeRange:
    time_range = TimeRange(
        0.0 if start is None else parse_time_s(start, "--start"),
        math.inf if end is None else parse_time_s(end, "--end"),
    )
    if time_range.end_s <= time_range.start_s:
        raise DehazeError(f"--end {end} must be later than --start {start or 0}")
    return time_range


def _check_scan_options(log: Path | None, output_options: dict[str, Any]) -> None:
    """Validate a command without `-o`. `output_options` are those given that affect outputs."""
    if not log:
        raise DehazeError("give -o to dehaze, or only --log FILE.csv to scan the haze levels")
    if output_options:
        names = " and ".join(f"--{name.replace('_', '-')}" for name in output_options)
        raise DehazeError(f"a scan writes no images, so {names} would have no effect: give -o")


def run(
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Images, videos, bags or directories; or one URL, V4L2 device, or - for a pipe.",
        ),
    ],
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            help="A file, a directory, a URL, or - for a pipe. Without it, --log only scans.",
        ),
    ] = None,
    model: ModelOption = DEFAULT_MODEL,
    backend: BackendOption = DEFAULT_BACKEND,
    strength: Annotated[
        float | None,
        Option(
            help="How much of the fog to remove, from 0 to 1.", show_default=f"{DEFAULT_STRENGTH:g}"
        ),
    ] = None,
    look: Annotated[
        str | None,
        Option(
            help="inspect also restores exposure and enhances faint detail; natural does not; "
            "detect is for a detector, and leaves clear frames unchanged.",
            show_default=DEFAULT_ENHANCEMENT_MODE,
        ),
    ] = None,
    detect_threshold: Annotated[
        float | None,
        Option(
            metavar="LEVEL",
            help="The haze level up to which --look detect leaves frames unchanged.",
            show_default=f"{DEFAULT_DETECT_THRESHOLD:g}",
        ),
    ] = None,
    brightness: Annotated[
        float | None,
        Option(
            help="A factor on the exposure, from 0.25 to 4.", show_default=f"{DEFAULT_BRIGHTNESS:g}"
        ),
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="TIME", help="Where to start in a video or bag: seconds or H:M:S."),
    ] = None,
    end: Annotated[
        str | None, Option(metavar="TIME", help="Where to end, also from the input's start.")
    ] = None,
    quality: Annotated[
        int | None, Option(min=1, max=100, help="The quality of video, JPEG and WebP outputs.")
    ] = None,
    depth: Annotated[
        str | None,
        Option(
            metavar="PATH", help="An image's depth file, a directory of them, or a bag's topic."
        ),
    ] = None,
    check_depth: Annotated[
        bool, Option(help="Ignore depth that is not aligned, or is mostly holes.")
    ] = True,
    image: Annotated[str | None, Option(metavar="TOPIC", help="A bag's colour topic.")] = None,
    log: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Write the haze level of each image and each second."),
    ] = None,
    too_foggy: Annotated[
        float, Option(metavar="LEVEL", help="The summary lists input with this haze level or more.")
    ] = DEFAULT_HAZE_THRESHOLD,
    side_by_side: Annotated[
        bool, Option("--side-by-side", help="Put the original to the left of the result.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace files not made from this input.")
    ] = False,
) -> None:
    """Dehaze images, videos, bags, directories of them, or live video. A rerun resumes."""
    # OpenCV reads this at import. It would warn about each GeoTIFF tag, and dehaze reports errors.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    import cv2
    from rich.console import Console
    from rich.progress import Progress

    from dehaze.offline.dispatch import OfflineRequest, dehaze_request
    from dehaze.offline.job import IncompleteError, OfflineJob
    from dehaze.offline.live_dispatch import dehaze_live_request, is_live_request
    from dehaze.pipeline.dehazer import Dehazer

    # OpenCV's idle threads busy-wait, and would starve the codecs and the worker threads.
    cv2.setNumThreads(max(1, len(os.sched_getaffinity(0)) // 2))
    if output == "" or not all(inputs):
        raise DehazeError("the name of an input or of the output is empty")
    settings = drop_unset(
        strength=strength, look=look, brightness=brightness, detect_threshold=detect_threshold
    )
    if output is None:
        encoding_options = drop_unset(quality=quality, side_by_side=side_by_side or None)
        _check_scan_options(log, settings | encoding_options)
    if detect_threshold is not None and look != "detect":
        raise DehazeError("--detect-threshold has no effect without --look detect")
    time_range = _parse_time_range(start, end)
    request = OfflineRequest(
        inputs=[STDIN if name == "-" else Path(name) for name in inputs],
        output=STDOUT if output == "-" else Path(output) if output else None,
        has_trailing_slash=(output or "").endswith(("/", "/.")),
        depth=depth,
        image_topic=image,
        log_path=log,
    )
    console = Console(stderr=True)
    haze_log = HazeLog(too_foggy)
    is_complete = True
    try:
        with (
            _exit_on_signals(),
            Dehazer(model, backend, **settings) as dehazer,
            Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
        ):
            job = OfflineJob(
                dehazer,
                progress,
                side_by_side,
                overwrite,
                check_depth,
                haze_log,
                time_range,
                quality,
            )
            try:
                if is_live_request(inputs, output):
                    summary = dehaze_live_request(job, request, inputs, output)
                else:
                    summary = dehaze_request(job, request)
            except IncompleteError as error:
                summary = str(error)
                is_complete = False
            # The back end can change at any frame, so it is reported after the run.
            if dehazer.backend.warning:
                job.log(dehazer.backend.warning)
            summary = escape_unprintable(
                f"{summary} [{dehazer.card.name} on {dehazer.backend.description}]"
            )
    except DehazeError as error:
        raise DehazeError(escape_unprintable(str(error))) from error
    console_file = sys.stderr if _is_stdout(request.output) else sys.stdout
    if is_complete:
        print(summary, file=console_file)
    for line in haze_log.format_foggy_segments():
        print(escape_unprintable(line), file=console_file)
    if not is_complete:
        raise DehazeError(summary)


def _is_stdout(path: Path | None) -> bool:
    # The error of an invalid name, such as a URL that is too long, would show its password.
    with suppress(OSError):
        return bool(path and path.samefile(STDOUT))
    return False
