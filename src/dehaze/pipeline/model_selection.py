"""Resolution of the model name `auto` from the scene and the available hardware."""

from typing import NamedTuple

from dehaze.errors import DehazeError
from dehaze.inference import hardware
from dehaze.inference.trt import cuda, engine_builder
from dehaze.pipeline.defaults import AUTO_MODEL

SCENE_MODELS = {"pipe": ("pipe", "mspanet"), "aerial": ("aerial", "damphn")}
"""The small and the large model of each scene."""

QUALIFIED_AS_DEFAULT = {"mspanet": False, "damphn": False}
"""Whether each large model meets the quality targets that `auto` requires. Set from its scores."""


class ModelSelection(NamedTuple):
    """A model's name or path, and the reason for it as a clause that can follow "because"."""

    name: str
    reason: str


def _find_tensorrt_obstacle(backend: str) -> str | None:
    """Return why TensorRT would not run the model, or None. Loads no GPU library."""
    if backend == "onnx":
        return "backend is onnx"
    if not hardware.has_gpu():
        return "there is no NVIDIA GPU"
    if not (engine_builder.is_installed() and cuda.is_installed()):
        return "TensorRT or pycuda is not installed"
    return None


def select_model(model: str, scene: str, backend: str) -> ModelSelection:
    """Resolve `auto` to the scene's large model if it can run on TensorRT, else to the small one.

    Args:
        model: `auto`, or a model's name or path, which is returned unchanged.
        scene: A key of `SCENE_MODELS`.
        backend: The `backend` setting.

    Returns:
        The model to load, and the reason for the log.

    Raises:
        DehazeError: `scene` is unknown.
    """
    if scene not in SCENE_MODELS:
        raise DehazeError(f"unknown scene {scene!r}: choose from {', '.join(SCENE_MODELS)}")
    if model != AUTO_MODEL:
        return ModelSelection(model, "it was requested by name")
    small_model, large_model = SCENE_MODELS[scene]
    if obstacle := _find_tensorrt_obstacle(backend):
        return ModelSelection(small_model, f"scene is {scene} and {obstacle}")
    if not QUALIFIED_AS_DEFAULT[large_model]:
        return ModelSelection(
            small_model,
            f"scene is {scene} and {large_model} does not meet the quality targets for a default",
        )
    return ModelSelection(large_model, f"scene is {scene}, and TensorRT and a GPU are present")
