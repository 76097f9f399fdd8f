"""An output image has its input's metadata, and records how it was processed."""

import io
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as Tag
from support.exif import (
    DATE_TIME_ORIGINAL,
    EXIF_IFD,
    GPS,
    GPS_IFD,
    MAKE,
    MAKER_NOTE,
    ORIENTATION,
    build_drone_exif,
)
from support.images import read_16_bit_pixels, read_pixels

from dehaze import __version__
from dehaze.io.images.exif import append_software_tag, normalize_exif
from dehaze.io.images.image_file import ImageFile, read_image_file, write_image_file
from dehaze.io.images.metadata import ImageMetadata

TIE_POINT = 33922
TYPE_DOUBLE = 12
XMP = b'<x:xmpmeta drone-dji:GimbalYawDegree="12.5" tiff:Orientation="6"/>'
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def assert_drone_metadata(path):
    with Image.open(path) as image:
        exif = image.getexif()
        assert (exif[MAKE], exif.get(ORIENTATION, 1)) == ("DJI", 1)
        assert exif.get_ifd(GPS_IFD) == GPS
        assert exif.get_ifd(EXIF_IFD) == {
            DATE_TIME_ORIGINAL: "2021:05:04 10:00:00",
            MAKER_NOTE: b"maker's own",
        }
        assert image.info["icc_profile"] == ICC
    assert Path(path).read_bytes().count(XMP.replace(b'"6"', b'"1"')) == 1


@pytest.mark.parametrize("output_suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("input_suffix", [".jpg", ".png", ".tif", ".webp"])
def test_metadata_is_preserved_and_orientation_is_applied(run, hazy, input_suffix, output_suffix):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", XMP.decode())
    exif = Image.Exif()
    exif.load(build_drone_exif(6))
    exif.update({Tag.XMLPacket: XMP} if input_suffix == ".tif" else {})
    hazy.save(f"a{input_suffix}", exif=exif, icc_profile=ICC, xmp=XMP, pnginfo=chunks)
    run(f"a{input_suffix}", "-o", f"b{output_suffix}", "--strength", 0)
    assert_drone_metadata(f"b{output_suffix}")
    assert cv2.PSNR(read_pixels(f"b{output_suffix}"), np.rot90(hazy, -1).copy()) > 30


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_orientation_matches_pillow_exif_transpose(tmp_path, orientation, suffix, dtype):
    path = tmp_path / f"a{suffix}"
    stored = np.arange(12, dtype=dtype).reshape(3, 4)
    Image.fromarray(stored).save(path, exif=build_drone_exif(orientation))
    reference = Image.fromarray(stored)
    reference.getexif()[ORIENTATION] = orientation
    assert np.array_equal(read_image_file(path).rgb[..., 0], ImageOps.exif_transpose(reference))


@pytest.mark.parametrize(("name", "file_format"), [("a.png", "PNG"), ("a.tif", "TIFF")])
def test_16_bit_color_preserves_metadata(run, hazy_uint16, name, file_format):
    metadata = ImageMetadata(build_drone_exif(), ICC, XMP, dpi=(300, 300))
    write_image_file(
        Path(name), ImageFile(hazy_uint16.copy(), None, False, file_format, {}, metadata)
    )
    run(name, "-o", "out", "--strength", 0)
    assert_drone_metadata(Path("out", name))
    assert np.array_equal(read_16_bit_pixels(Path("out", name)), hazy_uint16)
    assert read_image_file(Path("out", name)).metadata.dpi == pytest.approx((300, 300), abs=0.01)


def test_geotiff_tags_keep_their_values_and_types(run, hazy):
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.tagtype[TIE_POINT] = TYPE_DOUBLE
    tags[TIE_POINT] = (0.0, 0.0, 0.0, 500000.125, 4e6, 0.0)
    hazy.save("a.tif", tiffinfo=tags)
    run("a.tif", "-o", "b.tif")
    with Image.open("b.tif") as after:
        assert after.tag_v2[TIE_POINT] == tags[TIE_POINT]
        assert after.tag_v2.tagtype[TIE_POINT] == TYPE_DOUBLE


@pytest.mark.parametrize("suffixes", [(".tif", ".jpg"), (".jpg", ".tif"), (".tif", ".tif")])
def test_non_ascii_tag_bytes_are_preserved(run, hazy, suffixes):
    exif = Image.Exif()
    texts = ("Jürgen Groß".encode(), "鏡頭".encode())
    exif.update({Tag.Artist: "A" * len(texts[0]), EXIF_IFD: {Tag.LensModel: "B" * len(texts[1])}})
    block = exif.tobytes().replace(b"A" * len(texts[0]), texts[0])
    hazy.save("0.jpg", exif=block.replace(b"B" * len(texts[1]), texts[1]))
    run("0.jpg", "-o", f"1{suffixes[0]}")
    run(f"1{suffixes[0]}", "-o", f"2{suffixes[1]}")
    assert all(text + b"\0" in Path(f"2{suffixes[1]}").read_bytes() for text in texts)


@pytest.mark.parametrize("tail", [b"", b"a maker's own data"])
def test_exif_thumbnail_is_erased(run, hazy, tail):
    hazy.reduce(8).save(file := io.BytesIO(), "JPEG")
    thumbnail = file.getvalue()
    entry = struct.Struct("<HHII")
    first_ifd = (
        b"II*\0" + struct.pack("<IH", 8, 1) + entry.pack(ORIENTATION, 3, 1, 1) + b"\x1a\0\0\0"
    )
    thumbnail_ifd = (
        b"\2\0" + entry.pack(513, 4, 1, 56) + entry.pack(514, 4, 1, len(thumbnail)) + bytes(4)
    )
    hazy.save("a.jpg", exif=b"Exif\0\0" + first_ifd + thumbnail_ifd + thumbnail + tail)
    run("a.jpg", "-o", "b.jpg")
    after = Path("b.jpg").read_bytes()
    assert thumbnail[-80:] not in after and after.count(b"\xff\xd8\xff") == 1 and tail in after


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_provenance_is_appended_to_software_tag(run, hazy, suffix):
    (exif := Image.Exif())[Tag.Software] = "v01.2"
    hazy.save(f"a{suffix}", exif=exif)
    run(f"a{suffix}", "-o", f"b{suffix}", "--look", "natural", "--strength", 0.5)
    with Image.open(f"b{suffix}") as after:
        software = after.getexif()[Tag.Software]
    assert software.startswith(f"v01.2; dehaze {__version__}, model pipe")
    assert software.endswith("look natural, strength 0.5, brightness 1")


@given(st.integers(0, len(build_drone_exif())))
def test_append_software_tag_preserves_offsets_in_truncated_block(length):
    block = build_drone_exif()[:length] if length > 6 else b""
    tagged = append_software_tag(block, "dehaze")
    (exif := Image.Exif()).load(tagged)
    assert tagged[14 : len(block)] == block[14:]
    assert b"dehaze\0" in tagged and (
        length < len(build_drone_exif()) or exif.get_ifd(GPS_IFD) == GPS
    )


@given(st.integers(7, len(build_drone_exif())))
def test_normalize_exif_preserves_offsets_in_truncated_block(length):
    assert normalize_exif(build_drone_exif(1)[:length]) == build_drone_exif(1)[:length]
    assert len(normalize_exif(build_drone_exif(6)[:length])) == length
