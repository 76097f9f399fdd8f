"""Parity check and timing of an engine against the CPU, before it processes its first frame."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dehaze.imaging.arrays import Array
from dehaze.inference.backend import Tensors
from dehaze.inference.trt.engine_specs import ValidationCase
from dehaze.inference.trt.errors import EngineRejectedError

MIN_PSNR_DB = 40.0
_MAX_TIMED_RUNS = 20
_TIMING_BUDGET_S = 0.5


class EngineMetrics(NamedTuple):
    psnr: float
    """The lowest PSNR against the CPU, over all outputs and cases."""
    gpu_ms: float
    cpu_ms: float


def _compute_psnr(actual: Array, expected: Array) -> float:
    """Use a peak of 255 for uint8, and otherwise each channel's largest magnitude, at least 1."""
    spatial_axes = tuple(range(2, expected.ndim))
    is_uint8 = expected.dtype == np.uint8
    peak = 255 if is_uint8 else np.abs(expected).max(spatial_axes, keepdims=True, initial=1)
    mse = np.square(np.subtract(actual, expected, dtype=np.float32) / peak).mean()
    return float(-10 * np.log10(mse + 1e-10))


def _measure_latency_ms(function: Callable[[], object]) -> float:
    """Return the minimum of several runs, since an idle GPU takes time to raise its clock rate."""
    durations_s: list[float] = []
    while len(durations_s) < _MAX_TIMED_RUNS and sum(durations_s) < _TIMING_BUDGET_S:
        start_s = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start_s)
    return min(durations_s) * 1000


def validate_engine(
    engine: Callable[[Tensors], Tensors], cases: list[ValidationCase]
) -> EngineMetrics:
    """Compare an engine with the CPU, and time both.

    Args:
        engine: Executes the engine.
        cases: Every output is compared on every case. The first case is also timed.

    Raises:
        EngineRejectedError: The PSNR of an output is below `MIN_PSNR_DB`, or is NaN.
    """
    psnrs = []
    for case in cases:
        outputs = engine(case.inputs)
        for name, expected in case.run_reference().items():
            psnr = _compute_psnr(outputs[name], expected)
            if not psnr >= MIN_PSNR_DB:
                raise EngineRejectedError(
                    f"output {name!r} of the engine has a PSNR of {psnr:.1f} dB against the CPU, "
                    f"below the minimum of {MIN_PSNR_DB:.0f}"
                )
            psnrs.append(psnr)
    inputs, run_reference = cases[0]
    gpu_ms = _measure_latency_ms(lambda: engine(inputs))
    cpu_ms = _measure_latency_ms(run_reference)
    return EngineMetrics(min(psnrs), gpu_ms, cpu_ms)
