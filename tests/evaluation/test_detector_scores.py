import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import run_dehaze, run_dehaze_expecting_error
from support.detectors import make_boxes, write_constant_detector, write_labelled_image

from dehaze import Dehazer
from dehaze.evaluation.detection.dataset import LabelledSet
from dehaze.evaluation.detection.metrics import PrecisionRecallCurves, match_detections
from dehaze.evaluation.detection.recommendation import recommend_settings
from dehaze.evaluation.detection.sampling import identify_recordings, split_recordings
from dehaze.evaluation.detection.scoring import Condition, DetectionScorer, LabelledImage
from dehaze.evaluation.detection.summary import build_report
from dehaze.evaluation.methods import DehazingMethod, create_variants
from dehaze.evaluation.report import write_html_report
from dehaze.evaluation.scoring import INPUT
from dehaze.io.images.files import write_image
from dehaze.pipeline.defaults import DEFAULT_DETECT_THRESHOLD
from dehaze.storage import read_yaml_mapping

BOX = 0, 0, 0.4, 0.4
OTHER_BOX = 0.5, 0.5, 1, 1
LABELS = make_boxes((*BOX, 0, 1))
PASS_THROUGH = {"enabled": False}


def build_curves(detections, labels):
    matches = [match_detections(*pair, 0.25) for pair in zip(detections, labels, strict=True)]
    return PrecisionRecallCurves(matches, labels)


def test_average_precision_matches_closed_form_value():
    labels = [LABELS, make_boxes((*OTHER_BOX, 0, 1), (*BOX, 1, 1))]
    # Class 0 ranks a hit, its duplicate, then a hit. Class 1's box is misplaced.
    detections = [
        make_boxes((*BOX, 0, 0.9), (*BOX, 0, 0.8)),
        make_boxes((*OTHER_BOX, 0, 0.7), (*OTHER_BOX, 1, 0.9)),
    ]
    curves = build_curves(detections, labels)
    expected = (51 + 50 * 2 / 3) / 101
    assert curves.compute_average_precision()[:, 0] == pytest.approx([expected, 0])
    scores = curves.compute_weighted_map50(np.arange(2), np.array([[1, 1], [2, 0]]))
    assert scores == pytest.approx([expected / 2, 1])


def test_matching_depends_on_iou_threshold_and_confidence():
    detections = make_boxes((0, 0, 0.4, 0.29, 0, 0.3), (*OTHER_BOX, 0, 0.2))
    precisions = build_curves([detections], [LABELS]).compute_average_precision()
    assert precisions.tolist() == [[1] * 5 + [0] * 5]
    for confidence, expected in ((0.1, (1, 1)), (0.25, (1, 0)), (0.5, (0, 0))):
        matches = match_detections(detections, LABELS, confidence)
        assert (matches.is_label_found.sum(), matches.false_positive_count) == expected


@settings(max_examples=20)
@given(st.integers(0, 999), st.lists(st.integers(0, 3), min_size=5, max_size=5).filter(any))
def test_weighting_equals_repeating_images(seed, weights):
    rng = np.random.default_rng(seed)
    labels = [make_boxes((*BOX, rng.integers(2), 1)) for _ in weights]
    detections = [
        make_boxes(*((*box, rng.integers(2), rng.random()) for box in (BOX, BOX, OTHER_BOX)))
        for _ in weights
    ]
    indices = np.repeat(np.arange(5), weights)
    repeated = build_curves([detections[i] for i in indices], [labels[i] for i in indices])
    weighted = build_curves(detections, labels).compute_weighted_map50(
        np.arange(5), np.array([weights])
    )
    assert weighted[0] == pytest.approx(repeated.compute_average_precision()[:, 0].mean())


def test_split_never_divides_a_recording_and_balances_haze():
    paths = [
        Path(f"{video}_f{frame}_jpg.rf.{frame}a{ord(video)}b.jpg")
        for video in "abcd"
        for frame in range(3)
    ]
    recordings = identify_recordings(paths)
    parts = split_recordings(recordings, np.repeat([0.8, 0.1, 0.7, 0.2], 3))
    assert [set(recordings[part]) for part in parts] == [{0, 3}, {1, 2}]


def recommend_from_hits(*hits_by_condition):
    """Each argument maps a method to whether it finds the only label of each image."""
    names = [name for name in hits_by_condition[0] if name != INPUT]
    methods = [DehazingMethod(name, None, parameters={"look": name}) for name in names]
    conditions = [Condition(str(index)) for index in range(len(hits_by_condition))]
    scorer = DetectionScorer(None, methods, conditions, None, 0.25)
    image_count = len(hits_by_condition[0][INPUT])
    scorer.images = [LabelledImage(Path(), LABELS)] * image_count
    outcomes = [match_detections(boxes, LABELS, 0.25) for boxes in (make_boxes(), LABELS)]
    for condition, hits in zip(conditions, hits_by_condition, strict=True):
        scorer.haze_levels[condition] = [0.5] * image_count
        for name, row in hits.items():
            scorer.matches[condition, name] = [outcomes[int(hit)] for hit in row]
    return recommend_settings(scorer, np.arange(image_count))


def test_recommendation_needs_a_gain_on_both_parts():
    none, every = np.zeros(40), np.ones(40)
    selection_only = np.isin(np.arange(40), split_recordings(np.arange(40), every)[0])
    confirmed = recommend_from_hits({INPUT: none, "natural": every, "detect": every})
    assert confirmed.parameters == {"enabled": True, "look": "detect"}
    unconfirmed = recommend_from_hits({INPUT: none, "natural": selection_only})
    assert (unconfirmed.parameters, unconfirmed.candidate) == (PASS_THROUGH, "natural")
    too_few = recommend_from_hits({INPUT: none[:12], "natural": every[:12]})
    assert too_few.parameters == PASS_THROUGH and "label more" in too_few.sentences[1]


def test_gain_in_synthetic_haze_does_not_outweigh_loss_on_recorded_images():
    none, every, most = np.zeros(40), np.ones(40), np.arange(40) % 4 > 0
    recorded, hazed = {INPUT: every, "inspect": most}, {INPUT: none, "inspect": every}
    assert recommend_from_hits(recorded, hazed).parameters == PASS_THROUGH


def test_methods_that_differ_only_by_chance_are_rarely_recommended():
    rng = np.random.default_rng(0)
    recommendations = [
        recommend_from_hits({name: rng.random(60) < 0.5 for name in (INPUT, *"abcde")})
        for _ in range(60)
    ]
    assert sum(r.candidate is not None for r in recommendations) > 30
    assert sum(r.parameters["enabled"] for r in recommendations) <= 4


def make_brightness_scorer(detector_inputs):
    """Its detector finds the label in images of grey level 100 to 200."""

    def detect(rgb):
        detector_inputs.append(int(rgb[0, 0, 0]))
        return LABELS if 100 <= rgb[0, 0, 0] <= 200 else make_boxes((*OTHER_BOX, 0, 0.5))

    methods = [
        DehazingMethod("copy", lambda rgb, _: rgb.copy()),
        DehazingMethod("brighter", lambda rgb, _: rgb + 60, parameters={"look": "inspect"}),
    ]
    return DetectionScorer(detect, methods, [Condition()], lambda rgb: rgb[0, 0, 0] / 255, 0.25)


def test_report_has_bands_and_previews_and_identical_pixels_are_detected_once(tmp_path):
    detector_inputs = []
    scorer = make_brightness_scorer(detector_inputs)
    for level in (50, 60, 120, 180):
        path = tmp_path / f"<i>{level}.png"
        write_image(path, np.full((8, 8, 3), level, np.uint8))
        scorer.add_image(LabelledImage(path, LABELS))
    assert detector_inputs == [50, 110, 60, 120, 120, 180, 180, 240]
    report = build_report(scorer, LabelledSet("", [], [], {0: "<b>crack"}, []), [])
    columns = "images", "recall", "false positives", "gained", "lost"
    assert [report.summary["brighter"][column] for column in columns] == [4, 0.75, 1, 2, 1]
    assert {
        band: [rows["brighter"][c] for c in columns] for band, rows in report.bands.items()
    } == {
        "0 to 0.25": [2, 1, 0, 2, 0],
        "0.4 to 0.55": [1, 1, 0, 0, 0],
        "0.55 to 1": [1, 0, 1, 0, 1],
    }
    assert {s.change: [p.image_name for p in s.previews] for s in report.previews} == {
        "gained": ["<i>50.png", "<i>60.png"],
        "lost": ["<i>180.png"],
    }
    write_html_report(tmp_path / "a.html", "", report.ranking.sentences, [report])
    page = (tmp_path / "a.html").read_text()
    assert "<b>crack" not in page and "<i>" not in page
    assert "Lost: &lt;b&gt;crack" in page and page.count('<polygon class="gained"') == 4


def test_method_that_hides_every_label_loses_all_map_and_the_input_ranks_first(tmp_path):
    scorer = make_brightness_scorer([])
    for index in range(4):
        write_image(tmp_path / f"{index}.png", np.full((8, 8, 3), 180, np.uint8))
        scorer.add_image(LabelledImage(tmp_path / f"{index}.png", LABELS))
    report = build_report(scorer, LabelledSet("", [], [], {0: "crack"}, []), [])
    assert report.summary["brighter"]["change"] == -1
    assert report.ranking.best == [INPUT, "copy"]


def test_scorer_retains_no_pixels(tmp_path):
    write_image(tmp_path / "a.png", np.full((300, 300, 3), 50, np.uint8))
    scorer = make_brightness_scorer([])
    tracemalloc.start()
    try:
        for _ in range(30):
            scorer.add_image(LabelledImage(tmp_path / "a.png", LABELS))
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert retained_bytes < 2 * 300 * 300 * 3


def test_variant_parameters_reproduce_its_output(foggy):
    variants = create_variants("pipe", "onnx", ["natural", "detect"], [1.0, 0.5], [0.1])
    assert variants[-1].name == "pipe detect 0.1 strength 0.5"
    outputs = [variant.run(foggy.hazy, None) for variant in variants]
    assert len({output.tobytes() for output in outputs}) == 4
    for variant, output in zip(variants, outputs, strict=True):
        assert (Dehazer(backend="onnx", **variant.parameters)(foggy.hazy) == output).all()


def test_eval_command_with_detector(tmp_path, foggy):
    detector = write_constant_detector(tmp_path / "yolo.onnx", [[[0, 8, 32, 32, 0.9, 1]]])
    data = tmp_path / "data"
    write_labelled_image(data, "a", foggy.clear, "1 .25 .25 .5 .5\n1 .6 .6 .9 .6 .9 .9")
    write_image(data / "images" / "unlabelled.png", foggy.clear)
    arguments = "eval", data, "--detector", detector, "-o", tmp_path, "--overwrite"
    stdout = run_dehaze(*arguments).stdout
    assert "1 without a label" in stdout and "Recommendation: Pass frames through" in stdout
    report = json.loads((tmp_path / "report.json").read_text())
    methods = "pipe", "pipe natural", f"pipe detect {DEFAULT_DETECT_THRESHOLD}", "clahe", "dcp"
    rows = {f"{condition}, {name}" for condition in ("clear", "hazed") for name in methods}
    assert rows | {"clear", "hazed"} <= report["summary"].keys()
    assert set(methods) <= set(report["verdict"]["best"]) & report["backends"].keys()
    assert report["look"] == report["parameters"]["pipe"]["look"] == "inspect"
    assert report["summary"]["clear"]["AP50 by class"] == {"1": pytest.approx(51 / 101)}
    parameters = read_yaml_mapping(tmp_path / "params.yaml")
    assert parameters == {"dehaze": {"ros__parameters": PASS_THROUGH}}

    write_labelled_image(data, "a", foggy.hazy, "0 .25 .25 .5 .5")
    write_labelled_image(data, "corrupt", foggy.hazy, "0 .25 .25 .5 .5")
    (data / "images" / "corrupt.png").write_bytes(b"no image")
    options = "--look", "natural", "--strength", "0.5"
    assert "matches no label" in run_dehaze_expecting_error(*arguments, *options)
    report = json.loads((tmp_path / "report.json").read_text())
    assert list(report["summary"]) == [INPUT, "pipe", "clahe", "dcp"]
    assert report["parameters"]["pipe"] == {"model": "pipe", "look": "natural", "strength": 0.5}
    assert "matches no label" in report["verdict"]["sentences"][0]
    assert "No haze was added" in " ".join(report["notes"]) and "corrupt" in report["notes"][-1]
