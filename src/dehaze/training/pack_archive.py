"""An archive of code, models, recipes and data that trains on a machine without the project."""

import functools
import gzip
import io
import os
import random
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from rich.progress import track

import dehaze
from dehaze.data.splits import sample_evenly
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import Size
from dehaze.inference.model_card import list_shipped_models, load_model
from dehaze.io.replacement import check_replaceable
from dehaze.storage import create_staging_directory, list_entries, write_atomically, write_document
from dehaze.training.pack_plan import PackedFile, list_packed_files
from dehaze.training.recipe import Recipe

ARCHIVE_SUFFIX = ".tar.gz"
_DATA_DIRECTORY = "data"
_SCALES = 1, 0.85, 0.72, 0.6, 0.5
_QUALITIES = 92, 85, 78, 70, 62, 50, 35
# Below this quality, reducing the size loses less than block artefacts do.
_MIN_PREFERRED_QUALITY = 70
_SAMPLE_COUNT = 8
_CHUNK_COUNT = 40
# Applies to the bytes still to write, so that the margin shrinks with the estimate's error.
_BUDGET_FRACTION = 0.93
_TRAILER_BYTES = 1024


class PackResult(NamedTuple):
    file_count: int
    scale: float
    """The factor on `side` that was needed."""
    median_quality: int


class _SizeEstimator:
    """Estimates encoded sizes from a sample of each directory."""

    def __init__(self, files: list[PackedFile], side: int) -> None:
        self._side = side
        self._files_by_directory: dict[Path, list[PackedFile]] = {}
        for file in files:
            self._files_by_directory.setdefault(file.name.parent, []).append(file)
        self._get_mean_bytes = functools.cache(self._measure_mean_bytes)

    def _measure_mean_bytes(self, directory: Path, scale: float, quality: int) -> float:
        sample = sample_evenly(self._files_by_directory[directory], _SAMPLE_COUNT)
        return sum(len(file.encode(self._side, scale, quality)) for file in sample) / len(sample)

    def estimate_bytes(self, files: list[PackedFile], scale: float, quality: int) -> float:
        counts = Counter(file.name.parent for file in files)
        return sum(self._get_mean_bytes(key, scale, quality) * n for key, n in counts.items())


def _write_data(
    files: list[PackedFile], side: int, budget_bytes: int, add_files: Callable[..., int]
) -> PackResult:
    """Encode each file once. After each chunk, the bytes written so far correct the quality.

    Args:
        files: The files to encode.
        side: The maximum width and height in pixels.
        budget_bytes: The space that is left in the archive.
        add_files: Writes contents by name, and returns the archive's growth in bytes.
    """
    estimator = _SizeEstimator(files, side)
    scale = next(
        (
            scale
            for scale in _SCALES
            if estimator.estimate_bytes(files, scale, _MIN_PREFERRED_QUALITY) <= budget_bytes
        ),
        _SCALES[-1],
    )
    # Shuffled, so that each chunk represents all sources.
    files = random.Random(0).sample(files, len(files))
    chunk_size = len(files) // _CHUNK_COUNT + 1
    written_bytes = 0
    estimated_bytes = 0.0
    qualities = []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for start in track(range(0, len(files), chunk_size), "packing", transient=True):
            correction = written_bytes / estimated_bytes if estimated_bytes else 1
            available_bytes = (budget_bytes - written_bytes) * _BUDGET_FRACTION / correction
            for quality in _QUALITIES:
                if estimator.estimate_bytes(files[start:], scale, quality) <= available_bytes:
                    break
            chunk = files[start : start + chunk_size]
            encode = functools.partial(PackedFile.encode, side=side, scale=scale, quality=quality)
            names = (f"{_DATA_DIRECTORY}/{file.name.as_posix()}" for file in chunk)
            written_bytes += add_files(zip(names, pool.map(encode, chunk), strict=True))
            estimated_bytes += estimator.estimate_bytes(chunk, scale, quality)
            qualities.append(quality)
    return PackResult(len(files), scale, sorted(qualities or _QUALITIES[:1])[len(qualities) // 2])


def _iter_package_files() -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file of the package, except models and recipes."""
    root = Path(dehaze.__file__).parent
    for path in list_entries(root, "**/*"):
        parts = path.relative_to(root).parts
        if path.is_file() and parts[0] not in ("models", "recipes") and "__pycache__" not in parts:
            yield "/".join(("dehaze", *parts)), path.read_bytes()


def _add_model(name: str, paths: dict[str, Path]) -> str:
    """Add the files of the model `name` to `paths`, and return its name inside the archive."""
    path = Path(name).expanduser()
    is_shipped = name in list_shipped_models()
    if not is_shipped and (path.is_dir() or path.suffix == ".safetensors"):
        sources = [path / "best.safetensors" if path.is_dir() else path]
    else:
        path = load_model(name).path
        sources = [path, path.with_suffix(".yaml")]
    known_name = next((key for key, value in paths.items() if value == sources[0]), None)
    directory = "dehaze/models" if is_shipped else f"weights/{len(paths)}"
    if not known_name:
        paths.update({f"{directory}/{source.name}": source for source in sources})
    return name if is_shipped else known_name or f"{directory}/{sources[0].name}"


def _get_sample_size(recipe: Recipe) -> Size:
    if recipe.network:
        return recipe.network.size
    from dehaze.training.pretrained import load_pretrained

    assert recipe.init
    return load_pretrained(recipe.init).recipe.size


def _iter_recipe_files(
    recipes: list[Recipe], root: Path, staging_directory: Path
) -> Iterator[tuple[str, bytes]]:
    """Yield each recipe with its paths inside the archive, and the models that they name."""
    model_paths: dict[str, Path] = {}
    for recipe in recipes:
        sources = {
            name: replace(source, directory=os.path.relpath(root / source.directory, root))
            for name, source in recipe.data.sources.items()
        }
        relocated = replace(
            recipe,
            init=recipe.init and _add_model(recipe.init, model_paths),
            teacher=recipe.teacher and _add_model(recipe.teacher, model_paths),
            data=replace(recipe.data, root=_DATA_DIRECTORY, sources=sources),
        )
        path = staging_directory / f"{recipe.name}.yaml"
        write_document(path, relocated)
        yield f"dehaze/recipes/{path.name}", path.read_bytes()
    for name, path in model_paths.items():
        yield name, path.read_bytes()


def pack_archive(
    recipes: list[Recipe], root: Path, output: Path, max_bytes: int, side: int, overwrite: bool
) -> PackResult:
    """Write an archive in whose directory `python -m dehaze train NAME` trains each recipe.

    Args:
        recipes: The recipes, which are stored under their names.
        root: The directory of their sources.
        output: The .tar.gz file to write.
        max_bytes: The limit on the size of `output`.
        side: The maximum width and height of an image, in pixels.
        overwrite: Whether to replace an existing `output`.

    Raises:
        DehazeError: An input is invalid, `output` exists, or the content exceeds `max_bytes`.
    """
    if not output.name.endswith(ARCHIVE_SUFFIX):
        raise DehazeError(f"with --recipe, the output is an archive: name a {ARCHIVE_SUFFIX} file")
    check_replaceable(output, overwrite)
    name, count = Counter(recipe.name for recipe in recipes).most_common(1)[0]
    if count > 1:
        raise DehazeError(f"{count} recipes are named {name}: give each its own `name`")
    root = Path(os.path.abspath(root))
    files = list_packed_files([(recipe, _get_sample_size(recipe)) for recipe in recipes], root)
    with (
        write_atomically(output) as staged,
        create_staging_directory(output.parent) as staging_directory,
        staged.open("wb") as file,
        gzip.GzipFile("", "wb", fileobj=file) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):

        def add_files(contents: Iterator[tuple[str, bytes]]) -> int:
            start = file.tell()
            for name, content in contents:
                info = tarfile.TarInfo(f"{output.name.removesuffix(ARCHIVE_SUFFIX)}/{name}")
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
            compressed.flush()
            if file.tell() + _TRAILER_BYTES > max_bytes:
                raise DehazeError(
                    f"the code, the models and {len(files)} data files exceed "
                    f"{max_bytes / 2**20:g} MiB: raise --max-mib, or lower --side"
                )
            return file.tell() - start

        add_files(_iter_package_files())
        add_files(_iter_recipe_files(recipes, root, staging_directory))
        return _write_data(files, side, max_bytes - _TRAILER_BYTES - file.tell(), add_files)
