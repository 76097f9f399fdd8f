"""The CPU back end: ONNX Runtime for the network, and Numba for the affine transform."""

from typing import Literal

import cv2
import onnxruntime

from dehaze.errors import DehazeError
from dehaze.imaging.affine_maps import AffineMaps, apply_affine_maps
from dehaze.imaging.arrays import Array
from dehaze.inference import tensor_names
from dehaze.inference.backend import Tensors
from dehaze.inference.model_card import OnnxModel

# Below this, waking a second thread costs as much as it saves.
_MIN_MULTITHREADED_GMAC = 0.3


def open_session(
    graph: bytes, thread_count: int, optimized_path: str = ""
) -> onnxruntime.InferenceSession:
    """Create an ONNX Runtime session on the CPU.

    Args:
        graph: A serialised ONNX model.
        thread_count: The number of intra-op threads.
        optimized_path: If set, only the portable basic optimisations run, and are saved there.
    """
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4
    # Busy-waiting between frames would take a whole core from the detector.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if optimized_path:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = optimized_path
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxSession:
    """Runs one graph on the CPU, from named tensors to named tensors.

    Args:
        graph: A serialised ONNX model.
        thread_count: The number of intra-op threads.
        origin: The graph's path or name, for the error message.

    Raises:
        DehazeError: ONNX Runtime cannot load `graph`.
    """

    def __init__(self, graph: bytes, thread_count: int, origin: object) -> None:
        try:
            self._session = open_session(graph, thread_count)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise DehazeError(f"ONNX Runtime cannot load {origin}: {error}") from error
        self.input_shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._output_names = [value.name for value in self._session.get_outputs()]

    def __call__(self, inputs: Tensors) -> Tensors:
        feed = {name: inputs[name] for name in self.input_shapes}
        outputs = self._session.run(self._output_names, feed)
        return dict(zip(self._output_names, outputs, strict=True))


class OnnxBackend:
    runtime: Literal["onnx"] = "onnx"
    description = "onnx (CPU, fp32)"
    warning: str | None = None

    def __init__(self, model: OnnxModel) -> None:
        size = model.card.size
        thread_count = cv2.getNumThreads() if model.card.gmac_720p > _MIN_MULTITHREADED_GMAC else 1
        self._session = OnnxSession(model.network, thread_count, model.path)
        expected_shape = [1, 3, *(size[::-1] if size else ("height", "width"))]
        actual_shape = self._session.input_shapes.get(tensor_names.RGB)
        if actual_shape != expected_shape:
            raise DehazeError(
                f"input {tensor_names.RGB!r} of {model.path} has the shape {actual_shape}, but the "
                f"`size` in its card implies {expected_shape}"
            )

    def infer(self, inputs: Tensors) -> Tensors:
        return self._session(inputs)

    def apply_affine_maps(self, pixels: Array, affine_maps: AffineMaps) -> Array:
        return apply_affine_maps(pixels, affine_maps)

    def close(self) -> None:
        """Do nothing: garbage collection frees the session."""
