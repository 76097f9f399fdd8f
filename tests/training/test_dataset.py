import shutil

import numpy as np
import pytest
import torch

from dehaze.imaging.sampling import downsample_image
from dehaze.networks.heads import MapsNetwork, PredictedMaps
from dehaze.synthesis.overlays import MAX_UNAFFECTED_ALPHA
from dehaze.training.batches import stream_batches
from dehaze.training.dataset import SyntheticHazeDataset
from dehaze.training.recipe import DataRecipe, NetworkRecipe, SourceRecipe, load_recipe
from dehaze.training.scene_generation import downsample_to_float


@pytest.fixture(scope="module")
def data_root(pairs_directory, tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for source in load_recipe("aerial").data.sources.values():
        shutil.copytree(pairs_directory / "GT", root / source.directory, dirs_exist_ok=True)
    return root


def create_dataset(name, root, *overrides, validation=False):
    removed_sources = [f"data.sources.{source}=null" for source in ("rendered", "tabletops")]
    recipe = load_recipe(name, [*removed_sources, *overrides], root)
    return SyntheticHazeDataset(recipe.data, recipe.network, validation)


def compute_scattering_error(batch):
    """Return the hazy image minus the scattering model's prediction, in grey levels."""
    transmission = np.exp(-batch.optical_depth)[..., None]
    mixed = batch.clear * transmission + batch.airlight * (1 - transmission)
    return (batch.hazy * 255 - mixed) * batch.valid_mask[..., None]


@pytest.mark.parametrize("name", ["pipe", "aerial"])
def test_samples_match_their_maps_and_splits_are_disjoint(name, data_root):
    training_set, validation_set = (
        create_dataset(name, data_root, "data.linear_light_share=0", validation=v)
        for v in (False, True)
    )
    assert not set(training_set._scene_generator._photos) & set(
        validation_set._scene_generator._photos
    )
    batch = training_set.generate_batch((0,), 100)
    assert all(map(np.array_equal, batch, training_set.generate_batch((0,), 100)))
    assert np.abs(compute_scattering_error(batch)).mean((1, 2, 3)).max() < 4


@pytest.mark.parametrize("name", ["pipe", "aerial"])
def test_shipped_recipes_reduce_contrast_and_match_maps_in_linear_light(name, data_root):
    batch = create_dataset(name, data_root).generate_batch((0,), 150)
    assert all(np.isfinite(array).all() for array in batch) and batch.optical_depth.min() >= 0
    assert (batch.opacity > 0.999 - np.exp(-batch.optical_depth)).all()
    without_overlay = batch.overlay_alpha.max((1, 2)) == 0
    assert (
        255 * batch.hazy[without_overlay].std((1, 2)).mean()
        < 0.8 * batch.clear[without_overlay].std((1, 2)).mean()
    )
    # In linear light the maps are exact for black and for the airlight, and close in between.
    errors = np.abs(compute_scattering_error(batch)).mean((1, 2, 3))
    assert errors.mean() < 4 and errors.max() < 20


def test_augmented_copy_differs_only_under_overlay(data_root):
    batch = create_dataset(
        "pipe", data_root, "data.twin_share=1", "data.overlay_share=0"
    ).generate_batch((0,), 40)
    difference = np.abs(batch.hazy[40:] - batch.hazy[:40]).max(3) * 255
    assert not batch.overlay_alpha[:40].any() and (batch.overlay_alpha[40:] > 0.15).mean() > 0.05
    assert (
        difference[batch.overlay_alpha[40:] < MAX_UNAFFECTED_ALPHA].max()
        <= 10
        < difference[batch.valid_mask[40:] == 0].mean()
    )


@pytest.mark.parametrize("source_type", ["vista", "street"])
def test_outdoor_target_keeps_opaque_fog_with_high_opacity(source_type, pairs_directory):
    sources = {"view": SourceRecipe(source_type=source_type, directory="GT", haze={"fog": 1})}
    data = DataRecipe(sources=sources, root=str(pairs_directory))
    batch = SyntheticHazeDataset(data, NetworkRecipe(name="lite"), validation=False).generate_batch(
        (0,), 24
    )
    difference = np.abs(batch.clear - batch.hazy * 255).mean(3)
    unchanged = batch.optical_depth == 0
    assert 0.05 < unchanged.mean() < 0.7 and batch.opacity[unchanged].mean() > 0.9
    assert difference[unchanged].mean() < 0.5 < 20 < difference[~unchanged].mean()


@pytest.mark.parametrize("size", [(720, 576), (1283, 719), (50, 40)])
def test_training_and_torch_downsampling_match_inference(size):
    class Spy(MapsNetwork):
        def estimate_maps(self, rgb, depth):
            self.received_rgb = rgb
            return PredictedMaps(depth, rgb)

    rgb = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    spy = Spy((128, 96))
    expected = downsample_image(rgb, (128, 96))
    spy(torch.from_numpy(rgb).permute(2, 0, 1)[None].float())
    for other in (
        spy.received_rgb[0].numpy(),
        downsample_to_float(rgb, (128, 96)).transpose(2, 0, 1) * 255,
    ):
        assert np.abs(other - expected).max() < 0.51 and abs((other - expected).mean()) < 0.03


def test_workers_share_cached_images(data_root, tmp_path):
    root = shutil.copytree(data_root, tmp_path / "data")
    dataset = create_dataset("pipe", root, "data.twin_share=0")
    shutil.rmtree(root)
    batches = stream_batches(dataset, (0,), 4, 1, 0, worker_count=1, device=torch.device("cpu"))
    assert len(next(batches).hazy) == 4
