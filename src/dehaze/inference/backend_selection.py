"""Selection of a back end from the `backend` setting and the installed hardware and libraries."""

from dehaze.errors import DehazeError
from dehaze.inference import hardware
from dehaze.inference.backend import Backend
from dehaze.inference.fallback_backend import FallbackBackend
from dehaze.inference.model_card import OnnxModel
from dehaze.inference.onnx_backend import OnnxBackend
from dehaze.inference.trt import cuda, engine_builder
from dehaze.inference.trt.backend import TensorRtBackend

BACKENDS = "auto", "tensorrt", "onnx"
_MAX_REALTIME_CPU_GMAC = 5


def open_tensorrt(model: OnnxModel, reference: Backend) -> TensorRtBackend:
    """Create the TensorRT back end and initialise the GPU.

    Args:
        model: The model to run.
        reference: The back end against which engines are validated.

    Raises:
        DehazeError: There is no usable GPU, or libraries are missing. It names all of them.
    """
    import_errors = []
    for import_library in (cuda.import_driver, engine_builder.import_tensorrt):
        try:
            import_library()
        except DehazeError as error:
            import_errors.append(str(error))
    if import_errors:
        raise DehazeError(f"the tensorrt back end cannot run. {'. '.join(import_errors)}")
    backend = TensorRtBackend(model, reference)
    backend.open()
    return backend


def _find_missing_libraries() -> list[str]:
    """Check without importing, since TensorRT alone takes a second and hundreds of megabytes."""
    libraries = {"pycuda": cuda.is_installed(), "TensorRT": engine_builder.is_installed()}
    return [name for name, is_installed in libraries.items() if not is_installed]


def open_backend(model: OnnxModel, name: str, wait: bool) -> Backend:
    """Create a back end.

    Args:
        model: The model to run.
        name: One of `BACKENDS`.
        wait: If False, engines are prepared in the background while the CPU processes frames.

    Raises:
        DehazeError: `name` is unknown, the model does not load, or `tensorrt` is unavailable.
    """
    if name not in BACKENDS:
        raise DehazeError(f"unknown backend {name!r}: choose from {', '.join(BACKENDS)}")
    cpu = OnnxBackend(model)
    requires_gpu = name == "tensorrt"
    if name == "onnx" or not (requires_gpu or hardware.has_gpu()):
        return cpu
    if not requires_gpu and (missing := _find_missing_libraries()):
        reason = f"this Python lacks {' and '.join(missing)}"
        cpu.description += f", because {reason}"
        if hardware.is_jetson():
            cpu.warning = (
                f"this Jetson is running on its CPU, because {reason}: see `dehaze doctor`"
            )
        return cpu
    return FallbackBackend(
        open_tensorrt(model, cpu) if requires_gpu else TensorRtBackend(model, cpu),
        cpu,
        required=requires_gpu,
        live=not wait,
        cpu_is_realtime=model.card.gmac_720p <= _MAX_REALTIME_CPU_GMAC,
    )


def resolve_auto_backend(model: OnnxModel) -> str:
    """Return the back end that `auto` switches to in a live stream, so that it can be timed."""
    try:
        open_tensorrt(model, OnnxBackend(model)).close()
    except DehazeError:
        return "onnx"
    return "tensorrt"
