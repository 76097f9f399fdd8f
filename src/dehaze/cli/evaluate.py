"""`dehaze eval` and `dehaze models`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dehaze.cli.options import (
    BackendOption,
    DepthTopicOption,
    ImageTopicOption,
    ModelsOption,
    split_names,
)
from dehaze.cli.progress import create_progress
from dehaze.errors import DehazeError
from dehaze.pipeline.defaults import DEFAULT_BACKEND, ENHANCEMENT_MODES

_REPORT_NAMES = "report.json", "report.html"
_PARAMETER_FILE_NAME = "params.yaml"
_DEFAULT_CONFIDENCE = 0.25


def evaluate_models(
    inputs: Annotated[
        list[Path],
        Argument(
            help="Foggy images, videos, bags and directories, or datasets with hazy/ and clear/."
        ),
    ],
    model: ModelsOption = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="A directory for the reports.", show_default="runs/eval/INPUT"
        ),
    ] = None,
    backend: BackendOption = DEFAULT_BACKEND,
    image: ImageTopicOption = None,
    depth: DepthTopicOption = None,
    look: Annotated[
        list[str] | None,
        Option(
            help="inspect, natural or detect; may be repeated.",
            show_default="inspect; natural with ground truth; all with --detector",
        ),
    ] = None,
    strength: Annotated[
        list[float] | None,
        Option(min=0, max=1, help="The fraction of the fog to remove; may be repeated."),
    ] = None,
    detect_threshold: Annotated[
        list[float] | None,
        Option(min=0, max=1, help="The haze level at which detect begins; may be repeated."),
    ] = None,
    detector: Annotated[
        Path | None,
        Option(help="A YOLO ONNX export. The input is then a YOLO dataset, or its data.yaml."),
    ] = None,
    split: Annotated[
        str | None,
        Option(help="With --detector: train, val, test or all.", show_default="val"),
    ] = None,
    confidence: Annotated[
        float | None,
        Option(
            min=0.001,
            max=1,
            help="With --detector: the threshold for recall and false positives.",
            show_default=str(_DEFAULT_CONFIDENCE),
        ),
    ] = None,
    haze: Annotated[
        str | None,
        Option(
            help="With --detector: the haze to add, or none.",
            show_default="none on foggy images, lamp on clear ones",
        ),
    ] = None,
    geometry: Annotated[str, Option(help="With --detector: pipe, room, ground or vista.")] = "pipe",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace reports on other input.")
    ] = False,
) -> None:
    """Compare models with CLAHE and the unprocessed input, or find a detector's best settings."""
    from dehaze.data.recordings import format_errors
    from dehaze.evaluation.detection.dataset import load_labelled_set
    from dehaze.evaluation.detection.detector import YoloDetector
    from dehaze.evaluation.detection.summary import DetectionReport
    from dehaze.evaluation.evaluator import Evaluator, MethodOptions, hash_inputs
    from dehaze.evaluation.report import print_report, write_html_report, write_json
    from dehaze.io.journal import compute_readable_digests
    from dehaze.io.replacement import OutputGroup, select_default_directory

    if detector and len(inputs) > 1:
        raise DehazeError("--detector takes one YOLO dataset: its directory, or its data.yaml")
    if haze and not detector:
        raise DehazeError("--haze needs --detector: `dehaze dataset synth` adds haze to images")
    if (split or confidence) and not detector:
        raise DehazeError(f"--{'split' if split else 'confidence'} needs --detector")
    options = MethodOptions(
        split_names(model),
        split_names(look),
        list(dict.fromkeys(strength or [])),
        list(dict.fromkeys(detect_threshold or [])),
    )
    if unknown := [name for name in options.looks if name not in ENHANCEMENT_MODES]:
        raise DehazeError(
            f"unknown --look {unknown[0]!r}: choose from {', '.join(ENHANCEMENT_MODES)}"
        )
    file_names = [*_REPORT_NAMES]
    if detector:
        yolo = YoloDetector(detector)
        labelled_set = load_labelled_set(inputs[0], yolo, split)
        input_ids = compute_readable_digests(labelled_set.paths)
        input_name = labelled_set.title
        file_names.append(_PARAMETER_FILE_NAME)
    else:
        input_ids = hash_inputs(inputs)
        input_name = inputs[0].resolve().name
    output = output or select_default_directory(
        Path("runs", "eval", input_name), file_names, input_ids, overwrite
    )
    outputs = OutputGroup((output / name for name in file_names), overwrite)
    # Fail before the evaluation if the output cannot be written.
    outputs.check_replaceable(input_ids)
    output.mkdir(parents=True, exist_ok=True)
    with create_progress() as progress:
        evaluator = Evaluator(options, backend, progress)
        report = (
            evaluator.evaluate_detection(
                labelled_set, yolo, confidence or _DEFAULT_CONFIDENCE, haze, geometry
            )
            if detector
            else evaluator.evaluate_media(inputs, image, depth)
        )
    if evaluator.failures:
        report.notes.append(f"Left out: {format_errors(evaluator.failures)}")
    metadata = {
        "backends": {
            (detector and method.json_key) or method.name: method.backend
            for method in evaluator.methods
        },
        "look": evaluator.looks[0],
    }
    with outputs.stage_outputs(input_ids) as directory:
        write_json(directory / "report.json", metadata | report.to_dict())
        write_html_report(
            directory / "report.html", report.title, report.ranking.sentences, [report]
        )
        if isinstance(report, DetectionReport):
            report.recommendation.write_parameter_file(directory / _PARAMETER_FILE_NAME)
    print_report(report)
    print(f"Wrote {output / 'report.html'} and report.json\n")
    print("Ranking:", "\n".join(report.ranking.sentences))
    if isinstance(report, DetectionReport):
        if not report.has_any_match:
            raise DehazeError(f"{detector} matches no label of {inputs[0]}")
        print("\nRecommendation:", "\n".join(report.recommendation.sentences))
        print(f"To apply it, launch with params_file:={(output / _PARAMETER_FILE_NAME).resolve()}")
    if evaluator.failures:
        raise DehazeError(f"some inputs could not be read: {format_errors(evaluator.failures)}")


def list_models() -> None:
    """List the shipped models with their size, cost and scores."""
    from dehaze.evaluation.report import print_table
    from dehaze.inference.model_card import list_shipped_models, load_model

    models = {name: load_model(name) for name in list_shipped_models()}
    costs: dict[str, dict[str, Any]] = {
        name: {
            "parameters": f"{model.card.parameters:,}",
            "MB": len(model.graph) / 1e6,
            "GMAC at 720p": model.card.gmac_720p,
        }
        for name, model in models.items()
    }
    print_table(costs, "model")
    datasets = dict.fromkeys(key for model in models.values() for key in model.card.scores)
    print_table(
        {
            key: {name: model.card.scores.get(key) for name, model in models.items()}
            for key in datasets
        },
        "PSNR, dB",
    )
    for name, model in models.items():
        print(f"{name}: {model.card.description}")
