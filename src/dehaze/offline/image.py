"""Dehazing and measuring of one image file."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from dehaze.errors import BadFrameError, DehazeError
from dehaze.imaging.arrays import get_image_size
from dehaze.imaging.depth import resize_nearest
from dehaze.imaging.frame import Frame
from dehaze.io.discovery import MediaFile, MediaType
from dehaze.io.images.files import DEPTH_SUFFIXES, IMAGE_SUFFIXES, list_files, read_depth_m
from dehaze.io.images.image_file import (
    ImageFile,
    convert_format,
    get_image_format,
    is_lossy_format,
    read_image_file,
    write_image_file,
)
from dehaze.offline.job import OfflineJob
from dehaze.pipeline.depth.synchronizer import (
    NO_DEPTH,
    DepthFrame,
    DepthMatch,
    DepthPolicy,
    DepthSynchronizer,
)
from dehaze.pipeline.result import DehazeResult
from dehaze.pipeline.tracker import HazeTracker
from dehaze.pipeline.visibility import MIN_WHITE_OUT_LEVEL, measure_signal

_MIN_MEASURED_SIDE = 240
_NEGLIGIBLE_HAZE_LEVEL = 0.02


def _index_depth_files(directory: Path) -> dict[str, list[Path]]:
    """Return the depth files in `directory`, by stem."""
    paths_by_stem: dict[str, list[Path]] = {}
    for path in list_files(directory, DEPTH_SUFFIXES):
        paths_by_stem.setdefault(path.stem, []).append(path)
    return paths_by_stem


class DepthFileIndex:
    """Finds each image's depth file in `depth_path`: one file, or a tree like the inputs'."""

    def __init__(self, job: OfflineJob, depth_path: Path | None) -> None:
        self._job = job
        self._depth_path = depth_path
        self._get_directory_index = lru_cache(2)(_index_depth_files)

    def find_depth_file(self, file: MediaFile) -> Path | None:
        """Return the depth file of `file`, and log if an image has none.

        Raises:
            DehazeError: Several files match.
        """
        if not self._depth_path or file.media_type is not MediaType.IMAGE:
            return None
        if not self._depth_path.is_dir():
            return self._depth_path
        directory = self._depth_path / file.relative_path.parent
        paths = self._get_directory_index(directory).get(file.path.stem, [])
        if len(paths) > 1:
            raise DehazeError(f"{paths[0]} and {paths[1]} both match {file.path}: remove one")
        if not paths:
            self._job.log(f"{file.path} has no depth file in {directory}, so no depth is used")
        return paths[0] if paths else None


def _load_depth_match(job: OfflineJob, frame: Frame, depth_path: Path) -> DepthMatch:
    """Read the depth file of `frame` and validate it, logging a rejection."""
    depth_m = read_depth_m(depth_path)
    size = get_image_size(depth_m)
    # Retaining the full-size depth map would add a third to a large image's memory.
    downsampled_m = resize_nearest(depth_m, job.dehazer.card.size or size)
    synchronizer = DepthSynchronizer(DepthPolicy(check=job.check_depth))
    match = synchronizer.validate_depth(frame, DepthFrame(lambda: (downsampled_m, size)))
    if match.rejection:
        job.log(f"{depth_path} is ignored, as it is {match.rejection.message}")
    return match


def _estimate_haze(
    job: OfflineJob, source: Path, image: ImageFile, depth_path: Path | None
) -> DehazeResult:
    frame = Frame(image.rgb)
    match = _load_depth_match(job, frame, depth_path) if depth_path else NO_DEPTH
    result = job.dehazer.step(frame, match)
    job.record_haze_level(source, 0, result)
    return result


def _measure_reduced_image(job: OfflineJob, image: ImageFile) -> float | None:
    """Return the haze level, or None if it may depend on thin lines that the reduction faded."""
    assert job.dehazer.estimator
    tracker = HazeTracker(job.dehazer.estimator)
    estimate, visibility = tracker.track_frame(Frame(image.rgb), None, strength=1, idle_level=0)
    level = visibility.haze_level
    # Lines on a plain background, such as conductors against the sky, only ever lower the level.
    has_lines = level > _NEGLIGIBLE_HAZE_LEVEL and measure_signal(estimate).max_opacity < 1
    return None if has_lines or level >= MIN_WHITE_OUT_LEVEL else level


def measure_image(job: OfflineJob, source: Path, depth_path: Path | None) -> None:
    """Record the haze level of an image file. A large JPEG is first tried at a reduced size.

    Raises:
        DehazeError: The image or its depth is unreadable.
    """
    try:
        # Depth is validated against the full size.
        image = read_image_file(source, 0 if depth_path else _MIN_MEASURED_SIDE)
        if not image.is_reduced:
            _estimate_haze(job, source, image, depth_path)
        elif (level := _measure_reduced_image(job, image)) is not None:
            job.haze_log.record_level(source, 0, level)
        else:
            _estimate_haze(job, source, read_image_file(source), depth_path)
    except BadFrameError as error:
        raise BadFrameError(f"{source}: {error}") from error


def _dehaze_in_place(
    job: OfflineJob, source: Path, image: ImageFile, depth_path: Path | None
) -> None:
    result = _estimate_haze(job, source, image, depth_path)
    image.rgb = np.hstack((image.rgb, result.image)) if job.side_by_side else result.image
    if job.side_by_side and image.alpha is not None:
        image.alpha = np.tile(image.alpha, 2)


def dehaze_image(
    job: OfflineJob, source: Path, target: Path, staged_path: Path, depth_path: Path | None
) -> None:
    """Dehaze an image file, preserving its metadata.

    Args:
        job: The run's dehazer and settings.
        source: The input image.
        target: The final output path, whose suffix selects the format.
        staged_path: The file to write, which the caller moves to `target`.
        depth_path: The image's depth map, if it has one.

    Raises:
        DehazeError: The image or its depth is unreadable, or `target` has no image suffix.
    """
    try:
        image = read_image_file(source)
        output_format = get_image_format(target)
        _dehaze_in_place(job, source, image, depth_path)
        changes_format = (
            source.suffix.lower() not in IMAGE_SUFFIXES or output_format != get_image_format(source)
        )
        if changes_format and (lost_features := convert_format(image, output_format)):
            job.log(f"{source}: {output_format} cannot hold its {' or '.join(lost_features)}")
        if image.format == "BMP":
            job.log_once("BMP has no metadata, so it cannot record that dehaze processed it")
        is_lossy = is_lossy_format(target)
        image.metadata.software = job.get_provenance(has_timeline=False, is_lossy=is_lossy)
        if is_lossy and job.quality:
            image.encoder_options |= {"quality": job.quality, "lossless": False}
        write_image_file(staged_path, image)
    except BadFrameError as error:
        raise BadFrameError(f"{source}: {error}") from error
