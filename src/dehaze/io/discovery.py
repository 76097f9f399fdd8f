"""Detection of a path's media type, and recursive discovery of images, videos and bags."""

import enum
import errno
import os
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dehaze.errors import DehazeError
from dehaze.io.bags.detection import is_bag, is_bag_file
from dehaze.io.images.files import IMAGE_SUFFIXES
from dehaze.io.images.raw import is_raw_or_tiff
from dehaze.io.journal import Journal
from dehaze.storage import JOURNAL_NAME, is_ignored, is_special_file, list_entries

# A file with one of these suffixes is listed even if it is unreadable, so that it is reported.
_PHOTO_SUFFIXES = IMAGE_SUFFIXES | {".heic", ".heif", ".avif"}
_VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"}
_VIDEO_SUFFIXES |= {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".dav"}
_VIDEO_SUFFIXES |= {".ogv", ".h264", ".264", ".h265", ".hevc"}

FileId = tuple[int, int]
"""A device number and an inode number."""


class MediaType(enum.Enum):
    IMAGE = "image"
    VIDEO = "video"
    BAG = "bag"


class MediaFile(NamedTuple):
    path: Path
    media_type: MediaType
    relative_path: Path
    """Its path in an output tree that mirrors the inputs."""


@dataclass
class ScanResult:
    files: list[MediaFile] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """The number of skipped entries, by suffix or by reason."""
    errors: list[OSError] = field(default_factory=list)
    """Directories that could not be listed, and FIFOs, sockets and devices with a media suffix."""
    inside_bags: list[Path] = field(default_factory=list)
    """Media files that are not in `files`, because they are inside a bag's directory."""

    def describe_files(self) -> str:
        """Return the number of files with a plural noun, such as "3 videos"."""
        media_types = {file.media_type for file in self.files}
        noun = media_types.pop().value if len(media_types) == 1 else "file"
        return f"{len(self.files)} {noun}s"


def get_file_id(path: Path) -> FileId | None:
    """Return the ID that all links to one file share, or None if `path` is not accessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def has_media_suffix(path: Path) -> bool:
    return path.suffix.lower() in _PHOTO_SUFFIXES | _VIDEO_SUFFIXES


def detect_media_type(path: Path) -> MediaType | None:
    """Classify an explicit input: None for a plain directory, and VIDEO for any unknown file."""
    media_type = _classify_by_name(path)
    return MediaType.IMAGE if media_type is MediaType.VIDEO and is_raw_or_tiff(path) else media_type


def _classify_by_name(path: Path) -> MediaType | None:
    if is_bag(path):
        return MediaType.BAG
    if path.is_dir():
        return None
    return MediaType.IMAGE if path.suffix.lower() in _PHOTO_SUFFIXES else MediaType.VIDEO


def _classify_directory_entry(path: Path) -> MediaType | None:
    """Classify a file found by a scan. With an unknown suffix, its content must be video."""
    media_type = _classify_by_name(path)
    if media_type is not MediaType.VIDEO or path.suffix.lower() in _VIDEO_SUFFIXES:
        return media_type
    from dehaze.io.video.demuxing import is_video_file

    return media_type if is_video_file(path) else None


def find_media_files(inputs: Sequence[Path], excluded: Iterable[Path] = ()) -> ScanResult:
    """List the images, videos and bags that `inputs` are or contain.

    Outputs that `dehaze run` wrote into a subdirectory of an input are skipped.

    Args:
        inputs: Files, and directories to scan recursively.
        excluded: Subdirectories not to scan.

    Returns:
        Each media file once, with the entries that were skipped or could not be read.

    Raises:
        DehazeError: An input does not exist.
    """
    paths = list({path.resolve(): path for path in inputs}.values())
    for path in paths:
        if not path.exists():
            raise DehazeError(f"there is no file or directory {path}")
    scan = ScanResult()
    visited = {get_file_id(path) for path in (*paths, *excluded)}
    for path, name in zip(paths, _disambiguate_names(paths), strict=True):
        if media_type := detect_media_type(path):
            scan.files.append(MediaFile(path, media_type, name))
        else:
            _scan_directory(path, name if len(paths) > 1 else Path(), scan, visited)
    # A file can be both an input and inside an input directory.
    scan.files = list({os.path.abspath(file.path): file for file in scan.files}.values())
    scan.inside_bags = _find_media_inside_bags(scan.files)
    return scan


def _find_media_inside_bags(files: list[MediaFile]) -> list[Path]:
    listed_ids = {get_file_id(file.path) for file in files}
    paths = []
    for bag, media_type, _ in files:
        if media_type is not MediaType.BAG or not bag.is_dir():
            continue
        for path in list_entries(bag, "**/*"):
            is_media = has_media_suffix(path) or (path.parent != bag and is_bag_file(path))
            if is_media and path.is_file() and get_file_id(path) not in listed_ids:
                paths.append(path)
    return paths


def _disambiguate_names(paths: list[Path]) -> list[Path]:
    """Return each path relative to the common parent of all paths that have the same name."""
    absolute_paths = [Path(os.path.abspath(path)) for path in paths]
    parents_by_name: dict[str, list[Path]] = {}
    for path in absolute_paths:
        parents_by_name.setdefault(path.name, []).append(path.parent)
    roots = {name: os.path.commonpath(parents) for name, parents in parents_by_name.items()}
    return [path.relative_to(roots[path.name]) for path in absolute_paths]


def _scan_directory(
    root: Path, prefix: Path, scan: ScanResult, visited: set[FileId | None]
) -> None:
    """Add the contents of `root` to `scan`, depth first.

    Symlinked directories are scanned last, so that a directory is listed under its real name.

    Args:
        root: The input directory.
        prefix: The start of each file's `relative_path`.
        scan: The result to extend.
        visited: The directories already scanned or excluded. It is updated.
    """
    queue: deque[tuple[Path, list[Journal]]] = deque([(root, [])])
    while queue:
        directory, journals = queue.popleft()
        try:
            if directory != root:
                if get_file_id(directory) in visited:
                    if directory.is_symlink():
                        scan.skipped["linked to a directory that is already listed"] += 1
                    continue
                visited.add(get_file_id(directory))
                if (directory / JOURNAL_NAME).exists():
                    journals = [*journals, Journal(directory)]
            children = sorted(directory.iterdir())
        except OSError as error:
            scan.errors.append(error)
            continue
        subdirectories: list[tuple[Path, list[Journal]]] = []
        for path in children:
            if is_ignored(Path(path.name)):
                continue
            try:
                media_type = _classify_directory_entry(path)
                if not media_type and path.is_dir():
                    (queue if path.is_symlink() else subdirectories).append((path, journals))
                elif not media_type:
                    scan.skipped[path.suffix.lower() or "without a suffix"] += 1
                elif is_special_file(path):
                    raise OSError(errno.EINVAL, "not a regular file", str(path))
                elif any(journal.find_entry(path) for journal in journals):
                    scan.skipped["written by an earlier run"] += 1
                else:
                    scan.files.append(MediaFile(path, media_type, prefix / path.relative_to(root)))
            except OSError as error:
                scan.errors.append(error)
        queue.extendleft(reversed(subdirectories))
