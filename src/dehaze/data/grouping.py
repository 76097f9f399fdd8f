"""Grouping of correlated images, which must stay in one split to prevent data leakage."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from dehaze.data.pairs import get_recording_name, get_scene_name
from dehaze.imaging.arrays import Array
from dehaze.storage import get_natural_sort_key

_THUMBNAIL_SIZE = 48, 36
_DESCRIPTOR_SIZE = 20, 15
# (zoom, x shift, y shift) in thumbnail pixels. A near-duplicate matches under one of them.
_CROPS = (1, 0, 0), (0.9, 0, 0), (0.8, 0, 0), (1, 1, 1), (1, 1, -1), (1, -1, 1), (1, -1, -1)
_MIN_DUPLICATE_CORRELATION = 0.88
_MIN_NEIGHBOUR_CORRELATION = 0.6
_MAX_NEIGHBOUR_COLOUR_DIFFERENCE = 40
_NEIGHBOUR_COUNT = 5
_MIN_GROUP_COUNT = 3
_MAX_GROUP_FRACTION = 0.9
_BATCH_SIZE = 256
# The common prefix of a numbered series: the text before the first number, or before the last.
_PREFIX_PATTERNS = re.compile(r"(.*?[^\W\d_].*?)[-_ .(]+\d.*"), re.compile(r"(.*?\D)\d+\D{0,4}")
SECTION_MARKER = "-section"
_SECTION_PATTERN = re.compile(rf"(.*){SECTION_MARKER}(\d+)")

IndexPair = tuple[int, int]


def make_thumbnail(rgb: Array) -> Array:
    """Return the downsampled centre crop that grouping uses. It omits most captions and borders."""
    height, width = rgb.shape[:2]
    centre = rgb[height // 6 : height - height // 6, width // 12 : width - width // 12]
    return cv2.resize(centre, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)


def _normalize_descriptor(descriptor: Array) -> Array:
    """Normalize so that a dot product is a correlation. A floor keeps blank images' noise small."""
    centred = descriptor.ravel() - descriptor.mean()
    return centred / max(float(np.linalg.norm(centred)), 0.3 * centred.size**0.5)


def _compute_descriptor(
    thumbnail: Array, zoom: float = 1, shift_x: int = 0, shift_y: int = 0
) -> Array:
    """Band-pass a crop of `thumbnail`, to remove the illumination that all pipes have in common."""
    grey = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY).astype(np.float32)
    width, height = _THUMBNAIL_SIZE
    centre = (width - 1) / 2 + shift_x, (height - 1) / 2 + shift_y
    crop = cv2.getRectSubPix(grey, (round(width * zoom), round(height * zoom)), centre)
    cells = cv2.resize(crop, _DESCRIPTOR_SIZE, interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(cells, (0, 0), 0.8) - cv2.GaussianBlur(cells, (0, 0), 1.6)
    # tanh stops one strong edge, such as the far end of a pipe, from dominating the correlation.
    return np.tanh(detail / (np.abs(detail).mean() + 0.1)) * min(1, detail.std()) * 2


def find_near_duplicates(thumbnails: Sequence[Array]) -> Iterator[IndexPair]:
    """Yield index pairs that differ only in size, exposure, compression, mirroring or cropping."""
    descriptors = np.stack([_normalize_descriptor(_compute_descriptor(t)) for t in thumbnails])
    for start in range(0, len(thumbnails), _BATCH_SIZE):
        batch = thumbnails[start : start + _BATCH_SIZE]
        max_correlations = np.zeros((len(batch), len(descriptors)), np.float32)
        for crop in _CROPS:
            cropped = [_compute_descriptor(thumbnail, *crop) for thumbnail in batch]
            for direction in (1, -1):
                queries = np.stack([_normalize_descriptor(d[:, ::direction]) for d in cropped])
                np.maximum(max_correlations, queries @ descriptors.T, out=max_correlations)
        for index, correlations in enumerate(max_correlations, start):
            for other in np.flatnonzero(correlations > _MIN_DUPLICATE_CORRELATION):
                yield index, int(other)


def find_section_duplicates(paths: Sequence[Path], thumbnails: Sequence[Array]) -> set[int]:
    """Find frames that duplicate one in an earlier section of the same recording.

    Args:
        paths: The images' paths, whose names identify the recording and the section.
        thumbnails: The result of `make_thumbnail` for each path.

    Returns:
        Their indices. Unless they are removed, `group_images` merges the sections again.
    """
    sections = {
        index: match
        for index, path in enumerate(paths)
        if (match := _SECTION_PATTERN.fullmatch(get_recording_name(path)))
    }
    if not sections:
        return set()
    indices = list(sections)
    duplicates = set()
    for pair in find_near_duplicates([thumbnails[index] for index in indices]):
        earlier, later = sorted((indices[i] for i in pair), key=lambda i: int(sections[i][2]))
        is_same_recording = sections[earlier][1] == sections[later][1]
        if is_same_recording and sections[earlier][2] != sections[later][2]:
            duplicates.add(later)
    return duplicates


def _is_overlapping(before: Array, after: Array) -> bool:
    """Return whether the centre of `after` occurs in `before`, as after a small camera motion."""
    colour_difference = np.abs(before.mean((0, 1)) - after.mean((0, 1))).max()
    if colour_difference > _MAX_NEIGHBOUR_COLOUR_DIFFERENCE:
        return False
    width, height = _THUMBNAIL_SIZE
    template = after[height // 6 : -height // 6, width // 6 : -width // 6]
    correlation = cv2.matchTemplate(before, template, cv2.TM_CCOEFF_NORMED).max()
    return bool(correlation > _MIN_NEIGHBOUR_CORRELATION)


def _find_neighbours(paths: Sequence[Path], thumbnails: Sequence[Array]) -> Iterator[IndexPair]:
    """Yield the index pairs of images with nearby numbers and overlapping content."""
    order = sorted(
        (i for i, path in enumerate(paths) if get_recording_name(path) == get_scene_name(path)),
        key=lambda i: get_natural_sort_key(paths[i]),
    )
    for position, first in enumerate(order):
        following = order[position + 1 : position + 1 + _NEIGHBOUR_COUNT]
        for count, last in reversed(list(enumerate(following, 1))):
            patterns = {re.sub(r"\d+", "0", str(paths[i].with_suffix(""))) for i in (first, last)}
            if len(patterns) == 1 and _is_overlapping(thumbnails[first], thumbnails[last]):
                # Include the images in between, even if the camera pointed elsewhere.
                yield from ((first, other) for other in following[:count])
                break


def _get_series_id(path: Path, prefix_pattern: re.Pattern[str] | None) -> str:
    scene_name = get_scene_name(path)
    recording_name = get_recording_name(path)
    match = prefix_pattern and recording_name == scene_name and prefix_pattern.fullmatch(scene_name)
    return str(path.parent / (f"{match[1]}#" if match else recording_name or "#"))


def _is_splittable(group_ids: Sequence[object]) -> bool:
    sizes = Counter(group_ids)
    max_size = _MAX_GROUP_FRACTION * len(group_ids)
    return len(sizes) >= _MIN_GROUP_COUNT and max(sizes.values()) <= max_size


def group_by_name(paths: Sequence[Path]) -> list[str]:
    """Return each image's group ID, using only its path.

    Images are grouped by directory, or else by the prefix of numbered names. A rule is skipped if
    its groups cannot be split, since a camera also numbers unrelated photographs. The frames
    `<recording>_f<frame>` of one recording always form one group.
    """
    if _is_splittable(group_ids := [str(path.parent) for path in paths]):
        return group_ids
    for prefix_pattern in (*_PREFIX_PATTERNS, None):
        group_ids = [_get_series_id(path, prefix_pattern) for path in paths]
        if _is_splittable(group_ids):
            break
    return group_ids


def _find_connected_components(count: int, edges: Iterable[IndexPair]) -> list[int]:
    """Return the lowest index in the component of each of `count` vertices, by union-find."""
    parents = list(range(count))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for edge in edges:
        first, second = sorted(map(find_root, edge))
        parents[second] = first
    return [find_root(index) for index in range(count)]


def group_images(paths: Sequence[Path], thumbnails: Sequence[Array]) -> list[str]:
    """Group images by name and by content.

    Args:
        paths: The images' paths.
        thumbnails: The result of `make_thumbnail` for each path.

    Returns:
        Each image's group ID. Sequences and near-duplicates have one ID regardless of their names.
    """
    name_ids = group_by_name(paths)
    first_indices: dict[str, int] = {}
    edges = chain(
        ((first_indices.setdefault(name_id, i), i) for i, name_id in enumerate(name_ids)),
        _find_neighbours(paths, thumbnails),
        find_near_duplicates(thumbnails),
    )
    roots = _find_connected_components(len(paths), edges)
    # IDs omit the parent directory, so that moving the data does not change the split.
    group_ids: dict[int, str] = {}
    name_counts: Counter[str] = Counter()
    for root in dict.fromkeys(roots):
        name = Path(name_ids[root]).name
        group_ids[root] = f"{name}/{name_counts[name]}" if name_counts[name] else name
        name_counts[name] += 1
    return [group_ids[root] for root in roots]
