"""`dehaze export` and `dehaze engine build`."""

from enum import Enum
from typing import Annotated

from typer import Argument, Option

from dehaze.cli.options import CameraSizeOption, OnnxOutputOption, parse_size
from dehaze.errors import DehazeError
from dehaze.pipeline.defaults import AUTO_MODEL, DEFAULT_MODEL
from dehaze.training import DEFAULT_ENSEMBLE_WEIGHT


class PrecisionChoice(str, Enum):
    FP16 = "fp16"
    FP32 = "fp32"


def export(
    output: OnnxOutputOption,
    run: Annotated[str | None, Argument(help="A run's directory or checkpoint.")] = None,
    half_weights: Annotated[
        bool, Option(help="Store RUN's weights in FP16: half the file size.")
    ] = False,
    partner: Annotated[
        str | None, Option(help="A real-time model whose estimate is averaged with RUN's.")
    ] = None,
    own_share: Annotated[
        float | None,
        Option(
            min=0, max=1, help=f"RUN's weight in that mean, {DEFAULT_ENSEMBLE_WEIGHT} by default."
        ),
    ] = None,
    model: Annotated[str | None, Option(help="A shipped model, or the path of an export.")] = None,
    size: Annotated[str | None, Option(help="The camera's WIDTHxHEIGHT.")] = None,
    precision: Annotated[
        PrecisionChoice, Option(help="With --size: the network's precision.")
    ] = PrecisionChoice.FP16,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace a file not exported from RUN.")
    ] = False,
) -> None:
    """Write RUN as a model with its card, or --model at --size as one uint8-to-uint8 graph.

    That graph gives the plain inversion: `natural` without its protection from clipping.
    """
    if run and not (model or size):
        from dehaze.training.model_output import ModelOutput, identify_source

        ModelOutput(output, overwrite).export_model(
            run,
            {identify_source(run)},
            half_weights=half_weights,
            partner=partner,
            ensemble_weight=own_share,
        )
        print(f"Wrote {output} and {output.with_suffix('.yaml')}")
        return
    if run or partner or own_share is not None or not size:
        raise DehazeError("give either a run's directory, or --model NAME --size WIDTHxHEIGHT")
    from dehaze.inference.graph.frame_graph import build_frame_graph
    from dehaze.inference.model_card import load_model
    from dehaze.io.replacement import check_replaceable
    from dehaze.storage import write_bytes

    loaded_model = load_model(model or DEFAULT_MODEL)
    frame_size = parse_size(size)
    if output.exists() and output.with_suffix(".yaml").exists():
        raise DehazeError(
            f"{output} is a model with a card, which this graph is not: choose another name"
        )
    check_replaceable(output, overwrite)
    write_bytes(output, build_frame_graph(loaded_model, frame_size, precision.value))
    print(f"Wrote {output}, which gives the plain inversion")


def build_engines(
    model: Annotated[
        str, Option(help="A shipped model, the path of an export, or auto to choose by --scene.")
    ] = AUTO_MODEL,
    size: CameraSizeOption = "1280x720",
    scene: Annotated[str, Option(help="pipe or aerial.")] = "pipe",
) -> None:
    """Build and validate a camera's TensorRT engines in advance. Retries rejected engines."""
    from contextlib import closing

    from rich.progress import Progress, TextColumn

    from dehaze.inference.backend_selection import open_tensorrt
    from dehaze.inference.model_card import load_model
    from dehaze.inference.onnx_backend import OnnxBackend
    from dehaze.inference.trt.engine_cache import check_cache_writable
    from dehaze.inference.trt.engine_specs import list_engine_specs
    from dehaze.pipeline.model_selection import select_model

    selection = select_model(model, scene, "tensorrt")
    if selection.name != model:
        print(f"Selected the model {selection.name}, because {selection.reason}")
    loaded_model = load_model(selection.name)
    frame_size = parse_size(size)
    if cache_error := check_cache_writable():
        raise DehazeError(cache_error)
    columns = *Progress.get_default_columns()[1:3], TextColumn("{task.description}", markup=False)
    with (
        closing(open_tensorrt(loaded_model, OnnxBackend(loaded_model))) as backend,
        Progress(*columns, transient=True) as progress,
    ):
        task = progress.add_task("preparing the graphs", total=1)

        def report_progress(phase: str, fraction: float) -> bool:
            progress.update(task, description=phase, completed=fraction)
            return True

        for spec in list_engine_specs(loaded_model, frame_size):
            precision, metrics, path = backend.prepare_engine(spec, report_progress, retry=True)
            if backend.warning:
                raise DehazeError(backend.warning)
            print(
                f"{path}: {spec.name} in {precision}, {metrics.psnr:.1f} dB from the CPU; "
                f"{metrics.gpu_ms:.1f} ms, against {metrics.cpu_ms:.1f} on the CPU"
            )
