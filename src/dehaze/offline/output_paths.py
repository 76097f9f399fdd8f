"""The output path of each input."""

from collections import Counter
from pathlib import Path

from dehaze.errors import DehazeError
from dehaze.io.discovery import FileId, MediaFile, MediaType, get_file_id
from dehaze.io.images.files import IMAGE_SUFFIXES


def _get_output_name(file: MediaFile) -> Path:
    """Return `file.relative_path`, with another suffix if dehaze cannot write its format."""
    name = file.relative_path
    if file.media_type is MediaType.VIDEO:
        from dehaze.io.video.containers import CONTAINER_FORMATS

        if name.suffix.lower() not in CONTAINER_FORMATS:
            return name.with_suffix(".mp4")
    elif file.media_type is MediaType.IMAGE and name.suffix.lower() not in IMAGE_SUFFIXES:
        return name.with_suffix(".jpg")
    return name


def map_output_paths(output_directory: Path, files: list[MediaFile]) -> dict[Path, Path]:
    """Return the output path of each of `files`, by input path.

    If replacing a suffix would cause a name collision, the new suffix is appended instead.

    Raises:
        DehazeError: Two inputs still have the same output path.
    """
    names = list(map(_get_output_name, files))
    # Memory cards and Windows shares are case-insensitive.
    name_counts = Counter(str(name).casefold() for name in names)
    sources: dict[Path, Path] = {}
    for file, name in zip(files, names, strict=True):
        if name != file.relative_path and name_counts[str(name).casefold()] > 1:
            name = Path(f"{file.relative_path}{name.suffix}")
        if (other := sources.setdefault(output_directory / name, file.path)) != file.path:
            raise DehazeError(f"{other} and {file.path} would both become {name}: rename one")
    return {source: target for target, source in sources.items()}


def check_not_input(target: Path, input_file_ids: set[FileId | None]) -> None:
    """Raise DehazeError if `target` is the same file as an input."""
    if (file_id := get_file_id(target)) and file_id in input_file_ids:
        raise DehazeError(f"{target} is an input, or a link to one: choose another output")
