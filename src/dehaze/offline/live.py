"""`dehaze run` with a URL or a V4L2 device as its input, or a URL as its output."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import av
import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.frame import Frame
from dehaze.io.discovery import get_file_id
from dehaze.io.replacement import check_replaceable
from dehaze.io.video.conversion import to_planar_frame
from dehaze.io.video.interrupts import INTERRUPTS
from dehaze.io.video.live import network
from dehaze.io.video.live.destinations import Destination, create_destination
from dehaze.io.video.live.rendering import FrameRenderer
from dehaze.io.video.live.sink import LiveVideoSink
from dehaze.io.video.live.source import LiveFrame, LiveVideoSource
from dehaze.io.video.video_track import FrameTransform
from dehaze.offline.job import IncompleteError, OfflineJob
from dehaze.offline.live_log import check_live_log, write_live_log_on_exit
from dehaze.offline.output_paths import check_not_input
from dehaze.pipeline.result import DehazeResult

_POLL_INTERVAL_S = 0.1
_SINK_TIMEOUT_S = 1.0
# With a duration, the wait for the first frame is at least this long, to cover a keyframe interval.
_MIN_FIRST_FRAME_TIMEOUT_S = 15.0
_DROP_LOG_INTERVAL_S = 10.0


def dehaze_live(
    job: OfflineJob,
    input_location: str,
    output_location: str | None,
    log_path: Path | None = None,
    quality: int | None = None,
    duration_s: float | None = None,
) -> str:
    """Dehaze one video in real time, until it ends, `duration_s` elapses, or a signal arrives.

    Call this, instead of `dehaze_request`, if `is_live_location(input)` or `is_url(output)`. Pass
    the locations as typed, since `Path` corrupts a URL, and show them only through `redact_url`.
    This function checks and writes the output and the log itself. After KeyboardInterrupt or
    SystemExit, it finalises both, logs the summary, and raises the exception again.

    Args:
        job: The run's dehazer and settings.
        input_location: A URL, a V4L2 device, or a file or pipe, which plays at its own rate.
        output_location: An RTSP or UDP URL, a file or a pipe, or None to only write the log.
        log_path: The CSV file for the haze levels.
        quality: The constant rate factor (CRF), or None for the default.
        duration_s: The time from the first frame after which to stop.

    Returns:
        A summary line.

    Raises:
        IncompleteError: The input failed permanently after some frames. The message is the summary.
        DehazeError: An argument is invalid, or no frame could be received or written.
    """
    if duration_s is not None and not duration_s > 0:
        raise DehazeError(f"--end must be above 0 for live video, not {duration_s:g}")
    if log_path:
        check_live_log(job, log_path)
    destination = sink = None
    if output_location is not None:
        destination = create_destination(output_location, job.overwrite)
        if destination.is_recording:
            check_not_input(Path(output_location), {get_file_id(Path(input_location))})
            check_replaceable(Path(output_location), job.overwrite)
        sink = LiveVideoSink(destination, quality, job.provenance, job.log)
    _warm_up_planar_kernels(job)
    with ExitStack() as stack:
        source = stack.enter_context(LiveVideoSource(input_location, log=job.log))
        stack.push(partial(_log_foggy_segments_on_interrupt, job))
        record_level = stack.enter_context(write_live_log_on_exit(job, source.name, log_path))
        run = _LiveRun(job, source, sink, destination, record_level)
        try:
            run.process_frames(duration_s)
        except INTERRUPTS:
            run.finish(network.CLOSE_TIMEOUT_S)
            job.log(f"Interrupted: {run.format_summary()}")
            raise
        except BaseException:
            run.finish(network.CLOSE_TIMEOUT_S)
            raise
        run.finish(network.IO_TIMEOUT_S)
        run.raise_for_failure()
        return run.format_summary()


def _log_foggy_segments_on_interrupt(
    job: OfflineJob, _type: object, error: BaseException | None, _traceback: object
) -> None:
    """A signal is the usual end of a live run, and the caller then prints no summary."""
    if isinstance(error, INTERRUPTS):
        for line in job.haze_log.format_foggy_segments():
            job.log(line)


def _warm_up_planar_kernels(job: OfflineJob) -> None:
    """Load or compile the kernels for YUV frames, since frames would be dropped meanwhile."""
    if job.dehazer.card.head == "maps":
        av_frame = av.VideoFrame.from_ndarray(np.full((108, 72), 128, np.uint8), "yuv420p")
        job.dehazer.stream().step(Frame(to_planar_frame(av_frame.reformat(80, 72))))


class _LiveRun:
    """Moves frames from `source` through the dehazer to `sink`, or only measures them."""

    def __init__(
        self,
        job: OfflineJob,
        source: LiveVideoSource,
        sink: LiveVideoSink | None,
        destination: Destination | None,
        record_level: Callable[[float, DehazeResult], None],
    ) -> None:
        self._job = job
        self._source = source
        self._sink = sink
        self._output_name = destination and destination.name
        self._record_level = record_level
        self._stream = job.dehazer.stream()
        self._frame_count = 0
        self._drop_log_s = _DROP_LOG_INTERVAL_S
        self._logged_drop_count = 0

    def process_frames(self, duration_s: float | None) -> None:
        job = self._job
        accepts_planar = job.dehazer.card.head == "maps"
        transform = FrameTransform(self._process_frame, accepts_planar, job.side_by_side)
        renderer = None
        segment_index = 0
        for frame in self._read_frames(duration_s or math.inf):
            if frame.segment_index != segment_index:
                segment_index = frame.segment_index
                self._stream.reset()
            renderer = renderer or FrameRenderer(frame, transform, job.log_once)
            rendered = renderer.render_frame(frame)
            self._frame_count += 1
            if self._sink:
                self._sink.write_frame(rendered)
                self._sink.wait_until_ready(_SINK_TIMEOUT_S)
            self._log_dropped_frames(frame.time_s)

    def _read_frames(self, duration_s: float) -> Iterator[LiveFrame]:
        deadline_s = time.monotonic() + max(duration_s, _MIN_FIRST_FRAME_TIMEOUT_S)
        while not self._source.has_ended:
            if self._sink:
                self._sink.raise_for_failure()
            if frame := self._source.read_frame(_POLL_INTERVAL_S):
                if frame.time_s > duration_s - 1e-6:
                    return
                deadline_s = time.monotonic() + duration_s - frame.time_s + _POLL_INTERVAL_S
                yield frame
            elif time.monotonic() > deadline_s:
                return

    def _process_frame(self, frame: Frame) -> DehazeResult:
        result = self._stream.step(frame, measure_only=self._sink is None)
        self._record_level(frame.stamp_ns / 1e9, result)
        return result

    def _log_dropped_frames(self, time_s: float) -> None:
        if time_s >= self._drop_log_s:
            dropped_count = self._source.get_status().dropped_count
            if dropped_count > self._logged_drop_count:
                self._job.log(f"{dropped_count} frames were dropped so far, to keep the delay low")
            self._drop_log_s = time_s + _DROP_LOG_INTERVAL_S
            self._logged_drop_count = dropped_count

    def finish(self, timeout_s: float) -> None:
        """Close the source, and finalise the output within `timeout_s` unless it is a file."""
        try:
            self._source.close()
        finally:
            if self._sink:
                self._sink.close(timeout_s)

    def raise_for_failure(self) -> None:
        status = self._source.get_status()
        if not self._frame_count:
            cause = status.last_error or "no frame arrived"
            raise DehazeError(f"{self._source.name} cannot be read: {cause}")
        if self._sink:
            self._sink.raise_for_failure()
            if not self._sink.written_count:
                cause = self._sink.last_error or "it does not respond"
                raise DehazeError(f"{self._output_name} cannot be written: {cause}")
        if status.has_failed:
            raise IncompleteError(f"{status.last_error}. {self.format_summary()}")

    def format_summary(self) -> str:
        status = self._source.get_status()
        counts = {
            "dropped": status.dropped_count,
            "corrupt": status.corrupt_count,
            "reconnections": status.reconnect_count,
        }
        summary = f"Measured {self._frame_count} frames of {self._source.name}"
        if self._sink:
            counts["not delivered"] = self._sink.submitted_count - self._sink.written_count
            summary = f"Wrote {self._sink.written_count} frames to {self._output_name}, video only"
        details = ", ".join(f"{name}: {count}" for name, count in counts.items() if count)
        return f"{summary} ({details})" if details else summary
