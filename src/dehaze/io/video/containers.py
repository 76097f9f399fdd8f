"""The supported output containers, with their codecs and tags."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import av

from dehaze.errors import DehazeError
from dehaze.io.video.pipes import InterruptiblePipe, is_pipe, open_pipe
from dehaze.storage import write_atomically


class ContainerFormat(NamedTuple):
    muxer: str
    video_codec: str = "libx264"
    audio_codec: str = "aac"
    """The encoder for audio that cannot be copied."""
    unlisted_codecs: tuple[str, ...] = ()
    """Codecs that the muxer accepts but does not list."""
    has_fixed_rate: bool = False


_BROADCAST_AUDIO_CODECS = "mp2", "mp3float", "ac3"
CONTAINER_FORMATS = {
    **dict.fromkeys((".mp4", ".m4v"), ContainerFormat("mp4")),
    ".mov": ContainerFormat("mov"),
    ".mkv": ContainerFormat("matroska"),
    ".webm": ContainerFormat("webm", "libvpx-vp9", "libopus"),
    ".avi": ContainerFormat("avi", audio_codec="pcm_s16le", has_fixed_rate=True),
    **dict.fromkeys(
        (".mpg", ".mpeg"),
        ContainerFormat("vob", "mpeg2video", "mp2", _BROADCAST_AUDIO_CODECS, True),
    ),
    **dict.fromkeys(
        (".ts", ".mts", ".m2ts"),
        ContainerFormat("mpegts", unlisted_codecs=("aac", *_BROADCAST_AUDIO_CODECS)),
    ),
}
_ENCODER_OPTIONS = {
    "libx264": {"crf": "18", "preset": "superfast"},
    "libvpx-vp9": {"crf": "24", "cpu-used": "5", "row-mt": "1"},
    "mpeg2video": {"qmin": "2", "b": "25M", "maxrate": "25M", "bufsize": "7M"},
}
MIN_QUALITY, MAX_QUALITY = 1, 51
"""The range of the constant rate factor (CRF). Few players decode H.264's lossless mode, 0."""
_APPLE_PREFIX = "com.apple.quicktime."
_APPLE_TAGS = {"location.ISO6709": "location", "creationdate": "date"}
# These describe the input file, and not its content.
FILE_TAGS = "major_brand", "minor_version", "compatible_brands", "encoder", "software", "duration"
_BITSTREAM_TAGS = re.compile(
    r"(encoder|duration|bps|number_of_\w+|_statistics_\w+)(-\w+)?|vendor_id|handler_name|"
    r"creation_time|variant_bitrate|alpha_mode|stereo_mode|timecode",
    re.IGNORECASE,
)
# MP4 and MOV store any other tag only with the `use_metadata_tags` flag.
_MP4_TAGS = re.compile(
    r"(title|artist|album|comment|date|creation_time|location|genre|copyright|description)(-\w+)?"
)
_MAX_HEAD_BYTES = 32 << 20


def get_container_format(output_path: Path) -> ContainerFormat:
    """Return the format that the suffix of `output_path` selects. Pipes default to Matroska.

    Raises:
        DehazeError: `output_path` is not a pipe, and its suffix is not in `CONTAINER_FORMATS`.
    """
    if output_path.suffix.lower() in CONTAINER_FORMATS:
        return CONTAINER_FORMATS[output_path.suffix.lower()]
    if is_pipe(output_path):
        return CONTAINER_FORMATS[".mkv"]
    raise DehazeError(
        f"{output_path} does not have a video suffix: end it in {', '.join(CONTAINER_FORMATS)}, "
        "or in / for a directory"
    )


def get_encoder_options(codec: str, quality: int | None = None) -> dict[str, str]:
    """Return new FFmpeg options for the encoder `codec`.

    Args:
        codec: The `video_codec` of a `ContainerFormat`.
        quality: The constant rate factor (CRF), where lower is better, or None for the default.

    Raises:
        DehazeError: `quality` is out of range, or `codec` has no constant rate factor.
    """
    options = dict(_ENCODER_OPTIONS[codec])
    if quality is None:
        return options
    if not MIN_QUALITY <= quality <= MAX_QUALITY:
        raise DehazeError(f"--quality must be from {MIN_QUALITY} to {MAX_QUALITY}, not {quality}")
    if "crf" not in options:
        raise DehazeError(f"--quality does not apply to {codec}: write .mp4, .mkv or .webm")
    return options | {"crf": str(quality)}


def _sanitize_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Replace the bytes that are not valid UTF-8, which the containers do not allow."""
    return {key: text.encode(errors="replace").decode() for key, text in tags.items()}


def get_stream_tags(stream: Any) -> dict[str, str]:
    """Return the tags that describe a stream's content and remain valid after re-encoding."""
    return {
        key.lower() if key.isupper() else key: text
        for key, text in _sanitize_tags(stream.metadata).items()
        if not _BITSTREAM_TAGS.fullmatch(key) and (key, text) != ("language", "und")
    }


class _TeeWriter:
    """Writes to a pipe, and copies the first `_MAX_HEAD_BYTES` to `head`."""

    def __init__(self, pipe: InterruptiblePipe, head: bytearray) -> None:
        self._pipe = pipe
        self._head = head

    def write(self, chunk: bytes) -> int:
        self._head += chunk[: _MAX_HEAD_BYTES - len(self._head)]
        return self._pipe.write(chunk)


def _build_output_tags(input_tags: Mapping[str, str], provenance: str) -> dict[str, str]:
    # Matroska stores its keys in upper case.
    tags = {
        key.lower() if key.isupper() else key: text
        for key, text in _sanitize_tags(input_tags).items()
    }
    for key, standard_key in _APPLE_TAGS.items():
        if text := tags.get(_APPLE_PREFIX + key) or tags.get((_APPLE_PREFIX + key).lower()):
            tags.setdefault(standard_key, text)
    if "creation_time" in tags:
        # FFmpeg concatenates the header's date and the tag's if a file has both.
        tags["creation_time"] = tags["creation_time"].partition(";")[0]
    tags["comment"] = "; ".join(filter(None, (tags.get("comment"), provenance)))
    return {key: text for key, text in tags.items() if key not in FILE_TAGS}


@contextmanager
def open_muxer(file: Any, muxer: str, options: dict[str, str], **arguments: Any) -> Iterator[Any]:
    """Yield `av.open`'s output container. An error in closing it hides no earlier exception."""
    output = av.open(file, "w", muxer, container_options=options, **arguments)
    try:
        yield output
    except BaseException:
        with suppress(Exception):
            output.close()
        raise
    output.close()


@contextmanager
def open_output(
    output_path: Path, input_container: Any, provenance: str, head: bytearray
) -> Iterator[Any]:
    """Open an output container. A file appears only on success.

    Args:
        output_path: A file or a pipe.
        input_container: The source of the tags and chapters.
        provenance: Text appended to the comment tag.
        head: Receives the first bytes written to a pipe, which cannot be read back.
    """
    muxer = get_container_format(output_path).muxer
    tags = _build_output_tags(input_container.metadata, provenance)
    flags = []
    if muxer in ("mp4", "mov"):
        flags += ["use_metadata_tags"] * (not all(map(_MP4_TAGS.fullmatch, tags)))
        flags += ["frag_keyframe+delay_moov"] * is_pipe(output_path)
    elif muxer == "mpegts":
        tags["service_provider"] = provenance[:200]
    with ExitStack() as stack:
        file: Any
        if is_pipe(output_path):
            file = _TeeWriter(stack.enter_context(open_pipe(output_path, "wb")), head)
        else:
            file = str(stack.enter_context(write_atomically(output_path)).absolute())
        options = {"movflags": "+".join(flags)} if flags else {}
        with open_muxer(file, muxer, options) as output:
            output.metadata.update(tags)
            output.set_chapters(input_container.chapters())
            yield output


def can_copy_stream(container_format: ContainerFormat, stream: Any, first_packet: Any) -> bool:
    """Mux one test packet, since muxers reject listed codecs at some sample rates and layouts.

    Args:
        container_format: The output format.
        stream: An audio or subtitle stream of the input.
        first_packet: The first packet of `stream`, or None if it has not been read.

    Returns:
        Whether the packets of `stream` can be copied without re-encoding.
    """
    try:
        with av.open(io.BytesIO(), "w", container_format.muxer) as output:
            codecs = {*output.supported_codecs, *container_format.unlisted_codecs}
            if stream.codec_context.name not in codecs:
                return False
            packet: Any = av.Packet(
                bytes(first_packet) if first_packet is not None else bytes(1536)
            )
            packet.stream = output.add_stream_from_template(stream)
            packet.pts = packet.dts = 0
            packet.duration = (first_packet is not None and first_packet.duration) or 1
            packet.time_base = stream.time_base
            output.mux(packet)
    except (av.FFmpegError, ValueError):
        return False
    return True
