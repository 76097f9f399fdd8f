"""`dehaze train` and `dehaze pack`."""

import math
import os
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dehaze.errors import DehazeError

_MAX_MIB = 64
OverridesOption = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the recipe.")
]


def get_default_worker_count() -> int:
    """Return the data loader's worker count, which is lower when the CPU also trains."""
    import torch

    core_count = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return max(0, core_count - 2) if torch.cuda.is_available() else core_count // 4


def train(
    recipe: Annotated[str, Argument(help="A shipped recipe's name, or a YAML file.")],
    data: Annotated[
        Path | None, Option(help="The directory that the recipe's sources are in.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The run's directory.", show_default="runs/NAME")
    ] = None,
    overrides: OverridesOption = None,
    workers: Annotated[
        int | None, Option(min=0, help="Data loader processes.", show_default="by core count")
    ] = None,
    time_limit: Annotated[
        float | None,
        Option(
            min=0,
            metavar="MINUTES",
            help="Finish the schedule within this wall-clock time, loading and compiling included.",
        ),
    ] = None,
) -> None:
    """Train or fine-tune a model. A rerun resumes an interrupted run."""
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit * 60
    from dehaze.training import trainer
    from dehaze.training.recipe import load_recipe

    loaded_recipe = load_recipe(recipe, overrides, data)
    run_directory = output or Path("runs", loaded_recipe.name)
    worker_count = get_default_worker_count() if workers is None else workers
    state = trainer.train(loaded_recipe, run_directory, worker_count, deadline)
    if os.environ.get("RANK", "0") == "0":
        print(
            f"{state.step} steps, best validation PSNR {state.best_psnr:.2f} dB, in {run_directory}"
        )


def pack_dataset(
    directory: Annotated[Path, Argument(help="The directory of the training images.")],
    output: Annotated[
        Path, Option("--output", "-o", help="With --recipe a .tar.gz file, else a new directory.")
    ],
    recipe_names: Annotated[
        list[str] | None,
        Option("--recipe", help="Pack the code and what this recipe reads; may be repeated."),
    ] = None,
    max_mib: Annotated[
        float | None,
        Option(min=0, max=2**20, help="The archive's size limit.", show_default=str(_MAX_MIB)),
    ] = None,
    overrides: OverridesOption = None,
    side: Annotated[int, Option(min=64, help="The maximum side length, in pixels.")] = 448,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing archive.")] = False,
) -> None:
    """Pack code and training data, or only downscale images, to transfer to a GPU machine."""
    if not recipe_names:
        from dehaze.training.pack import pack_images

        if max_mib is not None or overrides or overwrite or output.name.endswith(".tar.gz"):
            raise DehazeError("an archive, --max-mib, --set and --overwrite need --recipe")
        print(f"Wrote {pack_images(directory, output, side) / 2**20:.1f} MiB to {output}")
        return
    from dehaze.training.pack_archive import pack_archive
    from dehaze.training.recipe import load_recipe

    recipes = [load_recipe(name, overrides) for name in dict.fromkeys(recipe_names)]
    max_bytes = int((_MAX_MIB if max_mib is None else max_mib) * 2**20)
    result = pack_archive(recipes, directory, output, max_bytes, side, overwrite)
    print(
        f"Wrote {output.stat().st_size / 2**20:.1f} MiB to {output}: {result.file_count} data "
        f"files, most at up to {round(side * result.scale)} pixels and WebP quality "
        f"{result.median_quality}\n"
        f"In the unpacked directory, run: python -m dehaze train {recipes[0].name}"
    )
