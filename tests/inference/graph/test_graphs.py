"""The graphs for TensorRT. Real engines are built from them, by TensorRT-RTX if there is no GPU."""

import dataclasses

import cv2
import numpy as np
import onnx
import pytest
from support.commands import run_dehaze, run_dehaze_expecting_error
from support.gpu import call_or_skip, has_fp16_weights

from dehaze import Dehazer
from dehaze.imaging.affine_maps import AffineMaps, apply_affine_maps
from dehaze.imaging.frame import Frame
from dehaze.inference.graph.builder import (
    build_affine_maps_graph,
    build_network_graph,
    make_float_value_info,
)
from dehaze.inference.graph.frame_graph import build_frame_graph
from dehaze.inference.model_card import list_shipped_models, load_model
from dehaze.inference.onnx_backend import OnnxSession, open_session
from dehaze.inference.trt.engine_builder import build_engine, import_tensorrt
from dehaze.inference.trt.engine_specs import NetworkSpec
from dehaze.inference.trt.errors import BuildCancelledError, EngineRejectedError
from dehaze.pipeline.tracker import HazeTracker
from dehaze.training.export import write_model
from dehaze.training.pretrained import build_network
from dehaze.training.recipe import NetworkRecipe

# The operators in use that onnx-tensorrt lists as supported by TensorRT 10.1, and so by 10.3.
TENSORRT_OPERATORS = """
    Abs Add And AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose DepthToSpace
    Div Exp Flatten Floor Gather Gemm Greater Identity LeakyRelu Less Log Max MaxPool Min Mul Neg
    PRelu Pad Pow Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize Round
    Sigmoid Slice Softmax Split Sub Transpose Unsqueeze Where
"""


def run_frame_graph(graph, rgb, depth_m):
    session = open_session(graph, 1)
    inputs = {"frame": rgb[None], "depth": depth_m[None, None]}
    feed = {
        value.name: inputs.get(value.name, np.zeros(value.shape, np.float32))
        for value in session.get_inputs()
    }
    return session.run(None, feed)[0][0]


def assert_tensorrt_compatible(graph):
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    assert {node.op_type for node in model.graph.node} <= set(TENSORRT_OPERATORS.split())
    for node in model.graph.node:
        if node.op_type == "Resize":
            modes = {attribute.s for attribute in node.attribute if attribute.name == "mode"}
            assert modes <= {b"linear", b"nearest"}


def assert_engine_builds(graph):
    assert_tensorrt_compatible(graph)
    call_or_skip(import_tensorrt)
    assert len(build_engine(graph, (8, 6), lambda *_: True)) > 1000


@pytest.mark.parametrize("name", list_shipped_models())
def test_the_network_builds_in_each_precision(name):
    model = load_model(name)
    graphs = dict(NetworkSpec(model.card.size).build_graphs(model))
    assert list(graphs) == (["fp32"] if name == "dcp" else ["fp16", "fp32"])
    for precision, graph in graphs.items():
        assert has_fp16_weights(graph) == (precision == "fp16")
        assert_engine_builds(graph)


def test_the_affine_transform_builds():
    assert_engine_builds(build_affine_maps_graph((1280, 720), (128, 96)))


def test_a_graph_output_of_the_backbone_stays_fp32():
    weight = onnx.numpy_helper.from_array(np.float32([0.5]), "weight")
    node = onnx.helper.make_node("Mul", ["rgb", "weight"], ["anything"], name="/backbone/Mul")
    inputs = [make_float_value_info("rgb", 1, 3, 2, 2)]
    outputs = [make_float_value_info("anything", 1, 3, 2, 2)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "tiny", inputs, outputs, [weight]),
        opset_imports=[onnx.helper.make_opsetid("", 17)],
        ir_version=8,
    )
    graph = build_network_graph(model.SerializeToString(), (2, 2), "fp16")
    output = OnnxSession(graph, 1, "tiny")({"rgb": np.ones((1, 3, 2, 2), np.float32)})["anything"]
    assert has_fp16_weights(graph) and output.dtype == np.float32 and (output == 0.5).all()


def test_failed_and_cancelled_builds_raise_different_errors():
    call_or_skip(import_tensorrt)
    with pytest.raises(EngineRejectedError, match="cannot read"):
        build_engine(b"junk", (8, 6), lambda *_: True)
    with pytest.raises(BuildCancelledError):
        build_engine(build_affine_maps_graph((64, 48), (8, 6)), (8, 6), lambda *_: False)


def test_the_frame_graph_prunes_nodes_of_unused_outputs():
    model = load_model("dcp")
    proto = onnx.load_from_string(model.graph)
    proto.graph.node.append(onnx.helper.make_node("Sin", ["rgb"], ["extra"]))
    proto.graph.output.append(onnx.helper.make_tensor_value_info("extra", 1, None))
    extended = dataclasses.replace(model, graph=proto.SerializeToString())
    graph = onnx.load_from_string(build_frame_graph(extended, (64, 48), "fp32")).graph
    assert [value.name for value in graph.output] == ["dehazed", "state"]
    assert "Sin" not in {node.op_type for node in graph.node}


@pytest.mark.parametrize("name", list_shipped_models())
@pytest.mark.parametrize(("precision", "min_psnr"), [("fp32", 45), ("fp16", 40)])
def test_the_frame_graph_matches_the_plain_inversion(foggy, name, precision, min_psnr):
    size = 427, 241
    depth_m = cv2.resize(foggy.depth_m, size)
    depth_m[50:90] = np.nan
    graph = build_frame_graph(load_model(name), size, precision)
    dehazer = Dehazer(name, "onnx", look="natural")
    for hazy in (foggy.hazy, foggy.hazy // 4 + 170):
        rgb = cv2.resize(hazy, size)
        estimate, _ = HazeTracker(dehazer.estimator).track_frame(Frame(rgb), depth_m, 1, 0)
        maps = estimate.haze_maps
        expected = apply_affine_maps(rgb, AffineMaps(maps.gain, maps.offset))
        assert cv2.PSNR(run_frame_graph(graph, rgb, depth_m), expected) > min_psnr
    assert has_fp16_weights(graph) == (precision == "fp16" and name != "dcp")
    (assert_engine_builds if name == "pipe" else assert_tensorrt_compatible)(graph)


@pytest.mark.parametrize(
    ("name", "settings", "size"),
    [
        ("mspanet", {"width": 4, "blocks": 1, "middle_blocks": 1}, (75, 41)),
        ("damphn", {"width": 4}, (75, 41)),
        pytest.param("mspanet", {}, (1280, 720), marks=pytest.mark.slow),
        pytest.param("damphn", {}, (1280, 720), marks=pytest.mark.slow),
    ],
)
def test_the_frame_graph_of_an_rgb_head_matches_the_dehazer(tmp_path, foggy, name, settings, size):
    recipe = NetworkRecipe(name=name, head="rgb", settings=settings)
    path = tmp_path / "net.onnx"
    write_model(build_network(recipe), recipe, path)
    graph = build_frame_graph(load_model(path), size, "fp16")
    rgb = cv2.resize(foggy.hazy, size)
    natural = Dehazer(path, "onnx", look="natural")
    assert cv2.PSNR(run_frame_graph(graph, rgb, foggy.depth_m), natural(rgb)) > 40
    assert_tensorrt_compatible(graph)
    assert_engine_builds(build_network_graph(load_model(path).network, size, "fp16"))


def test_export_needs_no_torch(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    path = tmp_path / "frame.onnx"
    run_dehaze(
        "export", "--model", "aerial", "--size", "1280x720", "--precision", "fp16", "-o", path
    )
    frame = open_session(path.read_bytes(), 1).get_inputs()[0]
    assert (frame.shape, frame.type) == ([1, 720, 1280, 3], "tensor(uint8)")
    assert "WIDTHxHEIGHT" in run_dehaze_expecting_error("export", "--size", "720p", "-o", path)
    assert "[train]" in run_dehaze_expecting_error("train", "pipe")


def test_export_replaces_a_file_only_with_overwrite(tmp_path):
    path = tmp_path / "frame.onnx"
    path.write_text("existing")
    command = "export", "--model", "dcp", "--size", "64x48", "-o", path
    assert "--overwrite" in run_dehaze_expecting_error(*command) and path.read_text() == "existing"
    assert "plain inversion" in run_dehaze(*command, "--overwrite").stdout
    assert open_session(path.read_bytes(), 1).get_inputs()[0].shape == [1, 48, 64, 3]
