"""Node settings, selected on one part of the recordings and confirmed on the other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dehaze.evaluation.detection.sampling import compute_interval, draw_resamples, split_recordings
from dehaze.evaluation.detection.scoring import DetectionScorer
from dehaze.evaluation.scoring import INPUT
from dehaze.imaging.arrays import Array
from dehaze.storage import write_document

MIN_MAP_DIFFERENCE = 0.005
_MIN_PART_IMAGE_COUNT = 10
_MAX_RECORDED_LOSS = 0.01
"""The mAP50 that a method may lose on the recorded images, whatever it gains in synthetic haze."""
_PASS_THROUGH = {"enabled": False}


@dataclass(frozen=True)
class Recommendation:
    """The field names are keys in report.json."""

    parameters: dict[str, Any]
    """The node's parameters."""
    sentences: list[str]
    """A headline, followed by its reasons."""
    candidate: str | None = None
    """The method that was best on the first part, whether or not it was confirmed."""

    def write_parameter_file(self, path: Path) -> None:
        write_document(path, {"dehaze": {"ros__parameters": self.parameters}})


def recommend_pass_through(*reasons: str, candidate: str | None = None) -> Recommendation:
    headline = "Pass frames through: no setting is confirmed to help this detector."
    return Recommendation(_PASS_THROUGH, [headline, *reasons], candidate)


def _compute_gains(
    scorer: DetectionScorer, names: list[str], recordings: Array, indices: Array
) -> dict[str, Array]:
    """Return each method's mAP50 minus the input's, as [conditions, 1 + resamples]."""
    resamples = draw_resamples(recordings[indices])
    scores = {
        name: np.array(
            [
                scorer.build_curves(condition, name, indices).compute_weighted_map50(*resamples)
                for condition in scorer.conditions
            ]
        )
        for name in (INPUT, *names)
    }
    return {name: scores[name] - scores[INPUT] for name in names}


def _select_candidate(scorer: DetectionScorer, gains: dict[str, Array]) -> str | None:
    """Return the method with the largest gain. Of near ties, prefer the `detect` look."""
    mean_gains = {
        name: gain[:, 0].mean() for name, gain in gains.items() if gain[0, 0] >= -_MAX_RECORDED_LOSS
    }
    best_gain = max(mean_gains.values(), default=0)
    min_gain = max(MIN_MAP_DIFFERENCE, best_gain - MIN_MAP_DIFFERENCE)

    def rank_candidate(name: str) -> tuple[bool, float]:
        return scorer.methods[name].parameters.get("look") != "detect", -mean_gains[name]

    near_ties = (name for name, gain in mean_gains.items() if gain >= min_gain)
    return min(near_ties, key=rank_candidate, default=None)


def recommend_settings(scorer: DetectionScorer, recordings: Array) -> Recommendation:
    """Recommend the best method on one part of the images, if its gain holds on the other.

    Args:
        scorer: The matches. With synthetic haze, gains are the mean over both conditions.
        recordings: Each image's recording index.

    Returns:
        That method's parameters, or else those that pass frames through.
    """
    names = [name for name, method in scorer.methods.items() if method.parameters]
    if not names:
        return recommend_pass_through("None of the compared methods runs in the node.")
    haze_levels = np.array(scorer.haze_levels[scorer.conditions[-1]])
    selection, confirmation = split_recordings(recordings, haze_levels)
    if min(len(selection), len(confirmation)) < _MIN_PART_IMAGE_COUNT:
        return recommend_pass_through(
            f"Selecting and confirming need {_MIN_PART_IMAGE_COUNT} images each, and the "
            f"recordings divide into {len(selection)} and {len(confirmation)}: label more frames."
        )
    gains = _compute_gains(scorer, names, recordings, selection)
    candidate = _select_candidate(scorer, gains)
    notes = []
    if len(scorer.conditions) > 1:
        notes.append(
            "Gains are the mean over the recorded images and their copies in synthetic haze. "
            "Repeat this on labelled frames of real fog when you have them."
        )
    if not recordings.any():
        notes.append("All images are of one recording, so the parts are its two halves.")
    if candidate is None:
        return recommend_pass_through(
            f"On the {len(selection)} images used for selection, no setting gained "
            f"{MIN_MAP_DIFFERENCE} of mAP50"
            + (" without a loss on the recorded images." if len(scorer.conditions) > 1 else "."),
            *notes,
        )
    held_out = _compute_gains(scorer, [candidate], recordings, confirmation)[candidate]
    gain = held_out.mean(0)
    low, high = compute_interval(gain)
    evidence = (
        f"{candidate} was selected on {len(selection)} images, where it changed mAP50 by "
        f"{gains[candidate][:, 0].mean():+.3f}. On the other {len(confirmation)} the change is "
        f"{gain[0]:+.3f} ({low:+.3f} to {high:+.3f})"
    )
    if low <= 0 or gain[0] < MIN_MAP_DIFFERENCE:
        objection = "which does not confirm a gain"
    elif held_out[0, 0] < -_MAX_RECORDED_LOSS:
        objection = f"but {held_out[0, 0]:+.3f} on those images as recorded"
    else:
        parameters = scorer.methods[candidate].parameters
        headline = f"Use {', '.join(f'{name} {value}' for name, value in parameters.items())}."
        sentences = [headline, f"{evidence}, which confirms it.", *notes]
        return Recommendation({"enabled": True} | parameters, sentences, candidate)
    return recommend_pass_through(f"{evidence}, {objection}.", *notes, candidate=candidate)
