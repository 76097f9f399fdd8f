"""Conversion of a graph's backbone to FP16, since TensorRT 11 has no builder flag for that."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_OUTPUT_LAYERS = "/last/", "/whole_frame/"
_FP32_OPERATORS = "ReduceMean", "ReduceSum", "Softmax", "Cast"


def _is_output_layer(node: onnx.NodeProto) -> bool:
    return "/backbone/" in node.name and any(layer in node.name for layer in _OUTPUT_LAYERS)


def _supports_fp16(node: onnx.NodeProto) -> bool:
    is_exempt = node.op_type in _FP32_OPERATORS or _is_output_layer(node)
    return "/backbone/" in node.name and not is_exempt


def convert_backbone_to_fp16(graph: onnx.GraphProto) -> None:
    """Convert the backbone to FP16, except for its reductions and output layers.

    Args:
        graph: A graph whose types have been inferred. It is modified in place.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    float_names = {
        name for name, tensor in weights.items() if tensor.data_type == TensorProto.FLOAT
    }
    float_names |= {
        value.name
        for value in (*graph.input, *graph.output, *graph.value_info)
        if value.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    nodes: list[onnx.NodeProto] = []
    # Maps (original name, is FP16) to the tensor's name, for each precision that exists so far.
    variants: dict[tuple[str, bool], str] = {}

    def cast_tensor(name: str, to_fp16: bool) -> str:
        """Return the name of the tensor in one precision, converting it on first use."""
        if (name, True) not in variants:
            variants[name, False] = name
        if (name, to_fp16) in variants:
            return variants[name, to_fp16]
        cast_name = variants[name, to_fp16] = f"{name}.fp16" if to_fp16 else name
        if name in weights:
            values = numpy_helper.to_array(weights[name]).astype(np.float16)
            graph.initializer.append(numpy_helper.from_array(values, cast_name))
        else:
            data_type = TensorProto.FLOAT16 if to_fp16 else TensorProto.FLOAT
            source_name = variants[name, not to_fp16]
            nodes.append(helper.make_node("Cast", [source_name], [cast_name], to=data_type))
        return cast_name

    fp32_names = {node.output[0] for node in graph.node if _is_output_layer(node)}
    for node in graph.node:
        # Nodes downstream of an output layer compute the result, so they stay in FP32.
        follows_output_layer = any(name in fp32_names for name in node.input)
        is_fp16 = _supports_fp16(node) and not follows_output_layer
        if follows_output_layer:
            fp32_names.update(node.output)
        # The scales of Resize are FP32 regardless of its data type.
        for index, name in enumerate(node.input[:1] if node.op_type == "Resize" else node.input):
            if name in float_names:
                node.input[index] = cast_tensor(name, is_fp16)
        for index, name in enumerate(node.output):
            if is_fp16 and name in float_names:
                node.output[index] = variants[name, True] = f"{name}.fp16"
        nodes.append(node)
    for value in graph.output:
        cast_tensor(value.name, to_fp16=False)
    graph.ClearField("node")
    graph.ClearField("value_info")
    graph.node.extend(nodes)
