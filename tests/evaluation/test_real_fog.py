import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.progress import Progress
from support.bag_recordings import make_drive_frames, write_camera_bag
from support.commands import run_dehaze
from support.crawler_videos import write_video

from dehaze.data.recordings import LazyFrame, Recording
from dehaze.evaluation import visibility
from dehaze.evaluation.evaluator import Evaluator, MethodOptions
from dehaze.evaluation.methods import DehazingMethod
from dehaze.evaluation.ranking import rank_results
from dehaze.evaluation.scoring import INPUT, SampleResult, Scorer, summarize_results
from dehaze.evaluation.visibility import Degradation, VisibilityBaseline, find_degradation
from dehaze.imaging.frame import Frame
from dehaze.io.images.files import write_image


def make_foggy_image(seed):
    rng = np.random.default_rng(seed)
    scene = cv2.resize(rng.normal(0, 9, (12, 16, 1)), (128, 96), interpolation=cv2.INTER_CUBIC)
    return np.rint(120 + scene[..., None] + rng.normal(0, 1, (96, 128, 3))).astype(np.uint8)


def make_contrast_method(gain, level=120, noise=0, channels=1):
    def run(rgb, _=None):
        added_noise = np.random.default_rng(0).normal(0, noise, (*rgb.shape[:2], channels))
        return np.rint((rgb - 120.0) * gain + level + added_noise).clip(0, 255).astype(np.uint8)

    return run


class FakeRecording(Recording):
    """A static scene at 25 frames per second, whose brightness alternates by one grey level."""

    def __init__(self, duration_s):
        self.path = "video"
        self.duration_s = duration_s
        self.end_position = duration_s * 25
        self.read_count = 0

    def iter_frames(self, interval_s=0, burst_length=1):
        for index in range(self.end_position):
            if index / 25 % interval_s < burst_length / 25:
                self.read_count += 1
                frame = Frame(make_foggy_image(0) + np.uint8(index % 2))
                yield LazyFrame(str(index), index, index / 25, lambda frame=frame: frame)


@settings(max_examples=10)
@given(st.integers(0, 99), st.sampled_from([1, 2, 3]))
def test_contrast_stretch_scales_contrast_and_noise_equally(seed, gain):
    rgb = make_foggy_image(seed)
    before, after = (
        VisibilityBaseline(rgb).measure_output(p) for p in (rgb, make_contrast_method(gain)(rgb))
    )
    assert (before["contrast gain"], before["brightness kept"]) == (1, 1)
    assert after["contrast gain"] == pytest.approx(gain, 0.02)
    assert after["grain"] == pytest.approx(gain * before["grain"], 0.1)
    # The tolerance is larger, since chroma quantization is comparable to the input's noise.
    assert after["mottle"] == pytest.approx(gain * before["mottle"], 0.25)
    assert find_degradation(after, before) is None


@pytest.mark.parametrize(
    ("transform", "degradation"),
    [
        (make_contrast_method(2, level=80), Degradation.DIM),
        (make_contrast_method(20), Degradation.CLIPPED),
        (make_contrast_method(0.5), Degradation.FLAT),
        (make_contrast_method(2, noise=4), Degradation.NOISY),
        (make_contrast_method(2, noise=4, channels=3), Degradation.NOISY),
    ],
)
def test_each_degradation_is_detected(transform, degradation):
    baseline = VisibilityBaseline(rgb := make_foggy_image(0))
    scores = baseline.measure_output(transform(rgb))
    assert find_degradation(scores, baseline.measure_output(rgb)) is degradation


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 9, 3), (40, 40, 3)])
def test_blank_and_tiny_images_are_classified_as_unchanged(shape):
    scores = VisibilityBaseline(black := np.zeros(shape, np.uint8)).measure_output(black)
    assert visibility.classify_outcome(scores, scores) == 0
    assert visibility.compute_region_brightness(black).sum() == 0


def rank_named_methods(count=6, **methods):
    results = []
    for seed in range(count):
        baseline = VisibilityBaseline(rgb := make_foggy_image(seed))
        images = {INPUT: rgb} | {name: run(rgb) for name, run in methods.items()}
        scores = {name: baseline.measure_output(image) for name, image in images.items()}
        results.append(SampleResult(str(seed), str(seed), scores, ()))
    return rank_results(results)


def test_ranking_without_ground_truth():
    mild = make_contrast_method(2)
    noisy = make_contrast_method(3, noise=8)
    assert rank_named_methods(mild=mild, noisy=noisy).best == ["mild"]
    assert rank_named_methods(mild=mild, strong=make_contrast_method(3)).best == ["strong"]
    assert rank_named_methods(noisy=noisy).sentences[0].startswith("The input is better")
    for tie in (
        rank_named_methods(a=mild, b=make_contrast_method(2.05)),
        rank_named_methods(a=make_contrast_method(1.1)),
    ):
        assert len(tie.best) == 2 and "no clear difference" in tie.sentences[0]
    assert "3 images" in rank_named_methods(2, a=mild).sentences[0]


def rank_images(tmp_path, images):
    for index, image in enumerate(images):
        write_image(tmp_path / f"{index}.png", image)
    options = MethodOptions(looks=["inspect", "natural"], strengths=[0.5])
    report = Evaluator(options, "onnx", Progress(disable=True)).evaluate_media([tmp_path])
    assert list(report.summary) == [INPUT, "pipe inspect", "pipe natural", "clahe"]
    return report


@pytest.mark.parametrize(("level", "sigma"), [(128, 1), (170, 3), (128, 15), (20, 4)])
def test_amplified_noise_has_no_winner(tmp_path, level, sigma):
    noise = np.random.default_rng(0).normal(level, sigma, (4, 120, 160, 3))
    report = rank_images(tmp_path, noise.clip(0, 255).astype(np.uint8))
    assert report.summary["clahe"]["contrast gain"] > visibility.MIN_CONTRAST_GAIN
    assert all(row["improved %"] == 0 for row in report.summary.values())
    assert "no winner" in report.ranking.sentences[0] and len(report.ranking.best) == 4
    assert "4 are blank or only noise" in report.ranking.sentences[0]


def test_clear_frames_have_no_winner_but_foggy_ones_do(tmp_path, foggy):
    clear = rank_images(tmp_path / "clear", [foggy.clear] * 4).ranking
    assert "no winner" in clear.sentences[0] and "4 are clear" in clear.sentences[0]
    assert INPUT not in rank_images(tmp_path / "foggy", [foggy.hazy] * 4).ranking.best


def test_each_group_counts_as_one_observation():
    gains_db = [("long", 3.0)] * 200 + [(group_id, -0.5) for group_id in "abcde"]
    results = [
        SampleResult("", group_id, {INPUT: {"psnr": 20.0}, "model": {"psnr": 20 + gain_db}}, ())
        for group_id, gain_db in gains_db
    ]
    assert rank_results(results).best == [INPUT, "model"]


def test_flicker_is_measured_and_long_video_is_subsampled(monkeypatch):
    monkeypatch.setattr("dehaze.evaluation.scoring._SEGMENT_FRAME_COUNT", 8)
    counts = []
    for seconds in (50, 500):
        scorer = Scorer([DehazingMethod("tripled", make_contrast_method(3))])
        recording = FakeRecording(seconds)
        scorer.add_recording(recording)
        assert summarize_results(scorer.results)["tripled"]["flicker"] == pytest.approx(3, 0.01)
        counts.append(len(scorer.results))
        assert recording.read_count < 100
    assert counts == [10, 10]
    fading = [np.full(16, level) for level in range(9)]
    assert (
        visibility.compute_flicker(fading, [3 * brightness for brightness in fading])["flicker"]
        == 1
    )


def test_eval_scores_videos_and_bags_and_reports_unreadable_files(tmp_path):
    frames = make_drive_frames(6, "cdpd")
    write_video(tmp_path / "day" / "survey.mp4", [frame.hazy for frame in frames])
    (tmp_path / "day" / "broken.mp4").write_bytes(b"no video")
    inputs = tmp_path / "day", write_camera_bag(tmp_path / "bag", frames)
    result = run_dehaze("eval", *inputs, "-o", tmp_path / "out", check=False)
    assert result.returncode == 1 and "broken.mp4" in result.stderr
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert (report["format"], report["look"]) == (1, "inspect")
    assert list(report["summary"]) == [INPUT, "pipe", "clahe"]
    assert {"contrast", "clipped", "piqe", "flicker"} <= report["summary"]["pipe"].keys()
    assert {image["name"][:3] for image in report["pictures"]} == {"sur", "bag"}
    assert (report["better"]["grain"], report["better"]["contrast gain"]) == ("lower", "higher")
    assert result.stdout.index("grain ↓") < result.stdout.index("piqe ↓")
    assert result.stdout.rstrip().endswith(report["verdict"]["sentences"][-1])
    assert report["verdict"]["sentences"][0] in (tmp_path / "out" / "report.html").read_text()
