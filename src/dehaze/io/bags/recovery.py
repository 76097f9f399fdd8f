"""Recovery of a truncated or corrupt MCAP bag, without ROS.

The original data is never modified or deleted: a corrupt file is copied, then renamed to a backup.
Every step is a rename, so recovery can be killed at any point and run again.
"""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dehaze.errors import DehazeError
from dehaze.io.bags.live_writer import create_bag_directory, lock_directory
from dehaze.io.bags.mcap.file_recovery import McapRecovery
from dehaze.io.bags.metadata import (
    METADATA_FILE_NAME,
    build_metadata,
    fsync_path,
    try_read_metadata,
    write_metadata,
)
from dehaze.io.bags.records import MB, MessageStatistics
from dehaze.io.bags.splits import sort_splits
from dehaze.storage import PARTIAL_PREFIX, find_unused_path, write_atomically

_BACKUP_SUFFIX = ".damaged"
_REPAIRED_SUFFIX = ".repaired"
_COMPRESSION_KEYS = "compression_format", "compression_mode"
_MARGIN_BYTES = MB // 4
# The first metadata version that has the `files` key.
_FILE_ENTRIES_VERSION = 5


@dataclass
class RecoveryReport:
    """The result of `recover_bag`, with the lines to print."""

    lines: list[str] = field(default_factory=list)
    is_incomplete: bool = False
    """Whether more was lost than the truncated last record that any crash leaves."""


def _rename_to_backup(path: Path) -> Path:
    return path.rename(find_unused_path(path.with_name(path.name + _BACKUP_SUFFIX)))


def _check_free_space(directory: Path, size_bytes: int) -> None:
    required_bytes = size_bytes + _MARGIN_BYTES
    free_bytes = shutil.disk_usage(directory).free
    if free_bytes < required_bytes:
        raise DehazeError(
            f"recovery needs {required_bytes / MB:.1f} MB, and {directory} has "
            f"{free_bytes / MB:.1f} MB: free some space, or add -o with a new directory on "
            "another disk"
        )


def _repair_in_place(recovery: McapRecovery) -> Path:
    """Replace the file with its recovered copy, and return the path of the backup."""
    path = recovery.path
    _check_free_space(path.parent, recovery.estimated_bytes)
    repaired_path = path.with_name(path.name + _REPAIRED_SUFFIX)
    with write_atomically(repaired_path) as partial_path:
        recovery.write(partial_path)
    backup_path = _rename_to_backup(path)
    repaired_path.rename(path)
    return backup_path


def _clean_up_interrupted_recovery(bag: Path) -> None:
    """Delete partial files, and complete the rename of any file that was already repaired."""
    if bag.is_dir():
        for partial_path in bag.glob(f"{PARTIAL_PREFIX}*"):
            if partial_path.suffix in (_REPAIRED_SUFFIX, ".yaml"):
                partial_path.unlink()
    for repaired_path in [*bag.glob(f"*.mcap{_REPAIRED_SUFFIX}"), Path(f"{bag}{_REPAIRED_SUFFIX}")]:
        if repaired_path.is_file() and not repaired_path.with_suffix("").exists():
            repaired_path.rename(repaired_path.with_suffix(""))


def _list_splits(bag: Path) -> list[Path]:
    return [bag] if bag.is_file() else sort_splits(bag.glob("*.mcap"))


def _is_metadata_consistent(bag: Path, stored: dict[str, Any], expected: dict[str, Any]) -> bool:
    """Whether the `stored` metadata is complete and agrees with that built from the files."""
    with suppress(KeyError, TypeError, AttributeError):
        listed_names = {Path(name).name for name in stored["relative_file_paths"]}
        has_file_entries = stored["version"] >= _FILE_ENTRIES_VERSION
        required_keys = expected.keys() - (set() if has_file_entries else {"files"})
        if not (
            stored.keys() >= required_keys
            and stored["message_count"] == expected["message_count"]
            and set(expected["relative_file_paths"]) <= listed_names
            and all((bag / name).is_file() for name in listed_names)
        ):
            return False
        if not has_file_entries:
            return True
        entries = stored["files"]
        return (
            len(entries) == len(listed_names)
            and all(entry.keys() >= expected["files"][0].keys() for entry in entries)
            and sum(entry["message_count"] for entry in entries) >= expected["message_count"]
        )
    return False


def _recover_splits(
    bag: Path, output: Path | None, report: RecoveryReport
) -> dict[str, MessageStatistics]:
    """Recover one split at a time, in bounded memory, and return their statistics by file name."""
    files = {}
    has_gaps = False
    splits = _list_splits(bag)
    for index, path in enumerate(splits):
        adjacent_splits = [*splits[max(0, index - 1) : index], *splits[index + 1 : index + 2]]
        recovery = McapRecovery(path, adjacent_splits)
        files[path.name] = recovery.statistics
        has_gaps |= recovery.has_gaps
        report.is_incomplete |= recovery.has_data_loss
        if output:
            size_bytes = path.stat().st_size if recovery.is_intact else recovery.estimated_bytes
            _check_free_space(output, size_bytes)
        if not recovery.is_intact:
            report.lines += recovery.format_report()
            if output:
                recovery.write(output / path.name)
            else:
                backup_path = _repair_in_place(recovery)
                report.lines.append(f"  the original is now {backup_path.name}")
        elif output:
            fsync_path(Path(shutil.copyfile(path, output / path.name)))
    has_messages = any(statistics.message_counts.total() for statistics in files.values())
    report.is_incomplete |= has_gaps and not has_messages
    return files


def _recover_locked_bag(bag: Path, output: Path | None) -> RecoveryReport:
    report = RecoveryReport()
    stored = try_read_metadata(bag) if bag.is_dir() else {}
    metadata = build_metadata(_recover_splits(bag, output, report), stored)
    if str(stored.get("compression_mode")).lower() == "message":
        metadata |= {key: stored[key] for key in stored.keys() & _COMPRESSION_KEYS}
    message_count = metadata["message_count"]
    listed_count = stored.get("message_count")
    if isinstance(listed_count, int) and listed_count > message_count:
        report.lines.append(
            f"{METADATA_FILE_NAME} listed {listed_count} messages, of which "
            f"{listed_count - message_count} are lost"
        )
        report.is_incomplete = True
    if output:
        write_metadata(output, metadata)
    elif bag.is_dir() and (report.lines or not _is_metadata_consistent(bag, stored, metadata)):
        _check_free_space(bag, 0)
        if (bag / METADATA_FILE_NAME).exists():
            _rename_to_backup(bag / METADATA_FILE_NAME)
        write_metadata(bag, metadata)
        report.lines.append(f"{METADATA_FILE_NAME}: written")
    elif report.lines:
        fsync_path(bag.parent)
    status = "recovered" if report.lines or output else "already whole"
    if report.is_incomplete:
        status = f"partly {status}"
    duration_s = metadata["duration"]["nanoseconds"] / 1e9
    report.lines.append(f"{output or bag}: {status}, {message_count} messages, {duration_s:.1f} s")
    return report


def _validate_source(bag: Path) -> None:
    if not (bag.exists() or Path(f"{bag}{_REPAIRED_SUFFIX}").is_file()):
        raise DehazeError(f"{bag} does not exist")
    if not bag.is_dir():
        if bag.suffix.lower() != ".mcap":
            raise DehazeError(f"{bag} is not MCAP: give an .mcap file or a bag directory")
        has_metadata = (bag.parent / METADATA_FILE_NAME).exists()
        if has_metadata and bag.name in str(try_read_metadata(bag.parent)):
            raise DehazeError(f"{bag} is a split of a bag: give the directory that contains it")
    elif any(bag.glob("*.db3*")) or any(bag.glob("*.zstd")):
        raise DehazeError(f"{bag} is an sqlite3 or compressed bag: try `ros2 bag reindex`")
    elif not (_list_splits(bag) or any(bag.glob(f"*.mcap{_REPAIRED_SUFFIX}"))):
        raise DehazeError(f"{bag} has no .mcap file: give the directory of one recording")


def recover_bag(bag: Path, output: Path | None = None) -> RecoveryReport:
    """Verify an MCAP bag, and repair it if it is truncated or corrupt.

    Args:
        bag: A bag directory or a bare .mcap file.
        output: A new directory for the recovered copy. If None, `bag` is repaired in place.

    Returns:
        What was repaired and what was lost.

    Raises:
        DehazeError: `bag` is not an MCAP bag or is locked, `output` exists, or the disk is full.
    """
    _validate_source(bag)
    with lock_directory(bag if bag.is_dir() else bag.parent):
        _clean_up_interrupted_recovery(bag)
        if not output:
            return _recover_locked_bag(bag, None)
        create_bag_directory(output)
        try:
            return _recover_locked_bag(bag, output)
        except BaseException:
            shutil.rmtree(output)
            raise
