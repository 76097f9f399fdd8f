"""Reading a video sequentially, with corrected timestamps and detection of corrupt input."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av

from dehaze.errors import DehazeError
from dehaze.io.time_range import FULL_RANGE, TimeRange
from dehaze.io.video.demuxing import (
    HEADERLESS_FORMATS,
    VideoInput,
    is_video_stream,
    open_video,
    rewind_container,
)
from dehaze.io.video.duration import check_declared_duration
from dehaze.io.video.interrupts import InterruptibleInput
from dehaze.io.video.probe import VideoProbe
from dehaze.io.video.timestamps import AUXILIARY_LAG_FRAMES, MAX_GAP_S, TimestampCorrector
from dehaze.io.video.trimming import KeyframeGate, seek_before, trim_chapters

_MAX_BUFFERED_BYTES = 16 << 20
_MAX_BUFFERED_PACKETS = 200
_MAX_PACKETS_BEFORE_FIRST_FRAME = 100_000
# Concatenation also breaks the continuity counter, but then a keyframe follows within this count.
_CONCATENATION_GRACE_PACKETS = 3
_MAX_PADDING_BYTES = 4096
_MAX_DEMUXER_LEAD_S = 0.9
_UNREAD_STREAMS_ERROR = "joined from clips with different streams, and only the first was read"


class TimedItem(NamedTuple):
    payload: Any
    """A decoded video frame, or a packet of an audio or subtitle stream."""
    time_s: float
    """From the start of the reader's time range."""
    duration_s: float = 0.0
    sample_aspect_ratio: Any = None
    """The decoder's when it returned the frame, since PyAV does not expose the frame's own."""

    @property
    def stamp_ns(self) -> int:
        """At least 1, since 0 denotes a missing stamp."""
        return max(1, round(self.time_s * 1e9))


class VideoReader:
    """Iterates once over a video's frames and auxiliary packets.

    Args:
        path: The file or pipe that `video_input` reads.
        video_input: The open container, positioned at its start.
        probe: The result of an earlier pass over the file, or an empty probe.
        time_range: The part to read.
        sample_interval_s: If not 0, only one frame is needed in each interval of this length, and
            the others are omitted if no frame depends on them.

    Raises:
        DehazeError: No frame in `time_range` can be decoded.
    """

    def __init__(
        self,
        path: Path,
        video_input: VideoInput,
        probe: VideoProbe,
        time_range: TimeRange = FULL_RANGE,
        sample_interval_s: float = 0.0,
    ) -> None:
        self.path = path
        self.time_range = time_range
        self.container = video_input.container
        self.stream = probe.clip_streams[0] if len(probe.clip_streams) > 1 else video_input.stream
        self.probe = probe
        self.input_error: str | None = None
        """Why only a part could be read, worded to follow "the file is"."""
        rate = self.stream.guessed_rate or self.stream.average_rate or 25
        self.frame_rate = Fraction(rate.numerator, rate.denominator)
        self._frame_duration_s = float(1 / self.frame_rate)
        self.is_concatenable = bool(self.container.format.flags & av.format.Flags.ts_discont.value)
        self.timestamps = TimestampCorrector(
            self._get_start_s(), self._frame_duration_s, self.is_concatenable
        )
        self.byte_offset = 0
        self.first_packets: dict[int, Any] = {}
        """The first packet of each stream that starts within the read-ahead limit."""
        self._pipe = video_input.pipe
        self._framing = video_input.framing
        self._video_indices = {clip.index for clip in probe.clip_streams} | {self.stream.index}
        self._packet_counts: Counter[int] = Counter()
        self._end_s = 0.0
        self._video_end_s = 0.0
        self._last_frame_s = -1.0
        self._next_frame_s = 0.0
        self._last_packet: Any = None
        self._sample_interval_s = sample_interval_s
        self._sampled_intervals = deque[int](maxlen=_MAX_BUFFERED_PACKETS)
        self.chapters = trim_chapters(self.container.chapters(), time_range)
        # The timestamps of a concatenable format can only be corrected sequentially.
        if time_range.start_s and not (self._pipe or self.is_concatenable):
            seek_before(self.stream, self.timestamps.start_s + time_range.start_s)
        items = self._read_items()
        self._items = items if time_range == FULL_RANGE else self._trim_items(items)
        self._buffered_items = deque[TimedItem]()
        for item in itertools.islice(self._items, _MAX_PACKETS_BEFORE_FIRST_FRAME):
            self._buffered_items.append(item)
            if isinstance(item.payload, av.VideoFrame):
                self.first_frame = item.payload
                """Rotation and interlacing are known only from a decoded frame."""
                return
        if time_range != FULL_RANGE:
            reason = f": it is {self.input_error}" if self.input_error else ""
            raise DehazeError(f"{path} has no frame {time_range}{reason}")
        hint = "pipe it as Matroska or NUT" if self._pipe else "check that it plays"
        raise DehazeError(f"{path} has no frame that can be decoded: {hint}")

    def __iter__(self) -> Iterator[TimedItem]:
        while self._buffered_items:
            yield self._buffered_items.popleft()
        yield from self._items

    def _get_start_s(self) -> float:
        start_s = (self.container.start_time or 0) / av.time_base
        if self.is_concatenable and self.stream.start_time is not None:
            # The container's start time may come from the audio of a later clip.
            video_start_s = self.stream.start_time * float(self.stream.time_base)
            return video_start_s if abs(video_start_s - start_s) > MAX_GAP_S else start_s
        return float(start_s)

    def _demux_in_file_order(self) -> Iterator[Any]:
        """Yield the packets, with the probe's late packets moved to their byte offsets."""
        late_packets = self.probe.late_packets if len(self.probe.clip_streams) > 1 else deque()
        late_offsets = {packet.pos for packet in late_packets}
        for packet in self.container.demux():
            if packet.stream.index in self._video_indices and packet.pos is not None:
                if packet.pos in late_offsets:
                    continue
                while late_packets and late_packets[0].pos < packet.pos:
                    yield late_packets.popleft()
            yield packet

    def _demux_checked(self) -> Iterator[Any]:
        """Yield the packets, and record corruption and demuxer errors in `input_error`."""
        grace_count = 0  # Packets left for a keyframe to follow a packet flagged as corrupt.
        try:
            for packet in self._demux_in_file_order():
                self._update_statistics(packet)
                if packet.is_corrupt and not self.is_concatenable:
                    self.input_error = "corrupt or truncated"
                elif packet.stream.index in self._video_indices and packet.size:
                    if grace_count == 1 and not packet.is_keyframe:
                        self.input_error = "corrupt"
                    grace_count = 0 if packet.is_keyframe else max(grace_count - 1, 0)
                    grace_count = grace_count or _CONCATENATION_GRACE_PACKETS * packet.is_corrupt
                yield packet
        except av.FFmpegError as error:
            self.input_error = f"corrupt ({error.strerror})"
        except IndexError:  # PyAV 17 raises this at the end of a file in which a stream appeared.
            self.input_error = _UNREAD_STREAMS_ERROR
        if grace_count:
            self.input_error = "corrupt or truncated"

    def _update_statistics(self, packet: Any) -> None:
        self._packet_counts[packet.stream.index] += bool(packet.size)
        self.byte_offset = max(self.byte_offset, (packet.pos or 0) + packet.size)
        timestamp = packet.dts if packet.pts is None else packet.pts
        if timestamp is not None:
            end_s = (timestamp + (packet.duration or 0)) * float(packet.time_base)
            self._end_s = max(self._end_s, end_s)
            if packet.stream is self.stream:
                self._video_end_s = max(self._video_end_s, end_s)

    def _read_packets(self) -> Iterator[Any]:
        """Yield the packets, after reading ahead to fill `first_packets`."""
        packets = self._demux_checked()
        buffered = deque[Any]()
        buffered_bytes = 0
        audio_indices = {stream.index for stream in self.container.streams.audio}
        for packet in itertools.islice(packets, _MAX_BUFFERED_PACKETS):
            buffered.append(packet)
            buffered_bytes += packet.size
            if packet.size:
                self.first_packets.setdefault(packet.stream.index, packet)
            if audio_indices <= self.first_packets.keys() or buffered_bytes > _MAX_BUFFERED_BYTES:
                break
        while buffered:
            yield buffered.popleft()
        yield from packets

    def _trim_items(self, items: Iterator[TimedItem]) -> Iterator[TimedItem]:
        """Yield the items in `time_range`, and stop once the video and audio have passed it."""
        time_range = self.time_range
        unfinished_audio = {stream.index for stream in self.container.streams.audio}
        error_at_end = None
        is_video_finished = False
        for item in items:
            is_frame = isinstance(item.payload, av.VideoFrame)
            if time_range.starts_after(item.time_s):
                # Errors before a keyframe do not affect the range. The demuxer is a little ahead.
                is_keyframe = is_frame and item.payload.key_frame and not item.payload.is_corrupt
                if is_keyframe and time_range.starts_after(item.time_s + _MAX_DEMUXER_LEAD_S):
                    self.input_error = None
            elif not time_range.ends_before(item.time_s):
                yield item._replace(time_s=max(0.0, item.time_s - time_range.start_s))
            elif not is_frame:
                unfinished_audio.discard(item.payload.stream.index)
            else:
                error_at_end = error_at_end if is_video_finished else self.input_error
                is_video_finished = True
                if not unfinished_audio or time_range.ends_before(item.time_s - MAX_GAP_S):
                    break
        if is_video_finished:
            self.input_error = error_at_end

    def _get_packet_time_s(self, packet: Any) -> float | None:
        timestamp = packet.dts if packet.pts is None else packet.pts
        if timestamp is None:
            return None
        return float(timestamp * packet.time_base) - self.timestamps.start_s

    def _is_sample(self, packet: Any) -> bool:
        """Whether `packet` is the first of its sampling interval, or its time is unknown."""
        time_s = self._get_packet_time_s(packet)
        if time_s is None or packet.pts is None or self.container.format.name == "avi":
            return True
        index = int(time_s / self._sample_interval_s + 1e-6)
        if index in self._sampled_intervals:
            return False
        if not (self.time_range.starts_after(time_s) or self.time_range.ends_before(time_s)):
            self._sampled_intervals.append(index)
        return True

    def _read_items(self) -> Iterator[TimedItem]:
        gate = KeyframeGate(self.time_range.start_s)
        # Each auxiliary packet, after the value of `video_count` at which to yield it.
        delayed = deque[tuple[int, Any]]()
        video_count = 0
        clip_stream = self.stream
        for packet in self._read_packets():
            if not packet.size:
                continue
            if packet.stream.index in self._video_indices:
                video_count += 1
                self._last_packet = packet
                self.timestamps.correct_video_packet(packet)
                for released in gate.filter_packet(packet, self._get_packet_time_s(packet)):
                    if released.stream is not clip_stream:
                        yield from self._decode_packet(clip_stream, None)
                        clip_stream.codec_context.flush_buffers()
                    clip_stream = released.stream
                    yield from self._decode_packet(clip_stream, released)
            elif packet.stream.type in ("audio", "subtitle"):
                delayed.append((video_count + AUXILIARY_LAG_FRAMES, packet))
            while delayed and (
                delayed[0][0] <= video_count or len(delayed) > _MAX_BUFFERED_PACKETS
            ):
                _, auxiliary = delayed.popleft()
                yield TimedItem(auxiliary, self.timestamps.get_auxiliary_time_s(auxiliary))
        yield from self._decode_packet(clip_stream, None)
        for _, auxiliary in delayed:
            yield TimedItem(auxiliary, self.timestamps.get_auxiliary_time_s(auxiliary))
        self.input_error = self._check_completeness() or self.input_error

    def _decode_packet(self, stream: Any, packet: Any) -> Iterator[TimedItem]:
        """Decode `packet`, or flush the decoder if it is None.

        An error is recorded instead of raised, so that the frames after a bad sector are read.
        """
        if self._sample_interval_s and packet is not None:
            stream.codec_context.skip_frame = "DEFAULT" if self._is_sample(packet) else "NONREF"
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError:
            self.input_error = self.input_error or "corrupt"
            return
        tick_s = float(stream.time_base)
        start_s = self.timestamps.start_s
        for frame in frames:
            if frame.is_corrupt:
                self.input_error = self.input_error or "corrupt"
            # AVI stores only the decoding order, and FFmpeg's estimate of the PTS is often wrong.
            timestamp = frame.dts if self.container.format.name == "avi" else frame.pts
            time_s = self._next_frame_s if timestamp is None else timestamp * tick_s - start_s
            time_s = max(time_s, self._last_frame_s + 1e-6, 0.0)
            duration_s = (frame.duration or 0) * tick_s or self._frame_duration_s
            self._last_frame_s = time_s
            self._next_frame_s = time_s + duration_s
            frame.time_base = stream.time_base
            yield TimedItem(frame, time_s, duration_s, stream.codec_context.sample_aspect_ratio)

    def _check_completeness(self) -> str | None:
        """After the last packet, describe any unread video stream or truncation."""
        for stream in filter(is_video_stream, self.container.streams):
            if stream.index not in self._video_indices and self._packet_counts[stream.index] > 1:
                return f"made of several videos, and only stream {self.stream.index} was read"
        if self._pipe and self.container.format.name in HEADERLESS_FORMATS:
            # PyAV 19 skips a stream that starts late, which only the byte count reveals.
            frame_bytes = self.byte_offset / max(1, self._packet_counts[self.stream.index])
            if self._pipe.bytes_read - self.byte_offset > _MAX_PADDING_BYTES + 4 * frame_bytes:
                return _UNREAD_STREAMS_ERROR
        if error := check_declared_duration(
            self.stream, self._frame_duration_s, self._video_end_s, self._end_s
        ):
            return error
        if not self._pipe:
            self._framing.scan_file(self.path)
        return "truncated" if self._framing.is_truncated(self._last_packet) else None


@contextmanager
def open_video_reader(
    path: Path,
    measure_frame_interval: bool = False,
    interruptible_input: InterruptibleInput | None = None,
    time_range: TimeRange = FULL_RANGE,
    sample_interval_s: float = 0.0,
) -> Iterator[VideoReader]:
    """Open a video for one sequential read.

    Args:
        path: A file or a pipe.
        measure_frame_interval: Whether to measure `probe.min_frame_interval_s`, which may cost a
            pass over the file.
        interruptible_input: Reads `path` if it is a pipe, so that an interrupt ends the input.
        time_range: The part to read.
        sample_interval_s: See `VideoReader`.

    Raises:
        DehazeError: `path` is not a decodable video.
    """
    with open_video(path, interruptible_input=interruptible_input) as video_input:
        probe = VideoProbe()
        if not video_input.pipe and video_input.container.format.name in HEADERLESS_FORMATS:
            probe = VideoProbe(video_input.container, video_input.stream)
            rewind_container(video_input.container)
        elif not video_input.pipe and measure_frame_interval:
            with open_video(path) as (container, stream, *_):
                probe.min_frame_interval_s = VideoProbe(container, stream).min_frame_interval_s
        yield VideoReader(path, video_input, probe, time_range, sample_interval_s)
