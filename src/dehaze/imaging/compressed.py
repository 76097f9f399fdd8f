"""Decoding of compressed images: files, CompressedImage and compressedDepth."""

import io
import warnings

import cv2
import numpy as np
from PIL import Image

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, validate_image_size

_JPEG_SOI = b"\xff\xd8"
_JPEG_SOS = b"\xff\xda"
JPEG_EOI = b"\xff\xd9"
# libjpeg reads up to 8 bytes ahead. In the standard Huffman tables this pattern decodes to nonzero
# coefficients, unlike the zero bits that libjpeg substitutes after an EOI.
_JPEG_PADDING = b"\xee" * 8


class UnknownFormatError(BadFrameError):
    """The data does not start with the header of a supported image format."""


def open_image_header(encoded: bytes) -> Image.Image:
    """Parse only the header, so that an oversized image is rejected before it is allocated.

    Args:
        encoded: The bytes of an image file.

    Returns:
        The image, whose pixels are not decoded yet.

    Raises:
        UnknownFormatError: The format is not recognised.
        BadFrameError: The image is HEIF, has a corrupt JPEG header, or exceeds the size limit.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            image = Image.open(io.BytesIO(encoded))
    except Image.DecompressionBombError as error:
        raise BadFrameError("the image is far over the size limit: downscale it") from error
    except (OSError, ValueError) as error:
        if encoded[4:8] == b"ftyp":
            raise BadFrameError("it is a HEIF photo or a video: save it as JPEG or PNG") from error
        if encoded.startswith(_JPEG_SOI):
            raise BadFrameError("the JPEG header is corrupt or truncated") from error
        raise UnknownFormatError("not an image, or its header is corrupt") from error
    validate_image_size(*image.size)
    return image


def is_unterminated_jpeg(encoded: bytes) -> bool:
    """Return whether `encoded` is a JPEG with no end-of-image (EOI) marker after its last scan."""
    return (
        encoded.startswith(_JPEG_SOI)
        and not encoded.endswith(JPEG_EOI)
        and encoded.rfind(JPEG_EOI) < encoded.rfind(_JPEG_SOS)
    )


def _decode_unterminated_jpeg(encoded: bytes, flags: int) -> Array:
    """Decode a JPEG that lacks only its EOI marker, as some MJPEG cameras send it.

    Given an EOI, libjpeg fills in a truncated scan without an error. The scan is complete only if
    the pixels do not depend on what follows it. A progressive JPEG never passes, since more scans
    might have followed.
    """
    encoded = encoded.rstrip(b"\xff")
    padded = cv2.imdecode(np.frombuffer(encoded + _JPEG_PADDING, np.uint8), flags)
    if padded is not None:
        terminated = cv2.imdecode(np.frombuffer(encoded + JPEG_EOI, np.uint8), flags)
        if terminated is not None and np.array_equal(padded, terminated):
            return terminated
    raise BadFrameError("the image is corrupt or truncated: the JPEG has no end marker (EOI)")


def decode_compressed_image(encoded: bytes, flags: int) -> Array:
    """Decode an image after validating its header.

    Args:
        encoded: The bytes of an image file.
        flags: A combination of `cv2.IMREAD_*` flags.

    Returns:
        The pixels, in OpenCV's channel order.

    Raises:
        BadFrameError: The image is unsupported, corrupt, truncated or over the size limit.
    """
    open_image_header(encoded)
    if is_unterminated_jpeg(encoded):
        return _decode_unterminated_jpeg(encoded, flags)
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    if image is None:
        raise BadFrameError("the image is corrupt or truncated")
    return image
