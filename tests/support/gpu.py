"""Skipping of tests that need TensorRT or a GPU, and a fake GPU for all other machines."""

import functools
import threading
import uuid
from types import SimpleNamespace

import onnx
import pytest

from dehaze.errors import DehazeError
from dehaze.inference import hardware
from dehaze.inference.onnx_backend import OnnxSession
from dehaze.inference.trt import backend, cuda, engine_builder, engine_cache, validation
from dehaze.inference.trt.engine_builder import import_tensorrt
from dehaze.inference.trt.errors import BuildCancelledError, EngineLoadError, EngineRejectedError
from dehaze.inference.trt.gpu_thread import GpuThread


def call_or_skip(function):
    """Return `function()`, or skip the test if it raises `DehazeError`."""
    try:
        return function()
    except DehazeError as error:
        pytest.skip(str(error))


@functools.cache
def _detect_gpu():
    """Return (error message, compute capability), of which one is None."""
    try:
        gpu = GpuThread()
        gpu.close()
        return None, gpu.capability
    except DehazeError as error:
        return str(error), None


def require_gpu():
    """Return the GPU's compute capability, or skip the test if there is no GPU."""
    error_message, capability = _detect_gpu()
    if error_message:
        pytest.skip(error_message)
    return capability


def require_engines():
    """Skip the test unless TensorRT can build and run engines on this machine."""
    architecture = "SM{}{}".format(*require_gpu())
    trt = call_or_skip(import_tensorrt)
    if hasattr(trt, "ComputeCapability") and not hasattr(trt.ComputeCapability, architecture):
        pytest.skip(f"TensorRT-RTX does not support {architecture}")


class FakeGpu:
    """A `CudaDevice` and engine builder that run each graph with ONNX Runtime, and count calls.

    Attributes:
        modify_outputs: Called with an engine's outputs and `is_fp16`, and returns the outputs.
        should_fail_build: Called with `is_fp16`. If it returns True, the build is rejected.
        may_build: Builds block while this event is cleared.
        gpu_ms: The latency that validation reports for an engine.
        cpu_ms: The latency that validation reports for the CPU.
    """

    name = "fake GPU"
    capability = 8, 6

    def __init__(self, monkeypatch):
        self.graphs = {}
        self.thread_ids = set()
        self.loaded_count = 0
        self.build_count = 0
        self.execute_count = 0
        self.is_closed = False
        self.modify_outputs = lambda outputs, is_fp16: outputs
        self.should_fail_build = lambda is_fp16: False
        self.may_build = threading.Event()
        self.may_build.set()
        self.gpu_ms = 1
        self.cpu_ms = 2

        def validate_with_fixed_latency(*arguments):
            metrics = validation.validate_engine(*arguments)
            return metrics._replace(gpu_ms=self.gpu_ms, cpu_ms=self.cpu_ms)

        library = SimpleNamespace(__name__="tensorrt", __version__="10.3.0")
        for module, name, value in (
            (validation, "_MAX_TIMED_RUNS", 1),
            (backend, "validate_engine", validate_with_fixed_latency),
            (hardware, "has_gpu", lambda: True),
            (cuda, "is_installed", lambda: True),
            (cuda, "import_driver", lambda: None),
            (cuda, "CudaDevice", self._open_device),
            (engine_builder, "is_installed", lambda: True),
            (engine_builder, "import_tensorrt", lambda: library),
            (engine_cache, "import_tensorrt", lambda: library),
            (engine_builder, "build_engine", self._build_engine),
        ):
            monkeypatch.setattr(module, name, value)

    def record_thread(self):
        self.thread_ids.add(threading.get_ident())

    def _open_device(self):
        self.record_thread()
        return self

    def _build_engine(self, graph, capability, on_progress):
        self.build_count += 1
        while not self.may_build.wait(0.01):
            if not on_progress("building", 0.5):
                raise BuildCancelledError("the build was cancelled")
        if self.should_fail_build(has_fp16_weights(graph)):
            raise EngineRejectedError("TensorRT could not build the engine")
        plan = uuid.uuid4().bytes
        self.graphs[plan] = graph
        return plan

    def load_engine(self, plan):
        if plan not in self.graphs:
            raise EngineLoadError("TensorRT cannot load the engine")
        self.record_thread()
        self.loaded_count += 1
        return _FakeEngine(self, self.graphs[plan])

    def close(self):
        self.record_thread()
        self.is_closed = True


class _FakeEngine:
    def __init__(self, gpu, graph):
        self._gpu = gpu
        self._is_fp16 = has_fp16_weights(graph)
        self._session = OnnxSession(graph, 1, "an engine")

    def execute(self, inputs):
        self._gpu.record_thread()
        self._gpu.execute_count += 1
        return self._gpu.modify_outputs(self._session(inputs), self._is_fp16)

    def free(self):
        self._gpu.record_thread()
        self._gpu.loaded_count -= 1


def has_fp16_weights(graph):
    weights = onnx.load_from_string(graph).graph.initializer
    return any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in weights)
