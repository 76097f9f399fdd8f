"""Reading and writing image files with their bit depth, alpha channel and metadata."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin
from PIL.ExifTags import Base as Tag

from dehaze.errors import BadFrameError, DehazeError
from dehaze.imaging.arrays import Array
from dehaze.imaging.bit_depth import convert_to_uint8
from dehaze.imaging.compressed import (
    JPEG_EOI,
    decode_compressed_image,
    is_unterminated_jpeg,
    open_image_header,
)
from dehaze.io.images.files import IMAGE_SUFFIXES
from dehaze.io.images.metadata import ImageMetadata, read_metadata
from dehaze.io.images.raw import RAW_ERROR, TIFF_SIGNATURES, is_raw_photo
from dehaze.io.images.tiff import TiffParser, write_tiff

DEFAULT_QUALITY = 95
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".ppm", ".pgm"), "PPM"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".webp": "WEBP",
}
_FORMATS_WITH_16_BITS = {"PNG", "TIFF", "PPM"}
_FORMATS_WITH_ALPHA = {"PNG", "TIFF", "WEBP", "BMP"}
_FORMATS_WITH_GRAY_ALPHA = {"PNG", "TIFF"}
_FORMATS_WITH_METADATA = {"JPEG", "PNG", "TIFF", "WEBP"}
_PNG_HEADER_BYTES = 33
_PNG_BIT_DEPTH_OFFSET = 24
_WEBP_HEADER_BYTES = 12
_MP_ENTRY_TAG = 0xB002
_MIN_BYTES_PER_PIXEL = 16
_MAX_UNCHECKED_PIXELS = 8_000_000
# For each EXIF orientation: whether to mirror, then the anticlockwise quarter turns.
_ORIENTATIONS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}


@dataclass
class ImageFile:
    """A decoded image, with everything needed to write an equivalent file."""

    rgb: Array
    """Upright, HxWx3 in uint8 or uint16."""
    alpha: Array | None
    is_gray: bool
    format: str
    """Pillow's name for the file format."""
    encoder_options: dict[str, Any]
    """The file's compression settings, as arguments for Pillow's `save` or for `write_tiff`."""
    metadata: ImageMetadata
    is_reduced: bool = False
    """Whether `rgb` is smaller than the image in the file."""


def get_image_format(path: Path) -> str:
    """Return Pillow's name for the format that the suffix of `path` selects.

    Raises:
        DehazeError: The suffix is not in `IMAGE_SUFFIXES`.
    """
    if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
        raise DehazeError(
            f"{path} does not have an image suffix: end it in {', '.join(sorted(IMAGE_SUFFIXES))}, "
            "or in / for a directory"
        )
    return _FORMATS_BY_SUFFIX[path.suffix.lower()]


def is_lossy_format(path: Path) -> bool:
    """Whether the suffix of `path` selects an image format that has a quality setting."""
    return _FORMATS_BY_SUFFIX.get(path.suffix.lower()) in ("JPEG", "WEBP")


@contextmanager
def _translate_codec_errors(message: str) -> Iterator[None]:
    """Suppress warnings, and convert a codec's exceptions to BadFrameError with `message`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (DehazeError, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise many exception types on a corrupt file.
        if getattr(error, "errno", None) or getattr(error, "code", None) == cv2.Error.StsNoMem:
            raise  # A system error, unrelated to the file's content.
        raise BadFrameError(f"{message} ({error})") from error


def _validate_single_page(image: Any) -> None:
    """Reject a multi-page file. The previews that drones embed in JPEG files are not pages."""
    page_count = getattr(image, "n_frames", 1)
    if image.format == "MPO":
        types = [entry["Attribute"]["MPType"] for entry in image.mpinfo[_MP_ENTRY_TAG][1:]]
        page_count = 1 + sum(mp_type.startswith("Multi-Frame") for mp_type in types)
    if page_count > 1:
        raise BadFrameError(f"it has {page_count} pages or frames: save each as a separate file")


def _check_available_memory(pixel_count: int) -> None:
    """Raise MemoryError before decoding, since Linux overcommits and then kills the process."""
    if pixel_count > _MAX_UNCHECKED_PIXELS:
        import psutil

        available = psutil.virtual_memory().available
        with suppress(OSError, ValueError):  # A container's limit, if there is one.
            available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
        if pixel_count * _MIN_BYTES_PER_PIXEL > available:
            raise MemoryError


def _get_max_value(image: Any, encoded: bytes) -> int:
    """Return the largest sample value that OpenCV decodes. Pillow reduces colour to 8 bits."""
    if image.format == "PNG":
        return 65535 if encoded[_PNG_BIT_DEPTH_OFFSET] == 16 else 255
    if image.format == "PPM" and image.mode != "1":
        decoder, *_, arguments = image.tile[0]
        if decoder != "raw":
            return arguments[-1]
        return 65535 if image.mode == "I" else 255
    return 255


def _decode_with_opencv(image: Image.Image, encoded: bytes, max_value: int) -> Array:
    pixels = decode_compressed_image(encoded, cv2.IMREAD_UNCHANGED)
    if pixels.ndim == 3:
        _swap_red_and_blue(pixels)
    if max_value not in (255, 65535):
        pixels = cv2.addWeighted(pixels, 65535 / max_value, pixels, 0, 0, pixels)
    # OpenCV and Pillow both apply a TIFF's orientation themselves.
    return pixels if image.format == "TIFF" else _apply_orientation(pixels, image)


def _decode_with_pillow(image: Image.Image, metadata: ImageMetadata) -> Array:
    """Decode to uint8, and remove the ICC profile from `metadata` if it no longer applies."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.mode in ("LA", "PA", "RGBA") or "transparency" in image.info:
        mode += "A"
    if image.mode == "CMYK" and metadata.icc_profile:
        from PIL import ImageCms

        profiles = io.BytesIO(metadata.icc_profile), ImageCms.createProfile("sRGB")
        converted: Any = ImageCms.profileToProfile(image, *profiles, outputMode="RGB")
    else:
        converted = image if image.mode == mode else image.convert(mode)
    if image.mode in ("CMYK", "LAB"):
        metadata.icc_profile = b""
    return _apply_orientation(np.asarray(converted), image)


def _apply_orientation(pixels: Array, image: Image.Image) -> Array:
    is_mirrored, quarter_turns = _ORIENTATIONS.get(image.getexif().get(Tag.Orientation, 1), (0, 0))
    return np.rot90(pixels[:, ::-1] if is_mirrored else pixels, quarter_turns)


def _swap_red_and_blue(pixels: Array) -> None:
    cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, pixels)


def _get_encoder_options(image: Any, encoded: bytes) -> dict[str, Any]:
    if image.format == "WEBP":
        return {"lossless": b"VP8L" in _read_webp_chunk_ids(encoded)}
    if image.format == "TIFF":
        return {"compression": image.info.get("compression", "raw")}
    if image.format in ("JPEG", "MPO") and image.mode == "RGB":
        return {"subsampling": JpegImagePlugin.get_sampling(image)}
    return {}


def _read_webp_chunk_ids(encoded: bytes) -> Iterator[bytes]:
    offset = _WEBP_HEADER_BYTES
    while offset + 8 <= len(encoded):
        chunk_id, length = struct.unpack_from("<4sI", encoded, offset)
        yield chunk_id
        offset += 8 + length + length % 2


def _decode_image(
    encoded: bytes, tiff: TiffParser | None, min_side: int
) -> tuple[Array, str, dict[str, Any], ImageMetadata, bool]:
    """Return the upright pixels, format, encoder options, metadata, and whether it is reduced."""
    image = open_image_header(encoded)
    file_format = "JPEG" if image.format == "MPO" else str(image.format)
    if file_format not in _FORMATS_BY_SUFFIX.values():
        raise BadFrameError(f"its format is {file_format}: save it as PNG, JPEG or TIFF")
    _check_available_memory(image.width * image.height)
    if is_unterminated_jpeg(encoded):
        decode_compressed_image(encoded, cv2.IMREAD_UNCHANGED)  # Raises if the scan is truncated.
        image = open_image_header(encoded + JPEG_EOI)
    encoder_options = _get_encoder_options(image, encoded)
    if tiff:
        max_value = 65535 if tiff.is_high_bit_depth else 255
        encoder_options["extra_band"] = tiff.has_extra_band
    else:
        _validate_single_page(image)
        max_value = _get_max_value(image, encoded)
    metadata = read_metadata(image)
    full_size = image.size
    if min_side:
        image.draft(None, (min_side, min_side))
    if max_value > 255 or (tiff and tiff.needs_opencv):
        pixels = _decode_with_opencv(image, encoded, max_value)
    else:
        pixels = _decode_with_pillow(image, metadata)
    return pixels, file_format, encoder_options, metadata, image.size != full_size


def read_image_file(path: Path, min_side: int = 0) -> ImageFile:
    """Decode an image file, whose format is detected from its content.

    Args:
        path: The file.
        min_side: If not 0, a JPEG is decoded at the smallest scale with sides at least this long.

    Raises:
        BadFrameError: The file is corrupt, unsupported or too large. The message omits `path`.
        MemoryError: Processing the image would need more than the available memory.
    """
    encoded = path.read_bytes()
    if is_raw_photo(path, encoded):
        raise BadFrameError(RAW_ERROR)
    with _translate_codec_errors("the image is corrupt or truncated"):
        tiff = TiffParser(encoded) if encoded.startswith(TIFF_SIGNATURES) else None
        with tiff.report_unsupported_variant() if tiff else nullcontext():
            pixels, file_format, encoder_options, metadata, is_reduced = _decode_image(
                tiff.get_page_bytes() if tiff else encoded, tiff, min_side
            )
            mask = tiff.read_mask() if tiff else None
        if mask is not None and mask.shape != pixels.shape[:2]:
            raise BadFrameError(
                f"its mask has shape {mask.shape}, but the image has {pixels.shape[:2]}: "
                "save it with alpha"
            )
    del tiff, encoded
    pixels = np.atleast_3d(pixels)
    is_gray = pixels.shape[2] < 3
    has_alpha = pixels.shape[2] % 2 == 0
    rgb = pixels[..., :1].repeat(3, 2) if is_gray else np.ascontiguousarray(pixels[..., :3])
    alpha = pixels[..., -1].copy() if has_alpha else None
    if mask is not None:
        opacity = np.iinfo(rgb.dtype).max if alpha is None else alpha
        alpha = np.multiply(mask, opacity, dtype=rgb.dtype, casting="unsafe")
    return ImageFile(rgb, alpha, is_gray, file_format, encoder_options, metadata, is_reduced)


def convert_format(image: ImageFile, file_format: str) -> list[str]:
    """Convert `image` in place, so that it can be written in another format.

    Args:
        image: The image to modify.
        file_format: Pillow's name for the output format.

    Returns:
        The names of the features of `image` that `file_format` cannot store.
    """
    if file_format == image.format:
        return []
    dropped = []
    if image.encoder_options.get("extra_band"):
        image.alpha = None
        dropped.append("extra band")
    image.format = file_format
    image.encoder_options = {}
    if image.alpha is not None and file_format not in _FORMATS_WITH_ALPHA:
        image.alpha = None
        dropped.append("alpha")
    if image.rgb.itemsize == 2 and file_format not in _FORMATS_WITH_16_BITS:
        image.rgb = convert_to_uint8(image.rgb)
        if image.alpha is not None:
            image.alpha = cv2.convertScaleAbs(image.alpha, alpha=1 / 257)
        dropped.append("16-bit precision")
    has_metadata = image.metadata != ImageMetadata(dpi=image.metadata.dpi)
    if has_metadata and file_format not in _FORMATS_WITH_METADATA:
        dropped.append("metadata")
    return dropped


def write_image_file(path: Path, image: ImageFile) -> None:
    """Encode `image` in `image.format`, regardless of the suffix of `path`.

    This deletes `image.rgb`, since a copy of a large image would double the peak memory.

    Raises:
        BadFrameError: The encoder rejects the image.
    """
    pixels = cv2.cvtColor(image.rgb, cv2.COLOR_RGB2GRAY) if image.is_gray else image.rgb
    del image.rgb
    if image.alpha is not None:
        if image.is_gray and (image.format not in _FORMATS_WITH_GRAY_ALPHA or pixels.itemsize == 2):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
            image.metadata.icc_profile = b""
        pixels = np.dstack((pixels, image.alpha))
    with (
        path.open("wb") as file,
        _translate_codec_errors(f"it cannot be written as {image.format}"),
    ):
        if image.format == "TIFF":
            directory = image.metadata.build_tiff_directory()
            write_tiff(file, np.atleast_3d(pixels), directory, image.encoder_options)
        elif image.format == "PPM":
            _write_netpbm(file, pixels, image.metadata.software)
        elif pixels.itemsize == 2:
            _write_16_bit_png(file, pixels, image.metadata)
        else:
            options = image.metadata.get_save_options(image.format) | image.encoder_options
            options.setdefault("quality", DEFAULT_QUALITY)
            Image.fromarray(pixels).save(file, image.format, exact=True, **options)


def _write_netpbm(file: BinaryIO, pixels: Array, comment: str) -> None:
    """Write PPM or PGM with a comment, its only metadata, which neither library can write."""
    height, width = pixels.shape[:2]
    magic = "P6" if pixels.ndim == 3 else "P5"
    max_value = np.iinfo(pixels.dtype).max
    file.write(f"{magic}\n# {comment}\n{width} {height}\n{max_value}\n".encode())
    file.write(np.ascontiguousarray(pixels, f">u{pixels.itemsize}").view(np.uint8).data)


def _write_16_bit_png(file: BinaryIO, pixels: Array, metadata: ImageMetadata) -> None:
    if pixels.ndim == 3:
        _swap_red_and_blue(pixels)
    encoded = cv2.imencode(".png", pixels)[1].ravel().data
    file.write(encoded[:_PNG_HEADER_BYTES])
    # OpenCV writes no metadata, so copy the chunks that Pillow writes before a 1x1 image's data.
    buffer = io.BytesIO()
    Image.new("RGB", (1, 1)).save(buffer, "PNG", **metadata.get_save_options("PNG"))
    template = buffer.getvalue()
    file.write(template[_PNG_HEADER_BYTES : template.rindex(b"IDAT") - 4])
    file.write(encoded[_PNG_HEADER_BYTES:])
