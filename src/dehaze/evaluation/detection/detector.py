"""Inference with Ultralytics ONNX exports, whose metadata determines the output layout."""

import ast
import math
import re
import shlex
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dehaze.errors import DehazeError
from dehaze.evaluation.detection.boxes import Boxes, compute_iou, convert_bounds, convert_xywh
from dehaze.imaging.arrays import Array
from dehaze.inference.onnx_backend import open_session

MIN_CONFIDENCE = 0.001
_NMS_IOU_THRESHOLD = 0.7
_MAX_NMS_CANDIDATES = 3000
_MAX_DETECTIONS = 300
_LETTERBOX_COLOUR = 114, 114, 114
_BOX_TASKS = "detect", "segment", "pose", "obb"
_DEFAULT_MASK_COEFFICIENT_COUNT = 32
_INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def _load_session(path: Path) -> Any:
    if path.suffix.lower() in (".pt", ".pth"):
        raise DehazeError(
            f"{path} is a PyTorch checkpoint. Run `yolo export model={shlex.quote(str(path))} "
            f"format=onnx`, then pass {path.with_suffix('.onnx')} to --detector"
        )
    hint = "export the detector with `yolo export model=best.pt format=onnx`"
    if not path.is_file():
        raise DehazeError(f"--detector {path} is not a file: {hint}")
    try:
        return open_session(path.read_bytes(), cv2.getNumThreads())
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise DehazeError(f"{path} is not an ONNX model ({error}): {hint}") from error


def _suppress_overlaps(boxes: Boxes, is_oriented: bool) -> Boxes:
    """Apply non-maximum suppression within each class to `boxes`, sorted by descending score."""
    remaining = np.arange(len(boxes.scores))
    selected: list[int] = []
    while len(remaining) and len(selected) < _MAX_DETECTIONS:
        best, remaining = remaining[:1], remaining[1:]
        selected.append(best[0])
        is_rival = boxes.classes[remaining] == boxes.classes[best]
        rivals = boxes.select_rows(remaining[is_rival])
        iou = compute_iou(boxes.select_rows(best), rivals, is_oriented)[0]
        remaining = np.delete(remaining, np.flatnonzero(is_rival)[iou > _NMS_IOU_THRESHOLD])
    return boxes.select_rows(np.array(selected, int))


class YoloDetector:
    """Runs an Ultralytics detect, segment, pose or obb export, and returns only its boxes.

    Raises:
        DehazeError: `path` is not such an export.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._session = _load_session(path)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.task: str = metadata.get("task", "detect")
        if self.task not in _BOX_TASKS:
            raise DehazeError(
                f"{path} is an export of the task {self.task!r}, which predicts no boxes: "
                f"--detector takes the tasks {', '.join(_BOX_TASKS)}"
            )
        self.is_oriented = self.task == "obb"
        # Older exports have no `head`, but their description names the architecture.
        architecture = metadata.get("head") or metadata.get("description", "").split(" model")[0]
        self._is_rt_detr = bool(re.search("rt-?detr", architecture, re.IGNORECASE))
        try:
            self._parse_metadata(metadata)
        except (ValueError, SyntaxError, TypeError, KeyError, AttributeError) as error:
            raise DehazeError(f"{path} has invalid or missing metadata: {error}") from error

    def _parse_metadata(self, metadata: dict[str, str]) -> None:
        names = ast.literal_eval(metadata.get("names", "[]"))
        names = [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names
        self.class_names = [str(name) for name in names]
        """Empty if the export has no `names`."""
        self.keypoint_value_count = (
            math.prod(ast.literal_eval(metadata["kpt_shape"])) if self.task == "pose" else 0
        )
        arguments = ast.literal_eval(metadata.get("args", "{}"))
        self.has_nms = bool(arguments.get("nms"))
        self._is_end_to_end = self.has_nms or metadata.get("end2end") == "True"

        self._input, *other_inputs = self._session.get_inputs()
        shape = self._input.shape
        defaults = [
            1,
            int(metadata.get("channels", 3)),
            *np.broadcast_to(ast.literal_eval(metadata.get("imgsz", "640")), 2).tolist(),
        ]
        self._input_shape = [
            size if isinstance(size, int) else default
            for size, default in zip(shape, defaults, strict=False)
        ]
        is_image = len(shape) == 4 and self._input_shape[1] in (1, 3)
        if other_inputs or not is_image or self._input.type not in _INPUT_DTYPES:
            raise DehazeError(
                f"{self._path} has {1 + len(other_inputs)} input(s), the first a "
                f"{self._input.type} of {shape}: expected one FP32 or FP16 input of "
                "[batch, 3 or 1, height, width]"
            )

    def __call__(self, rgb: Array) -> Boxes:
        """Detect objects in a uint8 RGB image of any size, in order of descending score.

        Raises:
            DehazeError: Inference failed, or the output does not match the metadata.
        """
        batch_size, channel_count, input_height, input_width = self._input_shape
        width, height = input_width, input_height
        # RT-DETR is trained on stretched images, and YOLO on letterboxed ones.
        if not self._is_rt_detr:
            scale = min(input_height / rgb.shape[0], input_width / rgb.shape[1])
            width, height = (max(1, round(side * scale)) for side in rgb.shape[1::-1])
        left, top = (input_width - width) // 2, (input_height - height) // 2
        margins = top, input_height - height - top, left, input_width - width - left
        image = cv2.copyMakeBorder(
            cv2.resize(rgb, (width, height)), *margins, cv2.BORDER_CONSTANT, value=_LETTERBOX_COLOUR
        )
        if channel_count == 1:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
        tensor = (image.transpose(2, 0, 1) / np.float32(255)).astype(
            _INPUT_DTYPES[self._input.type]
        )
        try:
            outputs = self._session.run(None, {self._input.name: np.stack([tensor] * batch_size)})
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise DehazeError(f"inference with {self._path} failed: {error}") from error
        detections = self._decode_outputs(outputs)
        if self._is_rt_detr:
            vertices = detections.vertices
        else:
            vertices = (detections.vertices - (left, top)) / (width, height)
        # Clipping its vertices would change the angle of an oriented box.
        vertices = vertices if self.is_oriented else vertices.clip(0, 1)
        return detections._replace(vertices=vertices.astype(np.float32))

    def _count_task_values(self, outputs: list[Array]) -> int:
        """Return how many mask coefficients, keypoint values or angles end each prediction."""
        if self.task == "segment":
            prototypes = [output for output in outputs[1:] if output.ndim == 4]
            return prototypes[0].shape[1] if prototypes else _DEFAULT_MASK_COEFFICIENT_COUNT
        return 1 if self.is_oriented else self.keypoint_value_count

    def _decode_outputs(self, outputs: list[Array]) -> Boxes:
        """Return the first image's detections, in input pixels or, for RT-DETR, normalized."""
        shape = np.shape(outputs[0])
        class_count = len(self.class_names)
        task_value_count = self._count_task_values(outputs)
        if len(shape) == 3 and (class_count or len(outputs) == 1):
            output = outputs[0][0].astype(np.float32)
            if not np.isfinite(output).all():
                raise DehazeError(f"the output of {self._path} contains NaN or Inf")
            # Class indices distinguish this layout from an older RT-DETR with two class scores.
            if shape[2] == 6 + task_value_count and (output[:, 5] % 1 == 0).all():
                return self._decode_final_rows(output)
            if self._is_rt_detr:
                if shape[2] == 4 + class_count:
                    return self._decode_class_scores(output, class_count)
            elif not self._is_end_to_end:
                score_count = shape[1] - 4 - task_value_count
                if score_count == class_count or (not class_count and 4 < shape[1] < shape[2]):
                    return self._decode_class_scores(output.T, score_count)
        raise DehazeError(
            f"the output {list(shape)} of {self._path} does not match its metadata (task "
            f"{self.task}, {class_count or 'no'} class names). The original YOLOv5 and YOLOv7 "
            "layouts, and RT-DETR without metadata, are not supported: export the detector with "
            "a current `yolo export format=onnx`"
        )

    def _decode_final_rows(self, rows: Array) -> Boxes:
        """Decode rows of box, score, class index and task values, which need no suppression."""
        rows = rows[rows[:, 4] > MIN_CONFIDENCE]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        if self.is_oriented or self._is_rt_detr:
            vertices = convert_xywh(rows, rows[:, -1] if self.is_oriented else None)
        else:
            vertices = convert_bounds(rows)
        return Boxes(vertices, rows[:, 5].astype(np.int32), rows[:, 4].copy())

    def _decode_class_scores(self, rows: Array, class_count: int) -> Boxes:
        """Decode rows of centre, size, one score per class and task values."""
        class_scores = rows[:, 4 : 4 + class_count]
        anchors, classes = np.nonzero(class_scores > MIN_CONFIDENCE)
        limit = _MAX_DETECTIONS if self._is_rt_detr else _MAX_NMS_CANDIDATES
        order = np.argsort(-class_scores[anchors, classes], kind="stable")[:limit]
        anchors, classes = anchors[order], classes[order]
        vertices = convert_xywh(rows[anchors], rows[anchors, -1] if self.is_oriented else None)
        boxes = Boxes(vertices, classes.astype(np.int32), class_scores[anchors, classes])
        return boxes if self._is_rt_detr else _suppress_overlaps(boxes, self.is_oriented)
