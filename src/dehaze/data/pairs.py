"""Pairing of hazy, clear and depth files by the naming conventions of public datasets."""

import re
from dataclasses import dataclass
from pathlib import Path

from dehaze.errors import DehazeError
from dehaze.io.images.files import DEPTH_SUFFIXES, IMAGE_SUFFIXES, list_files

# In a subdirectory, so that it is not read as an image of the dataset.
CONTACT_SHEET = "preview/contact-sheet.jpg"
_HAZY_DIRECTORY = re.compile(r"(^|[_ -])(hazy|haze|foggy|fog|input)($|[_ \d-])", re.IGNORECASE)
_CLEAR_DIRECTORY = re.compile(r"(^|[_ -])(clear|clean|color|gt|target)($|[_ \d-])", re.IGNORECASE)
_DEPTH_DIRECTORY = re.compile(r"^depth$", re.IGNORECASE)
_HAZY_SUFFIX = re.compile(r"_hazy?$", re.IGNORECASE)
_CLEAR_SUFFIX = re.compile(r"_(gt|clear)$", re.IGNORECASE)


@dataclass(frozen=True)
class ImagePair:
    """The paths of a hazy image and, if they exist, of its ground truth and its depth."""

    hazy: Path
    clear: Path | None
    depth: Path | None


def _find_subdirectory(directory: Path, pattern: re.Pattern[str]) -> Path | None:
    matches = sorted(p for p in directory.iterdir() if p.is_dir() and pattern.search(p.name))
    if len(matches) > 1:
        raise DehazeError(
            f"{directory} has both {matches[0].name} and {matches[1].name}: "
            "pass the hazy directory itself"
        )
    return matches[0] if matches else None


def _find_clear_sibling(directory: Path) -> Path | None:
    """Return the sibling `color_test_448` of `hazy_test_448`, as in the CDPD layout."""
    directory = directory.resolve()
    if not _HAZY_DIRECTORY.search(directory.name):
        return None
    base_name = _HAZY_DIRECTORY.sub(r"\1\3", directory.name)
    for sibling in sorted(directory.parent.iterdir()):
        is_clear = _CLEAR_DIRECTORY.search(sibling.name) and sibling.is_dir()
        if is_clear and _CLEAR_DIRECTORY.sub(r"\1\3", sibling.name) == base_name:
            return sibling
    return None


def get_scene_name(path: Path) -> str:
    """Return the stem that a hazy image and its ground truth have in common."""
    return _CLEAR_SUFFIX.sub("", _HAZY_SUFFIX.sub("", path.stem))


class SceneFileIndex:
    """An index of `paths` by scene name.

    Raises:
        DehazeError: Two paths have the same scene name.
    """

    def __init__(self, paths: list[Path]) -> None:
        self._by_scene: dict[str, Path] = {}
        for path in paths:
            if (existing := self._by_scene.setdefault(get_scene_name(path), path)) != path:
                raise DehazeError(f"{path} and {existing} have the same scene name")

    def find_file(self, image: Path) -> Path | None:
        """Return the file of `image`'s scene.

        A prefix matches only in a hazy/ directory. Elsewhere `pipe_1_2` is not scene `pipe_1`.
        """
        if _HAZY_DIRECTORY.search(image.parent.name):
            return self.find_file_by_prefix(image)
        return self._by_scene.get(get_scene_name(image))

    def find_file_by_prefix(self, image: Path) -> Path | None:
        """Return the longest prefix match, since RESIDE and CDPD add `_suffixes` to hazy images."""
        scene_name = get_scene_name(image)
        while scene_name and scene_name not in self._by_scene:
            scene_name = scene_name.rpartition("_")[0]
        return self._by_scene.get(scene_name)


def _index_depth_files(directory: Path) -> SceneFileIndex:
    depth_directory = _find_subdirectory(directory, _DEPTH_DIRECTORY)
    return SceneFileIndex(list_files(depth_directory, DEPTH_SUFFIXES) if depth_directory else [])


def find_pairs(directory: Path) -> list[ImagePair]:
    """Pair the hazy images of a dataset with their ground truth and depth.

    Args:
        directory: The dataset's root, or its hazy directory if the clear one is a sibling.

    Returns:
        One pair per hazy image. Either all pairs have ground truth, or none has.

    Raises:
        DehazeError: There is no image, the layout is ambiguous, or some ground truth is missing.
    """
    if not directory.is_dir():
        raise DehazeError(f"{directory} is not a directory")
    hazy_directory = _find_subdirectory(directory, _HAZY_DIRECTORY)
    clear_directory = _find_subdirectory(directory, _CLEAR_DIRECTORY)
    if not hazy_directory and not clear_directory:
        clear_directory = _find_clear_sibling(directory)
        if clear_directory:
            hazy_directory = directory
            directory = directory.resolve().parent
    hazy_paths = list_files(hazy_directory or directory)
    clear_paths = list_files(clear_directory) if clear_directory else []
    if not hazy_directory and any(_HAZY_SUFFIX.search(path.stem) for path in hazy_paths):
        clear_paths += [path for path in hazy_paths if _CLEAR_SUFFIX.search(path.stem)]
        hazy_paths = [path for path in hazy_paths if not _CLEAR_SUFFIX.search(path.stem)]
    if not hazy_paths:
        raise DehazeError(f"{directory} holds no images, and no hazy/ directory with images")
    clear_index = SceneFileIndex(clear_paths)
    depth_index = _index_depth_files(directory)
    pairs = []
    for hazy in hazy_paths:
        clear = clear_index.find_file_by_prefix(hazy)
        depth = depth_index.find_file_by_prefix(hazy)
        if clear and depth and len(get_scene_name(depth)) < len(get_scene_name(clear)):
            depth = None  # It belongs to another scene, whose name is a prefix of this one's.
        pairs.append(ImagePair(hazy, clear, depth))
    unpaired = [pair.hazy for pair in pairs if pair.clear is None]
    if unpaired and (clear_paths or clear_directory):
        raise DehazeError(f"{unpaired[0]} has no ground truth ({len(unpaired)} unpaired in total)")
    return pairs


def has_pairs(directory: Path) -> bool:
    """Return whether `directory` has the layout of hazy images with ground truth."""
    if not directory.is_dir():
        return False
    images = list_files(directory)
    subdirectory_names = [path.name for path in directory.iterdir() if list_files(path)]
    if any(map(_CLEAR_DIRECTORY.search, subdirectory_names)):
        return bool(images) or any(map(_HAZY_DIRECTORY.search, subdirectory_names))
    if images and _find_clear_sibling(directory):
        return True
    return all(
        any(suffix.search(path.stem) for path in images) for suffix in (_HAZY_SUFFIX, _CLEAR_SUFFIX)
    )


def resolve_clear_directory(path: Path) -> Path:
    """Return the clear/ subdirectory of `path` if exactly one has images, otherwise `path`."""
    matches = [p for p in path.glob("*") if _CLEAR_DIRECTORY.search(p.name) and list_files(p)]
    return matches[0] if len(matches) == 1 else path


def find_clear_images(directory: Path) -> list[tuple[Path, Path | None]]:
    """List the images in `directory` or in its clear/ subdirectory.

    Returns:
        Each image's path, with the path of its file in depth/ or None.

    Raises:
        DehazeError: There is no image, or the layout is ambiguous.
    """
    if not directory.is_dir():
        raise DehazeError(f"{directory} is not a directory")
    clear_directory = _find_subdirectory(directory, _CLEAR_DIRECTORY)
    images = list_files(clear_directory or directory, IMAGE_SUFFIXES)
    if not images:
        raise DehazeError(f"{directory} holds no images, and no clear/ directory with images")
    depth_index = _index_depth_files(directory)
    return [(path, depth_index.find_file(path)) for path in images]


def get_recording_name(image: Path) -> str:
    """Return the recording in a name `<recording>_f<frame>`, or else the image's scene name."""
    return re.sub(r"_f\d+$", "", get_scene_name(image))
