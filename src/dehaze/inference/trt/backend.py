"""The GPU back end, which validates each TensorRT engine before it uses it."""

import functools
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.affine_maps import AffineMaps
from dehaze.imaging.arrays import Array
from dehaze.inference import tensor_names
from dehaze.inference.backend import Backend, Precision, Tensors
from dehaze.inference.model_card import OnnxModel
from dehaze.inference.trt import engine_builder
from dehaze.inference.trt.engine_builder import ProgressCallback
from dehaze.inference.trt.engine_cache import EngineCacheEntry, has_cached_engines
from dehaze.inference.trt.engine_specs import AffineMapsSpec, EngineSpec, NetworkSpec
from dehaze.inference.trt.errors import (
    EngineNotBuiltError,
    EngineRejectedError,
    GpuError,
    is_environment_error,
    is_permanent,
)
from dehaze.inference.trt.gpu_thread import GpuThread
from dehaze.inference.trt.validation import EngineMetrics, validate_engine

_NOT_BUILT_MESSAGE = "{} has no engine yet: run `dehaze engine build`"


class PreparedEngine(NamedTuple):
    precision: Precision
    metrics: EngineMetrics
    path: Path


class TensorRtBackend:
    """Runs only the engines that `prepare_engine` has loaded.

    Args:
        model: The model to run.
        reference: The back end against which each engine is validated.
    """

    runtime: Literal["tensorrt"] = "tensorrt"

    def __init__(self, model: OnnxModel, reference: Backend) -> None:
        self._model = model
        self._reference = reference
        self._gpu: GpuThread | None = None
        self._precision: Precision | None = None
        # After a CUDA error any call may fail, so later failures are not attributed to an engine.
        self._cuda_has_failed = False
        self.warning: str | None = None

    def open(self) -> GpuThread:
        """Initialise CUDA on first use, since that takes seconds and much memory."""
        self._gpu = self._gpu or GpuThread()
        return self._gpu

    @property
    def description(self) -> str:
        details = [detail for detail in (self._gpu and self._gpu.name, self._precision) if detail]
        return f"tensorrt ({', '.join(details)})"

    def prepare_engine(
        self,
        spec: EngineSpec,
        on_progress: ProgressCallback,
        *,
        may_build: bool = True,
        retry: bool = False,
    ) -> PreparedEngine:
        """Load or build an engine, and validate it: in FP16 if that works, and otherwise in FP32.

        Args:
            spec: The operation and its sizes.
            on_progress: Called during a build, which it may cancel.
            may_build: If False, only cached engines are loaded.
            retry: Whether to clear cached rejections first.

        Raises:
            EngineNotBuiltError: No engine is cached, and `may_build` is False.
            GpuError: No precision works, and a transient error means that a retry may succeed.
            EngineRejectedError: No precision works.
            BuildCancelledError: `on_progress` returned False.
        """
        # The cache key needs the GPU's name, but an empty cache is a miss without starting CUDA.
        if not (may_build or has_cached_engines()):
            raise EngineNotBuiltError(_NOT_BUILT_MESSAGE.format(spec.name))
        gpu = self.open()
        reasons = []
        error_type: type[DehazeError] = EngineRejectedError
        for precision, graph in spec.build_graphs(self._model):
            entry = EngineCacheEntry(graph, gpu.name, gpu.capability)
            if retry:
                entry.clear_rejection()
            try:
                metrics = self._load_or_build(spec, graph, entry, on_progress, may_build)
            except EngineNotBuiltError:
                # A transient failure of the FP16 build leaves only the FP32 engine in the cache.
                if precision == "fp32":
                    raise
                continue
            except (EngineRejectedError, GpuError) as error:
                self._cuda_has_failed |= isinstance(error, GpuError)
                if isinstance(error, GpuError) and not is_permanent(error):
                    error_type = GpuError
                reasons.append(f"in {precision}, {error}")
                continue
            finally:
                self.warning = entry.write_error or self.warning
            if isinstance(spec, NetworkSpec):
                self._precision = precision
            return PreparedEngine(precision, metrics, entry.path)
        raise error_type(f"the engine for {spec.name} was rejected: {'; '.join(reasons)}")

    def _load_or_build(
        self,
        spec: EngineSpec,
        graph: bytes,
        entry: EngineCacheEntry,
        on_progress: ProgressCallback,
        may_build: bool,
    ) -> EngineMetrics:
        if cached_plan := entry.read():
            try:
                return self._load_and_validate(spec, cached_plan)
            except EngineRejectedError as error:
                # It may be stale in a way that the cache key misses, so it is rebuilt once.
                if self._cuda_has_failed or is_environment_error(str(error)):
                    raise
        if not may_build:
            raise EngineNotBuiltError(_NOT_BUILT_MESSAGE.format(spec.name))
        with entry.acquire_build_lock(on_progress):
            # Another process may have built the engine while this one waited for the lock.
            plan = entry.read()
            try:
                if plan is None or plan == cached_plan:
                    plan = engine_builder.build_engine(graph, self.open().capability, on_progress)
                    entry.write(plan)
                return self._load_and_validate(spec, plan)
            except (EngineRejectedError, GpuError) as error:
                if is_permanent(error) and not self._cuda_has_failed:
                    entry.record_rejection(str(error))
                raise

    def _load_and_validate(self, spec: EngineSpec, plan: bytes) -> EngineMetrics:
        gpu = self.open()
        gpu.load_engine(spec, plan)
        try:
            cases = spec.make_validation_cases(self._reference)
            return validate_engine(functools.partial(gpu.execute, spec), cases)
        except BaseException:
            gpu.unload_engine(spec)
            raise

    def unload_engine(self, spec: EngineSpec) -> None:
        if self._gpu:
            self._gpu.unload_engine(spec)

    def _execute_engine(self, spec: EngineSpec, inputs: Tensors) -> Tensors:
        try:
            return self.open().execute(spec, inputs)
        except GpuError:
            self._cuda_has_failed = True
            raise

    def infer(self, inputs: Tensors) -> Tensors:
        outputs = self._execute_engine(NetworkSpec.from_inputs(inputs), inputs)
        for name, values in outputs.items():
            if not np.isfinite(values).all():
                raise GpuError(f"output {name!r} of the engine contains NaN or Inf")
        return outputs

    def apply_affine_maps(self, pixels: Array, affine_maps: AffineMaps) -> Array:
        spec = AffineMapsSpec.from_inputs(pixels, affine_maps)
        outputs = self._execute_engine(spec, spec.make_inputs(pixels, affine_maps))
        return outputs[tensor_names.DEHAZED][0]

    def close(self) -> None:
        if self._gpu:
            self._gpu.close()
