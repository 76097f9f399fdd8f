"""The evaluation behind `dehaze eval`, from input paths to a report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.progress import Progress

from dehaze.data.haze_level import MAX_HAZE
from dehaze.data.pairs import find_pairs, has_pairs
from dehaze.data.recordings import BagRecording, RecordingSet, find_recordings, format_errors
from dehaze.data.splits import sample_evenly
from dehaze.errors import BadFrameError, DehazeError
from dehaze.evaluation.detection.dataset import LabelledSet
from dehaze.evaluation.detection.detector import YoloDetector
from dehaze.evaluation.detection.scoring import NO_HAZE, Condition, DetectionScorer
from dehaze.evaluation.detection.summary import DetectionReport, build_report
from dehaze.evaluation.methods import CLAHE, DehazingMethod, create_variants
from dehaze.evaluation.ranking import MIN_FOGGY_FRACTION, join_words, rank_results
from dehaze.evaluation.report import EvaluationReport
from dehaze.evaluation.scoring import Scorer, summarize_results
from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.io.discovery import find_media_files
from dehaze.io.images.files import read_rgb
from dehaze.io.journal import compute_readable_digests
from dehaze.pipeline.defaults import (
    DEFAULT_DETECT_THRESHOLD,
    DEFAULT_ENHANCEMENT_MODE,
    DEFAULT_MODEL,
    DEFAULT_STRENGTH,
    ENHANCEMENT_MODES,
)
from dehaze.pipeline.dehazer import Dehazer

_HAZE_CHECK_IMAGE_COUNT = 100
# A step of the fade's width leaves at most one of the three outputs to need its own detection.
_DETECT_THRESHOLDS = [round(DEFAULT_DETECT_THRESHOLD + step, 2) for step in (0, -0.15, 0.15)]


@dataclass(frozen=True)
class MethodOptions:
    """The user's choice of what to compare. An empty sequence selects the default."""

    models: Sequence[str] = ()
    looks: Sequence[str] = ()
    strengths: Sequence[float] = ()
    detect_thresholds: Sequence[float] = ()


def hash_inputs(inputs: list[Path]) -> set[str]:
    """Return the digests of the readable images, videos and bags in `inputs`."""
    return compute_readable_digests(file.path for file in find_media_files(inputs).files)


class Evaluator:
    """Compares models and settings with each other, with CLAHE and with the unprocessed input."""

    def __init__(self, options: MethodOptions, backend: str, progress: Progress) -> None:
        self._options = options
        self._backend = backend
        self._progress = progress
        self.methods: list[DehazingMethod] = []
        self.looks: Sequence[str] = ()
        self.failures: list[str] = []

    def _create_methods(
        self,
        default_looks: Sequence[str],
        default_thresholds: Sequence[float] = (DEFAULT_DETECT_THRESHOLD,),
        default_baselines: Sequence[str] = (),
    ) -> None:
        """Fill `methods`. The baselines get only the first settings, unless models are named."""
        options = self._options
        self.looks = options.looks or default_looks
        if options.detect_thresholds and "detect" not in self.looks:
            raise DehazeError("--detect-threshold needs --look detect")
        strengths = options.strengths or [DEFAULT_STRENGTH]
        thresholds = options.detect_thresholds or default_thresholds
        for name in dict.fromkeys([*(options.models or [DEFAULT_MODEL]), CLAHE]):
            self.methods += create_variants(name, self._backend, self.looks, strengths, thresholds)
        for name in () if options.models else default_baselines:
            self.methods += create_variants(
                name, self._backend, self.looks[:1], strengths[:1], thresholds[:1]
            )

    def _select_haze_estimator(self) -> Dehazer:
        """Return the first trained model that estimates a haze level, or else the default model."""
        dehazers = (method.dehazer for method in self.methods if method.reads_depth)
        return next(dehazers, None) or Dehazer(DEFAULT_MODEL, "onnx")

    def evaluate_media(
        self, paths: list[Path], image_topic: str | None = None, depth_topic: str | None = None
    ) -> EvaluationReport:
        """Score image quality. The errors of unreadable inputs are stored in `failures`.

        Args:
            paths: Either paired datasets, or images, videos, bags and directories of them.
            image_topic: The bags' colour topic. If None, it is detected.
            depth_topic: The bags' depth topic. If None, it is detected.

        Raises:
            DehazeError: Only some inputs have ground truth, or no frame is readable.
        """
        datasets = {path: find_pairs(path) for path in paths if has_pairs(path)}
        if datasets and len(datasets) < len(set(paths)):
            raise DehazeError(
                f"{next(iter(datasets))} has ground truth and other inputs have none, so their "
                "scores are not comparable: evaluate them separately"
            )
        open_bag = partial(BagRecording, image_topic=image_topic, depth_topic=depth_topic)
        inputs = RecordingSet() if datasets else find_recordings(paths, open_bag)
        task = self._progress.add_task("scoring", total=len(datasets or inputs.recordings))
        completed_count = 0
        self._create_methods(["natural" if datasets else DEFAULT_ENHANCEMENT_MODE])
        scorer = Scorer(
            self.methods,
            lambda fraction: self._progress.update(task, completed=completed_count + fraction),
            None if datasets else self._select_haze_estimator(),
        )
        jobs = [partial(scorer.add_pairs, pairs) for pairs in datasets.values()]
        jobs += [partial(scorer.add_recording, recording) for recording in inputs.recordings]
        for job in jobs:
            with inputs.record_failure():
                job()
            completed_count += 1
        self.failures = inputs.failures + scorer.frame_errors
        if not (results := scorer.results):
            raise DehazeError(format_errors(self.failures) or "the inputs hold no frames")
        note = (
            f"{len(results)} images {'with' if datasets else 'without'} ground truth. The models "
            f"use the {join_words(list(self.looks))} look{'s' if self.looks[1:] else ''}"
        )
        if datasets and not self._options.looks:
            note += ", since the default look also brightens an image beyond its ground truth"
        title = paths[0].resolve().name + (f" and {len(paths) - 1} more" if paths[1:] else "")
        summary = summarize_results(results)
        return EvaluationReport(title, summary, rank_results(results), results, [f"{note}."])

    def evaluate_detection(
        self,
        labelled_set: LabelledSet,
        detector: YoloDetector,
        confidence: float,
        haze: str | None,
        geometry: str,
    ) -> DetectionReport:
        """Score a detector after each method. Unreadable images are recorded in `failures`.

        Args:
            labelled_set: The images and their ground truth.
            detector: The detector.
            confidence: The lowest score that counts towards recall and false positives.
            haze: The synthetic haze to add. None means "none" for foggy images, otherwise "lamp".
            geometry: The synthetic depth for that haze.

        Raises:
            DehazeError: An option or the detector's output is invalid, or no label is usable.
        """
        hazed = Condition("hazed", haze or "lamp", geometry)
        self._create_methods(ENHANCEMENT_MODES, _DETECT_THRESHOLDS, ["dcp"])
        estimator = self._select_haze_estimator()

        def estimate_level(rgb: Array) -> float:
            return estimator.step(Frame(rgb)).haze_level or 0.0

        notes = list(labelled_set.notes)
        if haze is None:
            levels = []
            for image in sample_evenly(labelled_set.images, _HAZE_CHECK_IMAGE_COUNT):
                with suppress(BadFrameError):  # Scoring reports it.
                    levels.append(estimate_level(read_rgb(image.path)))
            foggy_count = sum(level > MAX_HAZE for level in levels)
            haze = NO_HAZE if foggy_count > MIN_FOGGY_FRACTION * len(levels) else hazed.haze
            notes.append(f"{foggy_count} of {len(levels)} checked images are already foggy.")
        notes.append(
            "No haze was added: the images are scored unprocessed, and after each method."
            if haze == NO_HAZE
            else f"The ranking uses synthetic {haze} haze. The rows named clear use the original "
            "images; --haze none scores only those."
        )
        notes.append(f"Recall and false positives are at confidence {confidence} and IoU 0.5.")
        if detector.task in ("segment", "pose"):
            notes.append(f"Only the boxes of this {detector.task} model are scored.")
        if detector.has_nms:
            notes.append("The export's own NMS drops low scores, which lowers mAP on every row.")
        conditions = [Condition()] if haze == NO_HAZE else [Condition("clear"), hazed]
        scorer = DetectionScorer(
            detector, self.methods, conditions, estimate_level, confidence, detector.is_oriented
        )
        for image in self._progress.track(labelled_set.images, description="detecting"):
            try:
                scorer.add_image(image)
            except BadFrameError as error:
                self.failures.append(str(error))
        if not any(len(image.labels.classes) for image in scorer.images):
            raise DehazeError(f"no image with a box is readable: {format_errors(self.failures)}")
        return build_report(scorer, labelled_set, notes)
