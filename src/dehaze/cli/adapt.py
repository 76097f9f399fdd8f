"""`dehaze adapt`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dehaze.cli.options import (
    DepthTopicOption,
    ImageTopicOption,
    MaxHazeOption,
    OnnxOutputOption,
    drop_unset,
)
from dehaze.cli.progress import create_progress
from dehaze.cli.train import get_default_worker_count
from dehaze.errors import DehazeError
from dehaze.pipeline.defaults import DEFAULT_MODEL


def adapt_model(
    inputs: Annotated[
        list[Path], Argument(help="Videos, images, bags and directories from one type of camera.")
    ],
    output: OnnxOutputOption,
    model: Annotated[
        str, Option(help="The model to start from: a shipped one, or an export.")
    ] = DEFAULT_MODEL,
    minutes: Annotated[float, Option(help="The training time.")] = 10,
    scene: Annotated[
        str | None, Option(help="pipe or outdoors.", show_default="detected from the inputs")
    ] = None,
    max_haze: MaxHazeOption = None,
    image: ImageTopicOption = None,
    depth: DepthTopicOption = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Also replace a model from other inputs or options.")
    ] = False,
) -> None:
    """Fine-tune a model on your recordings, and report whether to use it. A rerun resumes."""
    from dehaze.data.build.selection import ExtractSettings
    from dehaze.data.recordings import format_errors
    from dehaze.evaluation.report import print_report
    from dehaze.training.adaptation.job import AdaptationJob, AdaptationRequest
    from dehaze.training.adaptation.scene_type import SceneType

    scene_types = {scene_type.value: scene_type for scene_type in SceneType}
    if scene is not None and scene not in scene_types:
        raise DehazeError(f"there is no scene {scene!r}: choose from {', '.join(scene_types)}")
    request = AdaptationRequest(
        inputs=inputs,
        output=output,
        selection=ExtractSettings(
            model=model, image_topic=image, depth_topic=depth, **drop_unset(max_haze=max_haze)
        ),
        minutes=minutes,
        scene_type=scene_types.get(scene or ""),
        overwrite=overwrite,
        workers=get_default_worker_count(),
    )
    job = AdaptationJob(request, create_progress)
    result = job.run()
    for report in filter(None, (result.synthetic_haze, result.real_fog)):
        print(f"\n{report.title}")
        print_report(report)
    report_path = job.work_directory / "report.html"
    print(f"Wrote {output}, {output.with_suffix('.yaml')} and {report_path}\n")
    print(*result.sentences[1:], f"\nRecommendation: {result.sentences[0]}", sep="\n")
    if job.failures:
        raise DehazeError(f"some inputs could not be read: {format_errors(job.failures)}")
