"""The files common to all dataset directories: manifest, depth images and contact sheet."""

from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from dehaze.data.pairs import CONTACT_SHEET
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.imaging.depth import INVALID_DEPTH_MM, resize_nearest, to_metres, to_millimetres
from dehaze.io.images.files import read_depth_m, read_rgb, write_image
from dehaze.storage import PARTIAL_PREFIX, convert_document, is_ignored, read_yaml_mapping

MANIFEST_NAME = "manifest.yaml"
MANIFEST_FORMAT = 2
_TILE_WIDTH = 224
T = TypeVar("T")


def load_existing_manifest(directory: Path, manifest_type: type[T], made_by: str) -> T | None:
    """Load the manifest of an output directory, and delete partial files of an interrupted run.

    Args:
        directory: The output directory.
        manifest_type: The document class to decode.
        made_by: The command that must have written the directory.

    Returns:
        The manifest, or None if the directory is missing or empty.

    Raises:
        DehazeError: The directory holds files that `made_by` did not write.
    """
    if not directory.exists() or all(is_ignored(Path(path.name)) for path in directory.iterdir()):
        return None
    path = directory / MANIFEST_NAME
    mapping = read_yaml_mapping(path) if path.is_file() else {}
    if mapping.get("made_by") != made_by:
        raise DehazeError(
            f"{directory} holds files that `{made_by}` did not write: name a new directory"
        )
    manifest = convert_document(mapping, manifest_type, path, MANIFEST_FORMAT)
    for partial_file in list(filter(Path.is_file, directory.rglob(f"{PARTIAL_PREFIX}*"))):
        partial_file.unlink()
    return manifest


def get_depth_path(directory: Path, stem: str) -> Path:
    """Return the path of the file that `write_depth` wrote for `stem`."""
    tiff_path = directory / f"{stem}.tif"
    return tiff_path if tiff_path.exists() else directory / f"{stem}.png"


def write_depth(directory: Path, stem: str, depth_m: Array) -> Array:
    """Write a 16-bit PNG in millimetres or, if that would overflow, a float TIFF in metres.

    Returns:
        The depth in metres, quantized as it was stored.
    """
    if float(depth_m.max()) * 1000 >= INVALID_DEPTH_MM - 1:
        write_image(directory / f"{stem}.tif", depth_m)
        return depth_m
    depth_mm = np.maximum(to_millimetres(depth_m), 1)
    write_image(directory / f"{stem}.png", depth_mm)
    return to_metres(depth_mm)


def _render_tile(path: Path, size: Size) -> Array:
    if path.parent.name != "depth":
        return cv2.resize(read_rgb(path), size, interpolation=cv2.INTER_AREA)
    depth_m = np.nan_to_num(resize_nearest(read_depth_m(path), size))
    levels = cv2.convertScaleAbs(depth_m, alpha=255 / (float(depth_m.max()) or 1))
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)


def write_contact_sheet(directory: Path, rows: list[list[Path]]) -> None:
    """Write a grid of thumbnails, with depth coloured from blue (near) to red (far).

    Args:
        directory: The dataset's directory.
        rows: The files of each row, starting with a colour image. Short rows are padded with black.
    """
    width, height = get_image_size(read_rgb(rows[0][0]))
    tile_height = int(np.clip(_TILE_WIDTH * height // width, 16, 2 * _TILE_WIDTH))
    sheet = np.zeros((len(rows), tile_height, max(map(len, rows)), _TILE_WIDTH, 3), np.uint8)
    for row, paths in enumerate(rows):
        for column, path in enumerate(paths):
            sheet[row, :, column] = _render_tile(path, (_TILE_WIDTH, tile_height))
    write_image(directory / CONTACT_SHEET, sheet.reshape(len(rows) * tile_height, -1, 3))
