import errno
import os
from pathlib import Path

import numba
import pytest

from dehaze.imaging.compile_cache import compile_kernel


def add_one(value):
    return value + 1


def count_cache_hits():
    """Compile and call `add_one` with a new dispatcher, as a new process does."""
    kernel = compile_kernel(add_one)
    assert kernel(41) == 42
    return sum(kernel.stats.cache_hits.values())


@pytest.fixture
def cache_path(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert count_cache_hits() == 0
    (path,) = tmp_path.rglob("*.nb?")
    return path


def flip_bit(payload):
    index = len(payload) // 4
    return payload[:index] + bytes([payload[index] ^ 1]) + payload[index + 1 :]


@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda payload: payload[:-9], lambda payload: bytes(len(payload)), flip_bit],
    ids=["empty", "truncated", "zero-filled", "bit-flipped"],
)
def test_a_corrupt_entry_is_recompiled_and_replaced(cache_path, corrupt):
    cache_path.write_bytes(corrupt(cache_path.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


@pytest.mark.parametrize("create", [os.mkdir, os.mkfifo])
def test_an_entry_that_is_not_a_regular_file_is_a_miss(cache_path, create):
    cache_path.unlink()
    create(cache_path)
    assert count_cache_hits() == 0


def test_a_full_disk_leaves_no_partial_file(cache_path, monkeypatch):
    def fail_write(path, _payload):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cache_path.unlink()
    monkeypatch.setattr(Path, "write_bytes", fail_write)
    assert count_cache_hits() == 0
    assert not list(cache_path.parent.iterdir())


def test_an_entry_is_not_loaded_for_another_signature(cache_path):
    assert compile_kernel(add_one)(0.5) == 1.5
    (float_path,) = set(cache_path.parent.iterdir()) - {cache_path}
    float_path.replace(cache_path)
    assert count_cache_hits() == 0


def test_an_entry_from_another_numba_version_is_a_miss(cache_path, monkeypatch):
    monkeypatch.setattr(numba, "__version__", "0.1")
    assert count_cache_hits() == 0
