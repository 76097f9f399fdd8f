"""Validation and dispatch of a `dehaze run` request.

The video and bag modules are imported on demand, so each media type loads only its own libraries.
"""

import mimetypes
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from dehaze.data.yolo_dataset import YoloDataset, find_yolo_dataset
from dehaze.errors import DehazeError
from dehaze.io.bags.detection import is_bag_file
from dehaze.io.discovery import (
    MediaFile,
    MediaType,
    ScanResult,
    detect_media_type,
    find_media_files,
    get_file_id,
    has_media_suffix,
)
from dehaze.io.replacement import check_replaceable
from dehaze.io.time_range import FULL_RANGE
from dehaze.io.video.pipes import is_pipe
from dehaze.offline.batch import check_batch_paths, dehaze_batch, uses_quality
from dehaze.offline.image import dehaze_image
from dehaze.offline.job import IncompleteError, OfflineJob, TopicSelection, translate_memory_errors
from dehaze.offline.log_output import write_log_on_exit
from dehaze.offline.output_paths import check_not_input, map_output_paths
from dehaze.offline.scan import scan_haze_levels
from dehaze.offline.yolo_dataset import scan_yolo_dataset, write_yolo_labels
from dehaze.storage import JOURNAL_NAME, write_atomically


@dataclass(frozen=True)
class OfflineRequest:
    """The paths and topics on the command line of `dehaze run`."""

    inputs: list[Path]
    output: Path | None
    """None only scans the inputs, for the log."""
    has_trailing_slash: bool = False
    """Whether `output` was given with a final slash, which makes it a directory."""
    depth: str | None = None
    """A depth file, a directory of depth files, or a bag topic."""
    image_topic: str | None = None
    log_path: Path | None = None


def dehaze_request(job: OfflineJob, request: OfflineRequest) -> str:
    """Dehaze a single file or a batch, or only scan it, and write the haze log.

    Returns:
        A summary line.

    Raises:
        IncompleteError: Only part of the input could be processed. The message is the summary.
        DehazeError: The request or its only input is invalid.
    """
    request = _exclude_own_outputs(job, request)
    inputs, output = request.inputs, request.output
    depth_path = Path(request.depth) if request.depth else None
    dataset = find_yolo_dataset(inputs[0]) if len(inputs) == 1 else None
    excluded = [depth_path] if depth_path else []
    if dataset:
        scan = scan_yolo_dataset(dataset, inputs[0], excluded)
    else:
        scan = find_media_files(inputs, excluded)
    if output is None:
        scan.files += find_media_files(scan.inside_bags).files
        scan.inside_bags = []
    if not scan.files and not scan.errors:
        raise DehazeError(f"{' and '.join(map(str, inputs))} contains no images, videos or bags")
    is_single_file = len(inputs) == 1 and not dataset and detect_media_type(inputs[0]) is not None
    depth_path, topics = _resolve_options(job, request, scan)
    log_path = request.log_path
    with write_log_on_exit(job, log_path, scan.files, output) if log_path else nullcontext():
        if output is None:
            if depth_path and not depth_path.is_dir() and not is_single_file:
                raise DehazeError(
                    f"{depth_path} is not a directory, as it must be for several images"
                )
            return scan_haze_levels(job, scan, depth_path, topics)
        for path in scan.inside_bags:
            job.log(f"skipped {path}, which is in a bag's directory: name it as an input")
        if is_single_file:
            with translate_memory_errors(scan.files[0].path):
                summary = _dehaze_single_file(job, request, scan.files[0], depth_path, topics)
        else:
            _check_batch(job, request, scan, depth_path, topics)
            summary = _dehaze_batch_with_labels(job, scan, output, depth_path, topics, dataset)
        if skipped_count := len(scan.inside_bags):
            raise IncompleteError(
                f"{summary}; {skipped_count} files in a bag's directory were not dehazed: "
                "name them as inputs too"
            )
        return summary


def _resolve_options(
    job: OfflineJob, request: OfflineRequest, scan: ScanResult
) -> tuple[Path | None, TopicSelection]:
    """Reject options that apply to none of the inputs. Return the depth path and the topics."""
    media_types = {file.media_type for file in scan.files}
    has_bags = MediaType.BAG in media_types
    if request.image_topic and not has_bags:
        raise DehazeError("--image names a topic of a bag, and there is no bag: leave it out")
    if job.time_range != FULL_RANGE and media_types == {MediaType.IMAGE}:
        raise DehazeError("--start and --end apply to videos and bags: leave them out for images")
    topics = TopicSelection(request.image_topic, request.depth)
    if not request.depth:
        return None, topics
    depth_path = Path(request.depth)
    # With bags, --depth is a topic, unless there are also images and it is an existing path.
    if has_bags and not (MediaType.IMAGE in media_types and depth_path.exists()):
        return None, topics
    _check_depth_path(job, depth_path, media_types)
    return depth_path, topics._replace(depth=None)


def _check_quality(
    job: OfflineJob, targets: Iterable[tuple[MediaFile, Path]], topics: TopicSelection
) -> None:
    if job.quality and not any(uses_quality(job, *pair, topics) for pair in targets):
        raise DehazeError(
            "--quality applies to video, JPEG, WebP and a bag's compressed camera, and no output "
            "is one of these: leave it out"
        )


def _check_batch(
    job: OfflineJob,
    request: OfflineRequest,
    scan: ScanResult,
    depth_path: Path | None,
    topics: TopicSelection,
) -> None:
    output = request.output
    assert output
    _check_output_name(output, request.has_trailing_slash, is_bag=False)
    if pipes := [path for path in (*request.inputs, output) if is_pipe(path)]:
        raise DehazeError(f"{pipes[0]} is a pipe or a device, which takes only a single video")
    check_batch_paths(request.inputs, output, depth_path)
    if job.quality:
        targets = map_output_paths(output, scan.files)
        _check_quality(job, ((file, targets[file.path]) for file in scan.files), topics)


def _dehaze_batch_with_labels(
    job: OfflineJob,
    scan: ScanResult,
    output: Path,
    depth_path: Path | None,
    topics: TopicSelection,
    dataset: YoloDataset | None,
) -> str:
    """Run a batch and, if it is a YOLO `dataset`, label the images that it wrote."""
    try:
        summary = dehaze_batch(job, scan, output, depth_path, topics)
    except IncompleteError as error:
        if not dataset:
            raise
        raise IncompleteError(f"{error}{write_yolo_labels(job, dataset, scan, output)}") from error
    return summary + (write_yolo_labels(job, dataset, scan, output) if dataset else "")


def _exclude_own_outputs(job: OfflineJob, request: OfflineRequest) -> OfflineRequest:
    """Drop the output and the log from the inputs, to which a repeated `dehaze run *` adds them."""
    if request.output and not (request.output / JOURNAL_NAME).is_file():
        return request
    outputs = {path.resolve() for path in (request.output, request.log_path) if path}
    inputs = [path for path in request.inputs if path.resolve() not in outputs]
    if inputs and inputs != request.inputs:
        excluded = "the output and the log are" if request.output else "the log is"
        job.log(f"{excluded} excluded from the inputs")
    return replace(request, inputs=inputs or request.inputs)


def _check_depth_path(job: OfflineJob, depth_path: Path, media_types: set[MediaType]) -> None:
    if not depth_path.exists():
        raise DehazeError(f"there is no depth file or directory {depth_path}")
    if MediaType.IMAGE not in media_types:
        raise DehazeError("--depth applies to images and bags: leave it out for a video")
    if "depth" not in job.dehazer.card.inputs:
        job.log(f"{depth_path} is ignored, as the model {job.dehazer.card.name} reads no depth")


def _check_output_name(output: Path, has_trailing_slash: bool, is_bag: bool) -> None:
    """Refuse to create a directory whose name has the suffix of a file format."""
    if has_trailing_slash or output.exists() or (is_bag and is_bag_file(output)):
        return
    mime_type = mimetypes.MimeTypes().types_map[True].get(output.suffix.lower())
    if mime_type or has_media_suffix(output) or is_bag_file(output):
        rule = (
            "a bag is written as a bag or a video"
            if is_bag
            else "several files go into a directory"
        )
        bag_hint = "a directory, an .mcap file, a .bag file for ROS 1, or an .mp4 or .mkv file"
        hint = bag_hint if is_bag else "a directory"
        raise DehazeError(f"{rule}, and {output} is a {output.suffix} file: name {hint}")


def _is_video_output(path: Path) -> bool:
    if is_pipe(path):
        return True
    if path.is_dir() or not has_media_suffix(path):
        return False
    from dehaze.io.video.containers import CONTAINER_FORMATS

    return path.suffix.lower() in CONTAINER_FORMATS


def _dehaze_single_file(
    job: OfflineJob,
    request: OfflineRequest,
    file: MediaFile,
    depth_path: Path | None,
    topics: TopicSelection,
) -> str:
    source, target = file.path, request.output
    assert target
    is_bag = file.media_type is MediaType.BAG
    is_image = file.media_type is MediaType.IMAGE
    is_output_piped = is_pipe(target)
    is_bag_to_video = is_bag and not request.has_trailing_slash and _is_video_output(target)
    if is_bag and not is_bag_to_video:
        _check_output_name(target, request.has_trailing_slash, is_bag=True)
    if (is_image and is_output_piped) or ((is_bag or is_image) and is_pipe(source)):
        raise DehazeError(f"only video can go through a pipe: {source} and {target} must be files")
    if not (is_output_piped or is_bag) and (
        request.has_trailing_slash or target.is_dir() or not target.suffix
    ):
        target = map_output_paths(target, [file])[source]
    if not is_pipe(source):
        check_not_input(target, {get_file_id(source), get_file_id(depth_path or source)})
    if not is_output_piped and (is_bag_to_video or not is_bag):
        check_replaceable(target, job.overwrite)
    if not is_bag_to_video:
        _check_quality(job, [(file, target)], topics)
    try:
        if is_bag_to_video:
            from dehaze.offline.bag_video import dehaze_bag_to_video

            return dehaze_bag_to_video(job, source, target, topics)
        if is_bag:
            return _dehaze_single_bag(job, source, target, topics)
        if is_image:
            return _dehaze_single_image(job, source, target, depth_path)
        return _dehaze_single_video(job, source, target)
    finally:
        job.haze_log.add_source(source, job.haze_log.pop_levels(source), is_image)


def _dehaze_single_bag(job: OfflineJob, source: Path, target: Path, topics: TopicSelection) -> str:
    from dehaze.offline.bag import dehaze_bag

    target_existed = target.exists()
    try:
        return dehaze_bag(job, source, target, *topics)
    except DehazeError as error:
        if target_existed or not target.exists():
            raise
        raise IncompleteError(str(error)) from error


def _dehaze_single_image(
    job: OfflineJob, source: Path, target: Path, depth_path: Path | None
) -> str:
    if depth_path and not depth_path.is_file():
        raise DehazeError(f"{depth_path} is not a file: --depth must be this image's depth map")
    with write_atomically(target) as staged:
        dehaze_image(job, source, target, staged, depth_path)
    return f"Wrote {target}"


def _dehaze_single_video(job: OfflineJob, source: Path, target: Path) -> str:
    from dehaze.offline.video import dehaze_video

    frame_count, input_error = dehaze_video(job, source, target, target)
    if input_error:
        raise IncompleteError(input_error)
    return f"Wrote {frame_count} frames to {target}"
