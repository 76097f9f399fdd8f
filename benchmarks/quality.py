"""Compute the full-reference metrics in docs/quality.md from the evaluation data.

    python benchmarks/quality.py DATA [--write-cards]

DATA contains bench/ and test/. The metrics are only reported: weights are selected on validation.
"""

import argparse
import itertools
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from dehaze import DehazeError, Dehazer
from dehaze.data.pairs import ImagePair, find_pairs
from dehaze.evaluation.methods import DehazingMethod, create_method
from dehaze.evaluation.metrics import compute_psnr
from dehaze.evaluation.report import print_table
from dehaze.evaluation.scoring import SampleResult, Scorer, summarize_results
from dehaze.imaging.arrays import Array, to_uint8, to_unit_range
from dehaze.imaging.depth import fill_holes
from dehaze.inference.model_card import list_shipped_models
from dehaze.io.images.files import list_files, read_depth_m, read_rgb
from dehaze.pipeline.defaults import ENHANCEMENT_MODES
from dehaze.storage import MODELS_DIRECTORY, write_document
from dehaze.synthesis.drive import SyntheticDrive
from dehaze.synthesis.haze import HAZE_GENERATORS, apply_haze

Sample = tuple[Array, Array, Array]
"""A hazy image, its ground truth, and its depth in metres."""


def score_pairs(pairs: list[ImagePair], methods: list[DehazingMethod]) -> list[SampleResult]:
    """Score each method on every pair. An unreadable pair raises DehazeError."""
    scorer = Scorer(methods)
    scorer.add_pairs(pairs)
    if scorer.frame_errors:
        raise DehazeError(scorer.frame_errors[0])
    return scorer.results


def report_psnr(bench: Path, write_cards: bool) -> None:
    methods = [create_method(name, "onnx", "natural") for name in (*list_shipped_models(), "clahe")]
    rows: dict[str, dict[str, float]] = {}
    for directory in sorted(bench.iterdir()):
        for name, summary in summarize_results(score_pairs(find_pairs(directory), methods)).items():
            method_name, depth_suffix, _ = name.partition(" with depth")
            rows.setdefault(directory.name + depth_suffix, {})[method_name] = round(
                summary["psnr"], 2
            )
    print_table(rows, "PSNR")
    for method in methods:
        if write_cards and method.dehazer:
            card = method.dehazer.card
            card.scores = {
                name: row[method.name] for name, row in rows.items() if method.name in row
            }
            write_document(MODELS_DIRECTORY / f"{method.name}.yaml", card)


def load_samples(directory: Path) -> list[Sample]:
    return [
        (read_rgb(pair.hazy), read_rgb(pair.clear), read_depth_m(pair.depth))
        for pair in find_pairs(directory)
    ]


def measure_invalid_depth(dehazer: Dehazer, frames: list[Sample]) -> dict[str, float]:
    """Return the PSNR change from each type of invalid depth, relative to no depth."""

    def compute_mean_psnr(depth_maps: list[Array] | list[None]) -> float:
        psnrs = [
            compute_psnr(dehazer(hazy, depth_m), clear)
            for (hazy, clear, _), depth_m in zip(frames, depth_maps, strict=True)
        ]
        return float(np.mean(psnrs))

    depths = [depth_m for *_, depth_m in frames]
    variants = {
        "shifted by a tenth": [np.roll(depth_m, depth_m.shape[1] // 10, 1) for depth_m in depths],
        "in millimetres": [depth_m * 1000 for depth_m in depths],
        "another scene's": depths[len(depths) // 2 :] + depths[: len(depths) // 2],
    }
    baseline = compute_mean_psnr([None] * len(frames))
    return {name: compute_mean_psnr(variant) - baseline for name, variant in variants.items()}


def measure_reframing(dehazer: Dehazer, frames: list[Sample]) -> dict[str, float]:
    """Return the PSNR change from rotation, cropping and borders, within the visible region."""
    losses: dict[str, list[float]] = {}
    for hazy, clear, _ in frames:
        height, width = hazy.shape[:2]
        reference = dehazer(hazy)
        y, x = np.ogrid[:height, :width]
        square = np.s_[:, (width - height) // 2 : (width + height) // 2]
        circle = np.hypot(x - width / 2, y - height / 2) < height / 2
        inner = (abs(x / width - 0.5) < 0.42) & (abs(y / height - 0.5) < 0.42)
        for name, (result, region) in {
            "a quarter turn": (np.rot90(dehazer(np.rot90(hazy)), -1), np.s_[:]),
            "a square crop": (dehazer(hazy[square]), square),
            "a fisheye circle": (dehazer(hazy * circle[..., None])[circle], circle),
            "a white border": (dehazer(np.where(inner[..., None], hazy, 255))[inner], inner),
        }.items():
            change = compute_psnr(result, clear[region]) - compute_psnr(
                reference[region], clear[region]
            )
            losses.setdefault(name, []).append(change)
    return {name: float(np.mean(changes)) for name, changes in losses.items()}


def measure_haze_level_error(dehazer: Dehazer, clear_frames: list[Array]) -> dict[str, float]:
    """Test on uniform fog of known opacity, with three airlights and noise of 1.5 grey levels."""
    rng = np.random.default_rng(0)
    errors, white_outs = [], []
    for clear, airlight in zip(clear_frames, itertools.cycle((255, 210, 150)), strict=False):
        for opacity in np.linspace(0, 1, 11):
            foggy = clear * (1 - opacity) + airlight * opacity + rng.normal(0.5, 1.5, clear.shape)
            stream = dehazer.stream()
            stream(foggy.clip(0, 255).astype(np.uint8))
            errors.append(abs(stream.haze_level - opacity))
        white_outs.append(stream.haze_level)
    return {"haze level, mean error": np.mean(errors), "in a white-out, minimum": min(white_outs)}


def measure_fog_bank_residual(
    dehaze_image: Callable[[Array], Array], clear_frames: list[Array]
) -> float:
    """Return the fraction of a fog bank's brightness that remains, where transmission > 1/8."""
    rng = np.random.default_rng(0)
    fractions = []
    for clear in clear_frames * 3:
        scene = to_unit_range(clear) * 0.6
        haze = HAZE_GENERATORS["banks"](rng, np.ones(clear.shape[:2], np.float32), 1)
        hazy = to_uint8(apply_haze(rng, scene, haze))
        opacity, ground, before, after = (
            cv2.resize(plane, (32, 24), interpolation=cv2.INTER_AREA).ravel()
            for plane in (
                1 - np.exp(-haze.optical_depth),
                *(image.mean(2) for image in (scene, hazy, dehaze_image(hazy))),
            )
        )
        is_visible = opacity < 7 / 8
        regressors = np.c_[opacity, ground, np.ones_like(ground)][is_visible]
        slopes = np.linalg.lstsq(regressors, np.c_[before, after][is_visible], rcond=None)[0][0]
        fractions.append(slopes[1] / slopes[0])
    return float(np.median(fractions))


def measure_temporal_stability(dehazer: Dehazer, frames: list[Sample]) -> dict[str, float]:
    """Measure flicker in static scenes with noise of 2 grey levels, and lag when the fog thins."""
    rng = np.random.default_rng(0)
    flicker, lag_errors = [], []
    for hazy, clear, _ in frames:
        stream = dehazer.stream()
        noisy = (
            np.clip(hazy + rng.normal(0.5, 2, hazy.shape), 0, 255).astype(np.uint8)
            for _ in range(25)
        )
        flicker.append(np.abs(np.diff([stream(rgb).mean() for rgb in noisy][5:])).mean())
        for clear_weight in (0.05, 0.5):
            thinner = cv2.addWeighted(hazy, 1 - clear_weight, clear, clear_weight, 0)
            after = [stream(thinner) for _ in range(15)][-1]
            lag_errors.append(np.abs(after.astype(int) - dehazer(thinner)).mean())
    return {
        "flicker, mean": float(np.mean(flicker)),
        "flicker, worst scene": float(max(flicker)),
        "lag after 15 frames, worst": float(max(lag_errors)),
    }


def measure_camera_motion(dehazer: Dehazer, directory: Path) -> dict[str, float]:
    """Return a stream's PSNR gain over single frames with a moving camera. Ghosting lowers it."""
    room = []
    for color_path, depth_path in zip(
        list_files(directory / "color"), list_files(directory / "depth"), strict=True
    ):
        clear, depth_m = read_rgb(color_path), read_depth_m(depth_path)
        transmission = np.exp(-0.5 * fill_holes(depth_m))[..., None]
        hazy = np.rint(clear * transmission + 220 * (1 - transmission)).astype(np.uint8)
        room.append((hazy, clear, depth_m))
    drive = SyntheticDrive((320, 240))
    pipe = [drive.render_frame(index, 120) for index in range(120)]
    metrics = {}
    for name, frames in ("room", room), ("pipe", pipe):
        for suffix, with_depth in ("", False), (" with depth", True):
            stream = dehazer.stream()
            gains = []
            for hazy, clear, depth_m in frames:
                inputs = hazy, depth_m if with_depth else None
                gains.append(
                    compute_psnr(stream(*inputs), clear) - compute_psnr(dehazer(*inputs), clear)
                )
            metrics[f"stream against single frames, {name}{suffix}"] = float(np.mean(gains))
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write-cards", action="store_true", help="store the scores in models/")
    arguments = parser.parse_args()
    bench, test = arguments.data / "bench", arguments.data / "test"
    report_psnr(bench, arguments.write_cards)
    datasets = {
        name: load_samples(bench / name) for name in ("pipe-uniform", "pipe-lamp", "room-rgbd")
    }
    rows: dict[str, dict[str, float]] = {}
    clear_frames = [clear for _, clear, _ in datasets["pipe-uniform"]]
    drone_frames = [read_rgb(pair.clear) for pair in find_pairs(bench / "aerial-patchy")]
    for name in ("pipe", "aerial"):
        dehazer = Dehazer(name, "onnx")
        metrics = {}
        for mode in ENHANCEMENT_MODES:
            dehazer.look = mode
            psnrs = [compute_psnr(dehazer(clear), clear) for clear in clear_frames]
            metrics[f"clear frames, {mode}: median"] = float(np.median(psnrs))
            metrics[f"clear frames, {mode}: worst"] = min(psnrs)
            psnrs = [compute_psnr(dehazer(clear), clear) for clear in drone_frames]
            metrics[f"drone frames, {mode}: median"] = float(np.median(psnrs))
            metrics[f"fog banks left, {mode}"] = measure_fog_bank_residual(dehazer, drone_frames)
        dehazer.look = "inspect"
        metrics |= measure_haze_level_error(dehazer, clear_frames) | measure_temporal_stability(
            dehazer, datasets["pipe-lamp"][::2]
        )
        dehazer.look = "natural"
        metrics |= measure_camera_motion(dehazer, test / "room-sequence") | measure_reframing(
            dehazer, datasets["pipe-lamp"]
        )
        for title, frames in datasets.items():
            metrics |= {
                f"{title}, depth {variant}": change
                for variant, change in measure_invalid_depth(dehazer, frames).items()
            }
        for metric, value in metrics.items():
            rows.setdefault(metric, {})[name] = value
    print_table(rows)
    clahe = create_method("clahe")
    residual = measure_fog_bank_residual(lambda rgb: clahe.run(rgb, None), drone_frames)
    print(f"fog banks left, CLAHE: {residual:.2f}")


if __name__ == "__main__":
    main()
