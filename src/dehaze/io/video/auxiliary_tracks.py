"""Writing audio and subtitle tracks: copied if the container supports them, else re-encoded.

`warnings` is a dict used as an ordered set of messages.
"""

from fractions import Fraction
from typing import Any

import av
import numpy as np

from dehaze.io.video.containers import ContainerFormat, can_copy_stream, get_stream_tags
from dehaze.io.video.demuxing import is_system_error, is_video_stream
from dehaze.io.video.reader import TimedItem, VideoReader
from dehaze.io.video.timestamps import SYNC_TOLERANCE_S, ensure_monotonic

_SAMPLE_RATE_HZ = 48_000
_SYNC_TOLERANCE_SAMPLES = SYNC_TOLERANCE_S * _SAMPLE_RATE_HZ


def copy_stream_metadata(input_stream: Any, output_stream: Any) -> None:
    output_stream.metadata.update(get_stream_tags(input_stream))
    output_stream.disposition = input_stream.disposition


class PassthroughTrackWriter:
    """Copies the packets of `stream` to `output`, with corrected timestamps."""

    def __init__(self, stream: Any, output: Any, warnings: dict[str, None]) -> None:
        self._output = output
        self._stream = output.add_stream_from_template(stream)
        self._warnings = warnings
        self._last_pts: int | None = None
        copy_stream_metadata(stream, self._stream)

    def write_packet(self, item: TimedItem) -> None:
        packet = item.payload
        tick_s = float(packet.time_base)
        self._last_pts = ensure_monotonic(round(item.time_s / tick_s), self._last_pts, tick_s)
        packet.pts = packet.dts = self._last_pts
        packet.stream = self._stream
        try:
            self._output.mux(packet)
        except av.FFmpegError as error:
            if is_system_error(error):
                raise
            self._warnings[f"a corrupt part of the {self._stream.type} track is omitted"] = None

    def finish(self) -> None:
        pass


class AudioTrackWriter:
    """Re-encodes audio at one sample rate and channel layout, and fills its gaps with silence."""

    def __init__(self, stream: Any, output: Any, codec: str, warnings: dict[str, None]) -> None:
        self._layout = "mono" if stream.codec_context.channels == 1 else "stereo"
        self._stream = output.add_stream(codec, _SAMPLE_RATE_HZ, layout=self._layout)
        self._stream.codec_context.bit_rate = 96_000 if self._layout == "mono" else 192_000
        self._output = output
        self._warnings = warnings
        self._input_format: tuple[str, str, int] | None = None
        self._resampler: av.AudioResampler | None = None
        self._sample_count = 0
        copy_stream_metadata(stream, self._stream)

    def write_packet(self, item: TimedItem) -> None:
        try:
            frames = item.payload.decode()
            gap_samples = round(item.time_s * _SAMPLE_RATE_HZ) - self._sample_count
            if not frames or gap_samples < -_SYNC_TOLERANCE_SAMPLES:
                return
            if gap_samples > (_SYNC_TOLERANCE_SAMPLES if self._sample_count else 0):
                self._write_silence(gap_samples)
            for frame in frames:
                self._resample_frame(frame)
        except (av.FFmpegError, ValueError) as error:
            if is_system_error(error):
                raise
            self._warnings["a corrupt part of the audio is replaced by silence"] = None

    def _resample_frame(self, frame: Any) -> None:
        input_format = frame.format.name, frame.layout.name, frame.sample_rate
        if not self._resampler or input_format != self._input_format:
            self._flush_resampler()
            if frame.layout.nb_channels > av.AudioLayout(self._layout).nb_channels:
                self._warnings[
                    f"its {frame.layout.name} audio channel layout is downmixed to {self._layout}"
                ] = None
            self._resampler = av.AudioResampler("fltp", self._layout, _SAMPLE_RATE_HZ)
            self._input_format = input_format
        frame.pts = None
        for resampled in self._resampler.resample(frame):
            self._encode_frame(resampled)

    def _flush_resampler(self) -> None:
        resampler, self._resampler = self._resampler, None
        for resampled in resampler.resample(None) if resampler else []:
            self._encode_frame(resampled)

    def _write_silence(self, sample_count: int) -> None:
        channel_count = 1 if self._layout == "mono" else 2
        for start in range(0, sample_count, _SAMPLE_RATE_HZ):
            shape = channel_count, min(_SAMPLE_RATE_HZ, sample_count - start)
            frame = av.AudioFrame.from_ndarray(np.zeros(shape, np.float32), "fltp", self._layout)
            frame.sample_rate = _SAMPLE_RATE_HZ
            self._encode_frame(frame)

    def _encode_frame(self, frame: Any) -> None:
        frame.pts = self._sample_count
        frame.time_base = Fraction(1, _SAMPLE_RATE_HZ)
        self._sample_count += frame.samples
        self._output.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self._flush_resampler()
        self._output.mux(self._stream.encode(None))


def create_auxiliary_tracks(
    reader: VideoReader, output: Any, container_format: ContainerFormat, warnings: dict[str, None]
) -> dict[int, PassthroughTrackWriter | AudioTrackWriter]:
    """Add an output stream for each audio or subtitle stream that can be written.

    Args:
        reader: The input.
        output: The output container, before encoding starts.
        container_format: The format of `output`.
        warnings: Receives a message for each stream that is converted or omitted.

    Returns:
        The writers by input stream index. The n-th audio streams of concatenated clips share one.
    """
    tracks: dict[int, PassthroughTrackWriter | AudioTrackWriter] = {}
    audio_tracks: list[AudioTrackWriter] = []
    audio_index = 0
    audio_codec = container_format.audio_codec
    for stream in reader.container.streams:
        codec = stream.codec_context.name if stream.codec_context else None
        if stream.index in (clip.index for clip in reader.probe.clip_streams):
            audio_index = 0
        elif codec and _can_pass_through(reader, stream, container_format):
            tracks[stream.index] = PassthroughTrackWriter(stream, output, warnings)
        elif codec and stream.type == "audio":
            if audio_index == len(audio_tracks):
                audio_tracks.append(AudioTrackWriter(stream, output, audio_codec, warnings))
            tracks[stream.index] = audio_tracks[audio_index]
            audio_index += 1
            warnings[f"its {codec} audio is converted to {audio_codec}"] = None
        elif not is_video_stream(stream) and stream.name != "dvd_nav_packet":
            warnings[f"{stream.type} stream {stream.index} is omitted"] = None
    return tracks


def _can_pass_through(reader: VideoReader, stream: Any, container_format: ContainerFormat) -> bool:
    if stream.type == "audio":
        # AVI has no audio timestamps, so only audio from the start of an AVI stays synchronised.
        is_aligned = reader.container.format.name == "avi" and not reader.time_range.start_s
        if container_format.muxer == "avi" and not is_aligned:
            return False
        if reader.is_concatenable and not reader.probe.is_audio_continuous(stream):
            return False
    elif stream.type != "subtitle":
        return False
    return can_copy_stream(container_format, stream, reader.first_packets.get(stream.index))
