"""The tables, ranking and recommendation of a detector evaluation."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dehaze.evaluation.columns import DETECTOR_BANDS
from dehaze.evaluation.detection.dataset import LabelledSet
from dehaze.evaluation.detection.previews import PreviewBuilder, PreviewSection
from dehaze.evaluation.detection.recommendation import (
    MIN_MAP_DIFFERENCE,
    Recommendation,
    recommend_pass_through,
    recommend_settings,
)
from dehaze.evaluation.detection.sampling import (
    compute_interval,
    draw_resamples,
    identify_recordings,
)
from dehaze.evaluation.detection.scoring import Condition, DetectionScorer
from dehaze.evaluation.ranking import (
    MIN_SAMPLES,
    PairedComparison,
    Ranking,
    get_display_name,
    rank_methods,
)
from dehaze.evaluation.report import EvaluationReport, Rows, select_columns
from dehaze.evaluation.scoring import INPUT
from dehaze.imaging.arrays import Array

_BAND_EDGES = 0, 0.25, 0.4, 0.55, 1
_CLASSES_PER_TABLE = 8
_CLASS_KEYS = "AP50 by class", "AP50-95 by class"
NO_MATCH = (
    "The detector matches no label on any row, so the methods cannot be compared. Check that it "
    "was trained for these images, and that its class indices and task are those of the labels."
)

MutableRows = dict[str, dict[str, Any]]


@dataclass(kw_only=True)
class DetectionReport(EvaluationReport):
    """A detector's scores. Each row also has its AP by class."""

    template_name = "detection.html"

    bands: dict[str, MutableRows]
    """The rows for each band of haze level that contains an image."""
    recommendation: Recommendation
    previews: list[PreviewSection]
    has_any_match: bool
    confidence: float
    parameters: dict[str, dict[str, Any]]
    """The node's parameters by method name."""
    json_keys: dict[str, str]
    """The names of rows and methods that have another key in report.json."""

    def get_extra_tables(self) -> dict[str, Rows]:
        tables: dict[str, Rows] = {}
        for key in _CLASS_KEYS:
            names = list(next(iter(self.summary.values()))[key])
            for start in range(0, len(names), _CLASSES_PER_TABLE):
                batch = names[start : start + _CLASSES_PER_TABLE]
                title = f"{key}, from {batch[0]}" if start else key
                tables[title] = {
                    row_name: {name: row[key][name] for name in batch}
                    for row_name, row in self.summary.items()
                }
        for band, rows in self.bands.items():
            tables[f"Haze level {band}"] = select_columns(rows, DETECTOR_BANDS)
        return tables

    def _rename_keys(self, rows: Rows) -> dict[str, Any]:
        return {self.json_keys.get(name, name): row for name, row in rows.items()}

    def to_dict(self) -> dict[str, Any]:
        document = super().to_dict()
        document["verdict"]["best"] = [self.json_keys.get(name, name) for name in self.ranking.best]
        candidate = self.recommendation.candidate
        return document | {
            "summary": self._rename_keys(self.summary),
            "confidence": self.confidence,
            "parameters": self._rename_keys(self.parameters),
            "bands": {band: self._rename_keys(rows) for band, rows in self.bands.items()},
            "recommendation": asdict(self.recommendation)
            | {"candidate": candidate and self.json_keys.get(candidate, candidate)},
        }


def _summarize_images(
    scorer: DetectionScorer,
    condition: Condition,
    name: str,
    indices: Sequence[int],
    class_names: dict[int, str],
) -> dict[str, Any]:
    """Return one method's row for the images at `indices`. Without labels it has no AP."""
    matches = [scorer.matches[condition, name][index] for index in indices]
    is_found = np.concatenate([match.is_label_found for match in matches])
    row: dict[str, Any] = {
        "images": len(indices),
        "labels": len(is_found),
        "false positives": sum(match.false_positive_count for match in matches),
    }
    if not len(is_found):
        return row
    if name != INPUT:
        changes = np.hstack([scorer.compare_labels(condition, name, index) for index in indices])
        row["gained"], row["lost"] = changes.sum(1).tolist()
    curves = scorer.build_curves(condition, name, indices)
    precisions = curves.compute_average_precision()
    names = [class_names.get(class_id, str(class_id)) for class_id in curves.class_ids]
    row["recall"] = float(is_found.mean())
    for metric, values in (("AP50", precisions[:, 0]), ("AP50-95", precisions.mean(1))):
        row[f"m{metric}"] = float(values.mean())
        row[f"{metric} by class"] = dict(zip(names, values.tolist(), strict=True))
    return row


def _summarize_bands(
    scorer: DetectionScorer, class_names: dict[int, str]
) -> dict[str, MutableRows]:
    bands: dict[str, MutableRows] = {}
    for band_index, (low, high) in enumerate(pairwise(_BAND_EDGES)):
        for condition, name in scorer.matches:
            band_indices = np.digitize(scorer.haze_levels[condition], _BAND_EDGES[1:-1], right=True)
            if indices := np.flatnonzero(band_indices == band_index).tolist():
                row = _summarize_images(scorer, condition, name, indices, class_names)
                bands.setdefault(f"{low} to {high}", {})[condition.get_row_name(name)] = row
    return bands


def _format_interval(values: Array, format_spec: str = ".3f") -> str:
    return " to ".join(format(limit, format_spec) for limit in compute_interval(values))


def _rank_by_map(scores: dict[str, Array], image_count: int) -> Ranking:
    def compare_pair(first: str, second: str) -> PairedComparison:
        difference = scores[first] - scores[second]
        low, high = compute_interval(difference)
        is_significant = (
            image_count >= MIN_SAMPLES
            and low * high > 0
            and abs(difference[0]) >= MIN_MAP_DIFFERENCE
        )
        return PairedComparison(
            (first if difference[0] > 0 else second) if is_significant else None,
            f"the detector's mAP50 is {scores[first][0]:.3f} with {get_display_name(first)}, and "
            f"{scores[second][0]:.3f} with {get_display_name(second)}",
        )

    return rank_methods(list(scores), compare_pair)


def _build_previews(
    scorer: DetectionScorer, class_names: dict[int, str], candidate: str | None
) -> list[PreviewSection]:
    """Preview `candidate`, then the first method with each other look."""
    names_by_look: dict[str | None, str] = {}
    for name in filter(None, (candidate, *scorer.methods)):
        if parameters := scorer.methods[name].parameters:
            names_by_look.setdefault(parameters.get("look"), name)
    builder = PreviewBuilder(scorer, class_names)
    return [
        section
        for name in names_by_look.values() or scorer.methods
        for section in builder.build_sections(scorer.conditions[-1], name)
    ]


def build_report(
    scorer: DetectionScorer, labelled_set: LabelledSet, notes: list[str]
) -> DetectionReport:
    """Summarize the matches. The ranking and previews use the scorer's last condition.

    Args:
        scorer: Has at least one image with a label.
        labelled_set: Provides the title and class names.
        notes: How the images were scored.
    """
    recordings = identify_recordings([image.path for image in scorer.images])
    resamples = draw_resamples(recordings)
    indices = range(len(recordings))
    scores = {
        key: scorer.build_curves(*key, indices).compute_weighted_map50(*resamples)
        for key in scorer.matches
    }
    recorded, hazy = scorer.conditions[0], scorer.conditions[-1]
    class_names = labelled_set.class_names
    rows: MutableRows = {}
    for (condition, name), score in scores.items():
        row = _summarize_images(scorer, condition, name, indices, class_names)
        row["95 % interval"] = _format_interval(score)
        if (condition, name) != (recorded, INPUT):
            change = score - scores[recorded if name == INPUT else condition, INPUT]
            row["change"] = float(change[0])
            row["its interval"] = _format_interval(change, "+.3f")
        rows[condition.get_row_name(name)] = row
    hazy_scores = {name: scores[hazy, name] for name in (INPUT, *scorer.methods)}
    if has_any_match := scorer.has_any_match():
        ranking = _rank_by_map(hazy_scores, len(indices))
        recommendation = recommend_settings(scorer, recordings)
    else:
        ranking = Ranking(list(hazy_scores), [NO_MATCH])
        recommendation = recommend_pass_through("The detector matches no label.")
    json_keys = {}
    for name, method in scorer.methods.items():
        key = method.json_key or name
        json_keys[name] = key
        json_keys |= {c.get_row_name(name): c.get_row_name(key) for c in scorer.conditions}
    return DetectionReport(
        labelled_set.title,
        rows,
        ranking,
        notes=notes,
        bands=_summarize_bands(scorer, class_names),
        recommendation=recommendation,
        previews=_build_previews(scorer, class_names, recommendation.candidate),
        has_any_match=has_any_match,
        confidence=scorer.confidence,
        parameters={name: m.parameters for name, m in scorer.methods.items() if m.parameters},
        json_keys=json_keys,
    )
