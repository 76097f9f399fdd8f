"""The data files that recipes read, and their encoding for a training archive."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dehaze.data.cropping import limit_image_size
from dehaze.data.pairs import find_clear_images, find_pairs
from dehaze.data.splits import find_split_directories
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.imaging.depth import resize_nearest
from dehaze.io.images.files import encode_image, read_depth_m, read_rgb
from dehaze.training.recipe import Recipe, SourceRecipe
from dehaze.training.sources import OUTDOOR_SOURCE_TYPES

# Training keeps an outdoor image at this multiple of the sample size, if it is that wide.
_LARGE_IMAGE_SCALE = 9
_FREQUENT_RATIO = 2
_FREQUENT_QUALITY_BONUS = 12
_MAX_QUALITY = 95


@dataclass
class PackedFile:
    """An image or a depth file, with the requirements of all sources that read it."""

    path: Path
    name: Path
    """Its path in the archive's data directory."""
    is_depth: bool
    min_side: int = 0
    """The shorter side is not reduced below this, so that a sample still fits."""
    large_width: int = 0
    """If above 0, an image at least this wide is reduced to exactly this width."""
    is_frequent: bool = False
    """Whether it is sampled much more often than average, and so keeps more detail."""

    def encode(self, side: int, scale: float, quality: int) -> bytes:
        """Return an image as WebP, or depth as PNG or TIFF with its values unchanged.

        Args:
            side: The maximum width and height in pixels.
            scale: A factor on `side`, unless `is_frequent`.
            quality: The WebP quality from 1 to 100.
        """
        if self.is_frequent:
            scale = 1
            quality = min(_MAX_QUALITY, quality + _FREQUENT_QUALITY_BONUS)
        pixels = read_depth_m(self.path) if self.is_depth else read_rgb(self.path)
        longest, shortest = max(pixels.shape[:2]), min(pixels.shape[:2])
        side = max(round(side * scale), -(-self.min_side * longest // shortest))
        if 0 < self.large_width <= pixels.shape[1]:
            side = max(side, -(-self.large_width * longest // pixels.shape[1]))
        if self.is_depth:
            return self._encode_depth(pixels, get_image_size(limit_image_size(pixels, side)))
        bgr = cv2.cvtColor(limit_image_size(pixels, side), cv2.COLOR_RGB2BGR)
        return cv2.imencode(".webp", bgr, [cv2.IMWRITE_WEBP_QUALITY, quality])[1].tobytes()

    def _encode_depth(self, depth_m: Array, size: Size) -> bytes:
        depth_m = np.nan_to_num(resize_nearest(depth_m, size))
        if self.name.suffix == ".tif":
            return encode_image(depth_m, ".tif")
        depth_mm = np.rint(depth_m * 1000).astype(np.uint16)
        return cv2.imencode(".png", depth_mm, [cv2.IMWRITE_PNG_COMPRESSION, 9])[1].tobytes()


def _iter_source_files(source: SourceRecipe, root: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each file that training reads for `source`, and whether it is depth."""
    directory = root / source.directory
    if not directory.is_dir():
        raise DehazeError(f"{directory} is not a directory: name the parent of the sources")
    for split_directory in find_split_directories(directory):
        if source.source_type == "pairs":
            scenes = [([p.hazy, p.clear], p.depth) for p in find_pairs(split_directory)]
        else:
            scenes = [([image], depth) for image, depth in find_clear_images(split_directory)]
        for images, depth in scenes:
            yield from ((image, False) for image in images if image)
            if depth and source.source_type in ("rgbd", "pairs"):
                yield depth, True


def _create_packed_file(path: Path, is_depth: bool, root: Path) -> PackedFile:
    if not path.is_relative_to(root):
        raise DehazeError(f"{path} is outside {root}: name a directory that contains all sources")
    depth_suffix = ".png" if path.suffix.lower() in (".png", ".pgm") else ".tif"
    name = path.relative_to(root).with_suffix(depth_suffix if is_depth else ".webp")
    return PackedFile(path, name, is_depth)


def list_packed_files(recipes: list[tuple[Recipe, Size]], root: Path) -> list[PackedFile]:
    """List the files that training reads, each once.

    Args:
        recipes: Each recipe, with the width and height of its samples.
        root: The absolute directory of the sources.

    Raises:
        DehazeError: A source is missing or outside `root`, or two files would get the same name.
    """
    files: dict[Path, PackedFile] = {}
    for recipe, size in recipes:
        weights: Counter[Path] = Counter()
        for source in recipe.data.sources.values():
            if source.source_type == "rendered" or not source.weight:
                continue
            source_files = dict(_iter_source_files(source, root))
            for path, is_depth in source_files.items():
                new_file = _create_packed_file(Path(os.path.abspath(path)), is_depth, root)
                file = files.setdefault(new_file.name, new_file)
                if file.path != new_file.path:
                    raise DehazeError(
                        f"{file.path} and {path} would both become {file.name}: rename one"
                    )
                if source.source_type == "pairs":
                    file.min_side = max(file.min_side, *size)
                if source.source_type in OUTDOOR_SOURCE_TYPES:
                    file.large_width = max(file.large_width, _LARGE_IMAGE_SCALE * size[0])
                weights[file.name] += source.weight / len(source_files)  # type: ignore[assignment]
        threshold = _FREQUENT_RATIO * weights.total() / max(1, len(weights))
        for name, weight in weights.items():
            files[name].is_frequent |= weight > threshold
    for file in files.values():
        # The files of a pair must keep the same size.
        if file.min_side:
            file.is_frequent = False
            file.large_width = 0
    return list(files.values())
