import codecs
import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import cv2
import msgspec
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.camera import FakeCamera
from support.commands import DEHAZE_COMMAND
from support.ros import get_message_pixels
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dehaze import DehazeError, Dehazer
from dehaze.storage import RECIPES_DIRECTORY
from dehaze.training import losses, train_step, trainer
from dehaze.training.checkpoint import Checkpoint
from dehaze.training.export import export_model
from dehaze.training.pretrained import build_network, load_pretrained
from dehaze.training.recipe import load_recipe


def load_last_checkpoint(run_directory):
    return Checkpoint.load(run_directory / "last.safetensors")


def test_killed_run_resumes_exactly(tiny_recipe, tmp_path):
    killed = tmp_path / "killed"
    uninterrupted = tmp_path / "whole"
    command = [
        *DEHAZE_COMMAND,
        "train",
        tiny_recipe,
        "-o",
        killed,
        "--set",
        "steps=150",
        "--workers",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not (killed / "last.safetensors").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert 0 < load_last_checkpoint(killed).state.step < 150

    recipe = load_recipe(tiny_recipe, ["steps=150"])
    torch.set_num_threads(1)
    trainer.train(recipe, killed, worker_count=1)
    state = trainer.train(recipe, uninterrupted)
    torch.testing.assert_close(
        load_last_checkpoint(killed).tensors,
        load_last_checkpoint(uninterrupted).tensors,
        rtol=0,
        atol=0,
    )

    events = EventAccumulator(str(uninterrupted)).Reload()
    scores = [event.value for event in events.Scalars("validation/psnr")]
    assert (
        Checkpoint.load(uninterrupted).state.validation_psnr
        == state.best_psnr
        == pytest.approx(max(scores))
    )
    assert scores[-1] > scores[0] + 1 and events.Tags()["images"]
    with pytest.raises(DehazeError, match="different `rate`"):
        trainer.train(load_recipe(tiny_recipe, ["rate=0.5"]), uninterrupted)


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tiny_recipe, tmp_path, monkeypatch):
    step = train_step.TrainStep.step

    def step_with_nan(self, batch, learning_rate, step_index):
        return step(
            self,
            batch._replace(clear=batch.clear * (np.nan if step_index == 5 else 1)),
            learning_rate,
            step_index,
        )

    monkeypatch.setattr(train_step.TrainStep, "step", step_with_nan)
    with pytest.raises(DehazeError, match=r"NaN by step 8.*last good"):
        trainer.train(load_recipe(tiny_recipe), tmp_path)
    assert load_last_checkpoint(tmp_path).state.step == 4
    assert all(
        tensor.isfinite().all()
        for tensor in load_last_checkpoint(tmp_path).tensors["network"].values()
    )


def test_two_processes_train_one_model(tiny_recipe, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [
        *torchrun,
        "-m",
        "dehaze",
        "train",
        tiny_recipe,
        "-o",
        tmp_path / "two",
        "--set",
        "steps=null",
        "--set",
        "epochs=1",
    ]
    subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    # 108 training pipes, at 4 samples a step in each of 2 processes.
    assert load_last_checkpoint(tmp_path / "two").state.step == 14
    trainer.train(load_recipe(tiny_recipe, ["steps=14"]), tmp_path / "one")
    two, one = (
        load_last_checkpoint(tmp_path / name).tensors["network"]["backbone.last.weight"]
        for name in ("two", "one")
    )
    assert not torch.equal(two, one)
    torch.manual_seed(0)
    untrained = build_network(load_recipe(tiny_recipe).network).backbone.last.weight
    average = load_last_checkpoint(tmp_path / "two").tensors["average"]["backbone.last.weight"]
    assert (average - two).norm() < (average - untrained).norm()


@pytest.mark.parametrize("name", ["pipe", "aerial", "mspanet", "damphn"])
def test_shipped_models_match_their_recipe_and_onnx_output(name, foggy):
    pretrained = load_pretrained(name)
    assert pretrained.recipe == load_recipe(name).network
    with torch.no_grad():
        clear = pretrained.create_network().eval()(
            torch.from_numpy(foggy.hazy).permute(2, 0, 1)[None] / 255
        )
    clear = (clear[0].permute(1, 2, 0) * 255).round().clamp(0, 255).byte().contiguous().numpy()
    assert cv2.PSNR(clear, Dehazer(name, look="natural")(foggy.hazy)) > 36


def test_fine_tuning_in_mixed_precision_keeps_the_history_and_credit(tiny_recipe, tmp_path, foggy):
    overrides = ["network=null", "init=pipe", "steps=2", "rate=1e-6", "precision=bf16"]
    assert trainer.train(
        load_recipe(tiny_recipe, overrides, tmp_path), tmp_path / "run"
    ).device.endswith("bf16")
    card = export_model(str(tmp_path / "run"), tmp_path / "mine.onnx")
    shipped = Dehazer().card
    before = shipped.training
    after = card.training
    assert (after.runs, after.recipe) == (before.runs + 1, "tiny")
    assert after.minutes >= before.minutes and set(after.devices) >= set(before.devices)
    assert card.training.steps == shipped.training.steps + 2 and set(card.credit) == {
        "Rendered",
        *shipped.credit,
    }
    assert str(tmp_path) not in (tmp_path / "mine.yaml").read_text()
    assert cv2.PSNR(Dehazer(tmp_path / "mine.onnx")(foggy.hazy), Dehazer()(foggy.hazy)) > 25
    with pytest.raises(DehazeError, match="not a model card"):
        export_model(str(tmp_path / "run"), Path(tiny_recipe).with_suffix(".onnx"))


@pytest.mark.parametrize("name", ["damphn", pytest.param("mspanet", marks=pytest.mark.slow)])
def test_paper_size_network_trains_exports_and_runs_in_node(
    name, pairs_directory, tmp_path, ros, foggy, monkeypatch
):
    # VGG16 keeps random weights, because the pretrained ones are a 500 MB download.
    monkeypatch.setattr(losses.PerceptualLoss, "load_pretrained", lambda self: self)
    overrides = [
        "epochs=null",
        "steps=2",
        "batch=2",
        "network.size=[64, 32]",
        "data.validation_samples=2",
    ]
    trainer.train(load_recipe(f"{name}-paper", overrides, pairs_directory), tmp_path / "run")
    path = tmp_path / "paper.onnx"
    assert export_model(str(tmp_path / "run"), path).parameters in (3_407_355, 52_824_599)
    ros.start("node", model=path, backend="onnx")
    rgb = foggy.hazy[:45, :61].copy()
    assert (
        cv2.PSNR(
            get_message_pixels(FakeCamera(ros, rgb).send_and_receive()), Dehazer(path, "onnx")(rgb)
        )
        > 50
    )


def test_perceptual_loss_uses_three_vgg_layers():
    loss = losses.PerceptualLoss()
    # conv1_2, conv2_2 and conv3_2 after their ReLUs, as torchvision numbers VGG16.
    assert loss.feature_indices == [3, 8, 13]
    image = torch.rand(1, 3, 16, 16)
    assert loss(image, image) == 0 < loss(image, image.flip(3))


def test_loading_a_checkpoint_never_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "best.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(DehazeError, match="not a valid checkpoint"):
        load_pretrained(str(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "path", sorted(RECIPES_DIRECTORY.glob("*.yaml")), ids=lambda path: path.stem
)
def test_shipped_recipes_load(path):
    recipe = load_recipe(path.stem)
    with torch.device("meta"):
        assert recipe.init or list(build_network(recipe.network).parameters())


def test_recipe_accepts_bom_and_crlf_and_reports_typos(tiny_recipe):
    clean = load_recipe(tiny_recipe)
    path = Path(tiny_recipe)
    text = path.read_text()
    path.write_bytes(
        codecs.BOM_UTF8 + text.replace("\n", "\r\n").replace("steps: 12", "steps: 1.2e1").encode()
    )
    assert load_recipe(tiny_recipe) == clean and clean.learning_rate == 0.001
    for invalid_text, pattern in (
        (text + "bacth: 3", "bacth"),
        (text.replace("reuse", "resue"), "resue"),
        (text.replace("lamp:", "lmap:"), "lmap"),
        (text + "rate: 1", "duplicate key"),
        (text.replace("batch: 4", "batch: 0"), "batch"),
        (text + "extends: tiny.yaml", "extends itself"),
    ):
        path.write_text(invalid_text)
        with pytest.raises(DehazeError, match=pattern):
            load_recipe(tiny_recipe)


def test_step_schedule_matches_paper():
    recipe = load_recipe("mspanet-paper")
    assert [
        trainer.get_learning_rate(recipe, 0, epoch) for epoch in (24.9, 25, 99)
    ] == pytest.approx([1e-4, 1e-5, 1e-7])


def test_unpaired_file_is_named_in_error(pairs_directory, tmp_path):
    shutil.copytree(pairs_directory, tmp_path / "set")
    (tmp_path / "set" / "GT" / "01_GT.png").unlink()
    with pytest.raises(DehazeError, match=r"01_hazy\.png has no ground truth"):
        trainer.train(load_recipe("mspanet-paper", root=tmp_path / "set"), tmp_path / "run")


def test_untrained_overlay_mask_does_not_change_output(tiny_recipe, tmp_path):
    trainer.train(load_recipe(tiny_recipe, ["network.screen=false", "steps=2"]), tmp_path / "old")
    old = load_pretrained(str(tmp_path / "old"))
    image = torch.rand(1, 3, 32, 32)
    extended = old.add_overlay_mask().create_network().eval()
    torch.testing.assert_close(extended(image), old.create_network().eval()(image))
    state = trainer.train(
        load_recipe(tiny_recipe, [f"init={tmp_path / 'old'}", "steps=2"]), tmp_path / "new"
    )
    assert state.recipe.network.overlay_mask and state.prior_training.steps == 2


def test_format_1_checkpoint_keeps_history_and_credit(tiny_recipe, tmp_path):
    trainer.train(load_recipe(tiny_recipe, ["steps=2"]), tmp_path)
    state = msgspec.to_builtins(load_last_checkpoint(tmp_path).state)
    recipe = {"name": "first", "data": {"sources": {"a": {"credit": "Someone"}}}}
    run = {"recipe": recipe, "steps": 5, "minutes": 1, "device": "CPU", "validation_psnr": None}
    del state["earlier_credit"]
    header = {"dehaze": json.dumps(state | {"format": 1, "earlier": [run]})}
    save_file(load_file(tmp_path / "last.safetensors"), tmp_path / "old.safetensors", header)
    pretrained = load_pretrained(str(tmp_path / "old.safetensors"))
    assert pretrained.training.steps == 7 and pretrained.credit == ("Rendered", "Someone")
