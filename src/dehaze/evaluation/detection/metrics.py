"""COCO's matching and average precision (AP), with a weight for each block of images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dehaze.evaluation.detection.boxes import Boxes, compute_iou
from dehaze.imaging.arrays import Array

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_STEP_COUNT = 100
_MAX_BATCH_ELEMENTS = 1 << 20


class ImageMatches(NamedTuple):
    """The detections in one image, in order of descending score, matched to its labels."""

    classes: Array
    scores: Array
    is_true_positive: Array
    """[detections, IoU thresholds]."""
    confident: Boxes
    """The leading detections, whose score reaches the confidence threshold."""
    is_label_found: Array
    """For each label, whether a confident detection matches it at an IoU of 0.5."""

    @property
    def false_positive_count(self) -> int:
        return len(self.confident.scores) - int(self.is_label_found.sum())


def match_detections(
    detections: Boxes, labels: Boxes, confidence: float, is_oriented: bool = False
) -> ImageMatches:
    """Match detections to labels of their class, greedily by score, at each IoU threshold.

    Args:
        detections: The detector's output for one image.
        labels: That image's ground truth.
        confidence: The lowest score that counts towards recall and false positives.
        is_oriented: Whether the boxes are rotated.
    """
    detections = detections.select_rows(np.argsort(-detections.scores, kind="stable"))
    iou = compute_iou(detections, labels, is_oriented)
    is_confident = detections.scores >= np.float32(confidence)
    is_true_positive = np.zeros((len(iou), len(IOU_THRESHOLDS)), bool)
    is_unmatched = np.ones((len(IOU_THRESHOLDS), len(labels.classes)), bool)
    is_label_found = np.zeros(len(labels.classes), bool)
    for index in np.flatnonzero(iou.max(1, initial=0) >= IOU_THRESHOLDS[0]):
        available_iou = iou[index] * is_unmatched
        best_labels = available_iou.argmax(1)
        is_match = is_true_positive[index] = available_iou.max(1) >= IOU_THRESHOLDS
        is_unmatched[is_match, best_labels[is_match]] = False
        is_label_found[best_labels[0]] |= is_match[0] and is_confident[index]
    return ImageMatches(
        detections.classes,
        detections.scores,
        is_true_positive,
        detections.select_rows(is_confident),
        is_label_found,
    )


def _integrate_precision(hit_counts: Array, detection_counts: Array, label_counts: Array) -> Array:
    """Return the 101-point AP of each row of cumulative counts, or NaN if it has no label."""
    precision = hit_counts / np.maximum(detection_counts, 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    reached_counts = _RECALL_STEP_COUNT * hit_counts // np.maximum(label_counts, 1)[:, None] + 1
    area = (envelope * np.diff(reached_counts, axis=1, prepend=0)).sum(1)
    return np.where(label_counts > 0, area / (_RECALL_STEP_COUNT + 1), np.nan)


class PrecisionRecallCurves:
    """The ranked detections of each labelled class in a set of images.

    Args:
        matches: The detections of each image. There must be at least one image.
        labels: The ground truth of each image.
    """

    def __init__(self, matches: Sequence[ImageMatches], labels: Sequence[Boxes]) -> None:
        image_indices = np.arange(len(matches))
        order = np.argsort(-np.concatenate([match.scores for match in matches]), kind="stable")
        self._images = np.repeat(image_indices, [len(match.scores) for match in matches])[order]
        self._classes = np.concatenate([match.classes for match in matches])[order]
        self._is_hit = np.concatenate([match.is_true_positive for match in matches])[order]
        self._label_images = np.repeat(image_indices, [len(boxes.classes) for boxes in labels])
        self._label_classes = np.concatenate([boxes.classes for boxes in labels])
        self._image_count = len(matches)
        self.class_ids = np.unique(self._label_classes)

    def _compute_class_ap(
        self, class_id: int, threshold_index: int, blocks: Array, weights: Array
    ) -> Array:
        block_count = weights.shape[1]
        label_blocks = blocks[self._label_images[self._label_classes == class_id]]
        label_counts = np.bincount(label_blocks, minlength=block_count)
        is_class = self._classes == class_id
        is_hit = self._is_hit[is_class, threshold_index]
        # Precision is needed only at hits, so each block's detections are counted up to each hit.
        cells = (np.cumsum(is_hit) - is_hit) * block_count + blocks[self._images[is_class]]
        size = int(is_hit.sum()) * block_count
        hit_counts, detection_counts = (
            np.bincount(selected, minlength=size)[:size].reshape(-1, block_count).cumsum(0).T
            for selected in (cells[is_hit], cells)
        )
        batch_count = 1 + len(weights) * hit_counts.shape[1] // _MAX_BATCH_ELEMENTS
        return np.concatenate(
            [
                _integrate_precision(
                    batch @ hit_counts, batch @ detection_counts, batch @ label_counts
                )
                for batch in np.array_split(weights, batch_count)
            ]
        )

    def compute_average_precision(self) -> Array:
        """Return the AP as [len(class_ids), len(IOU_THRESHOLDS)]."""
        blocks, weights = np.zeros(self._image_count, int), np.ones((1, 1), int)
        values = [
            self._compute_class_ap(class_id, threshold_index, blocks, weights)
            for class_id in self.class_ids
            for threshold_index in range(len(IOU_THRESHOLDS))
        ]
        return np.reshape(values, (-1, len(IOU_THRESHOLDS)))

    def compute_weighted_map50(self, blocks: Array, weights: Array) -> Array:
        """Compute the mean AP at an IoU of 0.5 under each weighting.

        Args:
            blocks: Each image's block index.
            weights: [weightings, blocks]: integer multiplicities, such as bootstrap resamples.

        Returns:
            One value per weighting, which is 0 if that contains no label.
        """
        values = np.reshape(
            [self._compute_class_ap(class_id, 0, blocks, weights) for class_id in self.class_ids],
            (-1, len(weights)),
        )
        return np.nansum(values, 0) / np.maximum(np.isfinite(values).sum(0), 1)
