"""`dehaze run` on image files: formats, bit depths, depth files and errors."""

import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support.exif import build_drone_exif
from support.images import read_16_bit_pixels, read_pixels

from dehaze import Dehazer
from dehaze.errors import BadFrameError
from dehaze.imaging.frame import Frame
from dehaze.io.images.image_file import ImageFile, read_image_file, write_image_file
from dehaze.io.images.metadata import ImageMetadata
from dehaze.offline.escaping import escape_unprintable


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.PNG", {}),
        ("a.bmp", {}),
        ("a.ppm", {}),
        ("a.tif", {}),
        ("a.TIFF", {"compression": "tiff_lzw"}),
        ("a.webp", {"lossless": True}),
        ("really png.jpg", {"format": "PNG"}),
        ("-[red]%d\n\udcff霧.png", {}),
    ],
)
def test_lossless_output_equals_dehazer_result(run, hazy, dehazer, name, options):
    hazy.save(name, **options)
    assert run("-o", "out", "--", name).out.count("\n") == 1
    assert np.array_equal(read_pixels(Path("out", name)), dehazer(np.asarray(hazy)))
    with Image.open(name) as before, Image.open(Path("out", name)) as after:
        assert after.format == before.format


@pytest.mark.parametrize(
    ("suffix", "channels"),
    [(".png", 1), (".png", 3), (".png", 4), (".tif", 1), (".tif", 3), (".tif", 4), (".ppm", 3)],
)
def test_16_bit_image_is_processed_at_full_precision(run, hazy_uint16, dehazer, suffix, channels):
    rgb = hazy_uint16 if channels > 1 else hazy_uint16[..., :1].repeat(3, 2)
    stored = np.dstack((rgb[..., ::-1], hazy_uint16[::-1, :, 0]))[..., :channels]
    cv2.imwrite(f"a{suffix}", stored)
    run(f"a{suffix}", "-o", f"b{suffix}")
    expected = dehazer.step(Frame(rgb)).image
    if channels == 1:
        expected = cv2.cvtColor(expected, cv2.COLOR_RGB2GRAY)
    elif channels == 4:
        expected = np.dstack((expected, stored[..., 3]))
    assert np.array_equal(read_16_bit_pixels(f"b{suffix}"), expected)


def test_planar_16_bit_tiff_is_rejected(tmp_path, hazy_uint16):
    metadata = ImageMetadata(tiff_tags={284: 2})
    write_image_file(tmp_path / "a.tif", ImageFile(hazy_uint16, None, False, "TIFF", {}, metadata))
    with pytest.raises(BadFrameError, match="interleaved"):
        read_image_file(tmp_path / "a.tif")


def test_12_bit_ppm_is_scaled_to_full_range(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 2 1 4095\n" + struct.pack(">3H", 4095, 0, 1365) * 2)
    assert read_image_file(tmp_path / "a.ppm").rgb.tolist() == [[[65535, 0, 21845]] * 2]


@pytest.mark.parametrize(
    ("mode", "suffix", "expected_mode"),
    [
        ("L", ".jpg", "L"),
        ("L", ".pgm", "L"),
        ("1", ".png", "L"),
        ("LA", ".png", "LA"),
        ("LA", ".tif", "LA"),
        ("P", ".png", "RGB"),
        ("RGBA", ".png", "RGBA"),
        ("RGBA", ".tif", "RGBA"),
        ("RGBA", ".webp", "RGBA"),
        ("CMYK", ".jpg", "RGB"),
        ("CMYK", ".tif", "RGB"),
    ],
)
def test_color_mode_is_converted_and_alpha_is_preserved(run, hazy, mode, suffix, expected_mode):
    image = hazy.convert(mode)
    if mode.endswith("A"):
        image.putalpha(Image.linear_gradient("L").resize(hazy.size))
    image.save(f"a{suffix}")
    run(f"a{suffix}", "-o", f"b{suffix}", "--strength", 0)
    with Image.open(f"a{suffix}") as before, Image.open(f"b{suffix}") as after:
        assert after.mode == expected_mode
        before, after = np.asarray(before.convert("RGBA")), np.asarray(after.convert("RGBA"))
    assert cv2.PSNR(before, after) > 38
    assert np.array_equal(before[..., 3], after[..., 3])


def test_palette_transparency_becomes_alpha(run, hazy):
    palette = hazy.convert("P")
    palette.save("a.png", transparency=palette.getpixel((0, 0)))
    run("a.png", "-o", "b.png")
    assert np.array_equal(
        read_pixels("b.png")[..., 3] == 0, np.equal(palette, palette.getpixel((0, 0)))
    )


def test_mpo_preview_is_not_counted_as_page(run, hazy):
    hazy.save("a.jpg", "MPO", save_all=True, append_images=[hazy.reduce(4)])
    run("a.jpg", "-o", "b.jpg")
    assert read_pixels("b.jpg").shape == (240, 320, 3)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
def test_multi_page_file_is_rejected(run, hazy, name):
    hazy.save(name, save_all=True, append_images=[ImageOps.flip(hazy)])
    assert "2 pages or frames" in run(name, "-o", "out", fails=True).err


def test_format_conversion_reports_dropped_features(run, hazy_uint16):
    cv2.imwrite("a.png", np.dstack((hazy_uint16, hazy_uint16[..., 0])))
    assert "JPEG cannot hold its alpha or 16-bit precision" in run("a.png", "-o", "b.jpg").err
    assert read_pixels("b.jpg").shape == hazy_uint16.shape


def test_side_by_side_with_another_model_and_strength(run, hazy):
    result = run("in.png", "-o", "b.png", "--side-by-side", "--model", "dcp", "--strength", 0.5)
    assert "dcp on onnx" in result.out
    expected = Dehazer("dcp", strength=0.5)(np.asarray(hazy))
    assert np.array_equal(read_pixels("b.png"), np.hstack((hazy, expected)))


def test_depth_file_is_used(run, hazy, foggy, dehazer):
    np.save("depth.npy", foggy.depth_m)
    assert not run("in.png", "-o", "b.png", "--depth", "depth.npy").err
    assert np.array_equal(read_pixels("b.png"), dehazer(foggy.hazy, foggy.depth_m))


@pytest.mark.parametrize(
    ("corrupt_depth", "expected_warning"),
    [(np.transpose, "not aligned"), (np.zeros_like, "holes")],
)
def test_invalid_depth_is_ignored_with_warning(
    run, hazy, foggy, dehazer, corrupt_depth, expected_warning
):
    np.save("depth.npy", corrupt_depth(foggy.depth_m))
    assert expected_warning in run("in.png", "-o", "b.png", "--depth", "depth.npy").err
    assert np.array_equal(read_pixels("b.png"), dehazer(foggy.hazy))
    assert not run("in.png", "-o", "c.png", "--depth", "depth.npy", "--no-check-depth").err


def test_depth_in_other_units_is_used(run, hazy, foggy, dehazer):
    np.save("depth.npy", foggy.depth_m * 1000)
    assert not run("in.png", "-o", "b.png", "--depth", "depth.npy").err
    assert np.array_equal(read_pixels("b.png"), dehazer(foggy.hazy, foggy.depth_m * 1000))


def test_npy_header_with_oversized_shape_is_rejected(run, hazy):
    with open("depth.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 25, 1 << 25)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "not a complete" in run("in.png", "-o", "b.png", "--depth", "depth.npy", fails=True).err


@pytest.mark.parametrize("is_bigtiff", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiff_mask_becomes_alpha(run, foggy, dtype, is_bigtiff):
    rgb = foggy.hazy.astype(dtype)
    mask = np.tri(240, 320, dtype=bool)
    with tifffile.TiffWriter("a.tif", bigtiff=is_bigtiff) as file:
        for step, subfile_type in ((1, 0), (2, 1)):
            options = {"metadata": None, "tile": (64, 64), "compression": "zlib"}
            file.write(rgb[::step, ::step], photometric="rgb", subfiletype=subfile_type, **options)
            file.write(
                mask[::step, ::step], photometric="mask", subfiletype=subfile_type | 4, **options
            )
    run("a.tif", "-o", "b.tif", "--strength", 0)
    assert np.array_equal(tifffile.imread("b.tif"), np.dstack((rgb, mask * np.iinfo(dtype).max)))


def test_extra_tiff_band_is_preserved(run, foggy):
    bands = np.dstack((foggy.hazy, foggy.clear[..., 0]))
    tifffile.imwrite("a.tif", bands, photometric="rgb", extrasamples=[0], metadata=None)
    run("a.tif", "-o", "b.tif")
    with tifffile.TiffFile("b.tif") as after:
        assert after.pages[0].extrasamples == (0,)
        assert np.array_equal(after.asarray()[..., 3], bands[..., 3])
    assert "extra band" in run("a.tif", "-o", "b.png").err


@pytest.mark.parametrize(("band_count", "dtype"), [(5, "u1"), (3, "u2"), (2, "u2"), (3, "f4")])
def test_unsupported_tiff_variant_is_not_reported_as_corrupt(run, band_count, dtype):
    samples = np.zeros((8, 8, band_count), dtype)
    tifffile.imwrite("a.tif", samples, photometric="minisblack", planarconfig="contig")
    err = run("a.tif", "-o", "b.tif", fails=True).err
    assert "save it as" in err and "corrupt" not in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.png -o b.png", "there is no file"),
        ("in.png -o in.png --overwrite", "is an input"),
        ("in.png -o . --overwrite", "is an input"),
        ("in.png -o soft.png --overwrite", "is an input"),
        ("in.png -o hard.png --overwrite", "is an input"),
        ("in.png -o other.png --depth other.png --overwrite", "is an input"),
        ("in.png -o other.png", "add --overwrite"),
        ("in.png -o b.mp4", "b.mp4 does not have an image suffix"),
        ("in.png -o b.png --image /camera", "topic of a bag"),
        ("in.png -o b.png --depth absent.png", "there is no depth file"),
        ("in.png -o b.png --depth other.png", "depth must be one channel"),
        ("in.png -o b.png --strength 2", "from 0 to 1"),
        ("in.png -o b.png --model absent", "choose from"),
        ("truncated.jpg -o b.jpg", "truncated.jpg: the image is corrupt or truncated"),
        ("huge.png -o b.png", "over the limit"),
        ("float.tif -o b.tif", "8 or 16-bit"),
        ("notes.txt -o b.mp4", "not an image, video or bag"),
    ],
)
def test_invalid_input_gives_one_line_error_and_modifies_no_file(run, hazy, arguments, message):
    Path("soft.png").symlink_to("in.png")
    Path("hard.png").hardlink_to("in.png")
    hazy.reduce(8).save("other.png")
    hazy.save("truncated.jpg")
    Path("truncated.jpg").write_bytes(Path("truncated.jpg").read_bytes()[:2000])
    valid_png = Path("other.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 40_000, 8) + valid_png[24:29]
    Path("huge.png").write_bytes(
        valid_png[:12] + header + zlib.crc32(header).to_bytes(4, "big") + valid_png[33:]
    )
    hazy.convert("F").save("float.tif")
    Path("notes.txt").write_text("Manhole 12 to 13\n" * 200)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    err = run(*arguments.split(), fails=True).err
    assert message in err and "\n" not in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_overwrite_replaces_existing_file(run, hazy, dehazer):
    Path("b.png").write_text("old")
    run("in.png", "-o", "b.png", "--overwrite")
    assert np.array_equal(read_pixels("b.png"), dehazer(np.asarray(hazy)))


def test_image_input_imports_no_video_or_bag_library(hazy):
    command = [sys.executable, "-X", "importtime", "-m", "dehaze", "run", "in.png", "-o", "b.png"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "cv2" in imported and not imported & {"av", "rosbags", "mcap", "torch", "rclpy"}


@given(
    st.sampled_from(["PNG", "TIFF"]),
    st.sampled_from([np.uint8, np.uint16]),
    st.tuples(st.integers(1, 9), st.integers(2, 9)),
    st.booleans(),
    st.booleans(),
    st.sampled_from([{}, {"compression": "raw"}]),
)
def test_write_and_read_round_trip(
    tmp_path, file_format, dtype, shape, is_gray, has_alpha, encoder_options
):
    planes = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (*shape, 4), dtype)
    rgb = planes[..., [0, 0, 0] if is_gray else [0, 1, 2]]
    alpha = planes[..., 3] if has_alpha else None
    write_image_file(
        tmp_path / "a",
        ImageFile(rgb.copy(), alpha, is_gray, file_format, encoder_options, ImageMetadata()),
    )
    image = read_image_file(tmp_path / "a")
    assert np.array_equal(image.rgb, rgb) and np.array_equal(image.alpha, alpha)


@given(
    st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "BMP"]),
    st.integers(0, 600),
    st.binary(max_size=4),
)
def test_corrupt_file_is_read_or_raises_bad_frame_error(tmp_path, file_format, offset, replacement):
    file = io.BytesIO()
    Image.radial_gradient("L").reduce(8).convert("RGB").save(
        file, file_format, exif=build_drone_exif(6)
    )
    encoded = file.getvalue()
    (tmp_path / "a").write_bytes(
        encoded[:offset] + (replacement and replacement + encoded[offset + len(replacement) :])
    )
    try:
        assert read_image_file(tmp_path / "a").rgb.shape[2] == 3
    except BadFrameError as error:
        assert "\n" not in str(error)


@given(st.text(st.characters()))
def test_escaped_name_is_printable(name):
    assert escape_unprintable(name).isprintable()
    assert escape_unprintable(name) == name or not name.isprintable()
