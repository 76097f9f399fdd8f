"""Scoring of dehazing methods on images, videos and bags."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby, product

import numpy as np

from dehaze.data.cropping import limit_image_size
from dehaze.data.grouping import group_by_name
from dehaze.data.pairs import ImagePair
from dehaze.data.recordings import ImageSequence, LazyFrame, Recording, get_rgb, get_segment_index
from dehaze.errors import BadFrameError, DehazeError
from dehaze.evaluation import visibility
from dehaze.evaluation.methods import DehazingMethod
from dehaze.evaluation.metrics import compute_full_reference_metrics, compute_no_reference_metrics
from dehaze.evaluation.visibility import Scores, VisibilityBaseline, classify_outcome
from dehaze.imaging.arrays import Array
from dehaze.imaging.frame import Frame
from dehaze.io.images.files import encode_image, read_depth_m, read_rgb
from dehaze.pipeline.dehazer import Dehazer

INPUT = "hazy input"
"""The row name of the unprocessed input."""
MAX_PREVIEWS = 30
_PREVIEW_SIDE = 640
_PREVIEW_JPEG_QUALITY = 85
# A long recording is sampled in segments, so that an hour costs little more than its decoding.
_SEGMENT_FRAME_COUNT = 120
_MAX_SEGMENT_COUNT = 10
_MIN_SEGMENT_INTERVAL_S = 5.0
_MAX_SCORE_INTERVAL_S = 1.0
_SUMMARY_PERCENTILES = {
    "ms": 50,
    "contrast gain": 50,
    "brightness kept": 50,
    "grain": 90,
    "mottle": 90,
}


def encode_preview(rgb: Array) -> bytes:
    """Return a downsampled JPEG for the HTML report."""
    return encode_image(limit_image_size(rgb, _PREVIEW_SIDE), ".jpg", _PREVIEW_JPEG_QUALITY)


@dataclass
class SampleResult:
    """The scores of all methods on one image."""

    name: str
    group_id: str
    """Samples of one group are correlated, so they count as one observation."""
    scores: dict[str, Scores]
    sort_key: tuple[float, ...]
    """The first method's PSNR or, without ground truth, its outcome and contrast gain."""
    jpegs: dict[str, bytes] = field(default_factory=dict)
    """Previews, stored only for the worst samples so that memory does not grow with the input."""


class Scorer:
    """Runs dehazing methods on samples and accumulates their scores.

    Args:
        methods: The methods. Results are sorted by the scores of the first.
        on_progress: Called with the completed fraction of the current directory or recording.
        haze_estimator: Identifies clear and blank inputs. If None, all count as foggy.
    """

    def __init__(
        self,
        methods: list[DehazingMethod],
        on_progress: Callable[[float], None] = lambda _: None,
        haze_estimator: Dehazer | None = None,
    ) -> None:
        self._methods = methods
        self._on_progress = on_progress
        self._haze_estimator = haze_estimator
        self._results: list[SampleResult] = []
        self._previewed: list[SampleResult] = []
        self.frame_errors: list[str] = []

    @property
    def results(self) -> list[SampleResult]:
        """The results, worst first."""
        return sorted(self._results, key=lambda result: result.sort_key)

    def _score_outputs(
        self, name: str, group_id: str, images: dict[str, Array], clear: Array | None
    ) -> SampleResult:
        first_method = self._methods[0].name
        sort_key: tuple[float, ...]
        if clear is None:
            baseline = VisibilityBaseline(images[INPUT])
            scores = {
                row: baseline.measure_output(image) | compute_no_reference_metrics(image)
                for row, image in images.items()
            }
            scores[INPUT]["blank"] = float(baseline.is_noise)
            if self._haze_estimator:
                estimate = self._haze_estimator.step(Frame(images[INPUT]))
                scores[INPUT]["haze level"] = estimate.haze_level or 0.0
                scores[INPUT]["blank"] = float(baseline.is_noise or bool(estimate.visibility_loss))
            outcome = classify_outcome(scores[first_method], scores[INPUT])
            sort_key = outcome, scores[first_method]["contrast gain"]
        else:
            scores = {
                row: compute_full_reference_metrics(image, clear) for row, image in images.items()
            }
            sort_key = (scores[first_method]["psnr"],)
            images = images | {"clear": clear}
        result = SampleResult(name, group_id, scores, sort_key)
        self._results.append(result)
        self._store_previews(result, images)
        return result

    def _store_previews(self, result: SampleResult, images: dict[str, Array]) -> None:
        """Encode `images` if `result` is among the `MAX_PREVIEWS` worst so far."""
        if len(self._previewed) < MAX_PREVIEWS or result.sort_key < self._previewed[-1].sort_key:
            result.jpegs = {row: encode_preview(image) for row, image in images.items()}
            self._previewed = sorted([*self._previewed, result], key=lambda r: r.sort_key)
            if len(self._previewed) > MAX_PREVIEWS:
                self._previewed.pop().jpegs = {}

    def _add_image(
        self, name: str, group_id: str, hazy: Array, depth_m: Array | None, clear: Array | None
    ) -> None:
        """Score one image. A model that reads depth runs both with and without `depth_m`."""
        images = {INPUT: hazy}
        latencies_ms = {}
        for method in self._methods:
            variants: dict[str, Array | None] = {method.name: None}
            if depth_m is not None and method.reads_depth:
                variants[f"{method.name} with depth"] = depth_m
            for variant, variant_depth_m in variants.items():
                start_s = time.perf_counter()
                images[variant] = method.run(hazy, variant_depth_m)
                latencies_ms[variant] = (time.perf_counter() - start_s) * 1000
        result = self._score_outputs(name, group_id, images, clear)
        for variant, latency_ms in latencies_ms.items():
            result.scores[variant]["ms"] = latency_ms

    def add_pairs(self, pairs: list[ImagePair]) -> None:
        """Score each pair. The error of an unreadable file is appended to `frame_errors`.

        Raises:
            DehazeError: A hazy image and its ground truth differ in size.
        """
        group_ids = group_by_name([pair.clear or pair.hazy for pair in pairs])
        for index, (pair, group_id) in enumerate(zip(pairs, group_ids, strict=True)):
            self._on_progress(index / len(pairs))
            try:
                hazy = read_rgb(pair.hazy)
                clear = read_rgb(pair.clear) if pair.clear else None
                depth_m = read_depth_m(pair.depth) if pair.depth else None
            except BadFrameError as error:
                self.frame_errors.append(str(error))
                continue
            if clear is not None and clear.shape != hazy.shape:
                raise DehazeError(f"{pair.hazy} and {pair.clear} differ in size")
            self._add_image(pair.hazy.name, group_id, hazy, depth_m, clear)

    def _add_segment(self, recording: Recording, lazy_frames: Iterable[LazyFrame]) -> None:
        """Stream consecutive frames through each method, and score a subset of them."""
        interval_s = min(_MAX_SCORE_INTERVAL_S, recording.duration_s / 8 or _MAX_SCORE_INTERVAL_S)
        streams = {method.name: method.create_stream() for method in self._methods}
        brightness: dict[str, list[Array]] = {row: [] for row in (INPUT, *streams)}
        results = []
        last_scored_s = -math.inf
        for lazy_frame in lazy_frames:
            self._on_progress(recording.get_progress(lazy_frame))
            try:
                frame = lazy_frame.decode()
                match = lazy_frame.match_depth()
            except BadFrameError as error:
                self.frame_errors.append(f"{lazy_frame.name}: {error}")
                continue
            images = {INPUT: get_rgb(frame)}
            images |= {row: stream(frame, match) for row, stream in streams.items()}
            if lazy_frame.time_s - last_scored_s >= interval_s:
                results.append(
                    self._score_outputs(lazy_frame.name, str(recording.path), images, None)
                )
                last_scored_s = lazy_frame.time_s
            for row, image in images.items():
                brightness[row].append(visibility.compute_region_brightness(image))
        if len(brightness[INPUT]) >= 3:
            for result, row in product(results, brightness):
                result.scores[row] |= visibility.compute_flicker(brightness[INPUT], brightness[row])

    def add_recording(self, recording: Recording) -> None:
        """Score every image of a sequence, or evenly spaced segments of a video or bag."""
        if isinstance(recording, ImageSequence):
            self.add_pairs([ImagePair(path, None, depth) for path, depth in recording.files])
            return
        interval_s = max(_MIN_SEGMENT_INTERVAL_S, recording.duration_s / _MAX_SEGMENT_COUNT)
        frames = recording.iter_frames(interval_s, _SEGMENT_FRAME_COUNT)
        for _, segment in groupby(
            frames, lambda frame: get_segment_index(frame.time_s, interval_s)
        ):
            self._add_segment(recording, segment)


def _summarize_method(results: list[SampleResult], method: str) -> Scores:
    columns: dict[str, list[float]] = {}
    for result in results:
        for metric, value in result.scores[method].items():
            columns.setdefault(metric, []).append(value)
    row: Scores = {"pictures": len(results)}
    for metric, values in columns.items():
        percentile = _SUMMARY_PERCENTILES.get(metric)
        row[metric] = float(np.percentile(values, percentile) if percentile else np.mean(values))
    if "contrast gain" in columns:
        outcomes = np.array([classify_outcome(r.scores[method], r.scores[INPUT]) for r in results])
        masks = {
            "dim %": np.less(columns["brightness kept"], visibility.MIN_BRIGHTNESS_RATIO),
            "missed %": np.less(columns["contrast gain"], visibility.MIN_CONTRAST_GAIN),
            "improved %": outcomes > 0,
            "spoilt %": outcomes < 0,
        }
        row |= {name: 100 * float(mask.mean()) for name, mask in masks.items()}
    return row


def summarize_results(results: list[SampleResult]) -> dict[str, Scores]:
    """Return one row per method, with each metric's mean or its `_SUMMARY_PERCENTILES` entry."""
    methods = dict.fromkeys(method for result in results for method in result.scores)
    return {
        method: _summarize_method([r for r in results if method in r.scores], method)
        for method in methods
    }
