"""Measuring haze levels without dehazing, for `dehaze run --log` without an output.

The video and bag modules are imported on demand, so each media type loads only its own libraries.
"""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from dehaze.errors import DehazeError
from dehaze.imaging.frame import Frame
from dehaze.io.discovery import MediaFile, MediaType, ScanResult
from dehaze.io.video.pipes import is_pipe
from dehaze.offline.batch import format_batch_summary
from dehaze.offline.image import DepthFileIndex, measure_image
from dehaze.offline.job import OfflineJob, TopicSelection, translate_memory_errors
from dehaze.offline.parallel import submit_images

_SAMPLE_INTERVAL_S = 1 / 3
"""It divides a second, so each second that has a frame also has a sample."""


def _get_interval_index(time_s: float) -> int:
    return math.floor(time_s / _SAMPLE_INTERVAL_S + 1e-6)


def _scan_video(job: OfflineJob, source: Path) -> None:
    import av

    from dehaze.io.video.frames import FrameConverter
    from dehaze.io.video.reader import open_video_reader

    stream = job.dehazer.stream()
    previous_index = -1
    with (
        job.show_progress(source.name, source.stat().st_size or None) as task,
        open_video_reader(
            source, time_range=job.time_range, sample_interval_s=_SAMPLE_INTERVAL_S
        ) as reader,
    ):
        converter = FrameConverter(reader)
        for item in reader:
            time_s = job.get_source_time_s(item.stamp_ns)
            index = _get_interval_index(time_s)
            if isinstance(item.payload, av.VideoFrame) and index != previous_index:
                previous_index = index
                frame = Frame(converter.get_pixels(item.payload), item.stamp_ns)
                job.record_haze_level(source, time_s, stream.step(frame, measure_only=True))
                job.progress.update(task, completed=reader.byte_offset)
    if reader.input_error:
        raise DehazeError(
            f"{source} is {reader.input_error}: the log has the seconds that could be read"
        )


def _scan_bag(job: OfflineJob, source: Path, topics: TopicSelection) -> None:
    from dehaze.io.bags.reader import BagReader
    from dehaze.offline.bag_camera import BagCamera

    previous_index = -1
    with BagReader(source) as bag:
        camera = BagCamera(job, bag, topics)
        for record, bag_frame in camera.read_entries():
            index = _get_interval_index(camera.get_time_s(record.log_ns))
            if bag_frame and index != previous_index and camera.dehaze_frame(bag_frame):
                previous_index = index
        camera.check_has_frames()
    outcome = f"Measured {camera.dehazed_count} frames of {camera.image_topic} in {source}"
    summary = camera.format_summary(outcome, "skipped")
    if camera.bad_count:
        raise DehazeError(summary)
    job.log(summary)


def _scan_file(
    job: OfflineJob, file: MediaFile, depth_files: DepthFileIndex, topics: TopicSelection
) -> None:
    is_piped_video = file.media_type is MediaType.VIDEO and is_pipe(file.path)
    if not (file.path.is_file() or file.path.is_dir() or is_piped_video):
        raise DehazeError(f"{file.path} is a broken link, or not a regular file")
    with translate_memory_errors(file.path):
        if file.media_type is MediaType.IMAGE:
            measure_image(job, file.path, depth_files.find_depth_file(file))
        elif file.media_type is MediaType.VIDEO:
            _scan_video(job, file.path)
        else:
            _scan_bag(job, file.path, topics)


def _collect_levels(job: OfflineJob, file: MediaFile, wait_for_scan: Callable[[], None]) -> bool:
    """Add the levels of `file` to the log, even after an error. Return whether there was none."""
    try:
        wait_for_scan()
    except (DehazeError, OSError) as error:
        job.log(str(error) if isinstance(error, DehazeError) else f"{file.path}: {error}")
        return False
    finally:
        is_image = file.media_type is MediaType.IMAGE
        job.haze_log.add_source(file.path, job.haze_log.pop_levels(file.path), is_image)
    return True


def scan_haze_levels(
    job: OfflineJob, scan: ScanResult, depth_path: Path | None, topics: TopicSelection
) -> str:
    """Add each image, and samples of each second of each video and bag, to `job.haze_log`.

    Args:
        job: The run's dehazer and settings.
        scan: The inputs.
        depth_path: The depth file of a single image, or a tree of files named like the images.
        topics: The topics to use in each bag.

    Returns:
        A summary line.

    Raises:
        IncompleteError: Some files failed. It is raised after the last file, with the summary.
    """
    for error in scan.errors:
        job.log(f"{error.filename}: {error.strerror}")
    scan_file = partial(_scan_file, job, depth_files=DepthFileIndex(job, depth_path), topics=topics)
    images = {file.path: file for file in scan.files if file.media_type is MediaType.IMAGE}
    futures = submit_images(lambda path: scan_file(images[path]), list(images))
    scanned_count = 0
    with job.show_progress("Files", len(scan.files)) as task, closing(futures):
        for path, future in futures:
            scanned_count += _collect_levels(job, images[path], future.result)
            job.progress.advance(task)
        for file in scan.files:
            if file.media_type is not MediaType.IMAGE:
                scanned_count += _collect_levels(job, file, partial(scan_file, file))
                job.progress.advance(task)
    outcome = f"Scanned {scanned_count} of {scan.describe_files()}"
    return format_batch_summary(outcome, scan, len(scan.files) - scanned_count)
