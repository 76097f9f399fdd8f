"""Each property of an input video is kept in the output, or named in a warning."""

import os
import struct
from fractions import Fraction
from pathlib import Path

import av
import pytest
from support.videos import (
    IDENTITY_TRANSFORM,
    compute_mean_error,
    concatenate_files,
    decode_video,
    write_test_video,
)

from dehaze.io.video.containers import CONTAINER_FORMATS
from dehaze.io.video.conversion import is_top_field_first
from dehaze.io.video.transcoding import transcode_video

HDR_PARAMS = (
    "mastering-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    ":cll=1000,400"
)


def get_warnings(input_name, output_name, transform=IDENTITY_TRANSFORM):
    result = transcode_video(Path(input_name), Path(output_name), transform)
    assert result.input_error is None
    return "\n".join(result.warnings)


def encode_interlaced(name, field_order, frame_count):
    options = {"flags": "+ildct+ilme"}
    times_ms = range(0, 40 * frame_count, 40)
    write_test_video(
        name,
        "mpeg2video",
        times_ms=times_ms,
        video_filter=f"setfield={field_order}",
        options=options,
    )


def insert_sample_entry_box(name, box_type, body):
    """Add a box before avcC. The moov box is last, so no chunk offset changes."""
    box = struct.pack(">I4s", 8 + len(body), box_type) + body
    payload = bytearray(Path(name).read_bytes())
    offset = payload.rindex(b"moov")
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = payload.index(parent, offset)
        size = int.from_bytes(payload[offset - 4 : offset], "big")
        payload[offset - 4 : offset] = (size + len(box)).to_bytes(4, "big")
    offset = payload.index(b"avcC", offset) - 4
    Path(name).write_bytes(payload[:offset] + box + payload[offset:])


@pytest.mark.parametrize("suffix", CONTAINER_FORMATS)
def test_video_without_metadata_gives_no_warning(suffix):
    write_test_video("in.mp4", tags={"title": ""})
    assert not get_warnings("in.mp4", f"out{suffix}")


@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_interlacing_after_title_clip_is_kept(field_order):
    write_test_video("title.mpg", "mpeg2video")
    encode_interlaced("main.mpg", field_order, 12)
    concatenate_files("in.mpg", "title.mpg", "main.mpg")
    assert "progressive frames are marked as interlaced" in get_warnings("in.mpg", "out.mp4")
    frames = decode_video("out.mp4").frames[12:]
    assert [frame.interlaced_frame for frame in frames] == [True] * 12
    assert {is_top_field_first(frame) for frame in frames} == {field_order == "tff"}


def test_short_interlaced_clip_is_reported():
    write_test_video("main.mpg", "mpeg2video", times_ms=range(0, 3000, 40))
    encode_interlaced("clip.mpg", "tff", 12)
    concatenate_files("in.mpg", "main.mpg", "clip.mpg")
    assert "interlaced frames are marked as progressive" in get_warnings("in.mpg", "out.mp4")


def test_field_order_change_is_kept_in_mpeg2_and_reported_in_h264():
    encode_interlaced("a.ts", "tff", 12)
    encode_interlaced("b.ts", "bff", 12)
    concatenate_files("in.ts", "a.ts", "b.ts")
    assert "field order changes" in get_warnings("in.ts", "out.mp4")
    assert "field order" not in get_warnings("in.ts", "out.mpg")
    field_orders = [is_top_field_first(frame) for frame in decode_video("out.mpg").frames]
    assert field_orders == [True] * 12 + [False] * 12


def test_interlaced_video_with_colour_tags_gives_no_warning():
    options = {"flags": "+ildct+ilme"}
    write_test_video(
        "in.mkv", video_filter="setfield=tff", options=options, color_trc=1, color_primaries=1
    )
    assert not get_warnings("in.mkv", "out.mkv")


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"pix_fmt": "yuv420p10le"}, "pixel format changes from yuv420p to yuv420p10le at 0.5 s"),
        ({"sample_aspect_ratio": Fraction(4, 3)}, "sample aspect ratio changes from 1 to 4/3"),
        ({"color_range": 2}, "colour range changes from limited to full"),
        ({"colorspace": 1}, "colour matrix changes"),
        ({"color_trc": 16}, "colour transfer changes"),
        ({"color_primaries": 9}, "colour primaries changes"),
    ],
)
def test_mid_stream_property_change_is_reported(attributes, expected):
    write_test_video("a.ts")
    write_test_video("b.ts", **attributes)
    concatenate_files("in.ts", "a.ts", "b.ts")
    assert get_warnings("in.ts", "out.mkv").count(expected) == 1


def test_audio_downmix_is_reported():
    write_test_video("a.ts", audio_codec="ac3")
    write_test_video("b.ts", audio_codec="ac3", layout="5.1(side)")
    concatenate_files("in.ts", "a.ts", "b.ts")
    warnings = get_warnings("in.ts", "out.mkv")
    assert "5.1(side) audio channel layout is downmixed to stereo" in warnings


@pytest.mark.parametrize("accepts_planar", [False, True])
def test_clean_aperture_is_applied(accepts_planar):
    write_test_video("in.mov")
    insert_sample_entry_box("in.mov", b"clap", struct.pack(">8i", 64, 1, 48, 1, 4, 1, -2, 1))
    assert not get_warnings(
        "in.mov", "out.mov", IDENTITY_TRANSFORM._replace(accepts_planar=accepts_planar)
    )
    assert (
        compute_mean_error(decode_video("out.mov").rgb, decode_video("in.mov").rgb[:, 6:54, 20:84])
        < 3
    )


def test_hdr_metadata_is_kept_in_h264_and_reported_in_vp9():
    write_test_video("in.mkv", pix_fmt="yuv420p10le", options={"x264-params": HDR_PARAMS})
    assert not get_warnings("in.mkv", "out.mp4")
    expected, actual = (decode_video(name).frames[0].side_data for name in ("in.mkv", "out.mp4"))
    for key in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(actual[key]) == bytes(expected[key])
    assert "HDR mastering display metadata" in get_warnings("in.mkv", "out.webm")


def test_stereo_layout_is_reported():
    write_test_video("in.mp4")
    insert_sample_entry_box("in.mp4", b"st3d", bytes([0, 0, 0, 0, 2]))
    assert get_warnings("in.mp4", "out.webm") == "the output lacks its stereo 3D layout"


def test_rotation_alpha_and_tags_are_reported():
    write_test_video("in.mkv", "ffv1", pix_fmt="yuva420p", rotation=90)
    expected = "the output lacks its rotation, alpha channel, tags (title)"
    assert get_warnings("in.mkv", "out.mpg") == expected


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_custom_tags_are_kept(suffix):
    write_test_video("in.mkv", tags={"pipe_id": "S-104"})
    assert not get_warnings("in.mkv", f"out{suffix}")
    tags = {key.lower(): text for key, text in decode_video(f"out{suffix}").metadata.items()}
    assert (tags["pipe_id"], tags["title"]) == ("S-104", "Manhole 12")


def test_chapters_are_kept_or_reported():
    chapter = {"id": 1, "start": 0, "end": 10, "time_base": Fraction(1, 25), "metadata": {}}
    with av.open("in.mkv", "w") as output:
        output.set_chapters([chapter])
        stream = output.add_stream("ffv1", 25, width=32, height=32)
        output.mux(stream.encode(av.VideoFrame(32, 32)) + stream.encode())
    assert not get_warnings("in.mkv", "out.mkv")
    assert get_warnings("in.mkv", "out.ts") == "the output lacks its chapters"


def test_piped_output_is_verified():
    write_test_video("in.mkv", "ffv1", pix_fmt="yuva420p", rotation=90)
    read_fd, write_fd = os.pipe()
    with open(read_fd), open(write_fd, "wb"):
        assert get_warnings("in.mkv", f"/dev/fd/{write_fd}") == "the output lacks its alpha channel"
