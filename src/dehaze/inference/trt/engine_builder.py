"""Building of engines, with one code path for TensorRT 10.3 to 11 and for TensorRT-RTX."""

import functools
import importlib
import importlib.util
import logging
from collections.abc import Callable
from typing import Any

from dehaze.errors import DehazeError
from dehaze.inference.trt.errors import (
    BuildCancelledError,
    EngineRejectedError,
    GpuError,
    is_environment_error,
)

ProgressCallback = Callable[[str, float], bool]
"""Receives the phase's name and completed fraction. Returning False cancels the build."""

_MIN_VERSION = 10, 3
_WORKSPACE_BYTES = 1 << 30


def is_installed() -> bool:
    return any(map(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx_bindings")))


@functools.cache
def import_tensorrt() -> Any:
    """Return TensorRT or else TensorRT-RTX. Raise `DehazeError` if it is missing or too old."""
    try:
        if not importlib.util.find_spec("tensorrt") and importlib.util.find_spec(
            "tensorrt_rtx_bindings"
        ):
            importlib.import_module("tensorrt_rtx_libs")
            return importlib.import_module("tensorrt_rtx_bindings")
        tensorrt = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        raise DehazeError(
            f"TensorRT does not import ({error}): on a Jetson, install nvidia-jetpack and "
            "nvidia-l4t-dla-compiler, and make the venv with --system-site-packages"
        ) from error
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < _MIN_VERSION:
        raise DehazeError(
            f"TensorRT {tensorrt.__version__} is too old: JetPack 5 and 6.0 are not supported, so "
            "upgrade to JetPack 6.1 or later"
        )
    return tensorrt


@functools.cache
def get_tensorrt_logger() -> Any:
    """Return the one logger, since TensorRT keeps the first for the life of the process."""
    trt = import_tensorrt()

    class ErrorRecordingLogger(trt.ILogger):  # type: ignore[name-defined]
        last_error = environment_error = ""

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                self.last_error = message
            if int(severity) <= int(trt.ILogger.WARNING) and is_environment_error(message):
                self.environment_error = message
            logging.getLogger("dehaze.tensorrt").debug(message)

    return ErrorRecordingLogger()


def _create_progress_monitor(trt: Any, on_progress: ProgressCallback) -> Any:
    class BuildProgressMonitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.step_counts: dict[str, int] = {}
            self.is_cancelled = False

        def phase_start(self, phase: str, parent: str | None, step_count: int) -> None:
            self.step_counts[phase] = max(step_count, 1)

        def step_complete(self, phase: str, step: int) -> bool:
            self.is_cancelled |= not on_progress(phase, (step + 1) / self.step_counts.get(phase, 1))
            return not self.is_cancelled

        def phase_finish(self, phase: str) -> None:
            self.step_counts.pop(phase, None)

    return BuildProgressMonitor()


def build_engine(graph: bytes, capability: tuple[int, int], on_progress: ProgressCallback) -> bytes:
    """Build a strongly typed engine, which runs in exactly the precisions of the graph.

    Args:
        graph: A serialised ONNX model with static shapes.
        capability: The GPU's compute capability, which only TensorRT-RTX needs.
        on_progress: Called during the build, which it may cancel.

    Returns:
        The serialised engine.

    Raises:
        EngineRejectedError: TensorRT cannot parse or build `graph`.
        GpuError: The build failed for lack of memory, or for another cause that may be transient.
        BuildCancelledError: `on_progress` returned False.
        DehazeError: TensorRT-RTX does not support `capability`.
    """
    trt = import_tensorrt()
    logger = get_tensorrt_logger()
    logger.last_error = logger.environment_error = ""
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise EngineRejectedError(f"TensorRT cannot read the graph: {parser.get_error(0)}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.clear_flag(trt.BuilderFlag.TF32)
    config.progress_monitor = progress = _create_progress_monitor(trt, on_progress)
    if hasattr(trt, "ComputeCapability"):
        # TensorRT-RTX builds for a named GPU, which need not be present.
        target = getattr(trt.ComputeCapability, "SM{}{}".format(*capability), None)
        if target is None:
            raise DehazeError(f"TensorRT-RTX does not support compute capability {capability}")
        config.num_compute_capabilities = 1
        config.set_compute_capability(target, 0)
    plan = builder.build_serialized_network(network, config)
    if plan is None and progress.is_cancelled:
        raise BuildCancelledError("the build was cancelled")
    # Out of memory, TensorRT skips tactics with a warning and then finds "no implementation".
    if plan is None and (logger.environment_error or not logger.last_error):
        cause = logger.environment_error or "it logged no error"
        raise GpuError(f"TensorRT could not build the engine: {cause}")
    if plan is None:
        raise EngineRejectedError(f"TensorRT could not build the engine: {logger.last_error}")
    return bytes(plan)
