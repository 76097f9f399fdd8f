"""Decoding of every ROS image encoding, and CDR serialisation."""

import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import CompressedImage, Image
from support.ros import create_image_message

from dehaze.errors import BadFrameError
from dehaze.imaging.depth import fill_holes, to_metres, to_millimetres
from dehaze.io.images.files import encode_image
from dehaze.io.ros_messages import cdr, encodings

ORANGE = 200, 120, 40
# ORANGE in BT.601's video range.
Y, U, V = 132, 81, 169


def make_message(values, encoding, padding=0, is_bigendian=False, height=None):
    rows = values.astype(values.dtype.newbyteorder(">" if is_bigendian else "<")).reshape(
        len(values), -1
    )
    data = b"".join(row.tobytes() + b"\xff" * padding for row in rows)
    return SimpleNamespace(
        height=height or len(values),
        width=values.shape[1],
        encoding=encoding,
        is_bigendian=is_bigendian,
        step=len(data) // len(values),
        data=data,
    )


@given(
    layout=st.sampled_from(["rgb", "bgr", "rgba", "bgra", "mono"]),
    bits=st.sampled_from([8, 16]),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    padding=st.integers(0, 7),
    is_bigendian=st.booleans(),
)
def test_packed_color_decodes_with_any_byte_order_padding_and_width(
    layout, bits, shape, padding, is_bigendian
):
    rgba = np.random.default_rng(0).integers(255, size=(*shape, 4), dtype=np.uint8)
    channels = [0] if layout == "mono" else ["rgba".index(letter) for letter in layout]
    # The low byte differs from the high one, so that a wrong byte order is detected.
    stored = rgba[..., channels] if bits == 8 else rgba[..., channels].astype(np.uint16) * 257 + 100
    decoded = encodings.decode_color(make_message(stored, f"{layout}{bits}", padding, is_bigendian))
    expected = stored[..., [0, 0, 0] if layout == "mono" else list(map(layout.index, "rgb"))]
    assert np.array_equal(decoded, expected)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize(("bits", "scale"), [(8, 1), (16, 257)])
def test_bayer_is_demosaiced(pattern, bits, scale):
    cell = np.array(
        [ORANGE["rgb".index(letter)] * scale for letter in pattern], f"u{bits // 8}"
    ).reshape(2, 2)
    assert (
        encodings.decode_color(
            make_message(np.tile(cell, (4, 4)), f"bayer_{pattern}{bits}", 3, True)
        )
        == np.multiply(ORANGE, scale)
    ).all()


@pytest.mark.parametrize(
    ("encoding", "pair"),
    [
        ("yuyv", (Y, U, Y, V)),
        ("yuv422_yuy2", (Y, U, Y, V)),
        ("uyvy", (U, Y, V, Y)),
        ("yuv422", (U, Y, V, Y)),
    ],
)
def test_yuv422_decodes_to_rgb(encoding, pair):
    stored = np.tile(np.array(pair, np.uint8).reshape(1, 2, 2), (3, 2, 1))
    assert (
        np.abs(encodings.decode_color(make_message(stored, encoding, 5)) - np.array(ORANGE)).max()
        <= 2
    )


@pytest.mark.parametrize(("encoding", "chroma"), [("nv12", (U, V)), ("nv21", (V, U))])
def test_semi_planar_yuv_decodes_to_rgb(encoding, chroma):
    stored = np.array([[Y] * 6] * 4 + [chroma * 3] * 2, np.uint8)
    decoded = encodings.decode_color(make_message(stored, encoding, 2, height=4))
    assert decoded.shape == (4, 6, 3) and np.abs(decoded - np.array(ORANGE)).max() <= 2


@pytest.mark.parametrize("is_bigendian", [False, True])
@pytest.mark.parametrize(
    ("encoding", "values"),
    [
        ("16UC1", np.array([[1500, 0, 65535, 0]], "u2")),
        ("mono16", np.array([[1500, 0, 65535, 0]], "u2")),
        ("32FC1", np.array([[1.5, 0, np.nan, np.inf]], "f4")),
    ],
)
def test_depth_follows_rep_118(encoding, values, is_bigendian):
    depth_m = encodings.decode_depth(make_message(values, encoding, 1, is_bigendian))
    assert depth_m.dtype == np.float32
    np.testing.assert_allclose(depth_m, [[1.5, np.nan, np.nan, np.nan]], 1e-6)


def test_compressed_depth_and_color_are_decoded():
    png = cv2.imencode(".png", np.array([[0, 4951]], np.uint16))[1].tobytes()
    for prefix, name, expected_m in (
        (b"", "16UC1; png compressed", 4.951),
        (bytes(12), "16UC1; compressedDepth png", 4.951),
        (struct.pack("<iff", 0, 10100, -99), "32FC1; compressedDepth", 2.0),
    ):
        depth_m, _ = encodings.read_depth(SimpleNamespace(format=name, data=prefix + png))
        np.testing.assert_allclose(depth_m, [[np.nan, expected_m]], 1e-6)
    jpeg = cv2.imencode(".jpg", np.full((8, 8, 3), ORANGE[::-1], np.uint8))[1].tobytes()
    for name in ("jpeg", "rgb8; jpeg compressed bgr8", "bgr8; jpeg compressed bgr8"):
        assert (
            np.abs(
                encodings.read_color(SimpleNamespace(format=name, data=jpeg)) - np.array(ORANGE)
            ).max()
            <= 2
        )
    with pytest.raises(BadFrameError, match="not PNG"):
        encodings.read_depth(SimpleNamespace(format="16UC1; jpeg compressed mono8", data=jpeg))


@pytest.mark.parametrize(
    ("stored", "is_mosaic"), [("", True), ("bayer_rggb8", True), ("mono8", False), ("bgr8", False)]
)
def test_compressed_bayer_is_demosaiced_only_once(stored, is_mosaic):
    cells = np.tile(np.array([ORANGE[:2], ORANGE[1:]], np.uint8), (4, 4))
    png = cv2.imencode(".png", cells)[1].tobytes()
    rgb = encodings.read_color(
        SimpleNamespace(format=f"bayer_rggb8; png compressed {stored}", data=png)
    )
    assert (rgb == (ORANGE if is_mosaic else cells[..., None])).all()


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("h264", "codec of 'h264'"), ("rgb8; qoi compressed", "codec"), ("jpeg", "corrupt")],
)
def test_unsupported_codec_is_not_reported_as_corruption(name, pattern):
    with pytest.raises(BadFrameError, match=pattern):
        encodings.read_color(SimpleNamespace(format=name, data=b"\0\0\0\1\x67" * 9))


@given(
    encoding=st.sampled_from(
        ["rgb8", "nv12", "yuyv", "bayer_rggb16", "16UC1", "32FC1", "", "h264"]
    ),
    sizes=st.tuples(*[st.integers(0, 8) | st.just(2**32 - 1)] * 2, st.integers(0, 40)),
    data=st.binary(max_size=400),
)
def test_arbitrary_message_decodes_to_its_size_or_raises_bad_frame_error(encoding, sizes, data):
    height, width, step = sizes
    for decode in (encodings.decode_color, encodings.decode_depth):
        try:
            decoded = decode(
                cdr.Image(cdr.Header(0, 0, ""), height, width, encoding, 0, step, data)
            )
        except BadFrameError:
            continue
        assert decoded.shape[:2] == (height, width)


@given(
    frame_id=st.text("ab/_é", max_size=9),
    encoding=st.sampled_from(["rgb8", "32FC1", "abcdef", "bgra16x"]),
    truncated_length=st.integers(0, 40),
)
def test_cdr_serialization_matches_rclpy(frame_id, encoding, truncated_length):
    rgb = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    expected, header = (
        create_image_message(rgb, encoding, 7.25, frame_id),
        cdr.Header(7, 250_000_000, frame_id),
    )
    assert deserialize_message(cdr.write_image(header, rgb, encoding), Image) == expected
    assert cdr.read_image(serialize_message(expected)) == cdr.Image(
        header, 2, 3, encoding, 0, 9, rgb.tobytes()
    )
    compressed = deserialize_message(
        cdr.write_compressed(header, encoding, b"abc"), CompressedImage
    )
    assert cdr.read_image(serialize_message(compressed), True) == cdr.CompressedImage(
        header, encoding, b"abc"
    )
    with pytest.raises(BadFrameError):
        cdr.read_image(serialize_message(expected)[:truncated_length])


def test_cv_bridge_decodes_serialized_images(foggy):
    bridge = pytest.importorskip("cv_bridge", reason="cv_bridge comes with a system ROS").CvBridge()
    published = deserialize_message(cdr.write_image(cdr.Header(0, 0, "camera"), foggy.hazy), Image)
    assert np.array_equal(bridge.imgmsg_to_cv2(published, "bgr8"), foggy.hazy[..., ::-1])
    header = cdr.Header(0, 0, "camera")
    values = foggy.depth_m
    published = deserialize_message(cdr.write_image(header, values, "32FC1"), Image)
    assert np.array_equal(bridge.imgmsg_to_cv2(published, "32FC1"), values)
    jpeg = cdr.write_compressed(
        header, "rgb8; jpeg compressed bgr8", encode_image(foggy.hazy, ".jpg")
    )
    decoded = bridge.compressed_imgmsg_to_cv2(deserialize_message(jpeg, CompressedImage), "rgb8")
    assert cv2.PSNR(decoded, foggy.hazy) > 40


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 40))
def test_fill_holes_preserves_valid_depth_and_its_range(seed, height, width):
    rng = np.random.default_rng(seed)
    depth_mm = (
        rng.integers(500, 3000, (height, width)) * (rng.random((height, width)) < 0.2)
    ).astype(np.uint16)
    depth_mm[0, 0] = 1000
    filled = to_millimetres(fill_holes(to_metres(depth_mm)))
    assert np.array_equal(filled[depth_mm > 0], depth_mm[depth_mm > 0])
    assert filled.min() >= 500 and filled.max() <= 3000
