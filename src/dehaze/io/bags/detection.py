"""Detection of bags by path, without the cost of importing a bag library."""

import re
from pathlib import Path

from dehaze.io.bags.splits import parse_split_name
from dehaze.storage import list_entries

ROS1_SUFFIX = ".bag"
STORAGE_SUFFIXES = ".mcap", ".db3"
# A storage file, or one derived from it, such as its write-ahead log or its recovery backup.
_STORAGE_NAME = re.compile(r"(.+\.(?:mcap|db3))(?:[.-].+)?")


def is_bag_file(path: Path) -> bool:
    return path.suffix.lower() in (ROS1_SUFFIX, *STORAGE_SUFFIXES)


def _is_unclosed_bag(directory: Path) -> bool:
    """Whether `directory` contains the splits of one recording, and nothing else."""
    names = [path.name for path in list_entries(directory)]
    matches = [
        _STORAGE_NAME.fullmatch(name) for name in names if not name.startswith("metadata.yaml")
    ]
    splits = [parse_split_name(Path(match[1])) if match else None for match in matches]
    first = next((split for split in splits if split and split.split_index == 0), None)
    return first is not None and all(split and split.prefix == first.prefix for split in splits)


def is_bag(path: Path) -> bool:
    """Whether `path` is a .bag, .mcap or .db3 file, or a ROS 2 bag directory, closed or not."""
    if not path.is_dir():
        return is_bag_file(path)
    metadata_path = path / "metadata.yaml"
    if metadata_path.is_file() and b"rosbag2_bagfile_information" in metadata_path.read_bytes():
        return True
    return _is_unclosed_bag(path)
