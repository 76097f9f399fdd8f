"""Only permanent failures are cached, and no state of the cache prevents a start."""

import os
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from dehaze import DehazeError, Dehazer
from dehaze.inference.trt import engine_builder
from dehaze.inference.trt.errors import EngineLoadError, EngineRejectedError, GpuError, is_permanent


def get_description(frame):
    with Dehazer(backend="tensorrt") as dehazer:
        dehazer(frame)
        return dehazer.backend.description


@pytest.mark.parametrize(
    ("stage", "error"),
    [
        ("build", GpuError("TensorRT could not build the engine: it logged no error")),
        ("build", EngineRejectedError("TensorRT cannot read the graph: std::bad_alloc")),
        ("load_engine", RuntimeError("cuMemHostAlloc failed: out of memory")),
        ("load_engine", EngineLoadError("TensorRT cannot load the engine")),
        ("modify_outputs", RuntimeError("cuStreamSynchronize failed: the launch timed out")),
        ("modify_outputs", MemoryError()),
    ],
)
def test_a_transient_error_is_not_cached(
    fake_gpu, foggy, engine_directory, monkeypatch, stage, error
):
    owner, name = (engine_builder, "build_engine") if stage == "build" else (fake_gpu, stage)
    with monkeypatch.context() as patch, pytest.raises(DehazeError):
        patch.setattr(owner, name, MagicMock(side_effect=error))
        get_description(foggy.hazy)
    assert not list(engine_directory.glob("*.refused"))
    assert get_description(foggy.hazy).startswith("tensorrt (fake GPU, fp16)")


@pytest.mark.parametrize("payload", [b"", bytes(64), b"cuMemHostAlloc failed: out of memory"])
def test_corrupt_engines_and_unversioned_rejections_are_ignored(
    fake_gpu, foggy, engine_directory, payload
):
    expected = get_description(foggy.hazy)
    for path in engine_directory.glob("*.engine"):
        path.write_bytes(payload)
        path.with_suffix(".refused").write_bytes(payload)
    assert get_description(foggy.hazy) == expected and fake_gpu.build_count == 4


@pytest.mark.parametrize("create", [os.mkdir, os.mkfifo])
def test_entries_that_are_not_regular_files_are_ignored(fake_gpu, foggy, engine_directory, create):
    expected = get_description(foggy.hazy)
    for engine_path in list(engine_directory.glob("*.engine")):
        for path in map(engine_path.with_suffix, (".engine", ".refused", ".lock")):
            path.unlink(missing_ok=True)
            create(path)
    assert get_description(foggy.hazy) == expected


NO_IMPLEMENTATION = 1, "Could not find any implementation for node Conv_0"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ([NO_IMPLEMENTATION], True),
        ([(2, "Skipping tactic 3 due to insufficient memory"), NO_IMPLEMENTATION], False),
        ([(1, "Cuda Runtime (out of memory)"), NO_IMPLEMENTATION], False),
        ([], False),
    ],
)
def test_a_failed_build_is_classified_by_its_whole_log(monkeypatch, log, expected):
    def fail_build(*_):
        for severity, message in log:
            logger.log(severity, message)

    library = MagicMock(ILogger=type("ILogger", (), {"ERROR": 1, "WARNING": 2}))
    library.IProgressMonitor = SimpleNamespace
    library.Builder().build_serialized_network = fail_build
    monkeypatch.setattr(engine_builder, "import_tensorrt", lambda: library)
    logger = engine_builder.get_tensorrt_logger.__wrapped__()
    monkeypatch.setattr(engine_builder, "get_tensorrt_logger", lambda: logger)
    logger.log(1, "out of memory, in an earlier build")
    with pytest.raises((GpuError, EngineRejectedError)) as raised:
        engine_builder.build_engine(b"", (8, 6), lambda *_: True)
    assert is_permanent(raised.value) is expected
