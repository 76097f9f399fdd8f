"""`mspanet` and `damphn` are the networks that their names say."""

import hashlib

import cv2
import numpy as np
import onnx
import pytest
from support.images import add_veil

from dehaze import Dehazer
from dehaze.inference.model_card import load_model
from dehaze.storage import write_document


def write_with_zero_output_layer(name, path):
    """Copy a shipped model, with weights that make its backbone's output zero."""
    model = load_model(name)
    graph = onnx.load_from_string(model.graph)
    layer = [t for t in graph.graph.initializer if t.name.startswith("weights/backbone.last.")]
    assert len(layer) == 2
    for tensor in layer:
        tensor.raw_data = bytes(len(tensor.raw_data))
    onnx.save(graph, path)
    model.card.sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    write_document(path.with_suffix(".yaml"), model.card)
    return path


@pytest.mark.parametrize("name", ["mspanet", "damphn"])
def test_named_backbone_alone_removes_the_fog(name, foggy, tmp_path):
    shipped = Dehazer(name, "onnx", look="natural")
    zeroed = Dehazer(
        write_with_zero_output_layer(name, tmp_path / "a.onnx"), "onnx", look="natural"
    )
    assert shipped.card.network == name and "partner" not in shipped.card.settings
    frames = [add_veil(foggy.clear, opacity, 215) for opacity in (0.3, 0.7)]
    input_psnr, shipped_psnr, zeroed_psnr = (
        np.mean([cv2.PSNR(process(frame), foggy.clear) for frame in frames])
        for process in (np.asarray, shipped, zeroed)
    )
    assert shipped_psnr > input_psnr + 7 and shipped_psnr > zeroed_psnr + 3
