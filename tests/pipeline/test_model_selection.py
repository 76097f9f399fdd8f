import pytest

from dehaze.errors import DehazeError
from dehaze.inference import hardware
from dehaze.inference.trt import cuda, engine_builder
from dehaze.pipeline.model_selection import QUALIFIED_AS_DEFAULT, select_model


@pytest.fixture(autouse=True)
def qualified_models_on_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "has_gpu", lambda: True)
    for library in (cuda, engine_builder):
        monkeypatch.setattr(library, "is_installed", lambda: True)
    for name in QUALIFIED_AS_DEFAULT:
        monkeypatch.setitem(QUALIFIED_AS_DEFAULT, name, True)


@pytest.mark.parametrize(("scene", "large_model"), [("pipe", "mspanet"), ("aerial", "damphn")])
@pytest.mark.parametrize("backend", ["auto", "tensorrt"])
def test_auto_selects_large_model_only_if_qualified(monkeypatch, scene, large_model, backend):
    assert select_model("auto", scene, backend).name == large_model
    monkeypatch.setitem(QUALIFIED_AS_DEFAULT, large_model, False)
    selection = select_model("auto", scene, backend)
    assert selection.name == scene
    assert f"{large_model} does not meet" in selection.reason


@pytest.mark.parametrize("scene", ["pipe", "aerial"])
@pytest.mark.parametrize(
    ("module", "check", "reason"),
    [
        (hardware, "has_gpu", "no NVIDIA GPU"),
        (cuda, "is_installed", "pycuda"),
        (engine_builder, "is_installed", "TensorRT"),
    ],
)
def test_auto_selects_small_model_without_tensorrt(monkeypatch, scene, module, check, reason):
    monkeypatch.setattr(module, check, lambda: False)
    selection = select_model("auto", scene, "auto")
    assert selection.name == scene
    assert reason in selection.reason


def test_onnx_backend_selects_small_model():
    assert select_model("auto", "aerial", "onnx").name == "aerial"


@pytest.mark.parametrize("model", ["pipe", "damphn", "exports/auto.onnx"])
def test_other_names_pass_through(model):
    assert select_model(model, "pipe", "auto").name == model


def test_unknown_scene_is_rejected():
    with pytest.raises(DehazeError, match="'sewer': choose from pipe, aerial"):
        select_model("auto", "sewer", "auto")
