"""A model wrapped in one static graph, from the camera's uint8 frame to the dehazed frame."""

import onnx

from dehaze.imaging.arrays import Size, validate_image_size
from dehaze.imaging.depth import get_sample_indices
from dehaze.imaging.sampling import get_noise_strip_indices
from dehaze.inference import tensor_names
from dehaze.inference.backend import STATE_CHANNELS, Precision
from dehaze.inference.graph.builder import (
    GraphBuilder,
    fold_constants,
    make_float_value_info,
    make_frame_value_info,
)
from dehaze.inference.model_card import OnnxModel

_PREFIX = "model/"
"""Separates the model's tensor names from those of the wrapping graph."""


def build_frame_graph(model: OnnxModel, size: Size, precision: Precision) -> bytes:
    """Build a graph that gives the plain inversion if all inputs except the frame are zero.

    Args:
        model: The model to wrap.
        size: The frame's width and height.
        precision: That of the backbone. The affine transform stays in FP32.

    Returns:
        A serialised ONNX model with the inputs `frame` and `controls` and the output `dehazed`.
        The maps head adds the inputs `depth` and `previous`, and the output `state`.

    Raises:
        BadFrameError: `size` is empty or over the limit.
    """
    validate_image_size(*size)
    subgraph = onnx.compose.add_prefix_graph(fold_constants(model.graph, size, precision), _PREFIX)
    add = GraphBuilder()
    inputs = [make_frame_value_info(tensor_names.FRAME, size)]
    outputs = [make_frame_value_info(tensor_names.DEHAZED, size)]
    pixels, planes = add.cast_from_uint8(tensor_names.FRAME)

    if input_size := model.card.size:
        state_shape = 1, STATE_CHANNELS, *input_size[::-1]
        inputs.append(make_float_value_info(tensor_names.DEPTH, 1, 1, *size[::-1]))
        inputs.append(make_float_value_info(tensor_names.PREVIOUS, *state_shape))
        outputs.append(make_float_value_info(tensor_names.STATE, *state_shape))

        _add_preprocessing(add, pixels, planes, size, input_size)
        add.include_graph(subgraph)
        add("Identity", _PREFIX + tensor_names.STATE, out=tensor_names.STATE)
        offset = add.add_resize(add("Mul", _PREFIX + tensor_names.OFFSET, 255.0), 3, size)
        gain = add.add_resize(_PREFIX + tensor_names.GAIN, 1, size)
        dehazed = add("Add", add("Mul", planes, gain), offset)
    else:
        add("Mul", planes, 1 / 255, out=_PREFIX + tensor_names.RGB)
        add.include_graph(subgraph)
        predicted = add("Mul", add("Clip", _PREFIX + tensor_names.CLEAR, 0.0, 1.0), 255.0)
        haze = add("Sub", planes, predicted)
        residual_fraction = add("Gather", tensor_names.CONTROLS, [1])
        dehazed = add("Add", predicted, add("Mul", haze, residual_fraction))

    add.cast_to_uint8(dehazed, tensor_names.DEHAZED)
    inputs.append(make_float_value_info(tensor_names.CONTROLS, 2))
    return add.serialize_model(model.card.name, inputs, outputs)


def _add_preprocessing(
    add: GraphBuilder, pixels: str, planes: str, frame_size: Size, input_size: Size
) -> None:
    """Compute the inputs of a maps model from the NHWC `pixels` and the NCHW `planes`."""
    oversampled = add.add_resize(planes, 3, (input_size[0] * 2, input_size[1] * 2))
    averaged = add("AveragePool", oversampled, kernel_shape=[2, 2], strides=[2, 2])
    add("Mul", averaged, 1 / 255, out=_PREFIX + tensor_names.RGB)

    samples = add("Reshape", pixels, [-1])
    strip_indices = get_noise_strip_indices(frame_size)
    add("Gather", samples, strip_indices, out=_PREFIX + tensor_names.NOISE_STRIPS)

    row_indices = get_sample_indices(frame_size[1], input_size[1])
    column_indices = get_sample_indices(frame_size[0], input_size[0])
    rows = add("Gather", tensor_names.DEPTH, row_indices, axis=2)
    add("Gather", rows, column_indices, axis=3, out=_PREFIX + tensor_names.DEPTH)

    for name in (tensor_names.PREVIOUS, tensor_names.CONTROLS):
        add("Identity", name, out=_PREFIX + name)
