"""The YOLO dataset that `dehaze dataset synth` writes when its input has labels."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from dehaze.data.yolo_config import copy_label, ensure_validation_split, publish_config
from dehaze.data.yolo_dataset import CONFIG_NAME, YoloDataset, find_yolo_dataset, get_label_path
from dehaze.errors import DehazeError
from dehaze.io.journal import Journal, JournalEntry, compute_digest
from dehaze.storage import reserve_staging_path

YOLO_DIRECTORY = "yolo"


def resolve_yolo_inputs(paths: Iterable[Path]) -> tuple[list[Path], YoloDataset | None]:
    """Find the YOLO datasets among the inputs.

    Returns:
        `paths` with each data.yaml replaced by its images, and the union of the datasets, which
        has a `val` split. The union's `root` is that of the first.

    Raises:
        DehazeError: A dataset is invalid, or two have different classes.
    """
    inputs: list[Path] = []
    datasets: list[YoloDataset] = []
    for path in paths:
        dataset = find_yolo_dataset(path)
        is_scanned = dataset is None or dataset.root == Path(os.path.abspath(path))
        inputs += dataset.images if dataset and not is_scanned else [path]
        if dataset:
            datasets.append(ensure_validation_split(dataset))
    if not datasets:
        return inputs, None
    splits: dict[str, list[Path]] = {}
    for dataset in datasets:
        if dataset.class_names != datasets[0].class_names:
            raise DehazeError(
                f"{datasets[0].root} and {dataset.root} have different classes: run synth on each"
            )
        for split, images in dataset.splits.items():
            splits[split] = list(dict.fromkeys([*splits.get(split, []), *images]))
    return inputs, replace(datasets[0], splits=splits)


def _add_image(source: Path, target: Path, is_generated: bool) -> None:
    """Hard-link a generated image where the file system can. The user's images are copied."""
    if target.exists():
        return
    with reserve_staging_path(target) as staged:
        try:
            (os.link if is_generated else shutil.copyfile)(source, staged)
        except OSError:
            shutil.copyfile(source, staged)
        staged.replace(target)


def write_yolo_dataset(
    dataset: YoloDataset, versions: Mapping[Path, list[Path]], directory: Path
) -> str:
    """Write every image of `dataset` and its hazy versions, with its labels and in its split.

    A version differs from its source geometrically only by a resize of the whole image, which
    leaves YOLO's normalised coordinates unchanged.

    Args:
        dataset: The labelled input.
        versions: The generated hazy files by absolute source image. A foggy source has none.
        directory: The new dataset's root.

    Returns:
        A summary line.

    Raises:
        OutputExistsError: A label file or data.yaml in `directory` was edited.
    """
    root = Path(os.path.abspath(directory))
    root.mkdir(exist_ok=True)
    journal = Journal(root)
    splits: dict[str, list[Path]] = {}
    for split, images in dataset.splits.items():
        for image in images:
            label = get_label_path(image)
            entry = JournalEntry(compute_digest(image), str(label))
            for source in (image, *versions.get(image, [])):
                target = root / "images" / split / source.name
                _add_image(source, target, is_generated=source != image)
                copy_label(journal, label, get_label_path(target), entry, overwrite=False)
                splits.setdefault(split, []).append(target)
    publish_config(replace(dataset, root=root, splits=splits), journal, "synth", overwrite=False)
    counts = ", ".join(f"{split} {len(images)}" for split, images in splits.items())
    return f"Wrote {directory / CONFIG_NAME} for a detector, with these image counts: {counts}"
