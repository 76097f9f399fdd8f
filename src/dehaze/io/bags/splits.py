"""The names that rosbag2 gives to the storage files (splits) of one recording."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_SPLIT_PATTERNS = (
    # Since Lyrical. It is tried first, because its timestamp also ends in `_<digits>`.
    re.compile(r"(?P<index>\d+)_(?P<prefix>.*)_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"),
    re.compile(r"(?P<prefix>.*)_(?P<index>\d+)"),
)


class SplitName(NamedTuple):
    prefix: str
    """The same for all splits of a recording."""
    split_index: int


def parse_split_name(path: Path) -> SplitName | None:
    """Parse `drive_3.mcap` or `3_drive_2026_05_23-10_15_00.mcap`; return None for other names."""
    for pattern in _SPLIT_PATTERNS:
        if match := pattern.fullmatch(path.stem):
            return SplitName(match["prefix"], int(match["index"]))
    return None


def sort_splits(paths: Iterable[Path]) -> list[Path]:
    """Sort by recording, then by split index, omitting macOS's `._` AppleDouble files."""
    return sorted(
        (path for path in paths if not path.name.startswith("._")),
        key=lambda path: (parse_split_name(path) or (path.stem, -1), path.name),
    )


def is_one_recording(paths: list[Path]) -> bool:
    """Whether the sorted `paths` are splits 0 to n of one recording, with none missing."""
    names = [parse_split_name(path) for path in paths]
    first = names[0] if names else None
    return first is not None and names == [(first.prefix, index) for index in range(len(names))]
