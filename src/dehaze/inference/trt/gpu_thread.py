"""The single thread that owns the CUDA context, from its first allocation to its last free."""

import contextlib
import queue
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from dehaze.errors import DehazeError
from dehaze.inference.backend import Tensors
from dehaze.inference.trt import cuda
from dehaze.inference.trt.errors import GpuError

T = TypeVar("T")


class GpuThread:
    """Owns the loaded engines, each under a key. Thread-safe."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = (
            queue.SimpleQueue()
        )
        self._engines: dict[Hashable, cuda.TrtEngine] = {}
        self._is_open = True
        self._submit_lock = threading.Lock()
        # Not a ThreadPoolExecutor, whose threads end before atexit could free anything on them.
        self._thread = threading.Thread(target=self._process_jobs, name="dehaze-gpu", daemon=True)
        self._thread.start()
        try:
            self._device = self._run_job(cuda.CudaDevice)
        except DehazeError:
            self._jobs.put(None)
            raise
        self.name = self._device.name
        self.capability = self._device.capability

    def _process_jobs(self) -> None:
        while job := self._jobs.get():
            function, future = job
            try:
                future.set_result(function())
            except Exception as error:
                # The traceback stays on this thread, since it would keep device memory alive.
                error_type = type(error) if isinstance(error, DehazeError) else GpuError
                future.set_exception(error_type(str(error)))

    def _run_job(self, function: Callable[[], T], is_last: bool = False) -> T:
        """Call `function` on the GPU thread and wait for it. `is_last` rejects all later jobs."""
        future: Future[T] = Future()
        with self._submit_lock:
            if not self._is_open:
                raise GpuError("the GPU has been closed")
            self._is_open = not is_last
            self._jobs.put((function, future))
        return future.result()

    def load_engine(self, key: Hashable, plan: bytes) -> None:
        self.unload_engine(key)
        self._run_job(lambda: self._engines.update({key: self._device.load_engine(plan)}))

    def execute(self, key: Hashable, inputs: Tensors) -> Tensors:
        return self._run_job(lambda: self._engines[key].execute(inputs))

    def unload_engine(self, key: Hashable) -> None:
        # After a CUDA error freeing fails too, and the first error is the one to report.
        with contextlib.suppress(DehazeError):
            self._run_job(lambda: self._engines.pop(key).free() if key in self._engines else None)

    def close(self) -> None:
        for key in list(self._engines):
            self.unload_engine(key)
        with contextlib.suppress(DehazeError):
            self._run_job(self._device.close, is_last=True)
        self._jobs.put(None)
        self._thread.join()
