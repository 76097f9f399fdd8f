import numpy as np
import pytest
from support.detectors import write_constant_detector, write_labelled_image

from dehaze import DehazeError
from dehaze.evaluation.detection.boxes import compute_iou
from dehaze.evaluation.detection.dataset import load_labelled_set
from dehaze.evaluation.detection.detector import YoloDetector
from dehaze.evaluation.detection.labels import LabelFormat, read_labels

NAMES = {0: "root", 1: "hairline_crack"}
IMAGE = np.zeros((24, 32, 3), np.uint8)
# The top left quarter of IMAGE, which is letterboxed to 64x48 with 8 rows above it.
XYWH = [16, 20, 32, 24]
XYXY = [0, 8, 32, 32]
PROTOTYPES = np.zeros((1, 3, 4, 4))


def make_raw_output(*task_values, box=XYWH, batch_size=1):
    """One box of class 1, and a duplicate with a lower score that NMS must remove."""
    output = np.zeros((batch_size, 6 + len(task_values), 84))
    output[:, :, 0] = *box, 0, 0.9, *task_values
    output[:, :, 1] = box[0] + 1, *box[1:], 0, 0.5, *task_values
    return output


def make_rows(*values):
    output = np.zeros((1, 30, len(values)))
    output[0, 0] = values
    return output


EXPORTS = {
    "detect": ([make_raw_output()], {"task": "detect"}),
    "end2end": ([make_rows(*XYXY, 0.9, 1)], {"end2end": True}),
    "nms": ([make_rows(*XYXY, 0.9, 1)], {"args": {"nms": True, "opset": None}}),
    "segment": ([make_raw_output(5, 5, 5), PROTOTYPES], {"task": "segment"}),
    "segment end2end": ([make_rows(*XYXY, 0.9, 1, 5, 5, 5), PROTOTYPES], {"task": "segment"}),
    "pose": ([make_raw_output(9, 9, 1)], {"task": "pose", "kpt_shape": [1, 3]}),
    "pose end2end": ([make_rows(*XYXY, 0.9, 1, 9, 9)], {"task": "pose", "kpt_shape": [1, 2]}),
    "obb": ([make_raw_output(np.pi / 2, box=[16, 20, 24, 32])], {"task": "obb"}),
    "obb end2end": ([make_rows(16, 20, 24, 32, 0.9, 1, np.pi / 2)], {"task": "obb"}),
    "rt-detr": ([make_rows(0.25, 0.25, 0.5, 0.5, 0.9, 1)], {"head": "RTDETRDecoder"}),
    "rt-detr class scores": (
        [make_rows(0.25, 0.25, 0.5, 0.5, 0, 0.9)],
        {"description": "Ultralytics rtdetr-l model trained on data.yaml"},
    ),
    "dynamic": ([make_raw_output()], {"shape": ("batch", 3, "h", "w"), "imgsz": [64, 64]}),
    "batch of 2": ([make_raw_output(batch_size=2)], {"shape": (2, 3, 64, 64)}),
    "grey": ([make_raw_output()], {"shape": (1, 1, 64, 64)}),
    "fp16": ([make_raw_output()], {"dtype": np.float16}),
}


def assert_top_left_quarter(detections):
    np.testing.assert_allclose(detections.bounds, [[0, 0, 0.5, 0.5]], atol=1e-5)
    assert detections.classes.tolist() == [1]
    assert detections.scores == pytest.approx([0.9], abs=1e-3)


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_layout_decodes_to_the_same_box(tmp_path, export):
    outputs, options = EXPORTS[export]
    path = write_constant_detector(tmp_path / "a.onnx", *outputs, names=NAMES, **options)
    assert_top_left_quarter(YoloDetector(path)(IMAGE))


@pytest.mark.parametrize("export", ["detect", "end2end"])
def test_detect_export_needs_no_metadata(tmp_path, export):
    path = write_constant_detector(tmp_path / "a.onnx", *EXPORTS[export][0])
    assert_top_left_quarter(YoloDetector(path)(IMAGE))


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [
        (np.zeros((1, 2)), {"task": "classify"}, "task 'classify'"),
        (np.zeros((1, 2, 8, 8)), {"task": "semantic"}, "task 'semantic'"),
        (np.zeros((1, 252, 7)), {}, "YOLOv5"),
        (make_rows(0.2, 0.2, 0.1, 0.1, 0.1, 0.8), {}, "RT-DETR without metadata"),
        (make_raw_output(1), {}, "does not match its metadata"),
        (make_raw_output(1, 1), {"task": "pose"}, "kpt_shape"),
        (make_raw_output() * np.nan, {}, "NaN"),
        (make_raw_output(), {"shape": (1, 64, 64, 3)}, "expected one FP32 or FP16 input"),
    ],
)
def test_unsupported_export_is_rejected_by_name(tmp_path, output, options, cause):
    path = write_constant_detector(tmp_path / "a.onnx", output, names=NAMES, **options)
    with pytest.raises(DehazeError, match=cause):
        YoloDetector(path)(IMAGE)


def test_checkpoint_error_has_the_export_command(tmp_path):
    with pytest.raises(DehazeError, match=r"yolo export model='.*my best.pt' format=onnx"):
        YoloDetector(tmp_path / "my best.pt")


def test_oriented_iou_distinguishes_boxes_with_equal_bounds(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("0 0 .1 .1 0 1 .9 .9 1\n0 .9 0 1 .1 .1 1 0 .9\n")
    labels = read_labels(path, LabelFormat(is_oriented=True))
    assert compute_iou(labels, labels, False) == pytest.approx(np.ones((2, 2)))
    crossing = 0.02 / (2 * 0.18 - 0.02)
    expected = np.array([[1, crossing], [crossing, 1]])
    assert compute_iou(labels, labels, True) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "keypoint_value_count"),
    [
        ("\ufeff1 0.25 0.25 0.5 0.5\r\n\r\n1.0\t.25 .25 .5 .5", 0),
        ("1 0 0 .5 0 .5 .5", 0),
        ("1 .25 .25 .5 .5 .9 .9", 2),
        ("1 .25 .25 .5 .5 .9 .9 2 0 0 0", 6),
    ],
)
def test_every_label_layout_parses_to_the_same_box(tmp_path, text, keypoint_value_count):
    (tmp_path / "a.txt").write_bytes(text.encode())
    labels = read_labels(tmp_path / "a.txt", LabelFormat(2, False, keypoint_value_count))
    assert (labels.bounds.tolist(), labels.classes.tolist()) == ([[0, 0, 0.5, 0.5]], [1])


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("-1 .5 .5 .2 .2", {}, "-1 is not a class index"),
        ("3 .5 .5 .2 .2", {}, "classes are 0 to 2"),
        ("nan .5 .5 .2 .2", {}, "not a class index"),
        ("0.5 .5 .5 .2 .2", {}, "not a class index"),
        ("0 120 80 30 30", {}, "from 0 to 1"),
        ("0 .5 .5 -.05 .2", {}, "negative"),
        ("0 .5 .5 .2 .2 .9", {}, "neither a box nor a polygon"),
        ("crack .5 .5 .2 .2", {}, "crack"),
        ("0 .5 .5 .2 .2 .5 .5 2", {}, "need kpt_shape"),
        ("0 .5 .5 .2 .2 .5 .5", {"keypoint_value_count": 3}, "3 keypoint values"),
        ("0 .5 .5 .2 .2", {"is_oriented": True}, "4 corners"),
    ],
)
def test_invalid_label_error_names_line_and_cause(tmp_path, line, options, cause):
    (tmp_path / "a.txt").write_text(f"\n{line}\n")
    with pytest.raises(DehazeError, match=f"line 2: .*{cause}"):
        read_labels(tmp_path / "a.txt", LabelFormat(3, **options))


def test_data_yaml_provides_split_classes_and_keypoint_shape(tmp_path):
    detector = YoloDetector(
        write_constant_detector(tmp_path / "a.onnx", make_raw_output(), names=NAMES)
    )
    for split in ("train", "valid"):
        write_labelled_image(tmp_path / split, split, IMAGE, "0 .25 .25 .5 .5 .9 .9")

    def load_split(names, split=None):
        (tmp_path / "data.yaml").write_text(
            f"train: ../train/images\nval: ../valid/images\nnames: {names}\nkpt_shape: [1, 2]"
        )
        return load_labelled_set(tmp_path / "data.yaml", detector, split)

    [(path, labels)] = load_split("[Hairline crack, Root]").images
    assert (path.stem, labels.classes.tolist()) == ("valid", [1])
    assert labels.bounds.tolist() == [[0, 0, 0.5, 0.5]]
    translated = load_split("[Wurzel, Riss]", "all")
    assert [labels.classes.tolist() for _, labels in translated.images] == [[0], [0]]
    assert "matched by index" in translated.notes[-1]
    with pytest.raises(DehazeError, match="'hairline-crack' has another index"):
        load_split("[hairline-crack, hole]")
    with pytest.raises(DehazeError, match="choose from train, val, all"):
        load_split("[root]", "test")
