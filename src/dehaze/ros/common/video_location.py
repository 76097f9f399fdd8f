"""Resolution of the `video` parameter."""

import os

from dehaze.errors import DehazeError
from dehaze.io.video.live.locations import redact_url
from dehaze.ros.common.settings import VIDEO_ENVIRONMENT_PREFIX


def resolve_video_location(video: str) -> str:
    """Resolve `env:NAME` and a leading `~` in a value of the `video` parameter.

    Raises:
        DehazeError: The environment variable is unset or empty.
    """
    if video.startswith(VIDEO_ENVIRONMENT_PREFIX):
        name = video.removeprefix(VIDEO_ENVIRONMENT_PREFIX)
        if not (video := os.environ.get(name, "")):
            raise DehazeError(f"video names the environment variable {redact_url(name)}: set it")
    return os.path.expanduser(video)
