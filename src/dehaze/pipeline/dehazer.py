"""The dehazer that the node, the command line, evaluation and Python programs all use."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Array, validate_image_size
from dehaze.imaging.bit_depth import BitDepthNormalizer
from dehaze.imaging.frame import Frame
from dehaze.imaging.planar import PlanarFrame
from dehaze.inference.backend_selection import open_backend
from dehaze.inference.model_card import load_model
from dehaze.pipeline.arguments import match_input_layout, to_frame, validate_depth_array
from dehaze.pipeline.defaults import (
    BRIGHTNESS_RANGE,
    DEFAULT_BACKEND,
    DEFAULT_BRIGHTNESS,
    DEFAULT_DETECT_THRESHOLD,
    DEFAULT_ENHANCEMENT_MODE,
    DEFAULT_MODEL,
    DEFAULT_STRENGTH,
    DETECT_THRESHOLD_RANGE,
    ENHANCEMENT_MODES,
    STRENGTH_RANGE,
)
from dehaze.pipeline.depth.synchronizer import NO_DEPTH, DepthMatch
from dehaze.pipeline.enhancement.enhancer import EnhancementSettings
from dehaze.pipeline.estimator import HazeEstimator
from dehaze.pipeline.rendering import render_frame, warm_up_kernels
from dehaze.pipeline.result import DehazeResult
from dehaze.pipeline.rgb_prediction import predict_rgb
from dehaze.pipeline.tracker import HazeTracker

_SETTING_RANGES = {
    "strength": STRENGTH_RANGE,
    "brightness": BRIGHTNESS_RANGE,
    "detect_threshold": DETECT_THRESHOLD_RANGE,
}
_IDLE_MARGIN = 0.1
"""This far below `detect_threshold`, the `detect` mode only samples the haze level."""


class Dehazer:
    """Removes fog from single frames. It is stateless and thread-safe.

    `strength`, `look`, `brightness` and `detect_threshold` may be set between frames.

    Args:
        model: The name of a shipped model, or the path of an exported one.
        backend: `auto`, `tensorrt` or `onnx`.
        strength: From 0, which leaves the frame unchanged, to 1.
        look: The enhancement mode, `inspect`, `natural` or `detect`.
        brightness: A factor on the result, from 0.25 to 4.
        detect_threshold: The haze level up to which `detect` returns frames unchanged.
        bgr: Whether frames are in OpenCV's channel order.
        wait: If False, the CPU processes frames while a TensorRT engine is being built.

    Raises:
        DehazeError: A setting is invalid, or the model or the back end cannot be loaded.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        backend: str = DEFAULT_BACKEND,
        strength: float = DEFAULT_STRENGTH,
        *,
        look: str = DEFAULT_ENHANCEMENT_MODE,
        brightness: float = DEFAULT_BRIGHTNESS,
        detect_threshold: float = DEFAULT_DETECT_THRESHOLD,
        bgr: bool = False,
        wait: bool = True,
    ) -> None:
        self.strength = strength
        self.look = look
        self.brightness = brightness
        self.detect_threshold = detect_threshold
        self.bgr = bgr
        onnx_model = load_model(model)
        self.card = onnx_model.card
        self.backend = open_backend(onnx_model, backend, wait)
        self.estimator = HazeEstimator(onnx_model, self.backend) if self.card.size else None
        if self.card.size:
            warm_up_kernels()

    def __setattr__(self, name: str, value: object) -> None:
        if name == "look" and value not in ENHANCEMENT_MODES:
            raise DehazeError(f"unknown look {value!r}: choose from {', '.join(ENHANCEMENT_MODES)}")
        if name in _SETTING_RANGES:
            minimum, maximum = _SETTING_RANGES[name]
            if not (isinstance(value, int | float | np.number) and minimum <= value <= maximum):
                raise DehazeError(f"{name} must be from {minimum:g} to {maximum:g}, not {value!r}")
            value = float(value)
        super().__setattr__(name, value)

    def __call__(self, rgb: Array, depth_m: Array | None = None) -> Array:
        """Dehaze one image. The arguments, result and errors are those of `Stream.__call__`."""
        return self.stream()(rgb, depth_m)

    def step(self, frame: Frame, match: DepthMatch = NO_DEPTH) -> DehazeResult:
        """Dehaze one independent frame, with the bit depth that its values imply."""
        stream = self.stream()
        return stream.step(stream.infer_bit_depth(frame), match)

    def stream(self) -> "Stream":
        """Create a callable for video, which is faster, smooths over time and resets at a cut."""
        return Stream(self)

    def close(self) -> None:
        """Free the GPU now rather than at exit."""
        self.backend.close()

    def __enter__(self) -> "Dehazer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream:
    """Dehazes the frames of one camera, in order."""

    def __init__(self, dehazer: Dehazer) -> None:
        self.dehazer = dehazer
        self.reset()

    def reset(self) -> None:
        """Discard the state of all previous frames."""
        estimator = self.dehazer.estimator
        self._tracker = HazeTracker(estimator) if estimator else None
        self._normalizer = BitDepthNormalizer()
        self.transmission: Array | None = None
        """Of the last frame, from 0 to 1, at the model's input size. None with the rgb head."""
        self.haze_level: float | None = None
        """Of the last frame, from 0 in clear air to 1 in opaque fog. None with the rgb head."""

    def __call__(
        self, rgb: Array, depth_m: Array | None = None, stamp_s: float | None = None
    ) -> Array:
        """Dehaze the next image.

        Args:
            rgb: HxWx3, or HxW for grey, in uint8 or uint16.
            depth_m: Aligned depth of any size, in float metres or uint16 millimetres.
            stamp_s: The capture time. If it is None or does not advance, 30 Hz is assumed.

        Returns:
            A new array with the shape and dtype of `rgb`.

        Raises:
            BadFrameError: An argument is invalid.
        """
        frame = to_frame(rgb, self.dehazer.bgr, stamp_s)
        if depth_m is not None:
            validate_depth_array(depth_m)
        result = self.step(self.infer_bit_depth(frame), DepthMatch(depth_m))
        return match_input_layout(rgb, result.image)

    def infer_bit_depth(self, frame: Frame) -> Frame:
        """Return `frame`, with `bit_depth` set from this stream's values if it is uint16."""
        if isinstance(frame.pixels, PlanarFrame) or frame.pixels.itemsize == 1:
            return frame
        return replace(frame, bit_depth=self._normalizer.infer_bit_depth(frame.pixels))

    def step(
        self, frame: Frame, match: DepthMatch = NO_DEPTH, measure_only: bool = False
    ) -> DehazeResult:
        """Dehaze the next frame.

        Args:
            frame: A `PlanarFrame` is dehazed in place, immediately. An array is dehazed when the
                result's `image` is first read.
            match: The frame's depth, or the reason why it was rejected.
            measure_only: Leave a `PlanarFrame` unchanged, since only the haze level is needed.

        Raises:
            BadFrameError: The frame is empty or too large.
            DehazeError: Inference failed.
        """
        validate_image_size(*frame.size)
        dehazer = self.dehazer
        if self._tracker is None:
            dehazed = predict_rgb(dehazer.backend, frame, dehazer.strength, dehazer.brightness)
            return DehazeResult(lambda: dehazed, depth_rejection=match.rejection)

        settings = EnhancementSettings(
            dehazer.look, dehazer.strength, dehazer.brightness, dehazer.detect_threshold
        )
        is_detect = settings.mode == "detect"
        idle_level = settings.detect_threshold - _IDLE_MARGIN if is_detect else 0.0
        estimate, visibility = self._tracker.track_frame(
            frame, match.depth_m, settings.strength, idle_level
        )
        self.transmission = 1 - visibility.opacity
        self.haze_level = visibility.haze_level

        render = functools.partial(render_frame, dehazer.backend, estimate)
        result = DehazeResult(
            functools.partial(render, settings),
            transmission=self.transmission,
            haze_level=self.haze_level,
            visibility_loss=visibility.loss,
            used_depth=match.depth_m is not None,
            depth_rejection=match.rejection,
        )
        if isinstance(frame.pixels, PlanarFrame):
            if not measure_only:
                result.render()
            result.render = lambda: None
        elif is_detect:
            result.render_preview = functools.partial(render, settings._replace(mode="inspect"))
        return result
