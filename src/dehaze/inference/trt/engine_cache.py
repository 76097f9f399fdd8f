"""The on-disk engine cache, whose entries are checksummed and written atomically."""

import contextlib
import fcntl
import hashlib
import os
import platform
import time
from collections.abc import Iterator
from pathlib import Path

from dehaze.cache_file import read_cache_file, write_cache_file
from dehaze.inference.trt.engine_builder import ProgressCallback, import_tensorrt
from dehaze.inference.trt.errors import BuildCancelledError, EngineRejectedError

# Rejections without this version may record transient errors, and are ignored.
_REJECTION_VERSION = b"permanent refusal"


def get_engine_cache_directory() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache_home, "dehaze", "engines")


def has_cached_engines() -> bool:
    try:
        return any(get_engine_cache_directory().glob("*.engine"))
    except OSError:
        return False


def check_cache_writable() -> str | None:
    """Return an error message if engines cannot be stored, and otherwise None."""
    directory = get_engine_cache_directory()
    existing = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    if existing.is_dir() and os.access(existing, os.W_OK):
        return None
    return _format_write_error(f"{existing} is not a writable directory")


def _format_write_error(cause: object) -> str:
    return (
        f"TensorRT engines cannot be stored ({cause}), so every start builds them again: "
        "set XDG_CACHE_HOME to a writable directory"
    )


class EngineCacheEntry:
    """The cached engine or rejection for one graph, GPU and TensorRT version.

    Attributes:
        path: The engine's file, which may not exist.
        write_error: The message of the last failed write, or None. Writes never raise.
    """

    def __init__(self, graph: bytes, gpu_name: str, capability: tuple[int, int]) -> None:
        trt = import_tensorrt()
        target = repr((trt.__name__, trt.__version__, gpu_name, capability, platform.machine()))
        # The graph contains the weights, the shapes and the precision.
        key = hashlib.sha256(graph + target.encode()).hexdigest()[:32]
        self.path = get_engine_cache_directory() / f"{key}.engine"
        self._rejection_path = self.path.with_suffix(".refused")
        self.write_error: str | None = None

    @contextlib.contextmanager
    def _capture_write_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.write_error = _format_write_error(error)

    def read(self) -> bytes | None:
        """Return the engine, or None if it is missing or corrupt.

        Raises:
            EngineRejectedError: A permanent failure of this engine is cached.
        """
        if reason := read_cache_file(self._rejection_path, _REJECTION_VERSION):
            raise EngineRejectedError(
                f"{reason.decode()} (cached result; `dehaze engine build` tries again)"
            )
        return read_cache_file(self.path)

    def write(self, plan: bytes) -> None:
        with self._capture_write_error():
            write_cache_file(self.path, plan)

    def record_rejection(self, reason: str) -> None:
        with self._capture_write_error():
            write_cache_file(self._rejection_path, reason.encode(), _REJECTION_VERSION)

    def clear_rejection(self) -> None:
        with self._capture_write_error():
            self._rejection_path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def acquire_build_lock(self, on_progress: ProgressCallback) -> Iterator[None]:
        """Exclude other processes from building this engine, if the cache is writable.

        Raises:
            BuildCancelledError: `on_progress` returned False while waiting for the lock.
        """
        with contextlib.ExitStack() as stack:
            with self._capture_write_error():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock_file = stack.enter_context(self.path.with_suffix(".lock").open("w+"))
                while not _try_lock(lock_file.fileno()):
                    if not on_progress("waiting for another process that builds it", 0):
                        raise BuildCancelledError("the build was cancelled")
                    time.sleep(0.1)
            yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
