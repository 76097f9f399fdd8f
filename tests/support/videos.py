"""Encoding small test videos, and decoding results."""

from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import av.filter
import cv2
import numpy as np

from dehaze.io.video.video_track import FrameTransform

IDENTITY_TRANSFORM = FrameTransform(lambda frame: SimpleNamespace(image=frame.pixels))


def generate_test_frame(index, size):
    """Return a saturated gradient, on which codec errors are small and matrix errors large."""
    corners = np.array([[[200, 60, 40], [50, 190, 70]], [[60, 70, 210], [150, 150, 150]]], np.uint8)
    return cv2.resize(corners, size) + np.uint8(index % 40)


def write_test_video(
    name,
    codec="libx264",
    size=(96, 64),
    times_ms=range(0, 480, 40),
    *,
    audio_codec=None,
    layout="stereo",
    sample_rate=48_000,
    rotation=0,
    tags=None,
    muxer_options=None,
    video_filter="null",
    **encoder_attributes,
):
    """Encode a frame at each of `times_ms`, and a continuous tone if `audio_codec` is set.

    The time base is 1/25 s if `times_ms` is a range, and 1 ms otherwise. `video_filter` is an
    FFmpeg filter that precedes the encoder.
    """
    with av.open(name, "w", container_options=muxer_options or {}) as output:
        output.metadata.update({"title": "Manhole 12"} | (tags or {}))
        time_base = Fraction(1, 25 if isinstance(times_ms, range) else 1000)
        width, height = size
        stream = output.add_stream(codec, 25, width=width, height=height, time_base=time_base)
        stream.codec_context.bit_rate = 4_000_000
        stream.set_display_rotation(rotation)
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(width=width, height=height, format="rgb24", time_base=time_base),
            graph.add(*video_filter.split("=", 1)),
            graph.add("format", encoder_attributes.get("pix_fmt", "yuv420p")),
            graph.add("buffersink"),
        ).configure()
        for key, value in encoder_attributes.items():
            setattr(stream.codec_context, key, value)
        audio = output.add_stream(audio_codec, sample_rate, layout=layout) if audio_codec else None
        for index, time_ms in enumerate(times_ms):
            graph.push(av.VideoFrame.from_ndarray(generate_test_frame(index, size), "rgb24"))
            frame = graph.pull()
            frame.pts = round(Fraction(time_ms, 1000) / time_base)
            frame.time_base = time_base
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        if audio:
            start, end = (sample_rate * ms // 1000 for ms in (times_ms[0], times_ms[-1]))
            tone = (np.sin(np.arange(end - start) / 10) * 9000).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(
                tone.repeat(av.AudioLayout(layout).nb_channels)[None], "s16", layout
            )
            frame.sample_rate = sample_rate
            frame.pts = start
            frame.time_base = Fraction(1, sample_rate)
            output.mux(audio.encode(frame) + audio.encode())


def decode_video(name):
    with av.open(name) as container:
        stream = container.streams.video[0]
        frames = list(container.decode(stream))
        return SimpleNamespace(
            frames=frames,
            rgb=np.array([frame.to_ndarray(format="rgb24") for frame in frames]),
            times_ms=[round(1000 * (frame.time - frames[0].time)) for frame in frames],
            sample_aspect_ratio=stream.sample_aspect_ratio,
            duration_s=container.duration / av.time_base,
            metadata=container.metadata,
        )


def decode_audio(name):
    """Return the duration in seconds, and the samples."""
    with av.open(name) as container:
        frames = list(container.decode(audio=0))
    duration_s = sum(frame.samples / frame.sample_rate for frame in frames)
    return duration_s, np.concatenate([frame.to_ndarray() for frame in frames], 1)


def find_audible_intervals(name):
    """Return the indices of the 0.1 s intervals that are not silent, from the first video frame."""
    with av.open(name) as container:
        stream = container.streams.video[0]
        start_s = float(stream.start_time * stream.time_base)
        return {
            int(10 * (frame.time - start_s))
            for frame in container.decode(audio=0)
            if np.abs(frame.to_ndarray()).max() > 0.1
        }


def compute_mean_error(actual, expected):
    return np.abs(np.subtract(actual, expected, dtype=np.float32)).mean()


def concatenate_files(output_name, *input_names):
    Path(output_name).write_bytes(b"".join(Path(name).read_bytes() for name in input_names))


def truncate_file(name, fraction):
    payload = Path(name).read_bytes()
    Path(name).write_bytes(payload[: int(len(payload) * fraction)])
