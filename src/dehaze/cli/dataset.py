"""`dehaze dataset extract` and `dehaze dataset synth`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dehaze.cli.options import (
    DepthTopicOption,
    ImageTopicOption,
    MaxHazeOption,
    drop_unset,
    parse_size,
)
from dehaze.cli.progress import create_progress
from dehaze.pipeline.defaults import DEFAULT_MODEL

DatasetOutputOption = Annotated[Path, Option("--output", "-o", help="The dataset's directory.")]
SectionsOption = Annotated[
    int, Option(min=1, help="Cut each recording into this many groups, so that one can be split.")
]


def extract_frames(
    inputs: Annotated[list[Path], Argument(help="Bags, videos, and directories of them.")],
    output: DatasetOutputOption,
    foggy: Annotated[
        bool, Option("--foggy", help="Select the foggy frames instead, to label for a detector.")
    ] = False,
    image: ImageTopicOption = None,
    depth: DepthTopicOption = None,
    no_depth: Annotated[bool, Option("--no-depth", help="Extract only the colour.")] = False,
    aligned: Annotated[
        bool, Option("--aligned", help="Treat depth as aligned, regardless of its frame_id.")
    ] = False,
    max_gap: Annotated[
        float | None, Option(min=0, help="Maximum seconds between colour and depth stamps.")
    ] = None,
    min_brightness: Annotated[
        float | None, Option(min=0, max=255, help="The grey level that 10 % of pixels must reach.")
    ] = None,
    min_sharpness: Annotated[
        float | None, Option(min=0, max=1, help="0 keeps blurred frames.")
    ] = None,
    min_change: Annotated[float | None, Option(min=0, help="0 keeps repeated frames.")] = None,
    max_haze: MaxHazeOption = None,
    model: Annotated[
        str | None, Option(help="The model that estimates the fog.", show_default=DEFAULT_MODEL)
    ] = None,
    sections: SectionsOption = 1,
) -> None:
    """Write the clear, sharp frames of bags and videos. A rerun resumes."""
    from dehaze.data.build.extract import extract_dataset
    from dehaze.data.build.selection import ExtractSettings

    if foggy and min_sharpness is None:
        # Dense fog lowers the measured sharpness, and those frames are the ones to label.
        min_sharpness = 0
    overrides = drop_unset(
        max_gap_s=max_gap,
        min_brightness=min_brightness,
        min_sharpness=min_sharpness,
        min_change=min_change,
        max_haze=max_haze,
        model=model,
    )
    settings = ExtractSettings(
        image_topic=image,
        depth_topic=depth,
        depth=not (no_depth or foggy),
        aligned=aligned,
        sections=sections,
        **overrides,
    )
    with create_progress() as progress:
        for summary in extract_dataset(inputs, output, settings, progress, foggy):
            progress.console.out(summary, highlight=False)


def synthesize_pairs(
    inputs: Annotated[
        list[Path],
        Argument(help="Videos, directories of images, a YOLO dataset, or `extract`'s output."),
    ],
    output: DatasetOutputOption,
    recipe: Annotated[str, Option(help="cdpd, uav-haze or lamp.")],
    depth: Annotated[
        Path | None,
        Option(help="Depth files named like the images.", show_default="DIRECTORY/depth"),
    ] = None,
    geometry: Annotated[
        str | None,
        Option(help="pipe, room, ground or vista: synthetic depth for images with none."),
    ] = None,
    versions: Annotated[
        int | None,
        Option(min=1, max=100, help="Hazy versions per image.", show_default="by recipe"),
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="The pairs' size.", show_default="by recipe")
    ] = None,
    max_haze: MaxHazeOption = None,
    sections: SectionsOption = 1,
    seed: Annotated[int, Option(min=0, max=2**32, help="Determines the haze and the split.")] = 0,
    workers: Annotated[
        int | None,
        Option(min=1, help="Images processed in parallel.", show_default="the core count"),
    ] = None,
) -> None:
    """Synthesise hazy and clear pairs in train/, val/ and test/. A rerun resumes."""
    from dehaze.data.build.synth import SynthSettings, synthesize_dataset

    settings = SynthSettings(
        recipe=recipe,
        seed=seed,
        geometry=geometry,
        versions=versions,
        size=parse_size(size) if size else None,
        sections=sections,
        **drop_unset(max_haze=max_haze),
    )
    with create_progress() as progress:
        worker_count = workers or len(os.sched_getaffinity(0))
        summary = synthesize_dataset(inputs, output, settings, depth, worker_count, progress)
    print(summary)
