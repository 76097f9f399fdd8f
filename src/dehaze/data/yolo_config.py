"""Writing of a YOLO dataset's labels, and of a data.yaml that works from any directory."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dehaze.data.yolo_dataset import CONFIG_NAME, UNSPLIT, YoloDataset, get_label_path
from dehaze.errors import DehazeError
from dehaze.io.images.files import list_files
from dehaze.io.journal import Journal, JournalEntry
from dehaze.io.replacement import publish_outputs
from dehaze.storage import (
    create_staging_directory,
    get_natural_sort_key,
    reserve_staging_path,
    write_bytes,
    write_document,
)

_MAX_CLASS_COUNT = 100_000


def ensure_validation_split(dataset: YoloDataset) -> YoloDataset:
    """Return `dataset` with a `val` split, which Ultralytics requires.

    If there is none, it is the last fifth of the training images by name, which keeps consecutive
    frames together. A single image is in both splits.
    """
    splits = dict(dataset.splits)
    images = splits.pop(UNSPLIT, None) or splits.get("train")
    if "val" in splits or not images:
        return dataset
    images = sorted(images, key=get_natural_sort_key)
    val_count = max(1, len(images) // 5)
    splits.update(train=images[:-val_count] or images, val=images[-val_count:])
    return replace(dataset, splits=splits)


def _count_classes(images: Iterable[Path]) -> int:
    """Return one more than the highest class index in the label files of `images`."""
    class_count = 1
    for path in filter(Path.is_file, map(get_label_path, images)):
        try:
            rows = filter(None, map(str.split, path.read_text("utf-8-sig").splitlines()))
            class_count = max([class_count, *(int(float(row[0])) + 1 for row in rows)])
        except (ValueError, OverflowError) as error:
            raise DehazeError(f"{path}: each line must start with a class index") from error
        if class_count > _MAX_CLASS_COUNT:
            raise DehazeError(f"{path} has a class index over the limit of {_MAX_CLASS_COUNT}")
    return class_count


def _find_split_directories(images: list[Path]) -> list[Path] | None:
    """Return the directories that contain exactly `images`, or None if they contain others."""
    parents = {image.parent for image in images}
    directories = sorted(parent for parent in parents if parents.isdisjoint(parent.parents))
    listed = {path for directory in directories for path in list_files(directory, recursive=True)}
    return directories if listed == set(images) else None


def write_config(dataset: YoloDataset, directory: Path) -> None:
    """Write data.yaml, and an image list for each split that is not a set of whole directories.

    Args:
        dataset: A dataset whose images and labels exist below its `root`.
        directory: Where to write the files. They are valid once they are in `dataset.root`.

    Raises:
        DehazeError: The dataset has no class names, and a label file is invalid.
    """
    # Without a `path` key, Ultralytics resolves the splits against the file's own directory.
    config: dict[str, object] = {"train": None, "val": None}
    for split, images in dataset.splits.items():
        if directories := _find_split_directories(images):
            entries = [path.relative_to(dataset.root).as_posix() for path in directories]
            config[split] = entries[0] if len(entries) == 1 else entries
        else:
            lines = "".join(f"./{path.relative_to(dataset.root).as_posix()}\n" for path in images)
            write_bytes(directory / f"{split}.txt", lines.encode(errors="surrogateescape"))
            config[split] = f"{split}.txt"
    names = dataset.class_names or [
        f"class_{index}" for index in range(_count_classes(dataset.images))
    ]
    config.update(nc=len(names), names=names)
    write_document(directory / CONFIG_NAME, config | dataset.metadata)


def publish_config(dataset: YoloDataset, journal: Journal, input_id: str, overwrite: bool) -> None:
    """Write the files of `write_config` into `dataset.root`, under the replacement rule.

    Args:
        dataset: The output dataset.
        journal: The journal of `dataset.root`.
        input_id: Identifies the input. Unedited files from the same input are replaced.
        overwrite: Whether the user gave `--overwrite`.

    Raises:
        OutputExistsError: An existing file must not be replaced.
    """
    with create_staging_directory(dataset.root) as directory:
        write_config(dataset, directory)
        staged = {dataset.root / path.name: path for path in directory.iterdir()}
        publish_outputs(journal, staged, JournalEntry(input_id), overwrite)


def copy_label(
    journal: Journal, source: Path, target: Path, entry: JournalEntry, overwrite: bool
) -> bool:
    """Copy a label file or, if `source` is missing, remove an unedited earlier copy.

    Args:
        journal: The journal of the output dataset.
        source: The input's label file.
        target: The output's label file.
        entry: Its origin is the image's digest, so that a corrected label replaces the old copy.
        overwrite: Whether the user gave `--overwrite`.

    Returns:
        Whether `source` exists.

    Raises:
        OutputExistsError: `target` must not be replaced.
    """
    if not source.is_file():
        previous_entry = journal.find_entry(target)
        if previous_entry and previous_entry.origin == entry.origin:
            target.unlink()
        return False
    with reserve_staging_path(target) as staged:
        shutil.copyfile(source, staged)
        publish_outputs(journal, {target: staged}, entry, overwrite)
    return True
