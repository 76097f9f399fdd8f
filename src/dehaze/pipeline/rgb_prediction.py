"""Inference with the papers' `rgb` head, which regresses the clear frame directly at full size."""

import numpy as np

from dehaze.errors import BadFrameError, DehazeError
from dehaze.imaging.arrays import Array, to_unit_range
from dehaze.imaging.frame import Frame
from dehaze.inference import tensor_names
from dehaze.inference.backend import Backend

MAX_PIXELS = 3840 * 2160


def predict_rgb(backend: Backend, frame: Frame, strength: float, brightness: float) -> Array:
    """Dehaze a frame with a model that has the `rgb` head.

    Args:
        backend: Runs the model.
        frame: A frame whose pixels are an array.
        strength: The weight of the prediction in a blend with the input, from 0 to 1.
        brightness: A factor on the result.

    Returns:
        A new array with the shape, dtype and channel order of the frame's pixels.

    Raises:
        BadFrameError: The frame has more than `MAX_PIXELS` pixels.
        DehazeError: The model's output is not finite.
    """
    pixels = frame.pixels
    assert isinstance(pixels, np.ndarray)
    if pixels.size > 3 * MAX_PIXELS:
        raise BadFrameError(
            "a model with the rgb head takes at most 3840x2160 pixels, since its memory grows "
            "with the frame: downscale the image, or use a shipped model"
        )
    channel_order = slice(None, None, -1 if frame.bgr else 1)
    hazy = np.ascontiguousarray(to_unit_range(pixels).transpose(2, 0, 1)[channel_order])
    fraction = frame.range_fraction
    model_input = hazy if fraction == 1 else np.minimum(hazy / fraction, 1)
    clear = backend.infer({tensor_names.RGB: model_input[None]})[tensor_names.CLEAR][0]
    if not np.isfinite(clear.sum()):
        raise DehazeError(f"output {tensor_names.CLEAR!r} of the model contains NaN or Inf")
    blended = np.minimum((hazy + (clear.clip(0, 1) * fraction - hazy) * strength) * brightness, 1)
    rounded = np.rint(blended[channel_order].transpose(1, 2, 0) * np.iinfo(pixels.dtype).max)
    return rounded.astype(pixels.dtype, order="C")
