"""The images in which a method gained or lost the most labelled objects, for the HTML report."""

from typing import NamedTuple

import numpy as np

from dehaze.evaluation.detection.boxes import Boxes
from dehaze.evaluation.detection.scoring import Condition, DetectionScorer
from dehaze.evaluation.scoring import INPUT, encode_preview
from dehaze.imaging.arrays import Array

_MAX_PREVIEW_COUNT = 6


class Outline(NamedTuple):
    vertices: list[list[float]]
    status: str
    """`label`, `gained` or `lost` for ground truth, and `hit` or `false` for a detection."""
    caption: str

    @property
    def caption_position(self) -> str:
        """CSS that puts a detection's caption at the top of its box, and a label's at the foot."""
        xs, ys = np.clip(self.vertices, 0, 1).T * 100
        horizontal = f"left: {xs.min():.1f}%" if xs.min() < 70 else f"right: {100 - xs.max():.1f}%"
        is_detection = self.status in ("hit", "false")
        vertical = f"top: {ys.min():.1f}%" if is_detection else f"bottom: {100 - ys.max():.1f}%"
        return f"{horizontal}; {vertical}"


class Panel(NamedTuple):
    row_name: str
    jpeg: bytes
    outlines: list[Outline]


class Preview(NamedTuple):
    image_name: str
    haze_level: float
    gained: list[str]
    """The class names of the labels found only after the method."""
    lost: list[str]
    panels: list[Panel]
    """The image before and after the method."""


class PreviewSection(NamedTuple):
    row_name: str
    change: str
    """`gained` or `lost`."""
    image_count: int
    """The number of images with that change, of which `previews` has the first."""
    previews: list[Preview]


class PreviewBuilder:
    """Processes the selected images again, so that scoring need not store pixels."""

    def __init__(self, scorer: DetectionScorer, class_names: dict[int, str]) -> None:
        self._scorer = scorer
        self._class_names = class_names

    def _get_names(self, boxes: Boxes) -> list[str]:
        return [self._class_names.get(class_id, str(class_id)) for class_id in boxes.classes]

    def _outline_detections(self, condition: Condition, name: str, index: int) -> list[Outline]:
        matches = self._scorer.matches[condition, name][index]
        boxes = matches.confident
        return [
            Outline(
                boxes.vertices[row].tolist(),
                "hit" if matches.is_true_positive[row, 0] else "false",
                f"{class_name} {boxes.scores[row]:.2f}",
            )
            for row, class_name in enumerate(self._get_names(boxes))
        ]

    def _build_preview(self, condition: Condition, name: str, index: int) -> Preview:
        path, labels = self._scorer.images[index]
        is_gained, is_lost = self._scorer.compare_labels(condition, name, index)
        label_outlines = [
            Outline(
                labels.vertices[row].tolist(),
                "gained" if is_gained[row] else "lost" if is_lost[row] else "label",
                class_name,
            )
            for row, class_name in enumerate(self._get_names(labels))
        ]
        rgb = condition.load_image(path, index)
        images: dict[str, Array] = {INPUT: rgb, name: self._scorer.methods[name].run(rgb, None)}
        return Preview(
            path.name,
            self._scorer.haze_levels[condition][index],
            self._get_names(labels.select_rows(is_gained)),
            self._get_names(labels.select_rows(is_lost)),
            [
                Panel(
                    condition.get_row_name(method_name),
                    encode_preview(image),
                    label_outlines + self._outline_detections(condition, method_name, index),
                )
                for method_name, image in images.items()
            ],
        )

    def build_sections(self, condition: Condition, name: str) -> list[PreviewSection]:
        """Return the sections of gained and of lost objects for the method `name`."""
        counts = [
            [int(mask.sum()) for mask in self._scorer.compare_labels(condition, name, index)]
            for index in range(len(self._scorer.images))
        ]
        sections = []
        for column, change in enumerate(("gained", "lost")):
            ranked = sorted(
                (-row[column], index) for index, row in enumerate(counts) if row[column]
            )
            previews = [
                self._build_preview(condition, name, index)
                for _, index in ranked[:_MAX_PREVIEW_COUNT]
            ]
            sections.append(
                PreviewSection(condition.get_row_name(name), change, len(ranked), previews)
            )
        return sections
