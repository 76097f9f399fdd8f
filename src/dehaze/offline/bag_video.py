"""Dehazing of a bag's camera into a video."""

from collections.abc import Iterator
from pathlib import Path

from dehaze.imaging.arrays import Array
from dehaze.io.bags.reader import BagReader
from dehaze.io.video.rgb_writer import write_rgb_video
from dehaze.offline.bag_camera import BagCamera
from dehaze.offline.bag_frames import create_side_by_side
from dehaze.offline.job import IncompleteError, OfflineJob, TopicSelection
from dehaze.pipeline.intervals import estimate_interval_ns

_MAX_CLOCK_STEP_NS = 10 * 10**9
"""A stamp that advances this much more than the log time shows that the clock was set."""


def _render_frames(job: OfflineJob, camera: BagCamera) -> Iterator[tuple[float, Array]]:
    """Yield each valid frame with its time from the first, by stamp where that is plausible."""
    time_ns = 0
    previous = None
    for _, bag_frame in camera.read_entries():
        if not (bag_frame and (result := camera.dehaze_frame(bag_frame))):
            continue
        frame = bag_frame.full_precision_frame
        if previous:
            stamp_step_ns = frame.stamp_ns - previous.stamp_ns
            log_step_ns = frame.arrived_ns - previous.arrived_ns
            is_plausible = 0 < stamp_step_ns < log_step_ns + _MAX_CLOCK_STEP_NS
            time_ns += estimate_interval_ns(stamp_step_ns if is_plausible else 0, log_step_ns)
        previous = frame
        rgb = create_side_by_side(bag_frame, result) if job.side_by_side else result.image
        yield time_ns / 1e9, rgb
    camera.check_has_frames()


def dehaze_bag_to_video(job: OfflineJob, source: Path, target: Path, topics: TopicSelection) -> str:
    """Write the dehazed camera of the bag `source` as the video file or pipe `target`.

    Returns:
        A summary line.

    Raises:
        IncompleteError: The video was written without some invalid frames.
        DehazeError: The bag or a topic is invalid, and nothing is written.
    """
    with BagReader(source) as bag:
        camera = BagCamera(job, bag, topics)
        frames = _render_frames(job, camera)
        frame_count, warnings = write_rgb_video(source, target, frames, job.provenance, job.crf)
    for warning in warnings:
        job.log(f"{source}: {warning}")
    outcome = f"Wrote {frame_count} frames of {camera.image_topic} to {target}"
    summary = camera.format_summary(outcome, "omitted")
    if camera.bad_count:
        raise IncompleteError(summary)
    return summary
