"""A YOLO dataset on the command line of `dehaze run`."""

from pathlib import Path

import pytest

from dehaze.data.yolo_dataset import find_yolo_dataset

LABEL = "0 0.5 0.5 0.2 0.2\n"


@pytest.fixture
def dataset(hazy):
    for split in ("train", "val"):
        for directory in ("images", "labels"):
            Path("in", directory, split).mkdir(parents=True)
        hazy.save(f"in/images/{split}/a.jpg")
        Path(f"in/labels/{split}/a.txt").write_text(LABEL)
    Path("in/data.yaml").write_text("train: images/train\nval: images/val\nnames: [crack]\n")


@pytest.mark.parametrize("source", ["in", "in/data.yaml"])
def test_dataset_gives_a_dataset(run, dataset, source):
    assert "2 label files" in run(source, "-o", "out", "--look", "detect").out
    assert len(find_yolo_dataset(Path("out")).images) == 2
    assert Path("out/labels/val/a.txt").read_text() == LABEL
    assert "2 already done" in run(source, "-o", "out", "--look", "detect").out
    assert "Scanned 2 of 2 images" in run(source, "--log", "haze.csv").out


def test_readable_images_are_labelled_when_one_fails(run, dataset):
    Path("in/images/train/b.jpg").write_bytes(b"\xff\xd8")
    assert "1 failed" in run("in", "-o", "out", fails=True).err
    assert Path("out/labels/train/a.txt").read_text() == LABEL
