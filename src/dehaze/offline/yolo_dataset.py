"""`dehaze run` on a YOLO dataset, whose output is a YOLO dataset too.

The caller handles a single input for which `find_yolo_dataset` returns a dataset as a batch, even
if that input is a data.yaml:

    scan = scan_yolo_dataset(dataset, input_path, excluded)  # instead of find_media_files
    summary = dehaze_batch(job, scan, output_directory, ...)
    summary += write_yolo_labels(job, dataset, scan, output_directory)

`write_yolo_labels` can also follow a batch that raised IncompleteError.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dehaze.data.yolo_config import copy_label, ensure_validation_split, publish_config
from dehaze.data.yolo_dataset import CONFIG_NAME, YoloDataset, get_label_path
from dehaze.io.discovery import MediaFile, MediaType, ScanResult, find_media_files
from dehaze.io.journal import Journal, JournalEntry
from dehaze.io.replacement import OutputExistsError
from dehaze.offline.job import IncompleteError, OfflineJob
from dehaze.offline.output_paths import map_output_paths


def scan_yolo_dataset(
    dataset: YoloDataset, input_path: Path, excluded: Iterable[Path] = ()
) -> ScanResult:
    """List the images of `dataset` and, if `input_path` is its root, all other media in it.

    Args:
        dataset: The result of `find_yolo_dataset(input_path)`.
        input_path: The directory or data.yaml on the command line.
        excluded: Subdirectories not to scan.
    """
    is_root = Path(os.path.abspath(input_path)) == dataset.root
    scan = find_media_files([input_path], excluded) if is_root else ScanResult()
    files = {Path(os.path.abspath(file.path)): file for file in scan.files}
    for image in dataset.images:
        relative_path = image.relative_to(dataset.root)
        if "images" not in relative_path.parent.parts:
            # Otherwise the labels' location would depend on the directories above the output.
            relative_path = "images" / relative_path
        path = files[image].path if image in files else image
        files[image] = MediaFile(path, MediaType.IMAGE, relative_path)
    scan.files = list(files.values())
    # These are the labels, the configuration and Ultralytics' label cache.
    for suffix in (".txt", ".yaml", ".yml", ".cache"):
        scan.skipped.pop(suffix, None)
    return scan


def write_yolo_labels(
    job: OfflineJob, dataset: YoloDataset, scan: ScanResult, output_directory: Path
) -> str:
    """Copy the label file of each image that the batch wrote, and write a data.yaml for them.

    Args:
        job: The run's settings.
        dataset: The input dataset.
        scan: The result of `scan_yolo_dataset` that was given to the batch.
        output_directory: The batch's output.

    Returns:
        Text to append to the batch's summary.

    Raises:
        IncompleteError: An existing label file or data.yaml must not be replaced.
    """
    if job.side_by_side:
        return "; wrote no labels, which do not fit --side-by-side images"
    for path in dataset.missing_paths:
        job.log(f"{path} is listed as a split, but is missing")
    root = Path(os.path.abspath(output_directory))
    journal = Journal(root)
    images = set(dataset.images)
    outputs: dict[Path, Path] = {}
    label_count = conflict_count = 0
    for source, target in map_output_paths(root, scan.files).items():
        image = Path(os.path.abspath(source))
        entry = journal.find_entry(target) if image in images and image.is_file() else None
        if not (entry and job.hash_input(source) in entry.input_ids):
            continue
        outputs[image] = target
        label = get_label_path(image)
        entry = JournalEntry(job.hash_input(source), str(label))
        try:
            label_count += copy_label(journal, label, get_label_path(target), entry, job.overwrite)
        except OutputExistsError as error:
            job.log(str(error))
            conflict_count += 1
    if conflict_count:
        raise IncompleteError(
            f"{conflict_count} label files in {output_directory} were not replaced, and "
            f"{CONFIG_NAME} was not written: fix the errors above and rerun"
        )
    split_dataset = ensure_validation_split(dataset)
    splits = {
        split: targets
        for split, sources in split_dataset.splits.items()
        if (targets := [outputs[image] for image in sources if image in outputs])
    }
    if not splits:
        return ""
    # The dataset is identified by its location, so that a rerun can add images and classes.
    dataset_id = hashlib.sha256(os.fsencode(dataset.root)).hexdigest()[:32]
    try:
        publish_config(
            replace(dataset, root=root, splits=splits), journal, dataset_id, job.overwrite
        )
    except OutputExistsError as error:
        raise IncompleteError(str(error)) from error
    summary = f"; wrote {label_count} label files and {CONFIG_NAME}"
    if split_dataset is not dataset:
        summary += ", with the last fifth of the images as the missing val split"
    return summary
