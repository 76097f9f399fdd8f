"""Training for a short time on another machine: archives, deadlines and distillation."""

import os
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.commands import run_dehaze

from dehaze import DehazeError
from dehaze.cli.train import pack_dataset
from dehaze.io.images.files import read_depth_m, read_rgb, write_image
from dehaze.networks import build
from dehaze.training import trainer
from dehaze.training.checkpoint import Checkpoint
from dehaze.training.pretrained import load_pretrained
from dehaze.training.recipe import load_recipe
from dehaze.training.train_step import TrainStep

RECIPE = """
init: pipe
data:
  validation_samples: 2
  sources:
    photos: {kind: room, folder: photos, haze: {veil: 1}}
    scans: {kind: rgbd, folder: scans, haze: {veil: 1}}
    unused: {kind: room, folder: unused, weight: 0, haze: {veil: 1}}
loss: {rmse: 1}
batch: 2
steps: 2
rate: 1e-4
"""


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text(RECIPE)
    rng = np.random.default_rng(0)
    names = [f"photos/{index}" for index in range(40)] + ["unused/a", "scans/test/clear/a"]
    for name in [*names, "scans/train/clear/a", "scans/val/clear/b"]:
        write_image(tmp_path / f"data/{name}.png", rng.integers(256, size=(96, 128, 3), dtype="u1"))
    depth_mm = rng.integers(9000, size=(96, 128), dtype="u2")
    write_image(tmp_path / "data/scans/train/depth/a.png", depth_mm)
    np.save(tmp_path / "b.npy", depth_mm.astype("f4") / 7)
    (tmp_path / "data/scans/val/depth").mkdir()
    (tmp_path / "b.npy").rename(tmp_path / "data/scans/val/depth/b.npy")
    return tmp_path / "data"


def test_archive_has_only_what_the_recipe_reads_and_trains(data_directory, tiny_recipe, tmp_path):
    trainer.train(load_recipe(tiny_recipe, ["steps=1"]), tmp_path / "run")
    archive_path = tmp_path / "job.tar.gz"
    overrides = ["init=run"]
    pack_dataset(data_directory, archive_path, ["mine.yaml"], overrides=overrides)
    unlimited_bytes = archive_path.stat().st_size
    max_mib = (unlimited_bytes - 150_000) / 2**20
    with pytest.raises(DehazeError, match="exists"):
        pack_dataset(data_directory, archive_path, ["mine.yaml"], max_mib, overrides)
    pack_dataset(data_directory, archive_path, ["mine.yaml"], max_mib, overrides, overwrite=True)
    assert unlimited_bytes - 250_000 < archive_path.stat().st_size <= max_mib * 2**20

    with tarfile.open(archive_path) as archive:
        archive.extractall(tmp_path / "remote", filter="data")
    job = tmp_path / "remote/job"
    assert not any((job / name).exists() for name in ("data/unused", "data/scans/test"))
    assert not (job / "dehaze/models").exists()
    assert read_rgb(job / "data/photos/0.webp").shape == (96, 128, 3)
    for packed, original in (("train/depth/a.png",) * 2, ("val/depth/b.tif", "val/depth/b.npy")):
        np.testing.assert_array_equal(
            read_depth_m(job / "data/scans" / packed),
            read_depth_m(data_directory / "scans" / original),
        )
    for name in ("data", "run"):
        (tmp_path / name).rename(tmp_path / f"{name}-moved")
    # Only the archive's copy of the package has a recipe with this name.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = run_dehaze("train", "mine", "--workers", 0, cwd=job, env=environment)
    assert result.stdout.splitlines()[-1].startswith("2 steps")


def test_archive_has_the_shipped_model_or_is_not_written(data_directory, tmp_path):
    archive_path = tmp_path / "job.tar.gz"
    with pytest.raises(DehazeError, match="exceed 1 MiB"):
        pack_dataset(data_directory, archive_path, ["mine.yaml"], 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "mine.yaml"]
    pack_dataset(data_directory, archive_path, ["mine.yaml"])
    with tarfile.open(archive_path) as archive:
        models = [name for name in archive.getnames() if "/models/" in name]
    assert models == ["job/dehaze/models/pipe.onnx", "job/dehaze/models/pipe.yaml"]


@pytest.fixture
def clock(monkeypatch):
    """A fake clock on which the first step, which compiles, takes 100 s and each other 12 s."""
    clock = SimpleNamespace(now=0.0, learning_rates=[])
    step = TrainStep.step

    def run_timed_step(self, batch, learning_rate, step_index):
        clock.now += 12 if step_index else 100
        clock.learning_rates.append(learning_rate)
        return step(self, batch, learning_rate, step_index)

    monkeypatch.setattr(TrainStep, "step", run_timed_step)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_deadline_includes_compilation_and_ends_the_schedule(tiny_recipe, tmp_path, clock):
    recipe = load_recipe(tiny_recipe, ["steps=100000", "validate_every=100000"])
    state = trainer.train(recipe, tmp_path / "run", deadline=300)
    assert 260 < clock.now <= 290
    assert clock.learning_rates[-1] < 0.15 * max(clock.learning_rates)
    assert Checkpoint.load(tmp_path / "run").state.step == state.step


def test_deadline_that_passes_during_compilation_is_an_error(tiny_recipe, tmp_path, clock):
    with pytest.raises(DehazeError, match="used up --time-limit"):
        trainer.train(load_recipe(tiny_recipe), tmp_path / "run", deadline=90)


def test_distillation_moves_the_student_towards_the_teacher(tiny_recipe, tmp_path, foggy):
    # The teacher's output is far from the ground truth, so the other losses do not lead to it.
    trainer.train(load_recipe(tiny_recipe, ["steps=1"]), tmp_path / "teacher")
    checkpoint = Checkpoint.load(tmp_path / "teacher")
    checkpoint.tensors["average"]["backbone.last.bias"] -= 3
    checkpoint.save(tmp_path / "teacher/best.safetensors")
    hazy = torch.tensor(foggy.hazy[:32, :32] / 255).float().permute(2, 0, 1)[None]

    def dehaze_with_run(name):
        network = load_pretrained(str(tmp_path / name)).create_network().eval()
        return network.dehaze_sample(hazy, torch.zeros(1, 1, 32, 32))

    common = ["steps=20", "rate=0.02", "averaging=0", "validate_every=20"]
    distances = {}
    for name, overrides in (
        ("alone", []),
        ("student", [f"teacher={tmp_path / 'teacher'}", "loss.distillation=30"]),
    ):
        trainer.train(load_recipe(tiny_recipe, common + overrides), tmp_path / name)
        distances[name] = (dehaze_with_run(name) - dehaze_with_run("teacher")).abs().mean()
    assert distances["student"] < distances["alone"] / 2


@pytest.mark.parametrize("override", ["teacher=pipe", "loss.distillation=1"])
def test_teacher_and_distillation_require_each_other(tiny_recipe, override):
    with pytest.raises(DehazeError, match="require each other"):
        load_recipe(tiny_recipe, [override])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("mspanet", {"width": 2, "blocks": 1, "middle_blocks": 1}), ("damphn", {"width": 8})],
)
def test_half_size_backbone_sees_only_block_means(name, settings):
    # Multiples of 1/16 have exact means, whatever the order of summation.
    inputs = torch.randint(16, (1, 12, 96, 128)) / 16
    # This swaps the two columns of each 2x2 block.
    swapped = inputs.unflatten(3, (-1, 2)).flip(4).flatten(3)
    for half_size in (False, True):
        torch.manual_seed(0)
        backbone = build(name, "maps", (128, 96), half_size=half_size, **settings).backbone.eval()
        for parameter in backbone.parameters():
            torch.nn.init.normal_(parameter, std=0.1)
        assert torch.equal(backbone(inputs), backbone(swapped)) == half_size
