"""Errors of TensorRT engines. Their type determines whether to retry or to fall back."""

import re

from dehaze.errors import DehazeError

# TensorRT reports resource exhaustion and CUDA errors only as log text.
_ENVIRONMENT_ERROR = re.compile(
    r"memory|alloc|\boom\b|cuda|cublas|cudnn|nvrtc|driver|busy|unavailable|timed? ?out|no space",
    re.IGNORECASE,
)
_KERNEL_ERROR = re.compile(r"illegal (memory access|instruction)|misaligned address")


class EngineRejectedError(DehazeError):
    """The engine does not build, does not load, or disagrees with the CPU."""


class EngineLoadError(EngineRejectedError):
    """TensorRT cannot deserialise the engine."""


class GpuError(DehazeError):
    """A CUDA call failed, or an engine failed as it ran."""


class EngineNotBuiltError(DehazeError):
    """The cache has no such engine, and building one was not allowed."""


class BuildCancelledError(DehazeError):
    """The caller cancelled the build, so the engine is not rejected."""


def is_environment_error(message: str) -> bool:
    """Return whether a TensorRT `message` concerns the machine's state rather than the graph."""
    return bool(_ENVIRONMENT_ERROR.search(message))


def is_permanent(error: EngineRejectedError | GpuError) -> bool:
    """Return whether `error`, from building or validating an engine, will recur at every start.

    A defective kernel is the only permanent CUDA error. It also invalidates the CUDA context, so
    the FP32 engine can only run in a process that skips the defective one.
    """
    if isinstance(error, GpuError):
        return bool(_KERNEL_ERROR.search(str(error)))
    return not (isinstance(error, EngineLoadError) or is_environment_error(str(error)))
