"""Transforming a video's frames while preserving its timing, audio, rotation and aspect ratio."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import av

from dehaze.errors import DehazeError
from dehaze.io.time_range import FULL_RANGE, TimeRange
from dehaze.io.video.auxiliary_tracks import create_auxiliary_tracks
from dehaze.io.video.containers import CONTAINER_FORMATS, get_container_format, open_output
from dehaze.io.video.demuxing import is_system_error
from dehaze.io.video.interrupts import INTERRUPTS, InterruptibleInput
from dehaze.io.video.pipes import is_pipe
from dehaze.io.video.properties import PropertyMonitor
from dehaze.io.video.reader import VideoReader, open_video_reader
from dehaze.io.video.video_track import FrameTransform, TrackSource, VideoTrackWriter

_PIPE_FLUSH_TIMEOUT_S = 2.0


class TranscodeResult(NamedTuple):
    frame_count: int
    warnings: list[str]
    """The properties of the input that the output changes or omits."""
    input_error: str | None
    """Why only a part of the input could be read, worded to follow "the file is"."""
    interrupt: BaseException | None = None
    """The KeyboardInterrupt or SystemExit that ended a piped input, for the caller to raise."""

    @property
    def interrupted(self) -> bool:
        return self.interrupt is not None


def transcode_video(
    input_path: Path,
    output_path: Path,
    transform: FrameTransform,
    on_progress: Callable[[int], object] = lambda byte_offset: None,
    time_range: TimeRange = FULL_RANGE,
) -> TranscodeResult:
    """Apply `transform` to each frame of a video, and encode the results.

    If `input_path` is a pipe, KeyboardInterrupt and SystemExit end the input: the output is
    finalised with the frames read so far, and the exception is returned.

    Args:
        input_path: A file or a pipe.
        output_path: A file or a pipe. Its suffix selects the container.
        transform: The per-frame operation.
        on_progress: Called after each frame with the number of input bytes read.
        time_range: The part to transcode. The output and the stamps of its frames start at 0.

    Returns:
        The frame count, the warnings, and any corruption or interrupt.

    Raises:
        DehazeError: The input is not a decodable video, or the output's container cannot store it.
    """
    pipe_input = InterruptibleInput(_PIPE_FLUSH_TIMEOUT_S if is_pipe(output_path) else None)
    # The input is validated before the suffix, so that a photo gets no error about video suffixes.
    container_format = CONTAINER_FORMATS.get(output_path.suffix.lower())
    has_fixed_rate = bool(container_format and container_format.has_fixed_rate)
    try:
        with open_video_reader(input_path, has_fixed_rate, pipe_input, time_range) as reader:
            return _write_output(reader, output_path, transform, on_progress, pipe_input)
    except (DehazeError, BrokenPipeError):
        # The interrupt preceded the first frame, or also ended the output's consumer.
        if pipe_input.interrupt:
            raise pipe_input.interrupt from None
        raise


def _write_output(
    reader: VideoReader,
    output_path: Path,
    transform: FrameTransform,
    on_progress: Callable[[int], object],
    pipe_input: InterruptibleInput,
) -> TranscodeResult:
    warnings: dict[str, None] = {}
    container_format = get_container_format(output_path)
    input_error = None
    monitor = PropertyMonitor(reader, warnings)
    output_head = bytearray()
    source = TrackSource(
        reader.path,
        reader.first_frame,
        reader.frame_rate,
        reader.stream.time_base,
        reader.probe,
        reader.stream,
    )
    template = SimpleNamespace(metadata=reader.container.metadata, chapters=lambda: reader.chapters)
    try:
        with (
            open_output(output_path, template, transform.provenance, output_head) as output,
            closing(
                VideoTrackWriter(source, output, container_format, transform, warnings)
            ) as video_track,
        ):
            tracks = create_auxiliary_tracks(reader, output, container_format, warnings)
            output.start_encoding()
            try:
                for item in reader:
                    # An interrupt truncates the last packet, which is not an error of the input.
                    if not pipe_input.interrupt:
                        input_error = reader.input_error
                    if isinstance(item.payload, av.VideoFrame):
                        monitor.check_frame(item)
                        video_track.write_frame(item)
                        on_progress(reader.byte_offset)
                    elif track := tracks.get(item.payload.stream.index):
                        track.write_packet(item)
            except INTERRUPTS as error:
                if not is_pipe(reader.path):
                    raise
                pipe_input.interrupt = error
            video_track.finish()
            for track in dict.fromkeys(tracks.values()):
                track.finish()
    except av.FFmpegError as error:
        if is_system_error(error):
            raise
        muxer = container_format.muxer
        alternative = ".mp4" if muxer == "matroska" else ".mkv"
        raise DehazeError(
            f"{reader.path} cannot be written as {muxer} ({error.strerror}): try {alternative}"
        ) from error
    monitor.check_output(bytes(output_head) if is_pipe(output_path) else output_path)
    if reader.timestamps.discontinuity_count:
        warnings["its timestamps are discontinuous, so its clips now play consecutively"] = None
    if not pipe_input.interrupt:
        input_error = reader.input_error
    return TranscodeResult(
        video_track.frame_count, list(warnings), input_error, pipe_input.interrupt
    )
