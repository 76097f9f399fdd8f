"""Decoding of ROS colour and depth images, from live topics and from bags."""

import re
import struct
from typing import Any, Protocol

import cv2
import numpy as np

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, Size, get_image_size, validate_image_size
from dehaze.imaging.bit_depth import BitDepthNormalizer, reduce_to_uint8
from dehaze.imaging.compressed import UnknownFormatError, decode_compressed_image
from dehaze.imaging.depth import resize_nearest, to_metres


class ImageMessage(Protocol):
    """The fields of sensor_msgs/Image, common to rclpy, rosbags and `ros_messages.cdr`."""

    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: Any


class CompressedMessage(Protocol):
    """The fields of sensor_msgs/CompressedImage."""

    format: str
    data: Any


# The sample type, channel count and cv2 conversion code to RGB of each encoding.
_COLOR_ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    f"{name}{bits}": (f"u{bits // 8}", channels, code)
    for bits in (8, 16)
    for name, channels, code in (
        ("rgb", 3, None),
        ("bgr", 3, cv2.COLOR_BGR2RGB),
        ("rgba", 4, cv2.COLOR_RGBA2RGB),
        ("bgra", 4, cv2.COLOR_BGRA2RGB),
        ("mono", 1, cv2.COLOR_GRAY2RGB),
        # OpenCV names a pattern by its second row and column, ROS by its first.
        ("bayer_rggb", 1, cv2.COLOR_BayerBG2RGB),
        ("bayer_bggr", 1, cv2.COLOR_BayerRG2RGB),
        ("bayer_gbrg", 1, cv2.COLOR_BayerGR2RGB),
        ("bayer_grbg", 1, cv2.COLOR_BayerGB2RGB),
    )
} | {
    "yuyv": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422_yuy2": ("u1", 2, cv2.COLOR_YUV2RGB_YUY2),
    "uyvy": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": ("u1", 2, cv2.COLOR_YUV2RGB_UYVY),
    "nv12": ("u1", 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21),
    # The encodings that cv_bridge assigns to OpenCV images by default (passthrough).
    "8uc1": ("u1", 1, cv2.COLOR_GRAY2RGB),
    "8uc3": ("u1", 3, cv2.COLOR_BGR2RGB),
    "8uc4": ("u1", 4, cv2.COLOR_BGRA2RGB),
    "16uc1": ("u2", 1, cv2.COLOR_GRAY2RGB),
    "16uc3": ("u2", 3, cv2.COLOR_BGR2RGB),
    "16uc4": ("u2", 4, cv2.COLOR_BGRA2RGB),
}
_DEPTH_ENCODINGS = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
_CODECS = {"jpeg", "jpg", "png", "tiff", "tif", "bmp", "webp"}
_VIDEO_CODEC_PATTERNS = {
    "h264": re.compile(r"[hx][._-]?264|\bavc", re.IGNORECASE),
    "hevc": re.compile(r"[hx][._-]?265|hevc|\bhvc1|\bhev1", re.IGNORECASE),
}
_PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_DEPTH_HEADER = struct.Struct("<iff")


def is_depth_encoding(encoding: str) -> bool:
    return encoding.lower() in _DEPTH_ENCODINGS


def get_video_codec(image_format: str) -> str | None:
    """Get FFmpeg's name, `h264` or `hevc`, for a CompressedImage's `format`. None for others.

    Such messages depend on earlier ones, and need a `video_decoder.CompressedVideoDecoder`.
    """
    for codec, pattern in _VIDEO_CODEC_PATTERNS.items():
        if pattern.search(image_format):
            return codec
    return None


def _view_pixels(image: ImageMessage, sample_type: str, channels: int, rows: int) -> Array:
    """View `image.data` as [rows, width, channels], with its row padding and byte order."""
    validate_image_size(image.width, image.height)
    dtype = np.dtype((">" if image.is_bigendian else "<") + sample_type)
    pixel_bytes = dtype.itemsize * channels
    if image.step < image.width * pixel_bytes:
        raise BadFrameError(
            f"step {image.step} is too short for {image.width} pixels of {image.encoding}"
        )
    if len(image.data) < image.step * rows:
        raise BadFrameError(
            f"{image.width}x{image.height} {image.encoding} with step {image.step} needs "
            f"{image.step * rows} bytes, and the message has {len(image.data)}"
        )
    return np.ndarray(
        (rows, image.width, channels),
        dtype,
        image.data,
        0,
        (image.step, pixel_bytes, dtype.itemsize),
    )


def _convert_to_native_layout(pixels: Array) -> Array:
    return np.require(pixels, pixels.dtype.newbyteorder("="), ["C", "A"])


def decode_color(image: ImageMessage) -> Array:
    """Decode an Image to RGB without rescaling its samples.

    Returns:
        HxWx3 uint8 or uint16. Packed RGB is a view of `image.data`.

    Raises:
        BadFrameError: The encoding is not supported, or the size, step and data are inconsistent.
    """
    encoding = image.encoding.lower()
    if encoding not in _COLOR_ENCODINGS:
        hint = (
            ": it looks like depth"
            if encoding in _DEPTH_ENCODINGS
            else f": use one of {', '.join(_COLOR_ENCODINGS)}"
        )
        raise BadFrameError(f"{image.encoding[:40]!r} is not a colour encoding{hint}")
    sample_type, channels, code = _COLOR_ENCODINGS[encoding]
    is_planar = encoding.startswith("nv")
    if ((is_planar or channels == 2) and image.width % 2) or (is_planar and image.height % 2):
        raise BadFrameError(f"{encoding} needs an even size, not {image.width}x{image.height}")
    row_count = image.height * 3 // 2 if is_planar else image.height
    pixels = _convert_to_native_layout(_view_pixels(image, sample_type, channels, row_count))
    if encoding.startswith("bayer") and min(image.width, image.height) < 3:
        raise BadFrameError(f"{image.width}x{image.height} is too small for a Bayer pattern")
    if pixels.size == channels:
        # OpenCV 4.5.4 cannot convert a 1x1 image.
        pixels = np.tile(pixels, (1, 2, 1))
    return (pixels if code is None else cv2.cvtColor(pixels, code))[:, : image.width]


def decode_depth(image: ImageMessage, size: Size | None = None) -> Array:
    """Decode a depth Image to float32 metres, with NaN for unknown depth.

    Args:
        image: A message with the encoding 16UC1, mono16 or 32FC1.
        size: If given, the image is subsampled to this size before it is converted.

    Raises:
        BadFrameError: The encoding is not supported, or the size, step and data are inconsistent.
    """
    if not is_depth_encoding(image.encoding):
        raise BadFrameError(
            f"{image.encoding[:40]!r} is not a depth encoding: use 16UC1, mono16 or 32FC1"
        )
    depth = _view_pixels(image, _DEPTH_ENCODINGS[image.encoding.lower()], 1, image.height)[..., 0]
    return to_metres(resize_nearest(depth, size) if size else depth)


def decode_compressed_color(image: CompressedMessage) -> Array:
    """Decode a CompressedImage to HxWx3 RGB in uint8 or uint16.

    Args:
        image: Its `format` is a codec name, or has the form `rgb8; jpeg compressed bgr8`: the
            source encoding, the codec and the stored encoding.

    Raises:
        BadFrameError: The data is corrupt, is depth, or has an unsupported codec or sample type.
    """
    tokens = re.split(r"[;/\s]+", image.format.lower().strip())
    source_encoding, stored_encoding = tokens[0], tokens[-1]
    if "compresseddepth" in tokens or source_encoding == "32fc1":
        raise BadFrameError(f"{image.format[:60]!r} is depth, not colour")
    # A different stored encoding, even mono8, means that the transport has already demosaiced.
    is_mosaic = source_encoding.startswith("bayer") and source_encoding in _COLOR_ENCODINGS
    is_mosaic = is_mosaic and (
        stored_encoding == source_encoding or stored_encoding not in _COLOR_ENCODINGS
    )
    flags = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_ANYCOLOR if is_mosaic else cv2.IMREAD_COLOR)
    try:
        pixels = decode_compressed_image(bytes(image.data), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except UnknownFormatError as error:
        if set(tokens) & _CODECS or not source_encoding:
            raise
        raise BadFrameError(
            f"the codec of {image.format[:60]!r} is not supported: use the camera's raw topic, "
            "or one in JPEG or PNG"
        ) from error
    if pixels.dtype not in (np.uint8, np.uint16):
        raise BadFrameError(f"the image has {pixels.dtype} samples: use uint8 or uint16")
    if pixels.ndim == 2:
        if min(pixels.shape) < 3:
            raise BadFrameError(
                "{}x{} is too small for a Bayer pattern".format(*get_image_size(pixels))
            )
        return cv2.cvtColor(pixels, _COLOR_ENCODINGS[source_encoding][2] or 0)
    is_rgb = len(tokens) > 2 and stored_encoding in ("rgb8", "rgb16", "rgba8", "rgba16")
    return pixels if is_rgb else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def decode_compressed_depth(image: CompressedMessage) -> Array:
    """Decode compressedDepth or a plain 16-bit PNG to float32 metres, with NaN for unknown depth.

    The 32FC1 form of compressedDepth stores quantised inverse depth.

    Raises:
        BadFrameError: The data is not a valid single-channel 16-bit PNG.
    """
    payload = bytes(image.data)
    png_offset = 0 if payload.startswith(_PNG_MAGIC) else _DEPTH_HEADER.size
    if not payload.startswith(_PNG_MAGIC, png_offset):
        raise BadFrameError(
            f"depth in the format {image.format[:60]!r} is not PNG: use the raw topic, or "
            "compressedDepth with `format: png`"
        )
    stored = decode_compressed_image(payload[png_offset:], cv2.IMREAD_UNCHANGED)
    if stored.ndim != 2 or stored.dtype != np.uint16:
        raise BadFrameError("the compressed depth is not one 16-bit channel: use compressedDepth")
    if not (png_offset and image.format.lower().startswith("32fc1")):
        return to_metres(stored)
    _, scale, shift = _DEPTH_HEADER.unpack_from(payload)
    with np.errstate(all="ignore"):
        return to_metres(np.where(stored > 0, scale / (stored - np.float32(shift)), 0))


def read_full_precision_color(message: Any, normalizer: BitDepthNormalizer) -> Array:
    """Decode one frame of a camera without losing precision.

    Args:
        message: An Image or a CompressedImage.
        normalizer: Tracks the bit depth of this camera across frames.

    Returns:
        HxWx3 RGB in uint8 or uint16, scaled to the full range of the dtype.

    Raises:
        BadFrameError: The message is corrupt, or its encoding is not supported.
    """
    decode = decode_compressed_color if hasattr(message, "format") else decode_color
    return normalizer.normalize_pixels(decode(message))


def read_color(message: Any) -> Array:
    """Decode an Image or a CompressedImage to uint8 RGB, with the bit depth of this frame alone."""
    return reduce_to_uint8(read_full_precision_color(message, BitDepthNormalizer()))


def read_depth(message: Any, sample_size: Size | None = None) -> tuple[Array, Size]:
    """Decode a depth message.

    Args:
        message: An Image or a CompressedImage.
        sample_size: If given, an Image is subsampled to this size before it is converted.

    Returns:
        Float32 metres with NaN for unknown depth, and the message's original size.

    Raises:
        BadFrameError: The message is corrupt, or its encoding is not supported.
    """
    if hasattr(message, "format"):
        depth_m = decode_compressed_depth(message)
        return depth_m, get_image_size(depth_m)
    return decode_depth(message, sample_size), (message.width, message.height)
