"""One interface to videos, bags and image sequences, for evaluation and training."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dehaze.data.pairs import CONTACT_SHEET, SceneFileIndex
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.io.bags import replay
from dehaze.io.bags.reader import BagReader, group_recordings
from dehaze.io.bags.topics import CameraTopics
from dehaze.io.discovery import MediaType, find_media_files
from dehaze.io.images.files import DEPTH_SUFFIXES, list_files, read_depth_m, read_rgb
from dehaze.io.video.frames import read_duration_s, read_frames
from dehaze.pipeline.depth.synchronizer import (
    NO_DEPTH,
    DepthFrame,
    DepthMatch,
    DepthPolicy,
    DepthSynchronizer,
)
from dehaze.storage import get_natural_sort_key, is_special_file

_MAX_LISTED_ERRORS = 20


class LazyFrame(NamedTuple):
    """A frame that is decoded on demand."""

    name: str
    position: int
    """The zero-based frame index or, in a video, the timestamp in milliseconds."""
    time_s: float
    decode: Callable[[], Frame]
    """Raises BadFrameError if the frame is corrupt."""
    match_depth: Callable[[], DepthMatch] = lambda: NO_DEPTH


def get_rgb(frame: Frame) -> Array:
    """Return the pixels of a recording's frame, which are always uint8 RGB."""
    assert isinstance(frame.pixels, np.ndarray)
    return frame.pixels


class Recording:
    """A sequence of frames from one camera."""

    path: Path
    duration_s: float
    """0 if unknown."""
    end_position: int
    """The exclusive upper bound of the frames' positions, or 0 if unknown."""
    depth_topic: str | None = None

    def iter_frames(self, interval_s: float = 0, burst_length: int = 1) -> Iterator[LazyFrame]:
        """Yield the frames in order.

        Args:
            interval_s: The duration of a sampling segment. With 0, every frame is yielded.
            burst_length: The number of frames to yield at the start of each segment.
        """
        raise NotImplementedError

    def get_progress(self, frame: LazyFrame) -> float:
        """Return the fraction of the recording that precedes `frame`."""
        return min(1, frame.position / self.end_position) if self.end_position else 0


def get_segment_index(time_s: float, interval_s: float) -> int:
    """Return the index of the segment of duration `interval_s` that contains `time_s`."""
    return math.floor(time_s / interval_s + 1e-6)


class VideoRecording(Recording):
    """A video file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.duration_s = read_duration_s(path) or 0
        self.end_position = round(self.duration_s * 1000)

    def iter_frames(self, interval_s: float = 0, burst_length: int = 1) -> Iterator[LazyFrame]:
        for frame in read_frames(self.path, interval_s, burst_length):
            time_s = frame.stamp_ns / 1e9
            name = f"{self.path.name} at {time_s:.1f} s"
            decode = partial(lambda decoded: decoded, frame)
            yield LazyFrame(name, round(time_s * 1000), time_s, decode)


class ImageSequence(Recording):
    """The images of one directory. They have no timestamps, so they are never subsampled."""

    def __init__(self, paths: list[Path]) -> None:
        self.path = paths[0].parent
        self.duration_s = self.end_position = len(paths)
        depth_paths = list_files(self.path / "depth", DEPTH_SUFFIXES) or list_files(
            self.path.absolute().parent / "depth", DEPTH_SUFFIXES
        )
        depth_index = SceneFileIndex(depth_paths)
        self.files = [
            (path, depth_index.find_file(path)) for path in sorted(paths, key=get_natural_sort_key)
        ]

    def iter_frames(self, interval_s: float = 0, burst_length: int = 1) -> Iterator[LazyFrame]:
        for index, (path, depth_path) in enumerate(self.files):
            yield self._create_frame(index, path, depth_path)

    @staticmethod
    def _create_frame(index: int, path: Path, depth_path: Path | None) -> LazyFrame:
        decode = cache(lambda: Frame(read_rgb(path)))

        def match_depth() -> DepthMatch:
            depth = DepthFrame.from_array(read_depth_m(depth_path)) if depth_path else None
            return DepthSynchronizer(DepthPolicy(metres=True)).validate_depth(decode(), depth)

        return LazyFrame(path.name, index, index, decode, match_depth)


class BagRecording(Recording):
    """One camera in one or more consecutive bags, with depth synchronized as in the node.

    Args:
        paths: The bags, in recording order.
        image_topic: The colour topic. If None, it is detected.
        depth_topic: The depth topic. If None, it is detected.
        with_depth: If false, depth topics are ignored.

    Raises:
        DehazeError: A topic is missing or ambiguous.
    """

    policy = DepthPolicy()

    def __init__(
        self,
        paths: list[Path],
        image_topic: str | None = None,
        depth_topic: str | None = None,
        with_depth: bool = True,
    ) -> None:
        self.path = paths[0]
        self.paths = paths
        with BagReader(*paths) as bag:
            topics = CameraTopics(bag)
            self.image_topic = topics.select_image_topic(image_topic)
            depth_topics = (
                topics.select_depth_topics(depth_topic, self.image_topic) if with_depth else []
            )
            self.end_position = bag.count_messages(self.image_topic)
            self.duration_s = (bag.end_ns - bag.start_ns) / 1e9
        if len(depth_topics) > 1:
            raise DehazeError(
                f"{self.path} has several depth topics: "
                f"give --depth one of {', '.join(depth_topics)}"
            )
        self.depth_topic = depth_topics[0] if depth_topics else None

    def _match_depth(self, bag: BagReader, bag_frame: replay.BagFrame) -> DepthMatch:
        return bag_frame.match

    def iter_frames(self, interval_s: float = 0, burst_length: int = 1) -> Iterator[LazyFrame]:
        with BagReader(*self.paths) as bag:
            bag_frames = replay.read_camera_frames(
                bag, self.image_topic, self.depth_topic, DepthSynchronizer(self.policy)
            )
            previous_segment = -1
            remaining_count = 0
            for index, bag_frame in enumerate(bag_frames):
                time_s = (bag_frame.log_ns - bag.start_ns) / 1e9
                segment = get_segment_index(time_s, interval_s) if interval_s else index
                remaining_count = (
                    remaining_count - 1 if segment == previous_segment else burst_length
                )
                previous_segment = segment
                if remaining_count > 0:
                    name = f"{self.path.name}, frame {index}"
                    decode = partial(getattr, bag_frame, "frame")
                    match_depth = partial(self._match_depth, bag, bag_frame)
                    yield LazyFrame(name, index, time_s, decode, match_depth)


@dataclass
class RecordingSet:
    """The recordings among a command's inputs."""

    recordings: list[Recording] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """One error message per unreadable input."""

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Append an error in the block to `failures`, so that the other recordings still run."""
        try:
            yield
        except (DehazeError, OSError) as error:
            self.failures.append(str(error))


def _is_camera_image(path: Path) -> bool:
    return path.parent.name.lower() != "depth" and not path.match(CONTACT_SHEET)


def find_recordings(
    paths: list[Path],
    open_bag: Callable[[list[Path]], BagRecording] = BagRecording,
    excluded: Iterable[Path] = (),
) -> RecordingSet:
    """Open the videos, bags and image directories under `paths`.

    Args:
        paths: Files, and directories to search recursively.
        open_bag: Creates the recording of a list of consecutive bags.
        excluded: Directories to skip, such as the command's own output.

    Returns:
        The recordings, with an error message for each input that could not be opened.

    Raises:
        DehazeError: No recording could be opened.
    """
    scan = find_media_files(paths, excluded)
    inputs = RecordingSet(failures=[str(error) for error in scan.errors])
    images_by_directory: dict[Path, list[Path]] = {}
    bag_paths = []
    for path, media_type, _ in (*scan.files, *find_media_files(scan.inside_bags).files):
        with inputs.record_failure():
            if is_special_file(path):
                raise DehazeError(f"{path} is not a regular file: save its content to one first")
            if media_type is MediaType.VIDEO:
                inputs.recordings.append(VideoRecording(path))
            elif media_type is MediaType.BAG:
                with BagReader(path):
                    bag_paths.append(path)
            elif _is_camera_image(path):
                images_by_directory.setdefault(path.parent, []).append(path)
    for open_recording, path_groups in (
        (open_bag, group_recordings(bag_paths)),
        (ImageSequence, images_by_directory.values()),
    ):
        for path_group in path_groups:
            with inputs.record_failure():
                inputs.recordings.append(open_recording(path_group))
    if not inputs.recordings:
        raise DehazeError(
            format_errors(inputs.failures) or f"{paths[0]} holds no images, videos or bags"
        )
    return inputs


def format_errors(messages: list[str]) -> str:
    """Join `messages` into one line of valid UTF-8, truncated to a fixed number of messages."""
    line = "; ".join(messages[:_MAX_LISTED_ERRORS])
    if (omitted_count := len(messages) - _MAX_LISTED_ERRORS) > 0:
        line += f"; and {omitted_count} more"
    return line.encode(errors="replace").decode()
