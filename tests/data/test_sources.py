import shutil

import numpy as np
import pytest

from dehaze import DehazeError
from dehaze.io.images.files import read_rgb, write_image
from dehaze.training.pack import pack_images
from dehaze.training.recipe import load_recipe
from dehaze.training.sources import SourcePhoto, load_source


def make_noise_image(seed, shape=(48, 64, 3)):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("has_val", [True, False])
def test_finetune_validation_is_disjoint_from_training_across_sources(tmp_path, has_val):
    for recording in range(12):
        split = tmp_path / ("train" if recording < 10 else "val")
        name = f"run{recording}_f0"
        write_image(split / "clear" / f"{name}.png", make_noise_image(recording))
        write_image(split / "depth" / f"{name}.png", np.full((48, 64), 900, np.uint16))
        for version in range(1 + recording % 3):
            write_image(split / "hazy" / f"{name}_fog{version}.png", make_noise_image(recording))
    if not has_val:
        shutil.rmtree(tmp_path / "val")
    data = load_recipe("finetune", root=tmp_path).data
    splits = [load_source(source, data, (32, 24)) for source in data.sources.values()]
    trained, validated = (
        {
            item.path if isinstance(item, SourcePhoto) else item.clear
            for items in split
            for item in items
        }
        for split in zip(*splits, strict=True)
    )
    assert not trained & validated
    assert (len(trained), len(validated)) == ((10, 2) if has_val else (9, 1))


def test_pack_limits_image_size_and_rejects_invalid_input(tmp_path):
    write_image(tmp_path / "in" / "a.png", make_noise_image(0, (300, 1000, 3)))
    write_image(tmp_path / "in" / "a.jpg", make_noise_image(1))
    with pytest.raises(DehazeError, match=r"would both become a\.jpg"):
        pack_images(tmp_path / "in", tmp_path / "out", 100)
    (tmp_path / "in" / "a.jpg").rename(tmp_path / "in" / "b.jpg")
    (tmp_path / "in" / "c.png").touch()
    with pytest.raises(DehazeError, match=r"c\.png"):
        pack_images(tmp_path / "in", tmp_path / "out", 100)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    (tmp_path / "in" / "c.png").unlink()
    pack_images(tmp_path / "in", tmp_path / "out", 100)
    shapes = [read_rgb(path).shape[:2] for path in sorted((tmp_path / "out").iterdir())]
    assert shapes == [(30, 100), (48, 64)]
