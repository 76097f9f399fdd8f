"""Construction of static ONNX graphs that TensorRT can parse."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from dehaze.imaging.arrays import Array, Size
from dehaze.inference import tensor_names
from dehaze.inference.backend import Precision
from dehaze.inference.graph.half_precision import convert_backbone_to_fp16
from dehaze.inference.model_card import IR_VERSION, OPSET
from dehaze.inference.onnx_backend import open_session


def make_float_value_info(name: str, *shape: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def make_frame_value_info(name: str, size: Size) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.UINT8, [1, *size[::-1], 3])


def fold_constants(graph: bytes, size: Size, precision: Precision) -> onnx.GraphProto:
    """Make a model static, and fold its constants and batch normalisation.

    Args:
        graph: A serialised ONNX model.
        size: The values for its dynamic `width` and `height` dimensions, if it has any.
        precision: That of the backbone.
    """
    proto = onnx.load_from_string(graph)
    lengths = {"width": size[0], "height": size[1]}
    for value in (*proto.graph.input, *proto.graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param in lengths:
                dimension.dim_value = lengths[dimension.dim_param]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "folded.onnx")
        open_session(proto.SerializeToString(), 1, optimized_path=str(path))
        static = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    if precision == "fp16":
        convert_backbone_to_fp16(static)
    return static


class GraphBuilder:
    """Collects the nodes and constants of a graph. Tensors are referred to by name."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, out: str = "", **attributes: Any) -> str:
        """Add a node.

        Args:
            operator: The ONNX operator type.
            *inputs: Each is the name of a tensor, or a constant value.
            out: The name of the output. It is generated if empty.
            **attributes: The operator's attributes.

        Returns:
            The name of the output.
        """
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        out = out or f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [out], name=out, **attributes))
        return out

    def _add_constant(self, value: Any) -> str:
        array: Array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def include_graph(self, graph: onnx.GraphProto) -> None:
        self._nodes.extend(graph.node)
        # Sorted, so that the graph's hash is the same in every process.
        self._constants.extend(sorted(graph.initializer, key=lambda tensor: tensor.name))

    def add_resize(self, planes: str, channels: int, size: Size) -> str:
        return self("Resize", planes, "", "", [1, channels, *size[::-1]], mode="linear")

    def cast_from_uint8(self, frame: str) -> tuple[str, str]:
        """Return the frame in float32 as NHWC and NCHW. TensorRT allows uint8 only for I/O."""
        pixels = self("Cast", frame, to=TensorProto.FLOAT)
        return pixels, self("Transpose", pixels, perm=[0, 3, 1, 2])

    def cast_to_uint8(self, planes: str, out: str) -> None:
        rounded = self("Round", self("Clip", planes, 0.0, 255.0))
        self("Cast", self("Transpose", rounded, perm=[0, 2, 3, 1]), to=TensorProto.UINT8, out=out)

    def serialize_model(
        self, name: str, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> bytes:
        """Serialise the graph, without the nodes and constants that no output depends on."""
        required = {value.name for value in outputs}
        nodes = []
        for node in reversed(self._nodes):
            if required.intersection(node.output):
                required.update(node.input)
                nodes.append(node)
        constants = [tensor for tensor in self._constants if tensor.name in required]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], name, inputs, outputs, constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )
        return bytes(model.SerializeToString())


def build_network_graph(network: bytes, size: Size, precision: Precision) -> bytes:
    """Build the static graph for `Backend.infer`. The arguments are those of `fold_constants`."""
    static = fold_constants(network, size, precision)
    add = GraphBuilder()
    add.include_graph(static)
    return add.serialize_model("network", static.input, static.output)


def build_affine_maps_graph(size: Size, map_size: Size) -> bytes:
    """Build the graph for `Backend.apply_affine_maps`, for a frame and maps of these sizes.

    The gain multiplies `CHANNEL_WEIGHT` times the sample, plus the pixel's sum by `LUMA_WEIGHTS`.
    """
    add = GraphBuilder()
    _, planes = add.cast_from_uint8(tensor_names.FRAME)
    source = add(
        "Add",
        add("Mul", planes, tensor_names.CHANNEL_WEIGHT),
        add("ReduceSum", add("Mul", planes, tensor_names.LUMA_WEIGHTS), [1]),
    )
    change = add("Mul", source, add.add_resize(add("Sub", tensor_names.GAIN, 1.0), 1, size))
    offset = add.add_resize(add("Mul", tensor_names.OFFSET, 255.0), 3, size)
    add.cast_to_uint8(add("Add", add("Add", planes, change), offset), tensor_names.DEHAZED)
    inputs = [
        make_frame_value_info(tensor_names.FRAME, size),
        make_float_value_info(tensor_names.GAIN, 1, 1, *map_size[::-1]),
        make_float_value_info(tensor_names.OFFSET, 1, 3, *map_size[::-1]),
        make_float_value_info(tensor_names.CHANNEL_WEIGHT, 1, 1, 1, 1),
        make_float_value_info(tensor_names.LUMA_WEIGHTS, 1, 3, 1, 1),
    ]
    return add.serialize_model(
        "correction", inputs, [make_frame_value_info(tensor_names.DEHAZED, size)]
    )
