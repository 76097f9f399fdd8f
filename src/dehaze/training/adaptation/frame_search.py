"""Search of recordings for clear frames to train on and foggy frames to test on."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from rich.markup import escape
from rich.progress import Progress

from dehaze.data.build.extract import compute_fingerprint, make_safe_name
from dehaze.data.build.layout import get_depth_path, write_depth
from dehaze.data.build.registration import RegistrationError
from dehaze.data.build.selection import (
    ClearFrameSelector,
    ExtractSettings,
    FrameRejectedError,
    RejectionReason,
    get_measured_depth,
)
from dehaze.data.cropping import crop_scene, limit_image_size
from dehaze.data.grouping import make_thumbnail
from dehaze.data.haze_level import HazeLevelEstimator
from dehaze.data.recordings import (
    ImageSequence,
    LazyFrame,
    Recording,
    RecordingSet,
    format_errors,
    get_rgb,
)
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array
from dehaze.imaging.keyframes import KeyframeFilter
from dehaze.io.images.files import write_image
from dehaze.io.journal import compute_digest
from dehaze.storage import Document, find_unused_name, write_bytes

# Totals over all recordings, so that memory and disk use do not grow with the input.
MAX_CLEAR_FRAMES = 3000
MAX_FOGGY_FRAMES = 400
_MIN_RECORDING_QUOTA = 4
_MAX_SAMPLE_INTERVAL_S = 0.5
_MIN_EXAMINED_FRAMES = 200
_MAX_CLEAR_SIDE = 448
_MAX_FOGGY_SIDE = 1920
_RESULT_NAME = "found.json"


class SelectedFrame(Document):
    file: str
    origin: str
    """A path from which `dehaze.data.grouping` derives the frame's group."""
    foggy: bool
    has_depth: bool = False

    def get_paths(self, directory: Path) -> tuple[Path, Path | None]:
        """Return the paths of the image and its depth in the recording's cache `directory`."""
        image = directory / self.file
        return image, get_depth_path(directory / "depth", image.stem) if self.has_depth else None


class FrameSearchResult(Document, kw_only=True):
    """The frames selected from one recording."""

    format: int = 1
    directory: str = msgspec.field(name="folder")
    """The name of the recording's cache directory, which has clear/, depth/ and foggy/."""
    frames: list[SelectedFrame] = msgspec.field(default_factory=list)
    examined_count: int = msgspec.field(default=0, name="looked_at")
    rejection_counts: dict[str, int] = msgspec.field(default_factory=dict, name="left_out")
    depth_error: str = msgspec.field(default="", name="depth_fault")
    read_error: str = msgspec.field(default="", name="damage")


class _StreamSubsampler:
    """Selects at most `max_count` evenly spaced frames from a stream of unknown length."""

    def __init__(self, max_count: int, directory: Path) -> None:
        self.frames: list[SelectedFrame] = []
        self._max_count = max_count
        self._directory = directory
        self._stride = 1
        self._candidate_count = 0

    def add_candidate(self, save_frame: Callable[[], SelectedFrame]) -> None:
        """Call `save_frame` at every stride. On overflow, delete every second frame."""
        if self._candidate_count % self._stride == 0:
            self.frames.append(save_frame())
        self._candidate_count += 1
        if len(self.frames) > self._max_count:
            for dropped in self.frames[1::2]:
                for path in filter(None, dropped.get_paths(self._directory)):
                    path.unlink()
            self.frames = self.frames[::2]
            self._stride *= 2


class _RecordingSearch:
    """Selects frames from `recording`, and writes them to `directory`."""

    def __init__(self, recording: Recording, name: str, directory: Path) -> None:
        self._recording = recording
        self._name = name
        self._directory = directory
        self._result = FrameSearchResult(directory=directory.name)
        self._has_depth = True

    def _format_origin(self, frame: LazyFrame) -> str:
        if isinstance(self._recording, ImageSequence):
            return f"{self._name}/{frame.name.encode(errors='replace').decode()}"
        return f"{self._name}/{self._name}_f{frame.position}.png"

    def _read_depth_m(self, frame: LazyFrame) -> Array | None:
        """Return None for missing or invalid depth, since the image is usable without it."""
        try:
            return get_measured_depth(frame) if self._has_depth else None
        except FrameRejectedError as rejection:
            if self._recording.depth_topic or rejection.reason is RejectionReason.UNUSABLE_DEPTH:
                self._result.depth_error = f"{self._name}: {rejection.detail}"
        except RegistrationError as error:
            self._result.depth_error = error.cause
            self._has_depth = False
        return None

    def _save_clear_frame(self, frame: LazyFrame) -> SelectedFrame:
        rgb, depth_m = crop_scene(
            get_rgb(frame.decode()), _MAX_CLEAR_SIDE, self._read_depth_m(frame)
        )
        stem = f"{self._result.examined_count:08d}"
        file = f"clear/{stem}.jpg"
        write_image(self._directory / file, rgb)
        if depth_m is not None:
            write_depth(self._directory / "depth", stem, depth_m)
        origin = self._format_origin(frame)
        return SelectedFrame(file, origin, foggy=False, has_depth=depth_m is not None)

    def _save_foggy_frame(self, frame: LazyFrame) -> SelectedFrame:
        """Save losslessly and uncropped, to preserve the captions and noise of real input."""
        file = f"foggy/{self._result.examined_count:08d}.png"
        rgb = limit_image_size(get_rgb(frame.decode()), _MAX_FOGGY_SIDE)
        write_image(self._directory / file, rgb)
        return SelectedFrame(file, self._format_origin(frame), foggy=True)

    def run(
        self,
        selector: ClearFrameSelector,
        quota_fraction: float,
        on_progress: Callable[[float], None],
    ) -> FrameSearchResult:
        """Search the recording.

        Args:
            selector: Accepts or rejects each frame.
            quota_fraction: This recording's fraction of the limits on the total frame counts.
            on_progress: Called with the completed fraction of the recording.
        """
        recording = self._recording
        result = self._result
        rejections = Counter[RejectionReason]()
        clear, foggy = (
            _StreamSubsampler(
                max(_MIN_RECORDING_QUOTA, round(limit * quota_fraction)), self._directory
            )
            for limit in (MAX_CLEAR_FRAMES, MAX_FOGGY_FRAMES)
        )
        foggy_keyframes = KeyframeFilter()
        try:
            for frame in recording.iter_frames(_get_sample_interval_s(recording)):
                result.examined_count += 1
                try:
                    selector.select_frame(frame)
                    clear.add_candidate(partial(self._save_clear_frame, frame))
                except FrameRejectedError as rejection:
                    rejections[rejection.reason] += 1
                    if rejection.reason is RejectionReason.CORRUPT:
                        result.read_error = f"{frame.name}: {rejection.detail}"
                    elif rejection.reason is RejectionReason.FOGGY:
                        thumbnail = make_thumbnail(get_rgb(frame.decode()))
                        if not foggy_keyframes.is_repeated(thumbnail):
                            foggy.add_candidate(partial(self._save_foggy_frame, frame))
                on_progress(recording.get_progress(frame))
        except DehazeError as error:
            result.read_error = str(error)
        result.read_error = format_errors([result.read_error])
        result.depth_error = format_errors([result.depth_error])
        result.frames = clear.frames + foggy.frames
        result.rejection_counts = {reason.value: count for reason, count in rejections.items()}
        return result


def _get_sample_interval_s(recording: Recording) -> float:
    interval_s = recording.duration_s / _MIN_EXAMINED_FRAMES
    return min(_MAX_SAMPLE_INTERVAL_S, interval_s or _MAX_SAMPLE_INTERVAL_S)


def _estimate_examined_count(recording: Recording) -> float:
    if isinstance(recording, ImageSequence):
        return recording.end_position
    return max(_MIN_EXAMINED_FRAMES, recording.duration_s / _MAX_SAMPLE_INTERVAL_S)


def _identify_recording(recording: Recording, by_size: bool) -> object:
    if not isinstance(recording, ImageSequence):
        return compute_fingerprint(recording)
    paths = [path for pair in recording.files for path in pair if path]
    return [(path.name, path.stat().st_size if by_size else compute_digest(path)) for path in paths]


def _get_cache_directory(parent: Path, recording: Recording, *settings: object) -> Path:
    """Return the directory named by a hash of `recording` and of the repr of `settings`.

    Releases up to 0.2.3 keyed images by size instead of content, and their caches still resume.
    """
    for by_size in (True, False):
        key = ascii((_identify_recording(recording, by_size), *settings))
        directory = parent / hashlib.sha256(key.encode()).hexdigest()[:16]
        if directory.exists():
            break
    return directory


def search_recordings(
    inputs: RecordingSet, cache_directory: Path, settings: ExtractSettings, progress: Progress
) -> list[FrameSearchResult]:
    """Select frames from each recording, unless the result of the same search is cached.

    Args:
        inputs: The recordings. Read errors are appended to `inputs.failures`.
        cache_directory: Receives one subdirectory per recording.
        settings: The frame selection settings.
        progress: Receives the progress bar.

    Returns:
        One result per readable recording.
    """
    estimator = HazeLevelEstimator(settings.model)
    total_count = sum(map(_estimate_examined_count, inputs.recordings))
    task = progress.add_task("finding clear frames", total=total_count)
    results: dict[str, FrameSearchResult] = {}
    completed_count = 0.0

    def update_progress(fraction: float) -> None:
        progress.update(task, completed=completed_count + fraction * frame_count)

    for recording in inputs.recordings:
        name = find_unused_name(make_safe_name(recording.path), results.__contains__)
        frame_count = _estimate_examined_count(recording)
        progress.update(task, description=f"finding clear frames in {escape(name)}")
        with inputs.record_failure():
            directory = _get_cache_directory(
                cache_directory, recording, name, settings, estimator.sha256, total_count
            )
            result_path = directory / _RESULT_NAME
            if not result_path.exists():
                shutil.rmtree(directory, ignore_errors=True)
                selector = ClearFrameSelector(settings, estimator)
                search = _RecordingSearch(recording, name, directory)
                result = search.run(selector, frame_count / total_count, update_progress)
                write_bytes(result_path, msgspec.json.encode(result))
            results[name] = msgspec.json.decode(result_path.read_bytes(), type=FrameSearchResult)
            inputs.failures += filter(None, [results[name].read_error])
        completed_count += frame_count
    progress.remove_task(task)
    return list(results.values())
