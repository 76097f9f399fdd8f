"""Ranking of methods by paired comparisons. A difference must be both visible and significant."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dehaze.evaluation.scoring import INPUT, SampleResult
from dehaze.evaluation.visibility import Scores, classify_outcome, find_degradation, is_improvable

MIN_SAMPLES = 3
MIN_GROUPS = 5
"""With at least this many groups, a group is the unit of observation instead of an image."""
MIN_FOGGY_FRACTION = 0.2
"""A set of images counts as foggy if more than this fraction of them is."""
_MIN_PSNR_DIFFERENCE_DB = 0.3
_MIN_OUTCOME_DIFFERENCE = 0.15
_MIN_LOG_RATIO = math.log(1.1)

Criterion = Callable[[Scores, Scores], float]
"""Maps a method's scores and the input's scores on one image to a value. Higher is better."""


def _make_noise_criterion(metric: str) -> Criterion:
    """Return the log ratio of contrast gain to `metric`, since any gain amplifies noise equally."""
    return lambda scores, _: math.log(scores["contrast gain"] / (scores.get(metric, np.nan) + 0.1))


_TIE_BREAKERS: dict[str, Criterion] = {
    "more contrast": lambda scores, _: math.log(scores["contrast gain"]),
    "brighter images": lambda scores, _: math.log(scores["brightness kept"]),
    "less luma noise for its contrast": _make_noise_criterion("grain"),
    "less chroma noise for its contrast": _make_noise_criterion("mottle"),
    "less flicker for its contrast": _make_noise_criterion("flicker"),
}


class PairedComparison(NamedTuple):
    winner: str | None
    """None if the difference is not significant."""
    reason: str


@dataclass(frozen=True)
class Ranking:
    """The conclusion of an evaluation. The field names are keys in report.json."""

    best: list[str]
    """The top method, and those that it does not beat significantly."""
    sentences: list[str]


def get_display_name(name: str) -> str:
    """Return a method's name for use in a sentence."""
    return {INPUT: "the unprocessed input", "clahe": "CLAHE"}.get(name, name)


def join_words(words: list[str]) -> str:
    """Join `words` as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _compute_mean_difference(
    results: list[SampleResult], first: str, second: str, criterion: Criterion, threshold: float
) -> float:
    """Return the mean of `first` minus `second`, or 0 if under `threshold` or not significant."""
    by_group: dict[str, list[float]] = {}
    for result in results:
        a, b = (criterion(result.scores[name], result.scores[INPUT]) for name in (first, second))
        if math.isfinite(a - b):
            by_group.setdefault(result.group_id, []).append(a - b)
    if len(by_group) >= MIN_GROUPS:
        differences = np.array([np.mean(values) for values in by_group.values()])
    else:
        differences = np.array([value for values in by_group.values() for value in values])
    if len(differences) < MIN_SAMPLES:
        return 0
    # Approximates the two-sided 95 % quantile of Student's t distribution to within 2 %.
    degrees_of_freedom = len(differences) - 1
    t_quantile = 1.96 + 2.3 / degrees_of_freedom + 4.6 / degrees_of_freedom**2
    margin = t_quantile * differences.std(ddof=1) / len(differences) ** 0.5
    is_unanimous = differences.min() > threshold or differences.max() < -threshold
    mean = float(differences.mean())
    return mean if is_unanimous or abs(mean) > max(threshold, margin) else 0


def _format_outcomes(results: list[SampleResult], name: str) -> str:
    paired_scores = [(result.scores[name], result.scores[INPUT]) for result in results]
    outcomes = Counter(classify_outcome(*pair) for pair in paired_scores)
    degradations = Counter(filter(None, (find_degradation(*pair) for pair in paired_scores)))
    degraded = "none"
    if degradations:
        most_common = degradations.most_common(1)[0][0]
        degraded = f"{outcomes[-1]}, most often leaving them {most_common.value}"
    return (
        f"{get_display_name(name)} improves {outcomes[1]} of {len(results)} images "
        f"and degrades {degraded}"
    )


def _compare_without_reference(
    results: list[SampleResult], first: str, second: str
) -> PairedComparison:
    names = first, second
    outcomes = "; ".join(_format_outcomes(results, name) for name in names if name != INPUT)
    difference = _compute_mean_difference(
        results, *names, classify_outcome, _MIN_OUTCOME_DIFFERENCE
    )
    if difference:
        return PairedComparison(names[difference < 0], outcomes)
    if INPUT in names:
        return PairedComparison(None, outcomes)
    advantages: dict[str, list[str]] = {}
    foggy = [result for result in results if is_improvable(result.scores[INPUT])]
    for description, criterion in _TIE_BREAKERS.items():
        if difference := _compute_mean_difference(foggy, *names, criterion, _MIN_LOG_RATIO):
            advantages.setdefault(names[difference < 0], []).append(description)
    first_total, second_total = (
        sum(classify_outcome(r.scores[name], r.scores[INPUT]) for r in results) for name in names
    )
    leader = names[first_total < second_total]
    # A large but insignificant lead in outcomes cannot win, but it prevents the other's win.
    has_large_lead = abs(first_total - second_total) > _MIN_OUTCOME_DIFFERENCE * len(results)
    if advantages.keys() - {leader} and has_large_lead:
        advantages.setdefault(leader, []).append("more improved images")
    reason = "; ".join(
        f"{get_display_name(name)} gives {join_words(descriptions)}"
        for name, descriptions in advantages.items()
    )
    winner = next(iter(advantages)) if len(advantages) == 1 else None
    return PairedComparison(winner, reason or outcomes)


def compare_methods(
    results: list[SampleResult],
    first: str,
    second: str,
    min_difference_db: float = _MIN_PSNR_DIFFERENCE_DB,
) -> PairedComparison:
    """Compare two methods by PSNR or, without ground truth, by the visibility metrics.

    Args:
        results: The scores. Samples that lack either method are ignored.
        first: A method's name.
        second: The other method's name.
        min_difference_db: The smallest PSNR difference that decides the comparison.
    """
    results = [result for result in results if first in result.scores and second in result.scores]
    if len(results) < MIN_SAMPLES:
        return PairedComparison(None, f"a comparison needs {MIN_SAMPLES} images")
    if "psnr" not in results[0].scores[INPUT]:
        return _compare_without_reference(results, first, second)
    names = first, second
    difference = _compute_mean_difference(
        results, *names, lambda scores, _: scores["psnr"], min_difference_db
    )
    means_db = [np.mean([result.scores[name]["psnr"] for result in results]) for name in names]
    reason = ", and ".join(
        f"{get_display_name(name)} scores {mean_db:.1f} dB"
        for name, mean_db in zip(names, means_db, strict=True)
    )
    return PairedComparison(names[difference < 0] if difference else None, reason)


def format_comparison(first: str, second: str, comparison: PairedComparison) -> str:
    """Return one sentence with the winner of `comparison` and the reason."""
    winner, reason = comparison
    if winner is None:
        names = join_words([get_display_name(first), get_display_name(second)])
        return f"No clear difference between {names}: {reason}."
    loser = second if winner == first else first
    subject = "The input" if winner == INPUT else get_display_name(winner)
    return f"{subject} is better than {get_display_name(loser)}: {reason}."


def rank_methods(names: list[str], compare_pair: Callable[[str, str], PairedComparison]) -> Ranking:
    """Rank methods by their losses and wins in paired comparisons.

    Args:
        names: The methods' names, including `INPUT`.
        compare_pair: Compares two methods by name.

    Returns:
        A ranking whose sentences are a headline, then the top method against each of the others.
    """
    comparisons = {(a, b): compare_pair(a, b) for a in names for b in names if a != b}
    wins = Counter(comparison.winner for comparison in comparisons.values())
    losses = Counter(a for (a, b), comparison in comparisons.items() if comparison.winner == b)
    leader, *others = sorted(names, key=lambda name: (losses[name], name != INPUT, -wins[name]))
    best = [leader, *(name for name in others if comparisons[leader, name].winner != leader)]
    if best == [INPUT]:
        headline = "The input is better: do not dehaze it."
    elif len(best) == 1:
        headline = f"{get_display_name(leader)} is the best of these."
    else:
        tied_names = join_words([*map(get_display_name, best)])
        headline = f"There is no clear difference between {tied_names}."
    details = [format_comparison(leader, name, comparisons[leader, name]) for name in others]
    return Ranking(best, [headline, *details])


def rank_results(results: list[SampleResult]) -> Ranking:
    """Rank all methods that occur in `results`."""
    names = list(dict.fromkeys(name for result in results for name in result.scores))
    if len(results) < MIN_SAMPLES:
        headline = f"There is no clear difference, since a comparison needs {MIN_SAMPLES} images."
        return Ranking(names, [headline])
    foggy_count = sum(is_improvable(result.scores[INPUT]) for result in results)
    if foggy_count < MIN_SAMPLES or foggy_count <= MIN_FOGGY_FRACTION * len(results):
        blank_count = sum(bool(result.scores[INPUT].get("blank")) for result in results)
        headline = (
            f"There is no winner, since only {foggy_count} of {len(results)} images show a scene "
            f"in fog: {len(results) - foggy_count - blank_count} are clear, and {blank_count} "
            "are blank or only noise."
        )
        return Ranking(names, [headline])
    return rank_methods(names, lambda first, second: compare_methods(results, first, second))
