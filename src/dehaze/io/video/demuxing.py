"""Opening a file or a pipe as a video, and rejecting the other inputs that FFmpeg accepts."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import validate_image_size
from dehaze.io.video.framing import FramingScanner
from dehaze.io.video.interrupts import InterruptibleInput
from dehaze.io.video.pipes import InterruptiblePipe, is_pipe, open_pipe

HEADERLESS_FORMATS = "mpeg", "mpegts"
"""Formats whose streams may start at any offset. PyAV drops those that it misses when opening."""

# FFmpeg also demuxes single images, text files and lists of other files as video.
_NON_VIDEO_SUFFIXES = (
    *("image2", "image2pipe", "_pipe", "ico"),
    *("tty", "bin", "adf", "idf"),
    *("concat", "sdp"),
)
_DEMUXERS = ",".join(
    name for name in av.formats_available if not name.endswith(_NON_VIDEO_SUFFIXES)
)
_IMAGE_BRANDS = "mif1", "heic", "heix", "avif", "crx "
_SYSTEM_ERRNOS = errno.EACCES, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EPIPE
# These prevent a playlist from accessing the network.
_WHITELIST_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": _DEMUXERS}
# These probe every packet without buffering any.
_FULL_SCAN_OPTIONS = {
    "fflags": "nobuffer",
    "probesize": str(2**62),
    "analyzeduration": str(2**55),
}
# Old recorders write titles that are not UTF-8. PyAV 19 accepts them, and removes the argument.
_METADATA_ARGUMENTS = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class VideoInput(NamedTuple):
    container: Any
    stream: Any
    """The main video stream."""
    pipe: InterruptiblePipe | None
    framing: FramingScanner
    """It scans a pipe while FFmpeg reads it. A file needs `scan_file`."""


def is_system_error(error: Exception) -> bool:
    """Whether `error` comes from the operating system, as opposed to the file's content.

    EPERM, EIO and others are excluded, since FFmpeg also returns them for data it cannot parse.
    """
    return getattr(error, "errno", None) in _SYSTEM_ERRNOS


def is_video_stream(stream: Any) -> bool:
    """Whether `stream` is video, as opposed to cover art or thumbnails."""
    return stream.type == "video" and not stream.disposition & av.stream.Disposition.attached_pic


def open_container(file: Any, options: dict[str, str] | None = None) -> Any:
    """Open an absolute path or a file object for reading, without network access."""
    arguments: dict[str, Any] = {"file": file, **_METADATA_ARGUMENTS}
    return av.open(container_options=_WHITELIST_OPTIONS | (options or {}), **arguments)


def rewind_container(container: Any) -> None:
    container.seek(0, unsupported_byte_offset=True)


def _open_input(path: Path, pipe: FramingScanner | None, options: dict[str, str]) -> Any:
    try:
        # FFmpeg never parses an absolute path as a URL.
        return open_container(pipe or str(path.absolute()), options)
    except av.FFmpegError as error:
        if is_system_error(error):
            raise
        raise DehazeError(
            f"{path} is not an image, video or bag that dehaze can read, or it is truncated: "
            "check that it plays"
        ) from error


def _select_video_stream(path: Path, container: Any) -> Any:
    if container.metadata.get("major_brand") in _IMAGE_BRANDS:
        raise DehazeError(f"{path} is a HEIF, AVIF or raw photo: save it as JPEG, PNG or TIFF")
    streams = [stream for stream in container.streams.video if is_video_stream(stream)]
    stream = container.streams.best("video")
    if streams and stream not in streams:
        stream = streams[0]
    if not streams or not stream.codec_context:
        raise DehazeError(f"{path} has no video stream that dehaze can decode: convert it")
    if stream.codec_context.width:
        validate_image_size(stream.codec_context.width, stream.codec_context.height)
    for decoder in filter(None, (other.codec_context for other in streams)):
        decoder.thread_type = "AUTO"
    return stream


@contextmanager
def open_video(
    path: Path, scan_all_streams: bool = True, interruptible_input: InterruptibleInput | None = None
) -> Iterator[VideoInput]:
    """Open a container and select its main video stream.

    Args:
        path: A file or a pipe.
        scan_all_streams: Whether to probe a file in `HEADERLESS_FORMATS` to its end, so that
            streams that start late are found.
        interruptible_input: Reads `path` if it is a pipe, so that an interrupt ends the input.

    Raises:
        DehazeError: `path` has no decodable video stream, or its frames are too large.
    """
    with ExitStack() as stack:
        pipe = stack.enter_context(open_pipe(path, "rb")) if is_pipe(path) else None
        file: InterruptiblePipe | InterruptibleInput | None = pipe
        if pipe and interruptible_input:
            file = stack.enter_context(interruptible_input.attach_pipe(pipe))
        framing = FramingScanner()
        container = stack.enter_context(
            _open_input(path, framing.wrap_reader(file) if file else None, {})
        )
        framing.set_format(container.format.name)
        if scan_all_streams and not pipe and container.format.name in HEADERLESS_FORMATS:
            ts_options = {"scan_all_pmts": "1"} if container.format.name == "mpegts" else {}
            options = _FULL_SCAN_OPTIONS | ts_options
            container = stack.enter_context(_open_input(path, None, options))
            rewind_container(container)
        yield VideoInput(container, _select_video_stream(path, container), pipe, framing)


def is_video_file(path: Path) -> bool:
    """Detect a video by its content, since many recorders use proprietary suffixes."""
    if not path.is_file():
        return False
    try:
        with open_video(path, scan_all_streams=False) as (container, stream, *_):
            return bool(stream.codec_context.width) and container.format.name != "hls"
    except (DehazeError, OSError):
        return False
