"""Validation of a `dehaze run` request that has a live input or a URL as its output."""

import math

from dehaze.errors import DehazeError
from dehaze.io.discovery import MediaType, detect_media_type
from dehaze.io.video.live.locations import is_live_location, is_url
from dehaze.offline.dispatch import OfflineRequest
from dehaze.offline.job import OfflineJob


def is_live_request(inputs: list[str], output: str | None) -> bool:
    return any(map(is_live_location, inputs)) or is_url(output or "")


def dehaze_live_request(
    job: OfflineJob, request: OfflineRequest, inputs: list[str], output: str | None
) -> str:
    """Run `dehaze_live`, unless the request has an option that it does not support.

    Args:
        job: The run's dehazer and settings.
        request: The parsed request. Its paths are unusable for URLs, and may contain passwords.
        inputs: The inputs as typed.
        output: The output as typed, or None to only write the log.

    Returns:
        A summary line.

    Raises:
        DehazeError: The request is invalid, or `dehaze_live` failed.
    """
    from dehaze.offline.live import dehaze_live

    if len(inputs) > 1:
        raise DehazeError(f"a URL or a camera takes a single input, not {len(inputs)}")
    if job.time_range.start_s:
        raise DehazeError("--start does not apply to live video or a URL output: leave it out")
    if request.depth or request.image_topic or not job.check_depth:
        raise DehazeError("--depth, --no-check-depth and --image do not apply to live video")
    source = inputs[0]
    if not is_live_location(source):
        source = str(request.inputs[0])
        if detect_media_type(request.inputs[0]) is not MediaType.VIDEO:
            raise DehazeError(f"{source} is not a video, and only a video can be sent to a URL")
    if output == "-":
        output = str(request.output)
    duration_s = job.time_range.end_s if math.isfinite(job.time_range.end_s) else None
    return dehaze_live(job, source, output, request.log_path, job.crf, duration_s)
