"""Numba compilation with an on-disk cache whose every failure is a cache miss.

Numba's own cache raises on a truncated file or a full disk, and executes corrupt machine code.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from dehaze.cache_file import read_cache_file, write_cache_file


class _ChecksummedStore:
    """Replaces Numba's `IndexDataCacheFile` with one file per signature and no index."""

    def __init__(self, directory: Path, filename_base: str, source_stamp: object) -> None:
        self._directory = directory
        self._filename_base = filename_base
        self._source_stamp = source_stamp

    def _get_path(self, key: object) -> Path:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._directory / f"{self._filename_base}.{digest}.nbc"

    def _get_version(self, key: object) -> bytes:
        return repr((numba.__version__, self._source_stamp, key)).encode()

    def load(self, key: object) -> object:
        payload = read_cache_file(self._get_path(key), self._get_version(key))
        return None if payload is None else pickle.loads(payload)

    def save(self, key: object, data: object) -> None:
        payload = serialize.dumps(data)  # type: ignore[no-untyped-call, unused-ignore]
        write_cache_file(self._get_path(key), payload, self._get_version(key))

    def flush(self) -> None:
        for path in self._directory.glob(f"{self._filename_base}.*.nbc"):
            path.unlink(missing_ok=True)


class _ErrorTolerantCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedStore(
            Path(self.cache_path), self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def load_overload(self, sig: object, target_context: object) -> object:
        # An intact entry can still refer to a module that an upgrade has removed.
        with contextlib.suppress(Exception):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: object, data: object) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Decorate `function` with `numba.njit`, releasing the GIL and allowing fast math.

    A function whose name starts with an underscore cannot be called from Python.
    """
    options = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if function.__name__.startswith("_"):
        # Only kernels call a private function, and they cache its code with their own.
        return numba.njit(function, no_cpython_wrapper=True, **options)  # type: ignore[call-overload]
    dispatcher: Any = numba.njit(function, **options)  # type: ignore[call-overload]
    # Numba raises RuntimeError if no cache directory is writable. Each process then compiles.
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher._cache = _ErrorTolerantCache(function)
    return dispatcher
