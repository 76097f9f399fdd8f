"""The labelled images of a YOLO dataset, with class indices that agree with the detector's."""

import math
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dehaze.data.yolo_dataset import UNSPLIT, YoloDataset, find_yolo_dataset, get_label_path
from dehaze.errors import DehazeError
from dehaze.evaluation.detection.detector import YoloDetector
from dehaze.evaluation.detection.labels import LabelFormat, read_labels
from dehaze.evaluation.detection.scoring import LabelledImage
from dehaze.storage import get_natural_sort_key

_DEFAULT_SPLITS = "val", "test", "minival", UNSPLIT, "train"
"""In order of preference."""
_MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class LabelledSet:
    title: str
    paths: list[Path]
    """All images of the split, including those without a label file."""
    images: list[LabelledImage]
    """In natural name order."""
    class_names: dict[int, str]
    """Unique names by class index. Empty if neither the detector nor the dataset has any."""
    notes: list[str]


def _select_split(dataset: YoloDataset, split: str | None) -> tuple[str, list[Path]]:
    split = split or next(name for name in _DEFAULT_SPLITS if name in dataset.splits)
    split = "val" if split == "valid" else split
    if split == UNSPLIT:
        return split, dataset.images
    if split not in dataset.splits:
        choices = ", ".join(dict.fromkeys([*dataset.splits, UNSPLIT]))
        raise DehazeError(f"{dataset.root} has no images in --split {split}: choose from {choices}")
    return split, dataset.splits[split]


def _format_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (", ..." if names[_MAX_LISTED_NAMES:] else "")


def _normalize_names(names: list[str]) -> list[str]:
    """Remove the differences in case, separators and Unicode form that labelling tools cause."""
    return [re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", name)).casefold() for name in names]


def _map_classes(dataset_names: list[str], detector_names: list[str]) -> tuple[list[int], str]:
    """Return the detector's index for each dataset class, or [] for the same, and a note."""
    ours, theirs = _normalize_names(dataset_names), _normalize_names(detector_names)
    if not (ours and theirs) or ours == theirs[: len(ours)]:
        return [], ""
    if all(theirs.count(name) == 1 for name in ours):
        return [theirs.index(name) for name in ours], "Classes are matched by name, not by index."
    mismatch = (
        f"the dataset's classes ({_format_names(dataset_names)}) differ from the detector's "
        f"({_format_names(detector_names)})"
    )
    for index, name in enumerate(ours):
        if name in theirs and theirs[index : index + 1] != [name]:
            raise DehazeError(
                f"{mismatch}, and {dataset_names[index]!r} has another index in each: give the "
                "dataset's classes the detector's names"
            )
    return [], f"Classes are matched by index, since {mismatch}."


def _count_keypoint_values(dataset: YoloDataset, detector: YoloDetector | None) -> int:
    shape = dataset.metadata.get("kpt_shape")
    if shape is None:
        return detector.keypoint_value_count if detector else 0
    if not (isinstance(shape, list) and list(map(type, shape)) == [int, int] and min(shape) > 0):
        raise DehazeError(f"{dataset.root}: kpt_shape must be like [17, 3], not {shape!r}")
    return math.prod(shape)


def load_labelled_set(
    path: Path, detector: YoloDetector | None = None, split: str | None = None
) -> LabelledSet:
    """Read the labels of one split of a YOLO dataset. Images without a label file are skipped.

    Args:
        path: A data.yaml, or a directory in the Ultralytics or Roboflow layout.
        detector: Determines the class indices, and whether labels are oriented boxes.
        split: A split's name, or "all". The default is the first of `_DEFAULT_SPLITS` that exists.

    Raises:
        DehazeError: The dataset or a label file is invalid, or no image has a box.
    """
    if not path.exists():
        raise DehazeError(f"{path}: no file or directory has this name")
    if (dataset := find_yolo_dataset(path)) is None:
        raise DehazeError(
            f"{path} is not a YOLO dataset: --detector needs a data.yaml, or a directory with "
            "images/ and labels/"
        )
    split, paths = _select_split(dataset, split)
    detector_names = detector.class_names if detector else []
    class_map, class_note = _map_classes(dataset.class_names, detector_names)
    names = detector_names or dataset.class_names
    label_format = LabelFormat(
        len(class_map or names),
        bool(detector and detector.is_oriented),
        _count_keypoint_values(dataset, detector),
    )
    images = []
    for image_path in sorted(paths, key=get_natural_sort_key):
        if (label_path := get_label_path(image_path)).is_file():
            labels = read_labels(label_path, label_format)
            if class_map:
                labels = labels._replace(classes=np.array(class_map)[labels.classes])
            images.append(LabelledImage(image_path, labels))
    if not any(len(image.labels.classes) for image in images):
        raise DehazeError(
            f"no image of {path} has a label with a box: expected files such as "
            f"{get_label_path(paths[0])}"
        )
    scope = "" if split == UNSPLIT else f" in the split {split}"
    notes = [
        f"{len(images)} labelled images{scope}; {len(paths) - len(images)} without a label file "
        "are skipped.",
        *(f"The dataset names {missing}, which is missing." for missing in dataset.missing_paths),
        "A detector scores too well on its training images." if split == "train" else "",
        class_note,
    ]
    class_names = {
        index: name if names.count(name) == 1 else f"{name} ({index})"
        for index, name in enumerate(names)
    }
    return LabelledSet(dataset.root.name, paths, images, class_names, list(filter(None, notes)))
