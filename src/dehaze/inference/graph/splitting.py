"""Splitting of an exported graph, so that a stream can skip the backbone on most frames."""

import numpy as np
import onnx
from onnx.utils import Extractor

from dehaze.inference import tensor_names


def _drop_unused_tensors(graph: onnx.GraphProto) -> None:
    consumed = {name for node in graph.node for name in node.input}
    for tensors in (graph.input, graph.initializer):
        for index in reversed(range(len(tensors))):
            if tensors[index].name not in consumed:
                del tensors[index]
    # The extractor repeats inputs and outputs here, and ONNX Runtime infers the rest.
    graph.ClearField("value_info")


def _truncate_graph(graph: onnx.GraphProto, output_name: str) -> None:
    """End `graph` at `output_name`. Before onnx 1.18, `Extractor` takes quadratic time for this."""
    last_index = next(index for index, node in enumerate(graph.node) if output_name in node.output)
    del graph.node[last_index + 1 :]
    for value in [value for value in graph.output if value.name != output_name]:
        graph.output.remove(value)
    _drop_unused_tensors(graph)


def split_graph(graph: bytes) -> tuple[bytes, tuple[bytes, ...]]:
    """Split a model at its `BACKBONE_OUTPUT` tensor.

    Args:
        graph: A serialised ONNX model with the maps head.

    Returns:
        The serialised network up to that tensor, and two variants of the head that follows it:
        without a depth input, and with one.
    """
    model = onnx.load_from_string(graph)
    inputs = [value.name for value in model.graph.input]
    outputs = [
        value.name for value in model.graph.output if value.name != tensor_names.BACKBONE_OUTPUT
    ]
    # ONNX 1.17 and older look up a subgraph's new input only in `value_info`.
    model.graph.value_info.extend(
        value for value in model.graph.output if value.name == tensor_names.BACKBONE_OUTPUT
    )
    head = Extractor(model).extract_model([*inputs, tensor_names.BACKBONE_OUTPUT], outputs)
    _drop_unused_tensors(head.graph)
    _truncate_graph(model.graph, tensor_names.BACKBONE_OUTPUT)
    head_with_depth = head.SerializeToString()
    # With constant zero depth, ONNX Runtime folds the depth branch when it loads the graph.
    (depth,) = (value for value in head.graph.input if value.name == tensor_names.DEPTH)
    shape = [dimension.dim_value for dimension in depth.type.tensor_type.shape.dim]
    head.graph.initializer.append(
        onnx.numpy_helper.from_array(np.zeros(shape, np.float32), depth.name)
    )
    head.graph.input.remove(depth)
    return model.SerializeToString(), (head.SerializeToString(), head_with_depth)
