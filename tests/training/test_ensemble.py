import pytest
import torch

from dehaze.errors import DehazeError
from dehaze.training import trainer
from dehaze.training.export import export_model
from dehaze.training.pretrained import load_pretrained
from dehaze.training.recipe import load_recipe

DAMPHN_OVERRIDE = (
    "network={name: damphn, settings: {widths: null, context: null, mspa: null, width: 4}}"
)


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@pytest.fixture
def run_directories(tiny_recipe, tmp_path):
    trainer.train(load_recipe(tiny_recipe, ["steps=2"]), tmp_path / "small")
    trainer.train(load_recipe(tiny_recipe, ["steps=2", DAMPHN_OVERRIDE]), tmp_path / "large")
    return str(tmp_path / "large"), str(tmp_path / "small")


def test_ensemble_export_is_weighted_mean_of_backbones(run_directories, tmp_path):
    export_model(run_directories[0], tmp_path / "both.onnx", partner=run_directories[1])
    large, small, ensemble = (
        load_pretrained(str(name)).create_network().eval()
        for name in (*run_directories, tmp_path / "both.onnx")
    )
    features = torch.randn(1, 12, 32, 32)
    own = torch.nn.functional.avg_pool2d(large.backbone(features), 2)
    flip_sum = small.backbone(features) + small.backbone(features.flip(3)).flip(3)
    torch.testing.assert_close(ensemble.backbone(features), 0.3 * own + 0.35 * flip_sum)
    assert are_weights_equal(ensemble.screen.state_dict(), small.screen.state_dict())


def test_recipe_network_drops_partner_and_fine_tuning_trains_both(
    run_directories, tiny_recipe, tmp_path
):
    export_model(run_directories[0], tmp_path / "both.onnx", partner=run_directories[1])
    init_overrides = [f"init={tmp_path / 'both.onnx'}", "steps=2"]
    trainer.train(load_recipe(tiny_recipe, [*init_overrides, DAMPHN_OVERRIDE]), tmp_path / "alone")
    assert (
        load_pretrained(str(tmp_path / "alone")).recipe
        == load_pretrained(run_directories[0]).recipe
    )
    trainer.train(load_recipe(tiny_recipe, [*init_overrides, "network=null"]), tmp_path / "tuned")
    before, after = (
        load_pretrained(str(tmp_path / name)).weights for name in ("both.onnx", "tuned")
    )
    for key in ("backbone.own.last.weight", "backbone.partner.last.weight"):
        assert not torch.equal(before[key], after[key])


def test_frozen_partner_is_unchanged_by_training_and_resuming(tiny_recipe, tmp_path):
    small = "network={name: lite, size: [32, 32], settings: {widths: [8, 8], mspa: true}}"
    trainer.train(load_recipe(tiny_recipe, [small, "steps=2"]), tmp_path / "small")
    export_model(str(tmp_path / "small"), tmp_path / "both.onnx", partner=str(tmp_path / "small"))
    frozen = "frozen=[screen, backbone.partner, backbone.own_share]"
    init_overrides = [f"init={tmp_path / 'both.onnx'}", "network=null", "optimiser=muon", frozen]
    for steps in (2, 3):
        trainer.train(
            load_recipe(tiny_recipe, [*init_overrides, f"steps={steps}"]), tmp_path / "run"
        )
    before = load_pretrained(str(tmp_path / "both.onnx")).weights
    after = load_pretrained(str(tmp_path / "run/last.safetensors")).weights
    changed = {key for key in before if not torch.allclose(before[key], after[key])}
    assert all(key.startswith("backbone.own.") for key in changed)
    assert any("running_mean" in key for key in changed) and "backbone.own.last.weight" in changed


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        (["frozen=[screen]"], "give `init` too"),
        (["network=null", "init=pipe", "frozen=[backbone.partner]"], "no module .* backbone.stem"),
        (["network=null", "init=pipe", "frozen=[backbone, screen]"], "no weights to train"),
    ],
)
def test_invalid_frozen_list_is_rejected(overrides, pattern, tiny_recipe, tmp_path):
    with pytest.raises(DehazeError, match=pattern):
        trainer.train(load_recipe(tiny_recipe, overrides), tmp_path / "run")


def test_add_partner_replaces_previous_partner():
    expected = load_pretrained("damphn").add_partner(load_pretrained("aerial"), 0.3)
    replaced = expected.add_partner(load_pretrained("pipe"), 0.5).add_partner(
        load_pretrained("aerial"), 0.3
    )
    assert replaced.recipe == expected.recipe and are_weights_equal(
        replaced.weights, expected.weights
    )


def test_incompatible_partner_is_rejected(run_directories, tmp_path):
    for partner, pattern in (
        (run_directories[0], "must be a `lite`"),
        ("pipe", "same head, size and screen"),
    ):
        with pytest.raises(DehazeError, match=pattern):
            export_model(run_directories[0], tmp_path / "both.onnx", partner=partner)
    with pytest.raises(DehazeError, match="no effect without --partner"):
        export_model(run_directories[0], tmp_path / "both.onnx", ensemble_weight=0.5)
    assert not (tmp_path / "both.onnx").exists()
