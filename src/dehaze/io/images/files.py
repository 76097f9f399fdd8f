"""Reading and writing image and depth files as arrays, without their metadata."""

from pathlib import Path
from tokenize import TokenError

import cv2
import numpy as np

from dehaze.errors import BadFrameError
from dehaze.imaging.arrays import Array, get_image_size, validate_image_size
from dehaze.imaging.bit_depth import convert_to_uint8
from dehaze.imaging.compressed import decode_compressed_image
from dehaze.imaging.depth import to_metres
from dehaze.storage import is_special_file, list_entries, write_bytes

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm"}
)
DEPTH_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".pgm", ".npy"})


def list_files(
    directory: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES, recursive: bool = False
) -> list[Path]:
    """List the files in `directory`, excluding ignored entries, FIFOs, sockets and devices.

    Args:
        directory: The directory to search.
        suffixes: The suffixes to include, in lower case.
        recursive: Whether to search subdirectories.

    Returns:
        The sorted paths.
    """
    return [
        path
        for path in list_entries(directory, "**/*" if recursive else "*")
        if path.suffix.lower() in suffixes and not (path.is_dir() or is_special_file(path))
    ]


def _decode_file(path: Path, flags: int) -> Array:
    try:
        return decode_compressed_image(path.read_bytes(), flags)
    except BadFrameError as error:
        raise BadFrameError(f"{path}: {error}") from error


def read_rgb(path: Path) -> Array:
    """Read an image as HxWx3 uint8 RGB.

    Raises:
        BadFrameError: The file cannot be decoded, or its samples are not uint8 or uint16.
    """
    bgr = _decode_file(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if bgr.dtype not in (np.uint8, np.uint16):
        raise BadFrameError(f"{path} has {bgr.dtype} samples: expected uint8 or uint16")
    return cv2.cvtColor(convert_to_uint8(bgr), cv2.COLOR_BGR2RGB)


def read_depth_m(path: Path) -> Array:
    """Read a depth file of 16-bit millimetres or floating-point metres.

    Returns:
        HxW float32 metres, NaN where unknown.

    Raises:
        BadFrameError: The file is corrupt, is too large, or has another shape or sample type.
    """
    if path.suffix.lower() == ".npy":
        try:
            # Memory-mapped, so that the declared shape is validated before any allocation.
            depth = np.asarray(np.lib.format.open_memmap(path, "r"))
        except (ValueError, EOFError, OverflowError, TokenError) as error:
            raise BadFrameError(f"{path} is not a complete numeric NumPy array") from error
    else:
        depth = _decode_file(path, cv2.IMREAD_UNCHANGED)
    if depth.ndim != 2 or depth.itemsize < 2 or depth.dtype.kind not in "uif":
        raise BadFrameError(
            f"{path} has dtype {depth.dtype} and shape {depth.shape}: depth must be one channel of "
            "16-bit millimetres or floating-point metres"
        )
    validate_image_size(*get_image_size(depth))
    return to_metres(depth)


def encode_image(image: Array, suffix: str, quality: int = 95) -> bytes:
    """Encode an image in memory.

    Args:
        image: HxWx3 RGB, or HxW with one channel.
        suffix: The suffix of the format, such as ".png".
        quality: The JPEG quality from 0 to 100, used if `suffix` is ".jpg".

    Returns:
        The content of the file.
    """
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def write_image(path: Path, image: Array) -> None:
    """Write RGB or one channel atomically, in the format that the suffix of `path` selects."""
    write_bytes(path, encode_image(image, path.suffix))
