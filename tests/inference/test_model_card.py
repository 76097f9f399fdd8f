import codecs
import shutil

import msgspec
import numpy as np
import pytest

from dehaze import DehazeError, Dehazer
from dehaze.inference.model_card import is_model_card, list_shipped_models, read_model_card
from dehaze.storage import MODELS_DIRECTORY, read_yaml_mapping, write_document


def test_cards_load_in_any_text_encoding_and_invalid_models_are_rejected(tmp_path, foggy):
    dehazer = Dehazer(backend="onnx")
    path = tmp_path / "mine.onnx"
    card_path = tmp_path / "mine.yaml"
    shutil.copy(MODELS_DIRECTORY / "pipe.onnx", path)
    with pytest.raises(DehazeError, match=r"mine\.yaml is missing"):
        Dehazer(path)
    text = (MODELS_DIRECTORY / "pipe.yaml").read_text()
    for encoded in (codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(), text.encode("utf-16")):
        card_path.write_bytes(encoded)
        assert np.array_equal(Dehazer(path, "onnx")(foggy.hazy), dehazer(foggy.hazy))
    for edited, message in (
        (text.replace("format: 2", "format: 3", 1), "upgrade"),
        (text + "sha265: x", "sha265"),
        ("[", "YAML"),
        (text + "made: 2027-02-30", "day"),
    ):
        card_path.write_text(edited)
        with pytest.raises(DehazeError, match=message):
            Dehazer(path)
    card_path.write_text(text)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DehazeError, match="corrupt"):
        Dehazer(path)


def test_a_card_of_format_1_opens_with_its_runs_summed(tmp_path):
    run = {"recipe": {"name": "a"}, "steps": 7, "minutes": 1.5, "device": "CPU, fp32"}
    runs = [run | {"validation_psnr": psnr} for psnr in (20.0, 21.0)]
    old = read_yaml_mapping(MODELS_DIRECTORY / "pipe.yaml") | {"format": 1, "training": runs}
    write_document(tmp_path / "old.yaml", old)
    card = read_model_card(tmp_path / "old.yaml")
    shipped = read_model_card(MODELS_DIRECTORY / "pipe.yaml")
    assert msgspec.structs.astuple(card.training) == (2, 14, 3.0, ("CPU, fp32",), "a", 21.0)
    assert msgspec.structs.replace(card, training=shipped.training) == shipped


def test_is_model_card_rejects_other_yaml_files_and_missing_paths(tmp_path):
    (tmp_path / "recipe.yaml").write_text("steps: 10")
    assert is_model_card(MODELS_DIRECTORY / "pipe.yaml")
    assert not is_model_card(tmp_path / "recipe.yaml")
    assert not is_model_card(tmp_path / "missing.yaml")
    assert not is_model_card(tmp_path)


@pytest.mark.parametrize("name", list_shipped_models())
def test_a_shipped_card_has_under_90_lines(name):
    assert len((MODELS_DIRECTORY / f"{name}.yaml").read_text().splitlines()) < 90
