"""Loading of a recipe's sources, split into training and validation items."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2

from dehaze.data.grouping import group_images, make_thumbnail
from dehaze.data.pairs import ImagePair, find_clear_images, find_pairs
from dehaze.data.splits import find_split_directories, split_train_val
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, Size, get_image_size
from dehaze.imaging.depth import fill_holes, resize_nearest
from dehaze.io.images.files import read_depth_m, read_rgb
from dehaze.storage import get_natural_sort_key
from dehaze.synthesis.renderer import PipeRenderer
from dehaze.synthesis.scenes import remove_overlay
from dehaze.training.recipe import DataRecipe, SourceRecipe

OUTDOOR_SOURCE_TYPES = "ground", "vista", "street"
_PIPE_COUNT = 120
_MAX_CACHED_PHOTOS = 8000
T = TypeVar("T")


@dataclass(frozen=True)
class SourcePhoto:
    """A clear image, cached at a multiple of the sample size `size`."""

    path: Path
    depth_path: Path | None
    source_type: str
    size: Size

    @functools.lru_cache(maxsize=_MAX_CACHED_PHOTOS)  # noqa: B019
    def load(self) -> tuple[Array, Array | None]:
        """Return uint8 RGB, and depth in metres with its holes filled if there is a depth file."""
        rgb = read_rgb(self.path)
        if self.source_type == "sewer":
            rgb = remove_overlay(rgb)
        # A large aerial image keeps more resolution, since it yields many crops.
        scale = (
            9
            if self.source_type in OUTDOOR_SOURCE_TYPES and rgb.shape[1] >= 9 * self.size[0]
            else 3
        )
        rgb = cv2.resize(
            rgb, (self.size[0] * scale, self.size[1] * scale), interpolation=cv2.INTER_AREA
        )
        if self.depth_path is None:
            return rgb, None
        depth_m = resize_nearest(read_depth_m(self.depth_path), get_image_size(rgb))
        if not (depth_m > 0).any():
            raise DehazeError(f"{self.depth_path} holds no known depth")
        return rgb, fill_holes(depth_m)


SourceItem = SourcePhoto | PipeRenderer | ImagePair


@functools.lru_cache(maxsize=4 * _MAX_CACHED_PHOTOS)
def _load_thumbnail(path: Path, _modified_ns: int) -> Array:
    return make_thumbnail(read_rgb(path))


def _split_items(
    items: list[T], paths: list[Path], validation_fraction: float
) -> tuple[list[T], list[T]]:
    """Split `items` by their clear `paths` alone, so that sources that share files agree."""
    files = sorted(set(paths), key=get_natural_sort_key)
    if len(files) < 2:
        raise DehazeError(
            f"{paths[0].parent} needs at least two images, one of them for validation"
        )
    group_ids = group_images(
        files, [_load_thumbnail(path, path.stat().st_mtime_ns) for path in files]
    )
    split_by_path = dict(zip(files, split_train_val(group_ids, validation_fraction), strict=True))
    train, val = (
        [item for item, path in zip(items, paths, strict=True) if split_by_path[path] == split]
        for split in ("train", "val")
    )
    return train, val


def _find_training_pairs(directory: Path) -> list[ImagePair]:
    pairs = find_pairs(directory)
    if pairs[0].clear is None:
        raise DehazeError(
            f"{pairs[0].hazy} has no ground truth: training needs a clear/ or GT/ directory"
        )
    return pairs


def _load_photos(directory: Path, source_type: str, size: Size) -> list[SourcePhoto]:
    photos = []
    for path, depth_path in find_clear_images(directory):
        if source_type == "rgbd" and depth_path is None:
            raise DehazeError(f"{path} has no matching file in depth/")
        photos.append(
            SourcePhoto(path, depth_path if source_type == "rgbd" else None, source_type, size)
        )
    # Load before the workers fork, so that they share one copy.
    with ThreadPoolExecutor() as pool:
        list(pool.map(SourcePhoto.load, photos[:_MAX_CACHED_PHOTOS]))
    return photos


def _get_clear_path(item: SourcePhoto | ImagePair) -> Path:
    return item.path if isinstance(item, SourcePhoto) else item.clear or item.hazy


def load_source(
    source: SourceRecipe, data: DataRecipe, size: Size
) -> tuple[list[SourceItem], list[SourceItem]]:
    """Load a source, and split it. Existing train/ and val/ directories define the split.

    Args:
        source: The source to load.
        data: Gives the root directory and the validation fraction.
        size: Width and height of a sample.

    Returns:
        The training items and the validation items.

    Raises:
        DehazeError: If the directory is missing, or its files are invalid or too few.
    """
    validation_fraction = data.validation_fraction
    if source.source_type == "rendered":
        pipes: list[SourceItem] = [
            _get_pipe_renderer(seed, size[0] * 2) for seed in range(_PIPE_COUNT)
        ]
        validation_count = max(1, round(_PIPE_COUNT * validation_fraction))
        return pipes[validation_count:], pipes[:validation_count]
    directory = Path(data.root).expanduser() / source.directory
    if not directory.is_dir():
        raise DehazeError(
            f"{directory} is not a directory: set --data to the parent of the sources"
        )

    def load_items(split_directory: Path) -> list[SourcePhoto | ImagePair]:
        return [
            *(
                _find_training_pairs(split_directory)
                if source.source_type == "pairs"
                else _load_photos(split_directory, source.source_type, size)
            )
        ]

    train_directory, *val_directories = find_split_directories(directory)
    items = load_items(train_directory)
    if val_directories:
        return [*items], [*load_items(val_directories[0])]
    return _split_items([*items], [_get_clear_path(item) for item in items], validation_fraction)


_get_pipe_renderer = functools.cache(PipeRenderer)
