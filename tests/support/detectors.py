"""Boxes, YOLO datasets and ONNX detectors for tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dehaze.evaluation.detection.boxes import Boxes, convert_bounds
from dehaze.io.images.files import write_image


def make_boxes(*rows):
    """Each row is left, top, right, bottom, class index and score."""
    rows = np.array(rows, float).reshape(-1, 6)
    return Boxes(convert_bounds(rows[:, :4]), rows[:, 4].astype(int), rows[:, 5])


def write_constant_detector(path, *outputs, shape=(1, 3, 64, 64), dtype=np.float32, **metadata):
    """Write an ONNX model that has Ultralytics' `metadata`, and ignores its input."""
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    tensors = {f"output{i}": np.asarray(output, dtype) for i, output in enumerate(outputs)}
    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(tensor))
            for name, tensor in tensors.items()
        ],
        "detector",
        [helper.make_tensor_value_info("images", element_type, shape)],
        [helper.make_tensor_value_info(n, element_type, t.shape) for n, t in tensors.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def write_labelled_image(directory, stem, rgb, label_text):
    write_image(directory / "images" / f"{stem}.png", rgb)
    (directory / "labels").mkdir(exist_ok=True)
    (directory / "labels" / f"{stem}.txt").write_text(label_text, "utf-8")
