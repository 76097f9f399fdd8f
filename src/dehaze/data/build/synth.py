"""Synthesis of a dataset of hazy and clear pairs from clear images, split by group."""

import hashlib
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import msgspec
import numpy as np
from rich.progress import Progress

from dehaze.data.build.clear_images import ClearImageCollector, SourceImage
from dehaze.data.build.layout import (
    MANIFEST_FORMAT,
    MANIFEST_NAME,
    get_depth_path,
    load_existing_manifest,
    write_contact_sheet,
    write_depth,
)
from dehaze.data.build.protocols import PROTOCOLS
from dehaze.data.build.selection import ExtractSettings
from dehaze.data.build.yolo_output import YOLO_DIRECTORY, resolve_yolo_inputs, write_yolo_dataset
from dehaze.data.haze_level import MAX_HAZE
from dehaze.data.pairs import CONTACT_SHEET
from dehaze.data.recordings import format_errors
from dehaze.data.splits import sample_evenly, split_groups
from dehaze.errors import BadFrameError, DehazeError
from dehaze.imaging.arrays import Array, Size, get_image_size, to_unit_range, validate_image_size
from dehaze.imaging.depth import fill_holes, resize_nearest
from dehaze.io.images.files import read_depth_m, read_rgb, write_image
from dehaze.io.journal import compute_digest
from dehaze.storage import Document, list_entries, write_document
from dehaze.synthesis.geometry import GEOMETRIES
from dehaze.synthesis.haze import apply_haze
from dehaze.synthesis.noise import Rng

_MADE_BY = "dehaze dataset synth"
_SPLITS = "train", "val", "test"
_PREVIEW_VERSION_COUNT = 4
_PREVIEW_SCENE_COUNT = 8


class SynthSettings(Document, kw_only=True):
    """The options of `dehaze dataset synth`. None selects the recipe's default."""

    recipe: str
    seed: int = 0
    geometry: str | None = None
    versions: int | None = None
    size: Size | None = None
    max_haze: float = MAX_HAZE
    sections: int = 1
    """The number of sections per video or bag."""


class SplitCounts(Document):
    group_count: int = msgspec.field(name="runs")
    image_count: int = msgspec.field(name="pictures")
    pair_count: int = msgspec.field(name="pairs")


class SynthManifest(Document, kw_only=True):
    format: int = MANIFEST_FORMAT
    """Format 1 did not exclude foggy images, and grouped images by name only."""
    made_by: str = _MADE_BY
    settings: SynthSettings
    sources_digest: str = msgspec.field(default="", name="sources")
    """A hash of the input files. Empty while frames are being extracted."""
    splits: dict[str, SplitCounts] = msgspec.field(default_factory=dict, name="parts")
    foggy_count: int = msgspec.field(default=0, name="foggy")
    """The number of images that were excluded as foggy."""
    complete: bool = False


@dataclass(frozen=True)
class _SceneWriter:
    """Writes the output files of one clear image, independently of all other images."""

    image_path: Path
    depth_path: Path | None
    split_directory: Path
    settings: SynthSettings
    group_id: str = ""

    def _get_output_path(self, subdirectory: str, suffix: str) -> Path:
        return self.split_directory / subdirectory / f"{self.image_path.stem}{suffix}"

    def get_hazy_paths(self) -> list[Path]:
        assert self.settings.versions
        return [
            self._get_output_path("hazy", f"_fog{version:02d}.png")
            for version in range(self.settings.versions)
        ]

    def get_output_paths(self) -> list[Path]:
        """Return the paths of the clear image, the depth and each hazy version."""
        depth_path = get_depth_path(self.split_directory / "depth", self.image_path.stem)
        return [self._get_output_path("clear", ".png"), depth_path, *self.get_hazy_paths()]

    def _create_rng(self, stream_index: int) -> Rng:
        name_digest = hashlib.sha256(os.fsencode(self.image_path.stem)).digest()
        seed = [self.settings.seed, int.from_bytes(name_digest, "big"), stream_index]
        return np.random.default_rng(seed)

    def load_rgbd(self) -> tuple[Array, Array]:
        """Return the image and its measured or synthetic depth in metres, at the output size."""
        rgb = read_rgb(self.image_path)
        size = self.settings.size or get_image_size(rgb)
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        if self.depth_path is None:
            assert self.settings.geometry
            return rgb, GEOMETRIES[self.settings.geometry](self._create_rng(0), rgb)
        depth_m = resize_nearest(read_depth_m(self.depth_path), get_image_size(rgb))
        if np.isnan(depth_m).all():
            raise BadFrameError(f"{self.depth_path} has no valid depth values")
        return rgb, fill_holes(depth_m)

    def write_files(self) -> str | None:
        """Write the output files unless all exist. Return an error message for invalid input."""
        if all(path.exists() for path in self.get_output_paths()):
            return None
        try:
            rgb, depth_m = self.load_rgbd()
        except BadFrameError as error:
            return str(error)
        depth_m = write_depth(self.split_directory / "depth", self.image_path.stem, depth_m)
        write_image(self._get_output_path("clear", ".png"), rgb)
        clear = to_unit_range(rgb)
        protocol = PROTOCOLS[self.settings.recipe]
        for version, path in enumerate(self.get_hazy_paths()):
            rng = self._create_rng(1 + version)
            hazy = apply_haze(rng, clear, protocol.sample_haze(rng, depth_m, version))
            write_image(path, cv2.convertScaleAbs(np.maximum(hazy, 0), alpha=255))
        return None


def _resolve_settings(settings: SynthSettings) -> SynthSettings:
    """Validate `settings`, and fill in the recipe's defaults."""
    for option, value, choices in (
        ("recipe", settings.recipe, PROTOCOLS),
        ("geometry", settings.geometry, GEOMETRIES),
    ):
        if value is not None and value not in choices:
            raise DehazeError(f"unknown --{option} {value!r}: choose from {', '.join(choices)}")
    if settings.size:
        validate_image_size(*settings.size)
    protocol = PROTOCOLS[settings.recipe]
    return msgspec.structs.replace(
        settings,
        versions=settings.versions or protocol.version_count,
        size=settings.size or protocol.size,
    )


def _check_depth_range(scenes: list[_SceneWriter], recipe: str) -> None:
    medians_m = []
    for scene in sample_evenly(scenes, 3):
        try:
            medians_m.append(np.median(scene.load_rgbd()[1]))
        except BadFrameError:
            continue
    min_m, max_m = PROTOCOLS[recipe].depth_range_m
    if medians_m and not min_m <= (median_m := np.median(medians_m)) <= max_m:
        raise DehazeError(
            f"the median depth is {median_m:.3g} m, and {recipe} is for {min_m} to {max_m} m: "
            "check the depth's unit or the --geometry, or use another --recipe"
        )


def _hash_sources(sources: list[SourceImage], by_size: bool = False) -> str:
    """Hash each file's name and content, or its name and size as releases up to 0.2.3 did."""
    paths = [path for source in sources for path in source if path]
    keys = [(path.name, path.stat().st_size if by_size else compute_digest(path)) for path in paths]
    return hashlib.sha256(ascii(keys).encode()).hexdigest()


def _count_splits(scenes: list[_SceneWriter], version_count: int) -> dict[str, SplitCounts]:
    image_counts = Counter(scene.split_directory.name for scene in scenes)
    group_counts = Counter({s.group_id: s.split_directory.name for s in scenes}.values())
    return {
        name: SplitCounts(
            group_counts[name], image_counts[name], image_counts[name] * version_count
        )
        for name in _SPLITS
    }


def _format_summary(manifest: SynthManifest, output: Path) -> str:
    counts = (
        f"{name} {split.pair_count} pairs of {split.group_count} run{'s' * (split.group_count > 1)}"
        for name, split in manifest.splits.items()
        if split.group_count
    )
    summary = f"Wrote {output}: {', '.join(counts)}; see {output / CONTACT_SHEET}"
    if manifest.foggy_count:
        summary += f"\nLeft out {manifest.foggy_count} foggy images, which cannot be ground truth"
    if manifest.format < MANIFEST_FORMAT:
        summary += (
            "\nAn earlier release made this dataset without checking for foggy images or "
            "near-duplicates: give -o a new directory to have it checked"
        )
    if empty := [f"{name}/" for name, split in manifest.splits.items() if not split.group_count]:
        summary += (
            f"\nThere is no {' or '.join(empty)}, since a sequence is never split: use at least "
            "three recordings, or divide a video or bag with --sections"
        )
    return summary


def _remove_stale_files(
    output: Path, scenes: list[_SceneWriter], sources: list[SourceImage]
) -> None:
    """Remove files that an incomplete run assigned differently, so no image is in two splits."""
    expected = {path for scene in scenes for path in scene.get_output_paths()}
    stems = {image.stem for image, _ in sources}
    for split in _SPLITS:
        for path in list_entries(output / split, "*/*"):
            is_generated = path.stem in stems or re.sub(r"_fog\d+$", "", path.stem) in stems
            if is_generated and path not in expected:
                path.unlink()


def synthesize_dataset(
    paths: list[Path],
    output: Path,
    settings: SynthSettings,
    depth_directory: Path | None,
    workers: int,
    progress: Progress,
) -> str:
    """Write a dataset, or complete an interrupted one.

    Args:
        paths: Clear images, videos, bags, directories of them, and YOLO datasets.
        output: The dataset's directory.
        settings: The recipe and its options.
        depth_directory: Depth files named like the images.
        workers: The number of threads, which does not affect the output.
        progress: Receives the progress bars.

    Returns:
        A summary for the user.

    Raises:
        DehazeError: The settings are invalid, `output` holds a different dataset, or, after the
            others were written, an input was unreadable.
    """
    settings = _resolve_settings(settings)
    assert settings.versions
    protocol = PROTOCOLS[settings.recipe]
    manifest = SynthManifest(settings=settings)
    existing = load_existing_manifest(output, SynthManifest, _MADE_BY)

    def make_conflict_error(difference: str) -> DehazeError:
        return DehazeError(f"{output} holds a dataset with {difference}: give -o a new directory")

    if existing and existing.settings != settings and existing.splits:
        raise make_conflict_error("other options")
    selection = ExtractSettings(
        max_haze=settings.max_haze, model=protocol.model, sections=settings.sections
    )
    paths, labelled = resolve_yolo_inputs(paths)
    images = ClearImageCollector(paths, output, depth_directory, bool(settings.geometry), selection)
    if images.has_recordings:
        write_document(output / MANIFEST_NAME, existing or manifest)
        images.extract_frames(progress)
    manifest.sources_digest = _hash_sources(images.sources)
    accepted_digests = manifest.sources_digest, _hash_sources(images.sources, by_size=True)
    if existing and existing.splits and existing.sources_digest not in accepted_digests:
        raise make_conflict_error("other images")
    if existing and existing.complete and existing.format < MANIFEST_FORMAT:
        return _format_summary(existing, output)
    group_ids = images.group_clear_images(workers, progress)
    assignments = split_groups(group_ids.values(), protocol.split_weights, settings.seed)
    scenes = [
        _SceneWriter(*source, output / assignments[group_id], settings, group_id)
        for source, group_id in group_ids.items()
    ]
    _check_depth_range(scenes, settings.recipe)
    manifest.splits = _count_splits(scenes, settings.versions)
    manifest.foggy_count = images.foggy_count
    if existing and existing.complete and existing.splits != manifest.splits:
        raise make_conflict_error("another split")
    write_document(output / MANIFEST_NAME, manifest)
    if existing and not existing.complete:
        _remove_stale_files(output, scenes, images.sources)

    task = progress.add_task(settings.recipe, total=len(scenes))
    errors = images.failures
    written = []
    pool = ThreadPoolExecutor(workers)
    try:
        for scene, error in zip(scenes, pool.map(_SceneWriter.write_files, scenes), strict=True):
            if error:
                errors.append(error)
            else:
                written.append(scene)
            progress.advance(task)
    finally:
        pool.shutdown(cancel_futures=True)
    if written:
        previewed = sample_evenly(written, _PREVIEW_SCENE_COUNT)
        rows = [scene.get_output_paths()[: 2 + _PREVIEW_VERSION_COUNT] for scene in previewed]
        write_contact_sheet(output, rows)
    if errors:
        raise DehazeError(f"{len(written)} images were written, but {format_errors(errors)}")
    manifest.complete = True
    write_document(output / MANIFEST_NAME, manifest)
    summary = _format_summary(manifest, output)
    if labelled:
        versions = {Path(os.path.abspath(s.image_path)): s.get_hazy_paths() for s in scenes}
        summary += "\n" + write_yolo_dataset(labelled, versions, output / YOLO_DIRECTORY)
    return summary
