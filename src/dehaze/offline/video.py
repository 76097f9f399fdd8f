"""Dehazing of one video."""

from pathlib import Path

from dehaze.imaging.frame import Frame
from dehaze.io.video.transcoding import transcode_video
from dehaze.io.video.video_track import FrameTransform
from dehaze.offline.job import OfflineJob
from dehaze.pipeline.result import DehazeResult


def dehaze_video(job: OfflineJob, source: Path, target: Path, output_path: Path) -> tuple[int, str]:
    """Dehaze a video as one stream.

    Args:
        job: The run's dehazer and settings.
        source: The input file or pipe.
        target: The final output path, for messages.
        output_path: The file to write: `target`, or a staged file that the caller moves there.

    Returns:
        The number of frames written, and an error message that is empty unless `source` is
        corrupt or truncated.
    """
    stream = job.dehazer.stream()

    def process_frame(frame: Frame) -> DehazeResult:
        result = stream.step(frame)
        job.record_haze_level(source, job.get_source_time_s(frame.stamp_ns), result)
        return result

    accepts_planar = job.dehazer.card.head == "maps"
    transform = FrameTransform(
        process_frame, accepts_planar, job.side_by_side, job.provenance, job.crf
    )
    with job.show_progress(source.name, source.stat().st_size or None) as task:
        frame_count, warnings, input_error, interrupt = transcode_video(
            source,
            output_path,
            transform,
            lambda byte_count: job.progress.update(task, completed=byte_count),
            job.time_range,
        )
    for warning in warnings:
        job.log(f"{source}: {warning}")
    if interrupt:
        job.log(f"Interrupted: {target} has the {frame_count} frames received so far")
        raise interrupt
    message = f"{source} is {input_error}: {target} has the {frame_count} frames that could be read"
    return frame_count, message if input_error else ""
