import contextlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.video_messages import (
    PERIOD_NS,
    create_moving_frames,
    create_video_messages,
    encode_packets,
)

from dehaze.errors import BadFrameError
from dehaze.io.ros_messages.encodings import get_video_codec
from dehaze.io.ros_messages.video_decoder import CompressedVideoDecoder

FRAMES = create_moving_frames(24)
each_codec = pytest.mark.parametrize("codec", ["h264", "hevc"])


def encode_messages(codec, parameters="bframes=0", frames=FRAMES):
    return create_video_messages(encode_packets(frames, codec, parameters), codec)


def decode_to_indices(decoder, messages, expected_frames=FRAMES):
    """Return the index that each frame's stamp gives, after comparing the frame with that one."""
    frames = []
    for message in messages:
        with contextlib.suppress(BadFrameError):
            frames += decoder.decode(message)
    frames += decoder.flush()
    indices = [frame.header.stamp_ns // PERIOD_NS for frame in frames]
    for index, frame in zip(indices, frames, strict=True):
        assert cv2.PSNR(frame.to_rgb(), expected_frames[index]) > 35, index
    return indices


@pytest.mark.parametrize(
    ("codec", "formats"),
    [
        ("h264", ["h264", "H.264", "video/avc", "rgb8; h264 compressed bgr8", "libx264"]),
        ("hevc", ["h265", "HEVC", "hevc_nvenc", "video/x-h265", "hevc;nv12;bgr8;bgr8"]),
        (None, ["", "jpeg", "rgb8; png compressed bgr8", "av1", "16UC1; compressedDepth"]),
    ],
)
def test_codec_is_recognized_by_format(codec, formats):
    assert {get_video_codec(image_format) for image_format in formats} == {codec}


@each_codec
def test_each_message_returns_its_frame_at_once(codec):
    decoder = CompressedVideoDecoder()
    for message in encode_messages(codec):
        assert [frame.header for frame in decoder.decode(message)] == [message.header]
    assert decoder.skipped_count == 0


@each_codec
@pytest.mark.parametrize("parameters", ["bframes=0", "bframes=3:open-gop=1"])
def test_output_starts_at_first_keyframe(codec, parameters):
    decoder = CompressedVideoDecoder()
    assert decode_to_indices(decoder, encode_messages(codec, parameters)[3:]) == [*range(8, 24)]
    assert decoder.skipped_count == 5


@each_codec
@pytest.mark.parametrize("is_stamped_at_capture", [True, False])
def test_b_frames_get_stamps_in_display_order(codec, is_stamped_at_capture):
    packets = encode_packets(FRAMES, codec, "bframes=3")
    assert packets != sorted(packets)
    if not is_stamped_at_capture:
        packets = list(enumerate(payload for _, payload in packets))
    messages = create_video_messages(packets, codec)
    assert decode_to_indices(CompressedVideoDecoder(), messages) == [*range(24)]


@each_codec
def test_reported_loss_skips_to_next_keyframe(codec):
    decoder, messages = CompressedVideoDecoder(), encode_messages(codec)
    decoder.decode(messages[0])
    decoder.resynchronize()
    assert not decoder.is_synchronized
    assert decode_to_indices(decoder, messages[2:]) == [*range(8, 24)]


@each_codec
def test_unreported_loss_skips_to_next_keyframe(codec):
    messages = encode_messages(codec)
    del messages[3]
    assert decode_to_indices(CompressedVideoDecoder(), messages) == [0, 1, 2, *range(8, 24)]


@pytest.mark.parametrize("parameters", ["bframes=0:cabac=0:8x8dct=0", "bframes=3:cqm=jvt"])
def test_h264_frame_number_wraps_and_reveals_a_lost_keyframe(parameters):
    frames = create_moving_frames(72)
    messages = encode_messages("h264", f"keyint=36:min-keyint=36:{parameters}", frames)
    assert decode_to_indices(CompressedVideoDecoder(), messages, frames) == [*range(72)]
    del messages[36]
    assert decode_to_indices(CompressedVideoDecoder(), messages, frames) == [*range(36)]


def test_truncated_message_raises_and_skips_to_next_keyframe():
    decoder, messages = CompressedVideoDecoder(), encode_messages("h264")
    messages[1].data = messages[1].data[: len(messages[1].data) // 2]
    decoder.decode(messages[0])
    with pytest.raises(BadFrameError, match="next keyframe"):
        decoder.decode(messages[1])
    assert decode_to_indices(decoder, messages[2:]) == [*range(8, 24)]


def test_intra_refresh_stream_is_joined_without_a_keyframe():
    messages = encode_messages("h264", "bframes=0:intra-refresh=1")
    assert decode_to_indices(CompressedVideoDecoder(), messages[3:])[-4:] == [20, 21, 22, 23]


def test_parameter_sets_may_have_their_own_message():
    (_, keyframe), *packets = encode_packets(FRAMES)
    offset = keyframe.index(b"\0\0\1\x65")
    messages = create_video_messages([(0, keyframe[:offset]), (0, keyframe[offset:]), *packets])
    assert decode_to_indices(CompressedVideoDecoder(), messages) == [*range(24)]


def test_size_and_codec_may_change():
    decoder, sizes = CompressedVideoDecoder(), []
    segments = [("h264", (96, 64)), ("h264", (70, 48)), ("hevc", (64, 64)), ("hevc", (96, 80))]
    for codec, size in segments:
        for message in encode_messages(codec, frames=create_moving_frames(2, size)):
            sizes += [frame.to_rgb().shape[1::-1] for frame in decoder.decode(message)]
    assert sizes == [size for _, size in segments for _ in range(2)]


def test_ten_bit_stream_gives_full_range_uint16():
    packets = encode_packets(FRAMES[:1], "hevc", pixel_format="yuv420p10le")
    (frame,) = CompressedVideoDecoder().decode(create_video_messages(packets, "h265")[0])
    assert frame.to_rgb().dtype == np.uint16
    assert np.abs(frame.to_rgb() / 257 - FRAMES[0]).mean() < 3


@pytest.mark.parametrize("parameters", ["colormatrix=bt709", "fullrange=on"])
def test_declared_color_space_is_applied(parameters):
    red = [np.full((32, 32, 3), (200, 40, 40), np.uint8)]
    default, declared = (
        CompressedVideoDecoder().decode(encode_messages("h264", text, red)[0])[0].to_rgb()
        for text in ("bframes=0", f"bframes=0:{parameters}")
    )
    assert np.abs(default.astype(int) - red[0]).max() <= 3
    assert np.abs(declared.astype(int) - default).max() > 3


@each_codec
@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    garbage=st.lists(st.binary(max_size=40), max_size=4), prefix=st.sampled_from([b"", b"\0\0\1"])
)
def test_decoder_recovers_from_arbitrary_bytes(codec, garbage, prefix):
    decoder, messages = CompressedVideoDecoder(), encode_messages(codec, frames=FRAMES[:17])
    decoder.decode(messages[0])
    for message in create_video_messages([(0, prefix + data) for data in garbage], codec):
        with contextlib.suppress(BadFrameError):
            decoder.decode(message)
    assert decode_to_indices(decoder, messages[8:])[-1] == 16
