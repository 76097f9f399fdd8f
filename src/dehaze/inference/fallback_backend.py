"""The back end that selects the GPU or the CPU, separately for the network and the transform."""

import atexit
import threading
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from dehaze.errors import DehazeError
from dehaze.imaging.affine_maps import AffineMaps
from dehaze.imaging.arrays import Array
from dehaze.inference import hardware
from dehaze.inference.backend import Backend, Tensors
from dehaze.inference.trt.backend import TensorRtBackend
from dehaze.inference.trt.engine_specs import AffineMapsSpec, EngineSpec, NetworkSpec
from dehaze.inference.trt.errors import GpuError

T = TypeVar("T")

# The detector needs the CPU too, so an engine that is somewhat slower is still the better choice.
_MAX_GPU_TO_CPU_TIME_RATIO = 1.5
_MAX_RETRIES = 3
_MAX_ENGINES = 4


class _EngineState(NamedTuple):
    """The device that runs a spec, and the reason."""

    reason: str
    on_gpu: bool = False
    is_error: bool = False


class FallbackBackend:
    """Runs each operation on its cached engine, and on the CPU if there is none.

    Args:
        gpu: Loads, builds and runs the engines.
        cpu: Runs every operation that has no engine.
        required: Build missing engines, and raise `DehazeError` for each failure of the GPU.
        live: Load or build engines in the background, while `cpu` processes the frames.
        cpu_is_realtime: If False, a `live` call raises `DehazeError` while its engine is pending.
    """

    def __init__(
        self,
        gpu: TensorRtBackend,
        cpu: Backend,
        *,
        required: bool,
        live: bool,
        cpu_is_realtime: bool,
    ) -> None:
        self._gpu = gpu
        self._cpu = cpu
        self._required = required
        self._live = live
        self._cpu_is_realtime = cpu_is_realtime
        self._on_jetson = hardware.is_jetson()
        # A spec without an entry is pending: its next call prepares the engine.
        self._states: dict[EngineSpec, _EngineState] = {}
        self._pending_reason = ""
        self._network_spec: NetworkSpec | None = None
        self._affine_maps_spec: AffineMapsSpec | None = None
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._failure_count = 0
        atexit.register(self.close)

    def _get_state(self, spec: EngineSpec) -> _EngineState:
        if not spec.supports_gpu:
            return _EngineState("engines take 8-bit frames of up to 12 megapixels")
        return self._states.get(spec) or _EngineState(self._pending_reason, is_error=True)

    @property
    def runtime(self) -> Literal["onnx", "tensorrt"]:
        spec = self._network_spec
        on_gpu = self._get_state(spec).on_gpu if spec else self._required
        return "tensorrt" if on_gpu else "onnx"

    @property
    def description(self) -> str:
        on_gpu = self.runtime == "tensorrt"
        text = (self._gpu if on_gpu else self._cpu).description
        if self._network_spec:
            text += f"{':' if on_gpu else ', because'} {self._get_state(self._network_spec).reason}"
        if self._affine_maps_spec:
            state = self._get_state(self._affine_maps_spec)
            if state.on_gpu:
                text += f"; {AffineMapsSpec.name} is on the GPU"
            elif on_gpu:
                text += f"; {AffineMapsSpec.name} is on the CPU, because {state.reason}"
        return text

    @property
    def warning(self) -> str | None:
        specs = self._network_spec, self._affine_maps_spec
        states = {spec.name: self._get_state(spec) for spec in specs if spec and spec.supports_gpu}
        is_jetson_gpu_idle = self._on_jetson and not any(state.on_gpu for state in states.values())
        for name, state in states.items():
            if state.is_error or is_jetson_gpu_idle:
                return f"{name} is running on the CPU, because {state.reason}"
        return self._gpu.warning

    def infer(self, inputs: Tensors) -> Tensors:
        self._network_spec = spec = NetworkSpec.from_inputs(inputs)
        return self._run_operation(spec, lambda backend: backend.infer(inputs))

    def apply_affine_maps(self, pixels: Array, affine_maps: AffineMaps) -> Array:
        self._affine_maps_spec = spec = AffineMapsSpec.from_inputs(pixels, affine_maps)
        return self._run_operation(
            spec, lambda backend: backend.apply_affine_maps(pixels, affine_maps)
        )

    def _run_operation(self, spec: EngineSpec, operation: Callable[[Backend], T]) -> T:
        with self._lock:
            if spec.supports_gpu and spec not in self._states:
                self._request_engine(spec)
            is_pending = self._live and spec.supports_gpu and spec not in self._states
            state = self._get_state(spec)
            if state.on_gpu:
                try:
                    return operation(self._gpu)
                except GpuError as error:
                    self._record_failure(spec, error)
                    is_pending = False
                    state = self._get_state(spec)
            if is_pending and not self._cpu_is_realtime:
                raise DehazeError(f"{state.reason}, and this model is too slow for the CPU")
            if self._required and state.is_error and not is_pending:
                raise DehazeError(state.reason)
        return operation(self._cpu)

    def _request_engine(self, spec: EngineSpec) -> None:
        """Prepare the engine for `spec`, unless another is being prepared."""
        if self._closing.is_set() or (self._thread and self._thread.is_alive()):
            return
        # The thread may have finished this engine since the caller's check.
        if spec in self._states:
            return
        if len(self._states) >= _MAX_ENGINES:
            for evicted in [other for other in self._states if type(other) is type(spec)]:
                del self._states[evicted]
                self._gpu.unload_engine(evicted)
        self._pending_reason = f"{_describe_engine(spec)} is being prepared"
        self._thread = threading.Thread(
            target=self._prepare_engine, args=(spec,), name="dehaze-engine", daemon=True
        )
        self._thread.start()
        # Joining, unlike a direct call into TensorRT, can be interrupted by Ctrl-C.
        if not self._live:
            self._thread.join()

    def _prepare_engine(self, spec: EngineSpec) -> None:
        def report_progress(phase: str, done: float) -> bool:
            self._pending_reason = f"{_describe_engine(spec)} is being built ({phase}, {done:.0%})"
            return not self._closing.is_set()

        may_build = self._required or self._live
        try:
            metrics = self._gpu.prepare_engine(spec, report_progress, may_build=may_build).metrics
        except GpuError as error:
            self._record_failure(spec, error)
        except Exception as error:  # `warning` or `_run_operation` reports it.
            self._states[spec] = _EngineState(str(error), is_error=True)
        else:
            _, gpu_ms, cpu_ms = metrics
            on_gpu = self._required or gpu_ms <= _MAX_GPU_TO_CPU_TIME_RATIO * cpu_ms
            if not on_gpu:
                self._gpu.unload_engine(spec)
            reason = f"it takes {gpu_ms:.1f} ms on the GPU and {cpu_ms:.1f} on the CPU"
            self._states[spec] = _EngineState(reason, on_gpu)

    def _record_failure(self, spec: EngineSpec, error: GpuError) -> None:
        self._failure_count += 1
        self._gpu.unload_engine(spec)
        if self._failure_count > _MAX_RETRIES:
            reason = f"the GPU failed {self._failure_count} times, last with: {error}"
            self._states[spec] = _EngineState(f"{reason}; restart to retry", is_error=True)
        else:
            self._pending_reason = f"the GPU failed: {error}"
            self._states.pop(spec, None)

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            if self._thread:
                self._thread.join()
            self._gpu.close()
        self._cpu.close()
        atexit.unregister(self.close)


def _describe_engine(spec: EngineSpec) -> str:
    return "the TensorRT engine for {}x{}".format(*spec.size)
