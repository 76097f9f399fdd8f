import shutil

import pytest
from training.conftest import TINY

from dehaze import DehazeError
from dehaze.cli.export import export
from dehaze.inference.model_card import load_model
from dehaze.training.recipe import load_recipe
from dehaze.training.trainer import train


def test_export_replaces_only_an_unedited_export_of_the_same_run(tmp_path):
    recipe = tmp_path / "tiny.yaml"
    run = tmp_path / "run"
    output = tmp_path / "mine.onnx"
    recipe.write_text(TINY)

    def train_and_export(step_count, **options):
        train(load_recipe(str(recipe), [f"steps={step_count}"], tmp_path), run)
        shutil.copyfile(run / "last.safetensors", run / "best.safetensors")
        export(output, str(run), **options)
        return load_model(output).card.training.steps

    assert train_and_export(1) == 1
    assert train_and_export(2) == 2
    expected = output.read_bytes()
    shutil.rmtree(run)
    with pytest.raises(DehazeError, match="other input"):
        train_and_export(1)
    assert output.read_bytes() == expected
    export(output, str(run), overwrite=True)
    assert load_model(output).card.training.steps == 1

    card = output.with_suffix(".yaml")
    card.write_text(card.read_text() + "# Approved for surveys.\n")
    with pytest.raises(DehazeError, match=r"mine\.yaml exists"):
        export(output, str(run))
    assert not list(tmp_path.glob(".partial-*"))
