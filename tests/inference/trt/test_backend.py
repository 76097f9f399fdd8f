"""Building, caching, validating and rejecting engines."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from support.commands import run_dehaze_expecting_error

from dehaze import DehazeError, Dehazer
from dehaze.cli import export
from dehaze.inference.trt.engine_specs import ValidationCase
from dehaze.inference.trt.validation import validate_engine


def dehaze_with_tensorrt(frame):
    with Dehazer(backend="tensorrt") as dehazer:
        return dehazer(frame), dehazer.backend


def corrupt_outputs(outputs, factor=0.9):
    """Scale and offset only the last output, whatever its name."""
    name = list(outputs)[-1]
    return outputs | {name: (outputs[name] * factor + 1).astype(outputs[name].dtype)}


def test_one_thread_owns_the_device_and_frees_everything(fake_gpu, foggy):
    with Dehazer(backend="tensorrt") as dehazer, ThreadPoolExecutor(3) as pool:
        list(pool.map(dehazer, [foggy.hazy[:height] for height in range(100, 106)]))
        assert fake_gpu.loaded_count == 4
    assert len(fake_gpu.thread_ids) == 1 and threading.get_ident() not in fake_gpu.thread_ids
    assert fake_gpu.loaded_count == 0 and fake_gpu.is_closed


def test_one_network_engine_serves_every_frame_size(fake_gpu, foggy):
    with Dehazer(backend="tensorrt") as dehazer:
        for height in (100, 101, 102):
            dehazer(foggy.hazy[:height])
    assert fake_gpu.build_count == 1 + 3


def test_the_cache_is_shared_keyed_by_gpu_and_repaired(fake_gpu, foggy, engine_directory, capsys):
    with ThreadPoolExecutor(2) as pool:
        (expected, _), _ = pool.map(dehaze_with_tensorrt, [foggy.hazy] * 2)
    export.build_engines("pipe", "320x240")
    paths = list(engine_directory.glob("*.engine"))
    stdout = capsys.readouterr().out
    assert fake_gpu.build_count == len(paths) == 2 and all(str(path) in stdout for path in paths)

    paths[0].write_bytes(paths[0].read_bytes()[:-1])
    assert (
        np.array_equal(dehaze_with_tensorrt(foggy.hazy)[0], expected) and fake_gpu.build_count == 3
    )
    # The files are intact, but the runtime cannot load them.
    fake_gpu.graphs.clear()
    assert (
        np.array_equal(dehaze_with_tensorrt(foggy.hazy)[0], expected) and fake_gpu.build_count == 5
    )
    fake_gpu.name = "another GPU"
    dehaze_with_tensorrt(foggy.hazy)
    assert len(list(engine_directory.glob("*.engine"))) == 4


@pytest.mark.parametrize("failure", ["build error", "wrong values", "NaN", "kernel error"])
def test_fp16_falls_back_to_fp32_and_the_rejection_is_cached(fake_gpu, foggy, failure):
    def modify_outputs(outputs, is_fp16):
        if is_fp16 and failure == "kernel error":
            raise RuntimeError("an illegal memory access was encountered")
        return (
            corrupt_outputs(outputs, 0.9 if failure == "wrong values" else np.nan)
            if is_fp16
            else outputs
        )

    fake_gpu.modify_outputs = modify_outputs
    fake_gpu.should_fail_build = lambda is_fp16: is_fp16 and failure == "build error"
    expected = Dehazer(backend="onnx")(foggy.hazy)
    for _ in range(2):
        dehazed, backend = dehaze_with_tensorrt(foggy.hazy)
        assert backend.description.startswith("tensorrt (fake GPU, fp32)")
        assert cv2.PSNR(dehazed, expected) > 45 and fake_gpu.build_count == 3


def test_only_engine_build_retries_a_rejected_engine(fake_gpu, foggy):
    passthrough = fake_gpu.modify_outputs
    fake_gpu.modify_outputs = lambda outputs, is_fp16: corrupt_outputs(outputs)
    for message in (r"fp16.* \d+\.\d dB.*fp32.* \d+\.\d dB", "dehaze engine build"):
        with pytest.raises(DehazeError, match=message):
            dehaze_with_tensorrt(foggy.hazy)
        assert fake_gpu.build_count == 2
    fake_gpu.modify_outputs = passthrough
    export.build_engines("pipe", "320x240")
    assert dehaze_with_tensorrt(foggy.hazy)[1].description.startswith("tensorrt (fake GPU, fp16)")


def test_an_unwritable_cache_gives_only_a_warning(fake_gpu, foggy, engine_directory):
    # A regular file at the directory's path makes writes fail even for root.
    engine_directory.parent.touch()
    _, backend = dehaze_with_tensorrt(foggy.hazy)
    assert backend.runtime == "tensorrt" and "XDG_CACHE_HOME" in backend.warning
    fake_gpu.build_count = 0
    with pytest.raises(DehazeError, match="XDG_CACHE_HOME"):
        export.build_engines("pipe", "320x240")
    assert fake_gpu.build_count == 0


def test_latency_excludes_warm_up_runs():
    delays_s = iter([0.2, 0.1, 0.1])
    outputs = {"any": np.ones(3, np.float32)}

    def execute_engine(_):
        time.sleep(next(delays_s, 0))
        return outputs

    assert validate_engine(execute_engine, [ValidationCase({}, lambda: outputs)]).gpu_ms < 50


def test_the_error_names_every_missing_library(tmp_path, monkeypatch):
    (tmp_path / "pycuda.py").write_text("raise ImportError('no libcuda')")
    (tmp_path / "tensorrt.py").write_text("__version__ = '8.6.2'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    message = run_dehaze_expecting_error("engine", "build")
    assert "pycuda does not import" in message and "JetPack 6.1" in message
