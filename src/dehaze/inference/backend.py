"""The protocol of all back ends. They only compute; the pipeline decides what runs when."""

from typing import Literal, Protocol

from dehaze.imaging.affine_maps import AffineMaps
from dehaze.imaging.arrays import Array

STATE_CHANNELS = 5
"""The channels of the recurrent state: green, optical depth and RGB airlight."""
Tensors = dict[str, Array]
Precision = Literal["fp16", "fp32"]


class Backend(Protocol):
    @property
    def runtime(self) -> Literal["onnx", "tensorrt"]:
        """The runtime that currently executes the network."""

    @property
    def description(self) -> str:
        """The runtime and precision in use, with the reason if they were chosen at run time."""

    @property
    def warning(self) -> str | None:
        """The reason why the back end is degraded, or None."""

    def infer(self, inputs: Tensors) -> Tensors:
        """Run the model's `network`, ignoring `inputs` that it does not take. Thread-safe."""

    def apply_affine_maps(self, pixels: Array, affine_maps: AffineMaps) -> Array:
        """Apply the maps to HxWx3 in uint8 or uint16, and return a new array. Thread-safe."""

    def close(self) -> None: ...
