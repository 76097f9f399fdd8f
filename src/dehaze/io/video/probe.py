"""A pass over a file's packets, for the properties needed before the first frame is written."""

import math
from collections import deque
from contextlib import suppress
from typing import Any

import av

from dehaze.io.video.demuxing import HEADERLESS_FORMATS, is_video_stream
from dehaze.io.video.interlacing import InterlacingSampler
from dehaze.io.video.timestamps import SYNC_TOLERANCE_S

_MAX_REORDERED_FRAMES = 16


class VideoProbe:
    """Demuxes a container to its end, and records its clips, frame spacing and audio continuity.

    Args:
        container: The open input. If None, as for a pipe, the attributes keep their defaults.
        stream: The main video stream of `container`.
    """

    def __init__(self, container: Any = None, stream: Any = None) -> None:
        self.min_frame_interval_s = math.inf
        self.clip_streams: list[Any] = []
        """The video stream of each concatenated clip. Empty if video streams are concurrent."""
        self.late_packets = deque[Any]()
        """The last packets of clips, which FFmpeg returns only at the end of the file."""
        self.interlacing = InterlacingSampler()
        """Only MPEG files, which can be concatenated, are sampled."""
        self._recent_pts = deque[int](maxlen=_MAX_REORDERED_FRAMES)
        self._byte_offset = 0
        self._clip_packet_count = 0
        self._has_concurrent_video = False
        self._audio_states: dict[int, tuple[Any, float] | None] = {}
        """Each stream's format and next expected time, or None once it is discontinuous."""
        if container is None:
            return
        video_indices = {other.index for other in container.streams if is_video_stream(other)}
        # VideoReader encounters the same errors later, and reports them.
        with suppress(av.FFmpegError, IndexError):
            for packet in filter(lambda packet: packet.size, container.demux()):
                if packet.stream is stream:
                    self._update_frame_interval(packet)
                if packet.stream.index in video_indices and not self._has_concurrent_video:
                    self._update_clips(packet)
                    if container.format.name in HEADERLESS_FORMATS:
                        self.interlacing.add_packet(packet)
                elif packet.stream.type == "audio" and packet.stream.codec_context:
                    self._update_audio_state(packet)
        if self._has_concurrent_video or not all(clip.codec_context for clip in self.clip_streams):
            self.clip_streams.clear()
            self.late_packets.clear()
        self.late_packets = deque(sorted(self.late_packets, key=lambda packet: packet.pos))
        for audio_stream in container.streams.audio:
            if audio_stream.codec_context:
                audio_stream.codec_context.flush_buffers()

    def is_audio_continuous(self, stream: Any) -> bool:
        """Whether `stream` has no gap, timestamp discontinuity or change of format."""
        return len(self.clip_streams) < 2 and self._audio_states.get(stream.index) is not None

    def _update_frame_interval(self, packet: Any) -> None:
        if packet.is_keyframe and packet.stream.container.format.name in HEADERLESS_FORMATS:
            self._recent_pts.clear()  # A clip with unrelated timestamps may start here.
        if packet.pts is not None:
            ticks = min((abs(packet.pts - pts) for pts in self._recent_pts), default=0)
            interval_s = ticks * float(packet.time_base) or math.inf
            self.min_frame_interval_s = min(self.min_frame_interval_s, interval_s)
            self._recent_pts.append(packet.pts)

    def _update_clips(self, packet: Any) -> None:
        if self.clip_streams and packet.pos is not None and packet.pos < self._byte_offset:
            self.late_packets.append(packet)
            return
        if not self.clip_streams or packet.stream is not self.clip_streams[-1]:
            starts_clip = packet.is_keyframe and self._clip_packet_count > 1
            self._has_concurrent_video = bool(self.clip_streams) and not starts_clip
            self.clip_streams.append(packet.stream)
            self._clip_packet_count = 0
        self._byte_offset = packet.pos or self._byte_offset
        self._clip_packet_count += 1

    def _update_audio_state(self, packet: Any) -> None:
        index = packet.stream.index
        if self._audio_states.get(index, ()) is None:
            return
        try:
            frames = packet.decode()
        except av.FFmpegError:
            self._audio_states[index] = None
            return
        for frame in frames:
            audio_format = frame.layout.nb_channels, frame.sample_rate
            time_s = frame.time or 0.0
            expected_format, expected_s = self._audio_states.get(index) or (audio_format, time_s)
            if audio_format != expected_format or abs(time_s - expected_s) > SYNC_TOLERANCE_S:
                self._audio_states[index] = None
                return
            self._audio_states[index] = audio_format, expected_s + frame.samples / frame.sample_rate
