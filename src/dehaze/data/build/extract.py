"""Extraction of clear or foggy frames and their depth from bags and videos."""

import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec import field
from rich.markup import escape
from rich.progress import Progress

from dehaze.data.build.layout import (
    MANIFEST_FORMAT,
    MANIFEST_NAME,
    load_existing_manifest,
    write_contact_sheet,
    write_depth,
)
from dehaze.data.build.rgbd_recording import RgbdBagRecording
from dehaze.data.build.selection import (
    REJECTION_HINTS,
    ClearFrameSelector,
    ExtractSettings,
    FrameRejectedError,
    RejectionReason,
)
from dehaze.data.grouping import SECTION_MARKER
from dehaze.data.haze_level import HazeLevelEstimator
from dehaze.data.pairs import find_clear_images
from dehaze.data.recordings import (
    ImageSequence,
    LazyFrame,
    Recording,
    RecordingSet,
    find_recordings,
    format_errors,
)
from dehaze.data.splits import get_section_index, sample_evenly
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array
from dehaze.io.bags.reader import BagReader
from dehaze.io.images.files import list_files, write_image
from dehaze.storage import Document, find_unused_name, write_document

_MADE_BY = "dehaze dataset extract"
# The names of the recordings whose frames are being written, one per line.
_STARTED_NAME = ".dehaze-started"
_SHEET_COLUMNS = 3
_SHEET_ROWS = 6
_VIDEO_SAMPLE_INTERVAL_S = 0.2
_SAVE_INTERVAL_S = 20
_FINGERPRINT_BYTES = 1 << 22
# Keeps the manifest below the size limit for reading documents.
MAX_RECORDINGS = 1000
_FORMAT_1_DEFAULTS = {"max_haze": 0.35, "min_sharpness": 0.68}
_FRAME_NAME_PATTERN = re.compile(rf"(.*?)({SECTION_MARKER}\d+)?_f\d+")


class NoFramesSelectedError(DehazeError):
    """A recording is readable, but all of its frames were rejected."""


class RecordingEntry(Document, kw_only=True):
    """The manifest's entry for one extracted recording."""

    bags: list[str] = field(default_factory=list)
    video: str | None = None
    fingerprint: str
    image_topic: str | None = None
    depth_topic: str | None = None
    registered: bool = False
    settings: ExtractSettings
    selected_count: int = field(default=0, name="kept")
    rejection_counts: dict[str, int] = field(default_factory=dict, name="left_out")
    read_error: str = field(default="", name="damage")
    """The error that ended reading early, if any."""

    def format_summary(self) -> str:
        """Return one line with the frame counts, the source and the rejection reasons."""
        total_count = self.selected_count + sum(self.rejection_counts.values())
        summary = (
            f"kept {self.selected_count} of {total_count} frames of "
            f"{self.image_topic or self.video}"
        )
        if self.depth_topic:
            summary += f" with {'registered ' * self.registered}depth from {self.depth_topic}"
        if self.rejection_counts:
            counts = (f"{count} {reason}" for reason, count in self.rejection_counts.items())
            summary += f"; left out {', '.join(counts)}"
        return summary


class ExtractManifest(Document, kw_only=True):
    format: int = MANIFEST_FORMAT
    """Format 1 had no videos, and no `model` among the settings."""
    made_by: str = _MADE_BY
    foggy: bool = False
    """Whether the dataset holds the foggy frames in images/, and not the clear ones in clear/."""
    recordings: dict[str, RecordingEntry] = field(default_factory=dict)


def compute_fingerprint(recording: Recording) -> str:
    """Return a content hash of a bag or a video, which is independent of its path."""
    if isinstance(recording, RgbdBagRecording):
        with BagReader(*recording.paths) as bag:
            metadata = repr((bag.start_ns, bag.end_ns, bag.count_messages(), recording.image_topic))
            payload = next(bag.read_records([recording.image_topic])).payload
    else:
        with recording.path.open("rb") as file:
            metadata = str(recording.path.stat().st_size)
            payload = file.read(_FINGERPRINT_BYTES)
    return hashlib.sha256(metadata.encode() + payload).hexdigest()[:16]


def make_safe_name(path: Path) -> str:
    """Return a recording name that is valid in file names and does not parse as a section."""
    path = path.absolute()
    name = re.sub(r"[^\w-]+", "-", path.name if path.is_dir() else path.stem)[:60].strip("-")
    return re.sub(rf"{SECTION_MARKER}(?=\d+$)", "-part", name) or "run"


def _create_entry(recording: Recording, settings: ExtractSettings) -> RecordingEntry:
    entry = RecordingEntry(fingerprint=compute_fingerprint(recording), settings=settings)
    if not isinstance(recording, RgbdBagRecording):
        entry.video = recording.path.name.encode(errors="replace").decode()
        if settings.sections > 1 and not recording.end_position:
            raise DehazeError(
                f"{recording.path} declares no duration, which --sections {settings.sections} needs"
            )
        return entry
    entry.bags = [path.name.encode(errors="replace").decode() for path in recording.paths]
    entry.image_topic = recording.image_topic
    entry.depth_topic = recording.depth_topic
    return entry


class _FrameExtractor:
    """Adds recordings to the dataset in `output`, and maintains its manifest."""

    def __init__(
        self, output: Path, settings: ExtractSettings, progress: Progress, foggy: bool
    ) -> None:
        self._output = output
        # Foggy frames must never be in clear/, which training reads as ground truth.
        self._image_directory = output / ("images" if foggy else "clear")
        self._settings = settings
        self._progress = progress
        self._estimator = HazeLevelEstimator(settings.model)
        self._manifest = load_existing_manifest(
            output, ExtractManifest, _MADE_BY
        ) or ExtractManifest(foggy=foggy)
        if self._manifest.foggy != foggy:
            frame_type = "foggy" if self._manifest.foggy else "clear"
            raise DehazeError(f"{output} holds {frame_type} frames: give -o a new directory")
        self._last_save_s = time.monotonic()
        self._has_unsaved_entries = False
        self._started_path = output / _STARTED_NAME
        self._unlisted_frames: dict[str, Path] = {}
        self.remove_unfinished_frames()
        if self._manifest.format == 1:
            # Format 1 used other scales, so its defaults are migrated to the current ones.
            for entry in self._manifest.recordings.values():
                for name, default in _FORMAT_1_DEFAULTS.items():
                    if getattr(entry.settings, name) == default:
                        setattr(entry.settings, name, getattr(ExtractSettings(), name))

    def remove_unfinished_frames(self) -> None:
        """Remove the frames of recordings that were started but never entered in the manifest."""
        started = self._started_path.read_bytes().split() if self._started_path.is_file() else []
        for directory in (self._image_directory, self._output / "depth"):
            for path in list_files(directory):
                match = _FRAME_NAME_PATTERN.fullmatch(path.stem)
                if not match or match[1] in self._manifest.recordings:
                    continue
                if os.fsencode(match[1]) in started:
                    path.unlink()
                else:
                    self._unlisted_frames[match[1]] = path
        self._started_path.unlink(missing_ok=True)

    def _mark_started(self, name: str) -> None:
        if not (self._output / MANIFEST_NAME).exists():
            write_document(self._output / MANIFEST_NAME, self._manifest)
        with self._started_path.open("ab") as file:
            file.write(b"\n" + os.fsencode(name))

    def _write_frame(self, stem: str, rgb: Array, depth_m: Array | None) -> None:
        # Depth first, so that an interruption never leaves an image without its depth.
        if depth_m is not None:
            write_depth(self._output / "depth", stem, depth_m)
        write_image(self._image_directory / f"{stem}.png", rgb)

    def _make_frame_stem(self, name: str, recording: Recording, frame: LazyFrame) -> str:
        if (section_count := self._settings.sections) > 1:
            section = get_section_index(frame.position, recording.end_position, section_count)
            if section is None:
                raise FrameRejectedError(RejectionReason.BETWEEN_SECTIONS)
            name += f"{SECTION_MARKER}{section + 1}"
        return f"{name}_f{frame.position:06d}"

    def _extract_frames(self, recording: Recording, name: str, entry: RecordingEntry) -> None:
        selector = ClearFrameSelector(self._settings, self._estimator, self._manifest.foggy)
        rejections = Counter[RejectionReason]()
        details = {}
        task = self._progress.add_task(escape(name), total=1)
        try:
            for frame in recording.iter_frames(_VIDEO_SAMPLE_INTERVAL_S if entry.video else 0):
                try:
                    stem = self._make_frame_stem(name, recording, frame)
                    rgb, depth_m = selector.select_frame(frame, bool(entry.depth_topic))
                    if not entry.selected_count:
                        self._mark_started(name)
                    self._write_frame(stem, rgb, depth_m)
                    entry.selected_count += 1
                except FrameRejectedError as rejection:
                    rejections[rejection.reason] += 1
                    details[rejection.reason] = rejection.detail
                self._progress.update(task, completed=recording.get_progress(frame))
        except DehazeError as error:
            if not entry.selected_count:
                raise
            entry.read_error = format_errors([str(error)])
        finally:
            self._progress.remove_task(task)
        entry.rejection_counts = {reason.value: count for reason, count in rejections.most_common()}
        entry.registered = isinstance(recording, RgbdBagRecording) and bool(recording.registration)
        if not entry.selected_count:
            reason = max(rejections, key=rejections.__getitem__, default=RejectionReason.CORRUPT)
            raise NoFramesSelectedError(
                f"no frame of {recording.path} was kept, most being {reason.value}"
                + (f" ({details[reason]})" if details.get(reason) else "")
                + (f": {REJECTION_HINTS[reason]}" if reason in REJECTION_HINTS else "")
            )

    def add_recording(self, recording: Recording) -> tuple[str, RecordingEntry]:
        """Extract `recording` unless the manifest lists it, and return its summary and entry."""
        entry = _create_entry(recording, self._settings)
        entries = self._manifest.recordings
        for name, existing in entries.items():
            if existing.fingerprint != entry.fingerprint:
                continue
            if existing.settings != self._settings:
                raise DehazeError(
                    f"{self._output} holds {recording.path} with other options: "
                    "give -o a new directory"
                )
            return f"{name}: already extracted, {existing.format_summary()}", existing
        name = find_unused_name(make_safe_name(recording.path), entries.__contains__)
        if path := self._unlisted_frames.get(name):
            raise DehazeError(
                f"{path} is not in {MANIFEST_NAME}, and the frames of {recording.path} could "
                f"replace it: move the files named {name}_f* out of {self._output}"
            )
        self._extract_frames(recording, name, entry)
        entries[name] = entry
        self._has_unsaved_entries = True
        if time.monotonic() - self._last_save_s > _SAVE_INTERVAL_S:
            self.save_manifest()
        suffix = f" ({len(entry.bags)} consecutive bags)" if len(entry.bags) > 1 else ""
        return f"{name}{suffix}: {entry.format_summary()}", entry

    def check_capacity(self, recordings: list[Recording]) -> None:
        """Raise if adding `recordings` would exceed `MAX_RECORDINGS`."""
        fingerprints = {entry.fingerprint for entry in self._manifest.recordings.values()}
        if len(fingerprints) + len(recordings) > MAX_RECORDINGS and (
            len(recordings) > MAX_RECORDINGS
            or len(fingerprints | set(map(compute_fingerprint, recordings))) > MAX_RECORDINGS
        ):
            raise DehazeError(
                f"{self._output} would exceed {MAX_RECORDINGS} recordings: use several directories"
            )

    def save_manifest(self) -> None:
        if self._has_unsaved_entries:
            self._manifest.format = MANIFEST_FORMAT
            write_document(self._output / MANIFEST_NAME, self._manifest)
            self._last_save_s = time.monotonic()
            self._has_unsaved_entries = False

    def write_preview(self) -> None:
        if not list_files(self._image_directory):
            return
        directory = self._image_directory if self._manifest.foggy else self._output
        frames = sample_evenly(find_clear_images(directory), _SHEET_ROWS * _SHEET_COLUMNS)
        rows = [
            [path for paths in frames[start : start + _SHEET_COLUMNS] for path in paths if path]
            for start in range(0, len(frames), _SHEET_COLUMNS)
        ]
        write_contact_sheet(self._output, rows)


def extract_recordings(
    inputs: RecordingSet,
    output: Path,
    settings: ExtractSettings,
    progress: Progress,
    strict: bool = False,
    foggy: bool = False,
) -> Iterator[str]:
    """Extract the videos and bags among `inputs`.

    Args:
        inputs: The recordings. The error of one that fails is appended to `inputs.failures`.
        output: The dataset's directory.
        settings: The frame selection settings.
        progress: Receives the progress bars.
        strict: Whether a recording without selected frames is a failure.
        foggy: Whether to select the foggy frames, and not the clear ones.

    Yields:
        One summary line per recording.

    Raises:
        DehazeError: `output` holds unrelated files, or would exceed `MAX_RECORDINGS`.
    """
    recordings = [r for r in inputs.recordings if not isinstance(r, ImageSequence)]
    extractor = _FrameExtractor(output, settings, progress, foggy)
    extractor.check_capacity(recordings)
    try:
        for recording in progress.track(recordings, description="recordings"):
            with inputs.record_failure():
                try:
                    summary, entry = extractor.add_recording(recording)
                    inputs.failures += filter(None, [entry.read_error])
                except NoFramesSelectedError as error:
                    if strict:
                        raise
                    summary = str(error)
                yield summary
    finally:
        extractor.save_manifest()
    extractor.remove_unfinished_frames()
    extractor.write_preview()


def extract_dataset(
    paths: list[Path],
    output: Path,
    settings: ExtractSettings,
    progress: Progress,
    foggy: bool = False,
) -> Iterator[str]:
    """Add the selected frames of each recording to a dataset, skipping those already extracted.

    Args:
        paths: Videos, bags and directories of them.
        output: The dataset's directory.
        settings: The frame selection settings.
        progress: Receives the progress bars.
        foggy: Whether to select the foggy frames, and not the clear ones.

    Yields:
        One summary line per recording.

    Raises:
        DehazeError: The settings conflict or, after the others were extracted, a recording failed.
    """
    if not settings.depth and (settings.depth_topic or settings.aligned):
        option = "--foggy" if foggy else "--no-depth"
        raise DehazeError(f"{option} conflicts with --depth and --aligned: remove one")

    def open_bag(bag_paths: list[Path]) -> RgbdBagRecording:
        recording = RgbdBagRecording(bag_paths, settings)
        if settings.depth and not recording.depth_topic:
            raise DehazeError(
                f"{recording.path} has no depth image and no organised point cloud: record one, "
                "or give --no-depth and later `dehaze dataset synth --geometry`"
            )
        return recording

    inputs = find_recordings(paths, open_bag, [output])
    if sequences := [r for r in inputs.recordings if isinstance(r, ImageSequence)]:
        image_count = sum(sequence.end_position for sequence in sequences)
        hint = f"{image_count} images, which `dehaze dataset synth` reads"
        if len(sequences) == len(inputs.recordings):
            raise DehazeError(
                format_errors([*inputs.failures, f"there is no video or bag, only {hint}"])
            )
        yield f"Skipped {hint}"
    yield from extract_recordings(inputs, output, settings, progress, strict=True, foggy=foggy)
    if inputs.failures:
        raise DehazeError(format_errors(inputs.failures))
