"""The training set and the recipe of an adaptation."""

import shutil
from collections import Counter
from pathlib import Path

import msgspec

from dehaze.training.adaptation.scene_type import SceneType
from dehaze.training.adaptation.split import AdaptationSample
from dehaze.training.recipe import Recipe, load_recipe

_MIN_SOURCE_SIZE = 3


def group_by_source(samples: list[AdaptationSample]) -> dict[str, list[AdaptationSample]]:
    """Partition `samples` into the sources "measured" (with depth) and "plain".

    Each group goes to one source, by majority. Otherwise one source could validate on frames that
    the other trains on.
    """
    votes = Counter[int]()
    for sample in samples:
        votes[sample.group_id] += 1 if sample.depth else -1
    measured = [sample for sample in samples if votes[sample.group_id] > 0 and sample.depth]
    plain = [sample for sample in samples if votes[sample.group_id] <= 0]
    if len(measured) < _MIN_SOURCE_SIZE:
        return {"plain": samples}
    return {"measured": measured} | ({"plain": plain} if len(plain) >= _MIN_SOURCE_SIZE else {})


def write_training_set(sources: dict[str, list[AdaptationSample]], directory: Path) -> None:
    """Replace `directory` with copies of the samples, in `<source>/clear` and `<source>/depth`."""
    shutil.rmtree(directory, ignore_errors=True)
    for source, samples in sources.items():
        for index, sample in enumerate(samples):
            for subdirectory, path in (("clear", sample.image), ("depth", sample.depth)):
                if path:
                    name = f"run{sample.group_id}_f{index:06d}{path.suffix}"
                    target = directory / source / subdirectory / name
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, target)


def build_recipe(
    model: str,
    minutes: float,
    scene_type: SceneType,
    sources: dict[str, list[AdaptationSample]],
    directory: Path,
) -> Recipe:
    """Configure the shipped `adapt` recipe.

    Args:
        model: The base model.
        minutes: The training time.
        scene_type: Selects among the recipe's sources.
        sources: The result of `group_by_source`. Each source is weighted by its sample count.
        directory: The directory that `write_training_set` wrote.
    """
    recipe = load_recipe("adapt", root=directory)
    recipe.init = model
    recipe.minutes = minutes
    recipe.data.sources = {
        name: msgspec.structs.replace(source, weight=source.weight * len(sources[source.directory]))
        for name, source in recipe.data.sources.items()
        if name.startswith(scene_type.value) and source.directory in sources
    }
    return recipe
