"""Specifications of the two engine types: their graphs, inputs and validation cases."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import cv2
import numpy as np

from dehaze.imaging.affine_maps import LUMA_WEIGHTS, AffineMaps
from dehaze.imaging.arrays import Array, Size, get_image_size, to_uint8
from dehaze.imaging.sampling import sample_noise_strips
from dehaze.inference import tensor_names
from dehaze.inference.backend import STATE_CHANNELS, Backend, Precision, Tensors
from dehaze.inference.model_card import OnnxModel

_MAX_GPU_PIXELS = 4096 * 3072
"""A larger frame would take gigabytes of the memory that is shared with the detector."""


class ValidationCase(NamedTuple):
    inputs: Tensors
    run_reference: Callable[[], Tensors]
    """Computes the expected outputs on the CPU."""


def _render_hazy_pipe(size: Size) -> tuple[Array, Array]:
    """Return a synthetic RGB frame from 0 to 1, and its depth in metres with NaN holes."""
    x = np.linspace(-0.9, 1.1, size[0], dtype=np.float32)
    y = np.linspace(-1, 1, size[1], dtype=np.float32)
    depth_m = 0.4 / np.sqrt(x**2 + y[:, None] ** 2 + 0.04)
    wall = (0.8 + 0.15 * np.sin(depth_m * 25) + 0.05 * np.sin(x * 40)) / (1 + depth_m**3)
    transmission = np.exp(-1.1 * depth_m)
    hazy = [wall * tint * transmission + 0.9 * (1 - transmission) for tint in (1, 0.8, 0.5)]
    return cv2.merge(hazy), np.where(np.sin(x * 9) > 0.9, np.float32("nan"), depth_m)


@dataclass(frozen=True)
class NetworkSpec:
    """The engine for `Backend.infer`."""

    size: Size
    """The model's input size with the maps head, and the frame's size with the rgb head."""
    name: ClassVar = "the network"
    supports_gpu: ClassVar = True

    @classmethod
    def from_inputs(cls, inputs: Tensors) -> "NetworkSpec":
        return cls(get_image_size(inputs[tensor_names.RGB][0, 0]))

    def build_graphs(self, model: OnnxModel) -> Iterator[tuple[Precision, bytes]]:
        """Yield the graphs in order of preference. A model with no backbone has no FP16 graph."""
        from dehaze.inference.graph.builder import build_network_graph

        fp16_graph = build_network_graph(model.network, self.size, "fp16")
        fp32_graph = build_network_graph(model.network, self.size, "fp32")
        if fp16_graph != fp32_graph:
            yield "fp16", fp16_graph
        yield "fp32", fp32_graph

    def make_validation_cases(self, cpu: Backend) -> list[ValidationCase]:
        hazy, depth_m = _render_hazy_pipe(self.size)
        with_depth = {
            tensor_names.RGB: np.ascontiguousarray(hazy.transpose(2, 0, 1)[None]),
            tensor_names.NOISE_STRIPS: sample_noise_strips(to_uint8(hazy)),
            tensor_names.DEPTH: depth_m[None, None],
            tensor_names.PREVIOUS: np.full((1, STATE_CHANNELS, *self.size[::-1]), 0.7, np.float32),
            tensor_names.CONTROLS: np.array([0.3, 0.05], np.float32),
        }
        without_depth = with_depth | {tensor_names.DEPTH: np.zeros_like(depth_m[None, None])}
        return [
            ValidationCase(inputs, functools.partial(cpu.infer, inputs))
            for inputs in (with_depth, without_depth)
        ]


@dataclass(frozen=True)
class AffineMapsSpec:
    """The engine for `Backend.apply_affine_maps`."""

    size: Size
    map_size: Size
    supports_gpu: bool = True
    name: ClassVar = "the affine transform"

    @classmethod
    def from_inputs(cls, pixels: Array, affine_maps: AffineMaps) -> "AffineMapsSpec":
        is_rgb8 = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)
        supports_gpu = is_rgb8 and pixels.size <= 3 * _MAX_GPU_PIXELS
        return cls(get_image_size(pixels), get_image_size(affine_maps.gain), supports_gpu)

    @staticmethod
    def make_inputs(pixels: Array, affine_maps: AffineMaps) -> Tensors:
        gain, offset, luma_only, bgr = affine_maps
        luma_weights = np.array(LUMA_WEIGHTS[::-1] if bgr else LUMA_WEIGHTS, np.float32)
        return {
            tensor_names.FRAME: pixels[None],
            tensor_names.GAIN: gain[None, None],
            tensor_names.OFFSET: offset[None],
            tensor_names.CHANNEL_WEIGHT: np.full((1, 1, 1, 1), not luma_only, np.float32),
            tensor_names.LUMA_WEIGHTS: (luma_weights * luma_only).reshape(1, 3, 1, 1),
        }

    def build_graphs(self, model: OnnxModel) -> Iterator[tuple[Precision, bytes]]:
        from dehaze.inference.graph.builder import build_affine_maps_graph

        yield "fp32", build_affine_maps_graph(self.size, self.map_size)

    def make_validation_cases(self, cpu: Backend) -> list[ValidationCase]:
        pixels = to_uint8(_render_hazy_pipe(self.size)[0])
        gain = 1 + 2 * _render_hazy_pipe(self.map_size)[0][..., 2]
        offset = np.stack([(1 - gain) * airlight for airlight in (0.75, 0.7, 0.65)])

        def make_case(affine_maps: AffineMaps) -> ValidationCase:
            return ValidationCase(
                self.make_inputs(pixels, affine_maps),
                lambda: {tensor_names.DEHAZED: cpu.apply_affine_maps(pixels, affine_maps)[None]},
            )

        modes = (True, False), (True, True), (False, False)
        return [make_case(AffineMaps(gain, offset, luma_only, bgr)) for luma_only, bgr in modes]


EngineSpec = NetworkSpec | AffineMapsSpec


def list_engine_specs(model: OnnxModel, size: Size) -> list[EngineSpec]:
    """Return the engines that `model` needs for frames of `size`."""
    if input_size := model.card.size:
        return [NetworkSpec(input_size), AffineMapsSpec(size, input_size)]
    return [NetworkSpec(size)]
