"""Estimation of haze maps from a preprocessed frame, with a model's backbone and head."""

from typing import NamedTuple

import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array
from dehaze.inference import tensor_names
from dehaze.inference.backend import STATE_CHANNELS, Backend
from dehaze.inference.model_card import OnnxModel
from dehaze.inference.onnx_backend import OnnxSession
from dehaze.pipeline.preprocessing import PreprocessedFrame


class HazeMaps(NamedTuple):
    gain: Array
    offset: Array
    """With `gain`, the inverse of the scattering model for the preprocessed frame."""
    opacity: Array
    """The fraction of each pixel's light that is airlight."""
    valid_mask: Array
    """1 on the scene, and 0 on captions, borders and glare."""
    state: Array
    """The recurrent state, which is an input for the next frame."""
    backbone_output: Array | None
    """Later frames may reuse it. None if the model is not split into backbone and head."""


class HazeEstimator:
    """Runs a model with the maps head: its network on `backend`, and its head on the CPU."""

    def __init__(self, model: OnnxModel, backend: Backend) -> None:
        assert model.card.size
        self.size = model.card.size
        shape = self.size[::-1]
        self._model_name = model.card.name
        self._backend = backend
        self._heads = [OnnxSession(head, 1, model.path) for head in model.heads]
        self._zero_depth = np.zeros((1, 1, *shape), np.float32)
        self._zero_state = np.zeros((1, STATE_CHANNELS, *shape), np.float32)
        self._full_mask = np.ones(shape, np.float32)

    def __call__(
        self,
        preprocessed: PreprocessedFrame,
        depth_m: Array | None,
        strength: float,
        previous: HazeMaps | None,
        ema_decay: float,
        backbone_output: Array | None,
    ) -> HazeMaps:
        """Estimate the haze maps of one frame.

        Args:
            preprocessed: The frame at the model's input size.
            depth_m: Float32 depth at the same size, or None.
            strength: The fraction of the haze to remove, from 0 to 1.
            previous: The maps of the previous frame, or None.
            ema_decay: Weight of `previous` in the temporal average, from 0 to 1.
            backbone_output: Cached output of an earlier frame. If None, the backbone runs.

        Raises:
            DehazeError: The model's output is not finite.
        """
        tensors = {
            tensor_names.RGB: preprocessed.rgb[None],
            tensor_names.NOISE_STRIPS: preprocessed.noise_strips,
            tensor_names.DEPTH: self._zero_depth if depth_m is None else depth_m[None, None],
            tensor_names.PREVIOUS: previous.state if previous else self._zero_state,
            tensor_names.CONTROLS: np.array([ema_decay, 1 - strength], np.float32),
        }
        if backbone_output is None:
            tensors |= self._backend.infer(tensors)
        else:
            tensors[tensor_names.BACKBONE_OUTPUT] = backbone_output
        if self._heads:
            tensors |= self._heads[depth_m is not None](tensors)

        offset = tensors[tensor_names.OFFSET][0]
        if not np.isfinite(offset.sum()):
            raise DehazeError(
                f"output {tensor_names.OFFSET!r} of model {self._model_name!r} contains NaN or Inf"
            )
        state = tensors[tensor_names.STATE]
        if tensor_names.OPACITY in tensors:
            opacity = tensors[tensor_names.OPACITY][0, 0]
            valid_mask = tensors[tensor_names.VALID_MASK][0, 0]
        else:
            optical_depth = state[0, 1]
            opacity = 1 - np.exp(-optical_depth)
            valid_mask = self._full_mask
        gain = tensors[tensor_names.GAIN][0, 0]
        return HazeMaps(
            gain, offset, opacity, valid_mask, state, tensors.get(tensor_names.BACKBONE_OUTPUT)
        )
