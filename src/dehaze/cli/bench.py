"""`dehaze bench`."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dehaze.cli.options import BackendOption, ModelsOption, parse_size, split_names
from dehaze.pipeline.defaults import DEFAULT_BACKEND, DEFAULT_MODEL

_REFERENCE_NETWORKS = "aod-net", "mspanet", "damphn"
_SIZE_720P = 1280, 720


def _create_reference_methods(directory: Path, backend: str) -> list[Any]:
    """Export the paper-size networks with random weights to the temporary `directory`."""
    import dataclasses

    from dehaze.evaluation.methods import create_method
    from dehaze.training.export import write_model
    from dehaze.training.pretrained import build_network
    from dehaze.training.recipe import NetworkRecipe

    methods = []
    for name in _REFERENCE_NETWORKS:
        recipe = NetworkRecipe(name=name, head="rgb")
        path = directory / f"{name}.onnx"
        write_model(build_network(recipe), recipe, path)
        label = f"{name}, paper size (untrained, for timing only)"
        methods.append(dataclasses.replace(create_method(str(path), backend), name=label))
    return methods


def _benchmark_node(
    models: list[str], backend: str, size: tuple[int, int], seconds: int, variants: bool
) -> dict[str, Any]:
    """Return a row of metrics for a bare relay, for the node with each model, and for variants."""
    from dehaze.ros.benchmark.runner import (
        RELAY_COMMAND,
        benchmark_variants,
        build_node_command,
        run_node_benchmark,
    )
    from dehaze.ros.common.settings import SimSettings

    settings = SimSettings(width=size[0], height=size[1], shuttle_frames=30, count=seconds * 30)
    commands = {"bare relay": RELAY_COMMAND} | {
        name: build_node_command(model=name, backend=backend) for name in models
    }
    rows = {
        name: run_node_benchmark(command, settings).metrics for name, command in commands.items()
    }
    if variants:
        rows |= benchmark_variants(commands[models[0]], settings)
    relay_cpu_ms = rows["bare relay"]["CPU ms a frame"]
    return {
        name: row | {"of relay": row["CPU ms a frame"] / relay_cpu_ms} for name, row in rows.items()
    }


def run_benchmark(
    model: ModelsOption = None,
    size: Annotated[list[str] | None, Option(help="WIDTHxHEIGHT; may be repeated.")] = None,
    backend: BackendOption = DEFAULT_BACKEND,
    papers: Annotated[
        bool, Option(help="At 720p, add AOD-Net and the papers' networks. Needs torch.")
    ] = False,
    node: Annotated[
        bool, Option(help="Time the node at 30 Hz over DDS instead, beside a bare relay.")
    ] = False,
    variants: Annotated[
        bool,
        Option(help="With --node: also fast, 16-bit, JPEG and H.264 cameras, more topics."),
    ] = False,
    seconds: Annotated[int, Option(min=1, help="With --node: the duration of each run.")] = 20,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A JSON file for the metrics.")
    ] = None,
) -> None:
    """Time the models beside OpenCV's CLAHE and a plain copy, all in one run."""
    from dehaze.evaluation.methods import create_method
    from dehaze.evaluation.report import print_table, write_json
    from dehaze.evaluation.timing import SIZES, time_methods
    from dehaze.inference.backend_selection import resolve_auto_backend
    from dehaze.inference.model_card import list_shipped_models, load_model

    sizes = [parse_size(text) for text in split_names(size)] or (
        [_SIZE_720P] if node else list(SIZES)
    )
    names = split_names(model) or ([DEFAULT_MODEL] if node else list_shipped_models())
    if backend == "auto" and not node:
        # Otherwise `auto` would be timed on the CPU while its engines build in the background.
        backend = resolve_auto_backend(load_model(names[0]))
    methods = [] if node else [create_method(name, backend) for name in names]
    tables = {}
    with tempfile.TemporaryDirectory() as directory:
        references = (
            _create_reference_methods(Path(directory), backend) if papers and not node else []
        )
        for frame_size in sizes + ([_SIZE_720P] if references and _SIZE_720P not in sizes else []):
            label = "{}x{}".format(*frame_size)
            if node:
                tables[label] = _benchmark_node(names, backend, frame_size, seconds, variants)
            else:
                extra_methods = references if frame_size == _SIZE_720P else []
                tables[label] = time_methods(methods + extra_methods, frame_size)
            print_table(tables[label], label)
    backends = {method.name: method.backend for method in methods}
    for name, description in backends.items():
        print(f"{name}: {description}")
    if output:
        write_json(output, {"backends": backends, "sizes": tables})
