"""JPEG without its EOI marker, and camera raw files."""

import io
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import Base as Tag

from dehaze.errors import BadFrameError
from dehaze.imaging.compressed import UnknownFormatError, decode_compressed_image
from dehaze.io.images.files import read_rgb
from dehaze.io.images.image_file import read_image_file
from dehaze.io.images.raw import is_raw_or_tiff
from dehaze.io.ros_messages.encodings import decode_compressed_color

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8))


def encode_noise_image(file_format, mode="RGB", **options):
    NOISE.convert(mode).save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("tail", [b"", b"\xff", bytes(3), bytes(500)])
@pytest.mark.parametrize(
    "options", [{}, {"mode": "L"}, {"restart_marker_rows": 1}, {"comment": b"\xff\xd9"}]
)
def test_jpeg_without_eoi_decodes_to_the_same_pixels(tmp_path, options, tail):
    complete = encode_noise_image("JPEG", **options)
    (tmp_path / "a.jpg").write_bytes(complete)
    (tmp_path / "b.jpg").write_bytes(unterminated := complete[:-2] + tail)
    expected = decode_compressed_image(complete, cv2.IMREAD_COLOR)
    assert np.array_equal(decode_compressed_image(unterminated, cv2.IMREAD_COLOR), expected)
    assert np.array_equal(
        read_image_file(tmp_path / "b.jpg").rgb, read_image_file(tmp_path / "a.jpg").rgb
    )


@given(
    options=st.sampled_from([{}, {"restart_marker_blocks": 1}, {"progressive": True}]),
    missing_bytes=st.integers(4, 30) | st.integers(4, 1900),
)
def test_truncated_jpeg_is_reported_as_truncated(options, missing_bytes):
    encoded = encode_noise_image("JPEG", quality=95, **options)[:-missing_bytes]
    with pytest.raises(BadFrameError, match="truncated") as raised:
        decode_compressed_image(encoded, cv2.IMREAD_COLOR)
    assert not isinstance(raised.value, UnknownFormatError)


@pytest.mark.parametrize(
    ("name", "encoded"),
    [
        ("a.DNG", encode_noise_image("TIFF", tiffinfo={Tag.DNGVersion: b"\1\4\0\0"})),
        ("renamed.tif", encode_noise_image("TIFF", tiffinfo={Tag.DNGVersion: b"\1\4\0\0"})),
        ("a.nef", encode_noise_image("TIFF")),
        ("canon.tif", b"II*\0\x10\0\0\0CR\2\0" + bytes(100)),
        ("panasonic.raw", b"IIU\0" + bytes(100)),
        ("fujifilm.jpg", b"FUJIFILMCCD-RAW 0201" + bytes(100)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_raw_photo_is_reported_as_raw(tmp_path, name, encoded):
    (path := tmp_path / name).write_bytes(encoded)
    assert is_raw_or_tiff(path)
    with pytest.raises(BadFrameError, match=r"^it is a camera raw photo: export it"):
        read_image_file(path)


def test_tiff_is_detected_by_its_signature(tmp_path):
    (tmp_path / "map.gtiff").write_bytes(encode_noise_image("TIFF"))
    (tmp_path / "clip.raw").write_bytes(bytes(100))
    assert is_raw_or_tiff(tmp_path / "map.gtiff")
    assert not is_raw_or_tiff(tmp_path / "clip.raw") and not is_raw_or_tiff(tmp_path)
    assert np.array_equal(read_image_file(tmp_path / "map.gtiff").rgb, NOISE)


@pytest.mark.parametrize("name", ["a.DNG", "a.nef", "a.CR3"])
def test_run_reports_raw_photo(run, name):
    NOISE.save(name, "TIFF")
    assert f"{name}: it is a camera raw photo" in run(name, "-o", "b.jpg", fails=True).err


def test_truncated_mjpeg_frame_is_not_an_unsupported_codec():
    message = SimpleNamespace(format="mjpeg", data=encode_noise_image("JPEG")[:-200])
    with pytest.raises(BadFrameError, match="truncated"):
        decode_compressed_color(message)


def test_ten_bit_file_is_read_at_full_brightness(tmp_path):
    expected = np.asarray(NOISE)
    cv2.imwrite(str(tmp_path / "a.png"), expected[..., ::-1].astype(np.uint16) * 4)
    assert np.abs(read_rgb(tmp_path / "a.png").astype(int) - expected).max() <= 1
