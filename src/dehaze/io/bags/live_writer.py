"""A rosbag2 writer that loses only the last flush interval in a crash."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from dehaze.errors import DehazeError
from dehaze.io.bags.mcap.writer import CHUNK_BYTES, McapWriter
from dehaze.io.bags.metadata import build_metadata, fsync_path, write_metadata
from dehaze.io.bags.records import MB, MessageStatistics, Record

FLUSH_INTERVAL_S = 0.2


class BagLimits(NamedTuple):
    """The maximum size and duration of a split (0 for unlimited), and the minimum free space."""

    split_mb: float = 0
    split_s: float = 0
    min_free_mb: float = 0


class LowDiskSpaceError(DehazeError):
    """Free space has reached `min_free_mb`. The bag can still be finished."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other recorders and recoveries. The kernel releases the lock if the process dies.

    Raises:
        DehazeError: `directory` is already locked.
    """
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise DehazeError(
                f"{directory} is being recorded or recovered: stop that process first"
            ) from error
        yield
    finally:
        os.close(descriptor)


def create_bag_directory(directory: Path) -> None:
    """Create `directory` and its parents; raise DehazeError if it exists."""
    try:
        directory.mkdir(parents=True)
    except FileExistsError as error:
        raise DehazeError(
            f"{directory} exists, and is never overwritten: choose a new name"
        ) from error


class LiveBagWriter:
    """Write an MCAP bag. Call `flush_if_due` periodically, and `finish` before `close`.

    It is not thread-safe.

    Args:
        path: The bag directory to create.
        limits: The split and free-space limits.

    Raises:
        DehazeError: `path` exists.
        LowDiskSpaceError: Less than `limits.min_free_mb` is free.
    """

    def __init__(self, path: Path, limits: BagLimits) -> None:
        self.path = path
        self._limits = limits
        existing_parent = next(parent for parent in path.absolute().parents if parent.exists())
        self._check_free_space(existing_parent, 0)
        create_bag_directory(path)
        self._stack = ExitStack()
        self._stack.enter_context(lock_directory(path))
        # fsync runs on its own thread, so that it does not block `write`.
        self._fsync_executor = self._stack.enter_context(ThreadPoolExecutor(1, "sync"))
        self._pending_fsyncs: list[Future[None]] = []
        self._finished_splits: dict[str, MessageStatistics] = {}
        self._last_flush_s = time.monotonic()
        self._chunk_start_ns = 0
        self._split_writer = self._open_split()

    def _check_free_space(self, directory: Path, required_bytes: int) -> None:
        free_bytes = shutil.disk_usage(directory).free
        if free_bytes - required_bytes < self._limits.min_free_mb * MB:
            raise LowDiskSpaceError(
                f"the disk of {self.path} has only {free_bytes / MB:.0f} MB left: free some space, "
                f"or lower min_free_mb from {self._limits.min_free_mb:.0f}"
            )

    def _schedule_fsync(self, path: Path) -> None:
        self._pending_fsyncs.append(self._fsync_executor.submit(fsync_path, path))

    def _open_split(self) -> McapWriter:
        writer = McapWriter(self.path / f"{self.path.name}_{len(self._finished_splits)}.mcap")
        self._schedule_fsync(self.path)
        return writer

    def _finish_split(self) -> None:
        self._split_writer.finish()
        self._schedule_fsync(self._split_writer.path)
        self._finished_splits[self._split_writer.path.name] = self._split_writer.statistics

    def _should_split(self, record: Record) -> bool:
        writer = self._split_writer
        return bool(writer.statistics.message_counts) and (
            0 < self._limits.split_mb * MB < writer.payload_bytes + len(record.payload)
            or 0 < self._limits.split_s * 1e9 <= abs(record.log_ns - writer.statistics.start_ns)
        )

    def write(self, record: Record) -> None:
        """Write `record`; raise LowDiskSpaceError if less than `min_free_mb` would remain."""
        self._check_free_space(self.path, len(record.payload) + CHUNK_BYTES)
        if self._should_split(record):
            self._finish_split()
            self._split_writer = self._open_split()
        # Truncation loses a complete chunk, so its duration is also limited in log time, in case a
        # backlog is written at once.
        if abs(record.log_ns - self._chunk_start_ns) > FLUSH_INTERVAL_S * 1e9:
            self._split_writer.flush()
            self._chunk_start_ns = record.log_ns
        self._split_writer.write(record)

    def flush_if_due(self) -> None:
        """Flush and schedule an fsync once per `FLUSH_INTERVAL_S`; raise earlier fsync errors."""
        if time.monotonic() - self._last_flush_s < FLUSH_INTERVAL_S:
            return
        self._last_flush_s = time.monotonic()
        self._split_writer.flush()
        while self._pending_fsyncs and self._pending_fsyncs[0].done():
            self._pending_fsyncs.pop(0).result()
        if not self._pending_fsyncs:
            self._schedule_fsync(self._split_writer.path)

    def finish(self) -> None:
        """Finish the last split, wait for every fsync, and write metadata.yaml."""
        self._finish_split()
        for future in self._pending_fsyncs:
            future.result()
        write_metadata(self.path, build_metadata(self._finished_splits))

    def close(self) -> None:
        self._split_writer.close()
        self._stack.close()
