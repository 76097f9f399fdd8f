"""The layout of a YOLO dataset: its splits, images, label files and class names.

Paths resolve as in Ultralytics, except that they never depend on its settings file.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dehaze.errors import DehazeError
from dehaze.io.images.files import IMAGE_SUFFIXES, list_files
from dehaze.storage import list_entries, read_yaml_mapping

CONFIG_NAME = "data.yaml"
UNSPLIT = "all"
"""The name of the only split of a dataset that defines none."""
_SPLIT_NAMES = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "minival": "minival",
}
_LAYOUT_KEYS = {*_SPLIT_NAMES, "path", "names", "nc", "download"}
_CONFIG_SUFFIXES = {".yaml", ".yml"}
_DATASET_IMAGE_SUFFIXES = IMAGE_SUFFIXES | {".heic", ".heif", ".avif"}


@dataclass(frozen=True)
class YoloDataset:
    """A YOLO dataset. All paths are absolute. `get_label_path` gives an image's label file."""

    root: Path
    """A directory that contains all images and labels."""
    splits: dict[str, list[Path]]
    """The images of each non-empty split: `train`, `val`, `test`, `minival` or `UNSPLIT`."""
    class_names: list[str] = field(default_factory=list)
    """The names by class index. Empty if the dataset gives neither names nor a count."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """The other keys of data.yaml, such as `kpt_shape` and `flip_idx`."""
    missing_paths: list[Path] = field(default_factory=list)
    """Split entries of data.yaml that do not exist. Roboflow lists `test` even if it is empty."""

    @property
    def images(self) -> list[Path]:
        """The images of all splits, each once."""
        return list(dict.fromkeys(image for images in self.splits.values() for image in images))


def _find_images_index(image: Path) -> int | None:
    """Return the index of the last `images` directory in `image.parts`, if there is one."""
    indices = [index for index, name in enumerate(image.parent.parts) if name == "images"]
    return indices[-1] if indices else None


def get_label_path(image: Path) -> Path:
    """Return the label file of `image`, which need not exist.

    The last `images` directory becomes `labels`. Without one, the label is beside the image.
    """
    parts = list(image.parts)
    if (index := _find_images_index(image)) is not None:
        parts[index] = "labels"
    return Path(*parts).with_suffix(".txt")


def find_yolo_dataset(path: Path) -> YoloDataset | None:
    """Recognise a YOLO dataset.

    Args:
        path: A data.yaml under any name, or a directory. The directory contains such a file, or
            `images/` and `labels/` with or without a subdirectory for each split, or a
            subdirectory for each split with its own `images/` and `labels/`.

    Returns:
        The dataset, or None if `path` is anything else.

    Raises:
        DehazeError: `path` is or contains a data.yaml that is invalid or names no existing image,
            or contains several with none named data.yaml.
    """
    path = Path(os.path.abspath(path))
    if path.is_dir():
        config_path = _find_config(path)
        return _load_config(config_path) if config_path else _infer_layout(path)
    return _load_config(path) if path.suffix.lower() in _CONFIG_SUFFIXES else None


def _is_config(mapping: dict[str, Any]) -> bool:
    return bool(mapping.keys() & _SPLIT_NAMES.keys() and mapping.keys() & {"names", "nc"})


def _find_config(directory: Path) -> Path | None:
    """Return the dataset configuration in `directory`, ignoring unrelated YAML files."""
    default = directory / CONFIG_NAME
    if default.is_file() and _is_config(read_yaml_mapping(default)):
        return default
    candidates = []
    for path in list_entries(directory, "*.y*ml"):
        with suppress(DehazeError, OSError):
            if path.suffix in _CONFIG_SUFFIXES and _is_config(read_yaml_mapping(path)):
                candidates.append(path)
    if len(candidates) > 1:
        names = " and ".join(path.name for path in candidates)
        raise DehazeError(f"{directory} has the dataset files {names}: name one of them")
    return candidates[0] if candidates else None


def _parse_class_names(mapping: dict[str, Any], origin: Path) -> list[str]:
    names = mapping.get("names")
    try:
        if names is None:
            return [f"class_{index}" for index in range(int(mapping["nc"]))]
        if not isinstance(names, list):
            by_index = {int(index): name for index, name in names.items()}
            names = [by_index[index] for index in range(len(by_index))]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DehazeError(
            f"{origin}: `names` must be a list, or a mapping from the indices 0, 1, 2... to names"
        ) from error
    return list(map(str, names))


def _get_metadata(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in _LAYOUT_KEYS}


def _resolve_entry(entry: str, base_directories: Iterable[Path]) -> Path:
    """Return the first existing path that `entry` can mean, or else the first candidate."""
    entry = entry.replace("\\", "/")
    candidates = [
        Path(os.path.abspath(directory / os.path.expanduser(name)))
        for directory in base_directories
        # Roboflow writes `../train/images` for `train/images`. Preferring the second form keeps a
        # dataset from resolving to another one that was unpacked into its parent directory.
        for name in (entry.removeprefix("../"), entry)
    ]
    return next(filter(Path.exists, candidates), candidates[0])


def _read_lines(path: Path) -> list[str]:
    lines = path.read_text("utf-8-sig", errors="surrogateescape").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _list_images(path: Path, base_directories: list[Path]) -> list[Path]:
    """List the images of a split entry: a directory, an image, or a text file of image paths."""
    if path.is_dir():
        return list_files(path, _DATASET_IMAGE_SUFFIXES, recursive=True)
    if path.suffix.lower() in _DATASET_IMAGE_SUFFIXES:
        return [path]
    return [_resolve_entry(line, [path.parent, *base_directories]) for line in _read_lines(path)]


def _load_config(config_path: Path) -> YoloDataset:
    mapping = read_yaml_mapping(config_path)
    if not _is_config(mapping):
        raise DehazeError(f"{config_path} is not a YOLO dataset: it needs `names`, and a split")
    directory = config_path.parent
    base_directories = [directory]
    if base := os.path.expanduser(str(mapping.get("path") or "")):
        # `path` is often relative to Ultralytics' datasets directory, or from another machine.
        base_directories = [directory / base, directory, directory.parent / base, Path(base)]
    splits: dict[str, list[Path]] = {}
    missing_paths = []
    for key, split in _SPLIT_NAMES.items():
        entries = mapping.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            path = _resolve_entry(str(entry), base_directories)
            if not (path.is_dir() or path.is_file()):
                missing_paths.append(path)
            elif images := _list_images(path, base_directories):
                splits[split] = list(dict.fromkeys([*splits.get(split, []), *images]))
    if not splits:
        reason = f": {missing_paths[0]} is missing" if missing_paths else ""
        raise DehazeError(f"{config_path} names no images{reason}")
    class_names = _parse_class_names(mapping, config_path)
    dataset = YoloDataset(directory, splits, class_names, _get_metadata(mapping), missing_paths)
    paths = [*dataset.images, *map(get_label_path, dataset.images)]
    if all(path.is_relative_to(directory) for path in paths):
        return dataset
    return replace(dataset, root=Path(os.path.commonpath([path.parent for path in paths])))


def _infer_layout(directory: Path) -> YoloDataset | None:
    """Recognise a dataset that has no data.yaml by its directory names."""
    splits: dict[str, list[Path]] = {}
    for name, split in _SPLIT_NAMES.items():
        for relative_path in (f"{name}/images", f"images/{name}"):
            if (directory / relative_path.replace("images", "labels")).is_dir():
                splits.setdefault(split, []).extend(_list_directory(directory / relative_path))
    if not splits and (directory / "labels").is_dir():
        splits[UNSPLIT] = _list_directory(directory / "images")
    splits = {split: images for split, images in splits.items() if images}
    if not splits:
        return None
    for names_path in (directory / "classes.txt", directory / "labels/classes.txt"):
        if names_path.is_file():
            return YoloDataset(directory, splits, _read_lines(names_path))
    # One split of a Roboflow export takes its class names from the export's data.yaml.
    if directory.name in _SPLIT_NAMES and (config_path := _find_config(directory.parent)):
        mapping = read_yaml_mapping(config_path)
        class_names = _parse_class_names(mapping, config_path)
        return YoloDataset(directory, splits, class_names, _get_metadata(mapping))
    return YoloDataset(directory, splits)


def _list_directory(directory: Path) -> list[Path]:
    return _list_images(directory, []) if directory.is_dir() else []
