"""Selection between the GPU and the CPU, and the resulting description and warning."""

import time

import cv2
import numpy as np
import pytest

from dehaze import DehazeError, Dehazer
from dehaze.cli import export
from dehaze.inference import backend_selection, hardware
from dehaze.inference.trt import cuda


def dehaze_until(dehazer, frame, condition):
    """Dehaze `frame` repeatedly until `condition(backend)` holds, and return the last result."""
    deadline_s = time.monotonic() + 60
    while True:
        dehazed = dehazer(frame)
        if condition(dehazer.backend):
            return dehazed
        assert time.monotonic() < deadline_s, dehazer.backend.description
        time.sleep(0.02)


def is_fully_on_gpu(backend):
    return backend.runtime == "tensorrt" and "transform is on the GPU" in backend.description


def match_warning(text):
    return lambda backend: text in (backend.warning or "")


@pytest.fixture(scope="module")
def expected(foggy):
    return Dehazer(backend="onnx")(foggy.hazy)


def test_the_cpu_processes_a_live_stream_while_engines_are_built(fake_gpu, foggy, expected):
    fake_gpu.may_build.clear()
    with Dehazer(wait=False) as dehazer:
        assert np.array_equal(
            dehaze_until(dehazer, foggy.hazy, match_warning("being built")), expected
        )
        assert dehazer.backend.runtime == "onnx"
        fake_gpu.may_build.set()
        dehaze_until(dehazer, foggy.hazy, is_fully_on_gpu)
        execute_count = fake_gpu.execute_count
        assert cv2.PSNR(dehazer(foggy.hazy), expected) > 40
        assert fake_gpu.execute_count == execute_count + 2
        assert dehazer.backend.warning is None


def test_a_cancelled_build_is_not_cached_as_a_rejection(fake_gpu, foggy, engine_directory):
    fake_gpu.may_build.clear()
    with Dehazer(wait=False) as dehazer:
        dehaze_until(dehazer, foggy.hazy, match_warning("being built"))
    assert fake_gpu.build_count == 1 and not list(engine_directory.glob("*.refused"))


def test_a_model_too_slow_for_the_cpu_raises_while_its_engine_is_pending(
    fake_gpu, foggy, monkeypatch
):
    monkeypatch.setattr(backend_selection, "_MAX_REALTIME_CPU_GMAC", 0)
    fake_gpu.may_build.clear()
    with Dehazer(wait=False) as dehazer, pytest.raises(DehazeError, match="too slow"):
        dehazer(foggy.hazy)


def test_an_offline_job_with_an_empty_cache_never_starts_the_gpu(fake_gpu, foggy, expected):
    with Dehazer() as dehazer:
        assert np.array_equal(dehazer(foggy.hazy), expected)
    assert not fake_gpu.thread_ids and not fake_gpu.build_count
    assert dehazer.backend.description.startswith("onnx (CPU, fp32), because")
    assert "dehaze engine build" in dehazer.backend.warning


def test_an_offline_job_loads_cached_engines_and_builds_none(fake_gpu, foggy):
    export.build_engines("pipe", "320x240")
    with Dehazer() as dehazer:
        dehazer(foggy.hazy)
        assert is_fully_on_gpu(dehazer.backend) and dehazer.backend.warning is None
        dehazer(foggy.hazy[:100])
        assert dehazer.backend.runtime == "tensorrt"
        assert "affine transform has no engine yet" in dehazer.backend.warning
    assert fake_gpu.build_count == 2


def test_an_offline_job_loads_the_fp32_engine_if_only_that_is_cached(
    fake_gpu, foggy, engine_directory
):
    fake_gpu.should_fail_build = lambda is_fp16: is_fp16
    export.build_engines("pipe", "320x240")
    next(engine_directory.glob("*.refused")).unlink()
    with Dehazer() as dehazer:
        dehazer(foggy.hazy)
        assert dehazer.backend.description.startswith("tensorrt (fake GPU, fp32)")


def test_a_live_stream_retries_after_running_out_of_memory(fake_gpu, foggy):
    load_engine = fake_gpu.load_engine
    errors = [MemoryError("out of memory")] * 2

    def load_after_errors(plan):
        if errors:
            raise errors.pop()
        return load_engine(plan)

    fake_gpu.load_engine = load_after_errors
    with Dehazer(wait=False) as dehazer:
        dehaze_until(dehazer, foggy.hazy, is_fully_on_gpu)
        assert "fp16" in dehazer.backend.description and not errors


def test_retries_stop_after_repeated_gpu_failures(fake_gpu, foggy, expected):
    def fail_load(_plan):
        raise MemoryError("out of memory")

    fake_gpu.load_engine = fail_load
    with Dehazer(wait=False) as dehazer:
        assert np.array_equal(
            dehaze_until(dehazer, foggy.hazy, match_warning("restart to retry")), expected
        )


def test_each_engine_is_used_unless_it_is_much_slower_than_the_cpu(fake_gpu, foggy):
    fake_gpu.gpu_ms, fake_gpu.cpu_ms = 2.6, 2
    with Dehazer(wait=False) as dehazer:
        dehaze_until(dehazer, foggy.hazy, is_fully_on_gpu)
        fake_gpu.gpu_ms = 4
        dehaze_until(
            dehazer,
            foggy.hazy[:100],
            lambda backend: "CPU, because it takes 4.0" in backend.description,
        )
        assert (dehazer.backend.runtime, dehazer.backend.warning) == ("tensorrt", None)


def test_a_jetson_warns_if_its_gpu_is_slower(fake_gpu, foggy, monkeypatch):
    monkeypatch.setattr(hardware, "is_jetson", lambda: True)
    fake_gpu.gpu_ms = 9
    with Dehazer(wait=False) as dehazer:
        dehaze_until(dehazer, foggy.hazy, match_warning("9.0 ms on the GPU"))
        assert dehazer.backend.runtime == "onnx"


def test_a_rejected_engine_falls_back_to_the_cpu(fake_gpu, foggy, expected):
    fake_gpu.should_fail_build = lambda is_fp16: True
    with Dehazer(wait=False) as dehazer:
        assert np.array_equal(
            dehaze_until(dehazer, foggy.hazy, match_warning("rejected")), expected
        )


def raise_kernel_error(*_):
    raise RuntimeError("an illegal memory access was encountered")


def test_a_cuda_error_falls_back_with_a_warning_and_recovers(fake_gpu, foggy, expected):
    with Dehazer(wait=False) as dehazer:
        dehaze_until(dehazer, foggy.hazy, is_fully_on_gpu)
        passthrough = fake_gpu.modify_outputs
        fake_gpu.modify_outputs = raise_kernel_error
        assert np.array_equal(dehazer(foggy.hazy), expected)
        assert "illegal memory access" in dehazer.backend.warning
        fake_gpu.modify_outputs = passthrough
        dehaze_until(dehazer, foggy.hazy, is_fully_on_gpu)
    assert fake_gpu.build_count == 2


def test_an_invalid_cuda_context_caches_no_rejection(fake_gpu, foggy, engine_directory):
    with Dehazer(backend="tensorrt") as dehazer:
        dehazer(foggy.hazy)
        fake_gpu.modify_outputs = raise_kernel_error
        for _ in range(2):
            with pytest.raises(DehazeError, match="illegal memory access"):
                dehazer(foggy.hazy)
    assert not list(engine_directory.glob("*.refused"))


@pytest.mark.parametrize("is_jetson", [True, False])
def test_only_a_jetson_warns_of_a_missing_library(fake_gpu, monkeypatch, is_jetson):
    monkeypatch.setattr(hardware, "is_jetson", lambda: is_jetson)
    monkeypatch.setattr(cuda, "is_installed", lambda: False)
    backend = Dehazer().backend
    assert "lacks pycuda" in backend.description
    assert "lacks pycuda" in backend.warning if is_jetson else backend.warning is None


def test_a_machine_without_a_gpu_uses_the_cpu_without_a_warning(monkeypatch):
    monkeypatch.setattr(hardware, "has_gpu", lambda: False)
    backend = Dehazer().backend
    assert (backend.description, backend.warning) == ("onnx (CPU, fp32)", None)
