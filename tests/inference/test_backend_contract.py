"""Parity of engines with the CPU. The `gpu` cases need TensorRT, pycuda and an NVIDIA GPU."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from support.gpu import require_engines, require_gpu

from dehaze import Dehazer
from dehaze.imaging.affine_maps import AffineMaps, apply_affine_maps
from dehaze.inference.model_card import list_shipped_models
from dehaze.inference.trt import cuda


@pytest.fixture(params=["fake", "gpu"])
def create_trt_dehazer(request):
    """A factory of dehazers on TensorRT, each of which must end without a warning."""
    if request.param == "gpu":
        require_engines()
    else:
        request.getfixturevalue("fake_gpu")
    dehazers = []

    def create_dehazer(model="pipe", **options):
        dehazers.append(Dehazer(model, "tensorrt", **options))
        return dehazers[-1]

    yield create_dehazer
    for dehazer in dehazers:
        assert (dehazer.backend.runtime, dehazer.backend.warning) == ("tensorrt", None)
        dehazer.close()


@pytest.mark.parametrize("model", list_shipped_models())
def test_engines_match_onnx_runtime(create_trt_dehazer, foggy, model):
    expected = Dehazer(model, "onnx")(foggy.hazy, foggy.depth_m)
    assert cv2.PSNR(create_trt_dehazer(model)(foggy.hazy, foggy.depth_m), expected) > 40


def test_the_affine_transform_matches_the_cpu_in_every_mode(create_trt_dehazer):
    rng = np.random.default_rng(0)
    backend = create_trt_dehazer().backend
    pixels = rng.integers(256, size=(61, 83, 3), dtype=np.uint8)
    gain = rng.uniform(0.5, 3, (6, 8)).astype(np.float32)
    offset = rng.uniform(-0.8, 0.1, (3, 6, 8)).astype(np.float32)
    for luma_only, bgr in (False, False), (True, False), (True, True):
        affine_maps = AffineMaps(gain, offset, luma_only, bgr)
        actual = backend.apply_affine_maps(pixels, affine_maps)
        assert "the affine transform is on the GPU" in backend.description
        assert cv2.PSNR(actual, apply_affine_maps(pixels, affine_maps)) > 48
    uint16_pixels = pixels.astype(np.uint16) * 257
    assert np.array_equal(
        backend.apply_affine_maps(uint16_pixels, affine_maps),
        apply_affine_maps(uint16_pixels, affine_maps),
    )
    assert "8-bit" in backend.description


def test_results_do_not_alias_buffers_and_follow_a_change_of_size(create_trt_dehazer, foggy):
    dehazer = create_trt_dehazer()
    first = dehazer(foggy.hazy)
    first_copy = first.copy()
    assert not np.array_equal(dehazer(foggy.hazy[::-1]), first_copy)
    assert dehazer(foggy.hazy[:101, :77]).shape == (101, 77, 3)
    assert np.array_equal(first, first_copy) and np.array_equal(dehazer(foggy.hazy), first_copy)


def test_temporal_smoothing_matches_the_cpu(create_trt_dehazer, foggy):
    stream = create_trt_dehazer(strength=0.8).stream()
    reference = Dehazer(backend="onnx", strength=0.8).stream()
    for index in range(4):
        frame = np.roll(foggy.hazy, index, 1) - np.uint8(index)
        assert cv2.PSNR(stream(frame), reference(frame)) > 40


def test_a_dehazer_is_thread_safe(create_trt_dehazer, foggy):
    dehazer = create_trt_dehazer()
    frames = [np.roll(foggy.hazy, 30 * index, 1) for index in range(4)] * 3
    expected = list(map(dehazer, frames))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(dehazer, frames), expected))


def test_the_gpu_reads_and_writes_the_mapped_buffers():
    require_gpu()
    frames = np.random.default_rng(0).integers(256, size=(3, 720, 1280, 3), dtype=np.uint8)

    def copy_on_gpu():
        gpu = cuda.CudaDevice()
        driver = cuda.import_driver()
        results = []
        buffers = cuda.MappedBuffers(dict.fromkeys(("in", "out"), (frames[0].shape, np.uint8)))
        for frame in frames:
            buffers.write({"in": frame})
            driver.memcpy_dtod_async(
                buffers.addresses["out"], buffers.addresses["in"], frame.nbytes, buffers.stream
            )
            results.append(buffers.read(["out"])["out"])
        buffers.free()
        gpu.close()
        return results

    with ThreadPoolExecutor(1) as pool:
        assert np.array_equal(pool.submit(copy_on_gpu).result(), frames)
