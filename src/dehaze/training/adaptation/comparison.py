"""Comparison of the adapted model with its base model on held-out frames."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.progress import Progress

from dehaze.data.build.layout import get_depth_path, write_depth
from dehaze.data.pairs import ImagePair
from dehaze.data.splits import sample_evenly
from dehaze.evaluation.methods import CLAHE, create_method
from dehaze.evaluation.ranking import MIN_SAMPLES, compare_methods, format_comparison, rank_results
from dehaze.evaluation.report import EvaluationReport
from dehaze.evaluation.scoring import INPUT, Scorer, summarize_results
from dehaze.imaging.arrays import to_uint8, to_unit_range
from dehaze.io.images.files import read_depth_m, read_rgb, write_image
from dehaze.synthesis.geometry import GEOMETRIES
from dehaze.synthesis.haze import HAZE_GENERATORS, apply_haze
from dehaze.synthesis.scenes import remove_veil
from dehaze.training.adaptation.scene_type import SceneType
from dehaze.training.adaptation.split import AdaptationSample, DatasetSplit
from dehaze.training.adaptation.training_set import group_by_source

MIN_GAIN_DB = 0.5
"""A smaller PSNR gain does not justify a model that is specific to one camera."""
_MAX_CLEAR_TEST_FRAMES = 60
_MAX_FOGGY_TEST_FRAMES = 100
# Each frame gets both versions, given as (geometry for frames without depth, haze generator).
_HAZE_VERSIONS = {
    SceneType.PIPE: (("pipe", "lamp"), ("pipe", "veil")),
    SceneType.OUTDOORS: (("ground", "daylight"), ("vista", "fog")),
}


@dataclass(frozen=True)
class AdaptationResult:
    is_recommended: bool
    sentences: list[str]
    """The recommendation, followed by its reasons."""
    synthetic_haze: EvaluationReport
    real_fog: EvaluationReport | None


def _write_synthetic_pairs(
    samples: list[AdaptationSample], scene_type: SceneType, with_depth: bool, directory: Path
) -> list[ImagePair]:
    shutil.rmtree(directory, ignore_errors=True)
    pairs = []
    for index, sample in enumerate(samples):
        rng = np.random.default_rng(index)
        rgb = read_rgb(sample.image)
        clear = to_unit_range(rgb)
        if scene_type is SceneType.PIPE and not with_depth:
            # Most sewer cameras add a veil even in clear air, and a model should remove it too.
            clear = np.minimum(remove_veil(rng, clear), 1)
        stem = f"run{sample.group_id}_f{index:03d}"
        clear_path = directory / "clear" / f"{stem}.png"
        write_image(clear_path, to_uint8(clear))
        measured_m = read_depth_m(sample.depth) if with_depth and sample.depth else None
        depth_path = None
        if measured_m is not None:
            write_depth(directory / "depth", stem, measured_m)
            depth_path = get_depth_path(directory / "depth", stem)
        for geometry, haze in _HAZE_VERSIONS[scene_type]:
            depth_m = GEOMETRIES[geometry](rng, rgb) if measured_m is None else measured_m
            hazy = apply_haze(rng, clear, HAZE_GENERATORS[haze](rng, depth_m, 1))
            hazy_path = directory / "hazy" / f"{stem}_{haze}.png"
            write_image(hazy_path, to_uint8(hazy))
            pairs.append(ImagePair(hazy_path, clear_path, depth_path))
    return pairs


def _copy_foggy_frames(samples: list[AdaptationSample], directory: Path) -> list[ImagePair]:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    pairs = []
    for index, sample in enumerate(samples):
        path = directory / f"run{sample.group_id}_f{index:03d}.png"
        shutil.copyfile(sample.image, path)
        pairs.append(ImagePair(path, None, None))
    return pairs


def _evaluate_models(
    title: str, pairs: list[ImagePair], models: list[str], progress: Progress
) -> EvaluationReport:
    enhancement_mode = "natural" if pairs[0].clear else "inspect"
    task = progress.add_task("comparing", total=1)
    methods = [create_method(name, "onnx", enhancement_mode) for name in (*models, CLAHE)]
    scorer = Scorer(methods, lambda fraction: progress.update(task, completed=fraction))
    scorer.add_pairs(pairs)
    progress.remove_task(task)
    results = scorer.results
    notes = [f"{len(pairs)} images. The models use the {enhancement_mode} look."]
    return EvaluationReport(
        title, summarize_results(results), rank_results(results), results, notes
    )


def recommend_model(
    synthetic_haze: EvaluationReport,
    real_fog: EvaluationReport | None,
    new_model: str,
    base_model: str,
) -> AdaptationResult:
    """Recommend `new_model` if it gains PSNR under synthetic haze and is no worse on real fog.

    Args:
        synthetic_haze: Both models' results against ground truth.
        real_fog: Both models' results on foggy frames, or None if there were too few.
        new_model: The adapted model's name in the reports.
        base_model: The base model's name in the reports.
    """
    suffix = " with depth" if f"{new_model} with depth" in synthetic_haze.summary else ""
    new_variant, base_variant = new_model + suffix, base_model + suffix
    to_base = compare_methods(synthetic_haze.results, new_variant, base_variant, MIN_GAIN_DB)
    lines = [f"Under synthetic haze: {format_comparison(new_variant, base_variant, to_base)}"]
    objections = [] if to_base.winner == new_variant else ["it has no significant gain"]
    to_input = compare_methods(synthetic_haze.results, new_variant, INPUT)
    if to_input.winner != new_variant:
        objections.append("it is no better than the unprocessed input")
        lines.append(f"Under synthetic haze: {format_comparison(new_variant, INPUT, to_input)}")
    if real_fog is None:
        lines.append(
            f"The held-out recordings have fewer than {MIN_SAMPLES} foggy frames, so real fog was "
            "not tested. Compare both models with `dehaze eval` when you have a foggy recording."
        )
    else:
        for baseline in (base_model, INPUT):
            comparison = compare_methods(real_fog.results, new_model, baseline)
            lines.append(f"On real fog: {format_comparison(new_model, baseline, comparison)}")
            if comparison.winner == baseline:
                objections.append("it is worse on real fog")
    if objections:
        headline = f"Keep {base_model}, and do not use {new_model}: {objections[0]}."
    else:
        headline = f"Use {new_model}."
    return AdaptationResult(not objections, [headline, *lines], synthetic_haze, real_fog)


def evaluate_adapted_model(
    split: DatasetSplit,
    scene_type: SceneType,
    new_model: str,
    base_model: str,
    directory: Path,
    progress: Progress,
) -> AdaptationResult:
    """Evaluate both models on the held-out frames.

    Args:
        split: Provides the held-out clear and foggy frames.
        scene_type: Selects the synthetic depth and haze.
        new_model: The adapted model's path.
        base_model: The base model's name or path.
        directory: Receives the test images, on which `dehaze eval` can score other models.
        progress: Receives the progress bars.

    Returns:
        The recommendation, with the reports that support it.
    """
    models = [new_model, base_model]
    source, samples = max(group_by_source(split.test).items(), key=lambda item: len(item[1]))
    samples = sample_evenly(samples, _MAX_CLEAR_TEST_FRAMES)
    pairs = _write_synthetic_pairs(samples, scene_type, source == "measured", directory / "pairs")
    synthetic_haze = _evaluate_models(
        "Held-out clear frames under synthetic haze", pairs, models, progress
    )
    real_fog = None
    if len(split.foggy) >= MIN_SAMPLES:
        samples = sample_evenly(split.foggy, _MAX_FOGGY_TEST_FRAMES)
        pairs = _copy_foggy_frames(samples, directory / "foggy")
        real_fog = _evaluate_models("Held-out frames of real fog", pairs, models, progress)
    return recommend_model(synthetic_haze, real_fog, new_model, base_model)
