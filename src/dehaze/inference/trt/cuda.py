"""CUDA calls. Only the thread that created a `CudaDevice` may use it and its engines."""

import importlib
import importlib.util
from typing import Any

import numpy as np

from dehaze.errors import DehazeError
from dehaze.inference.backend import Tensors
from dehaze.inference.trt.engine_builder import get_tensorrt_logger, import_tensorrt
from dehaze.inference.trt.errors import EngineLoadError, GpuError


def is_installed() -> bool:
    return bool(importlib.util.find_spec("pycuda"))


def import_driver() -> Any:
    """Return `pycuda.driver`, or raise `DehazeError` with installation advice."""
    try:
        return importlib.import_module("pycuda.driver")
    except ImportError as error:
        raise DehazeError(
            f"pycuda does not import ({error}): it needs an NVIDIA GPU, and on a Jetson "
            "scripts/set-up-robot installs it"
        ) from error


class MappedBuffers:
    """A buffer for each tensor, allocated once, and a dedicated CUDA stream.

    The buffers are pinned host memory that the GPU maps. A Jetson's CPU and GPU share their memory,
    so a copy to the device would gain nothing.

    Args:
        tensors: The shape and dtype of each tensor, by name.
    """

    def __init__(self, tensors: dict[str, tuple[tuple[int, ...], Any]]) -> None:
        cuda = import_driver()
        self.stream = cuda.Stream()
        self._host_buffers = {
            name: cuda.pagelocked_empty(*layout, mem_flags=cuda.host_alloc_flags.DEVICEMAP)
            for name, layout in tensors.items()
        }
        self.addresses = {
            name: int(buffer.base.get_device_pointer())
            for name, buffer in self._host_buffers.items()
        }

    def write(self, inputs: Tensors) -> None:
        for name, values in inputs.items():
            np.copyto(self._host_buffers[name], values)

    def read(self, names: list[str]) -> Tensors:
        """Wait for the stream and return copies, since the next frame reuses the buffers."""
        self.stream.synchronize()
        return {name: self._host_buffers[name].copy() for name in names}

    def free(self) -> None:
        buffers = list(self._host_buffers.values())
        self._host_buffers = {}
        self.addresses = {}
        self.stream = None
        for buffer in buffers:
            buffer.base.free()


class TrtEngine:
    """A deserialised engine, with its execution context and buffers."""

    def __init__(self, runtime: Any, plan: bytes) -> None:
        trt = import_tensorrt()
        self._engine = engine = runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise EngineLoadError(
                f"TensorRT cannot load the engine: {get_tensorrt_logger().last_error}"
            )
        self._context = engine.create_execution_context()
        if self._context is None:
            raise GpuError(
                f"TensorRT cannot create an execution context: {get_tensorrt_logger().last_error}"
            )
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._input_names = [
            name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        ]
        self._output_names = [name for name in names if name not in self._input_names]
        dtypes = {trt.DataType.UINT8: np.uint8, trt.DataType.FLOAT: np.float32}
        self._buffers = MappedBuffers(
            {
                name: (tuple(engine.get_tensor_shape(name)), dtypes[engine.get_tensor_dtype(name)])
                for name in names
            }
        )
        for name in names:
            self._context.set_tensor_address(name, self._buffers.addresses[name])

    def execute(self, inputs: Tensors) -> Tensors:
        assert self._context is not None
        self._buffers.write({name: inputs[name] for name in self._input_names})
        if not self._context.execute_async_v3(self._buffers.stream.handle):
            raise GpuError(f"TensorRT could not run the engine: {get_tensorrt_logger().last_error}")
        return self._buffers.read(self._output_names)

    def free(self) -> None:
        self._context = self._engine = None
        self._buffers.free()


class CudaDevice:
    """The first GPU, whose primary context is made current on the calling thread."""

    def __init__(self) -> None:
        cuda = import_driver()
        try:
            cuda.init()
            device = cuda.Device(0)
            # TensorRT uses the primary context too; pycuda.autoinit would create another.
            self._context = device.retain_primary_context()
            self._context.push()
        except cuda.Error as error:
            raise DehazeError(
                f"no usable NVIDIA GPU ({error}): "
                "check the driver, and that you are in the groups video and render"
            ) from error
        self.name: str = device.name()
        self.capability: tuple[int, int] = device.compute_capability()
        self._runtime: Any = None

    def load_engine(self, plan: bytes) -> TrtEngine:
        self._runtime = self._runtime or import_tensorrt().Runtime(get_tensorrt_logger())
        return TrtEngine(self._runtime, plan)

    def close(self) -> None:
        self._runtime = None
        self._context.pop()
        self._context.detach()
