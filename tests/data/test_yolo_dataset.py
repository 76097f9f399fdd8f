"""Recognition of YOLO dataset layouts."""

from pathlib import Path

import pytest

from dehaze.data.yolo_config import ensure_validation_split, write_config
from dehaze.data.yolo_dataset import UNSPLIT, find_yolo_dataset, get_label_path
from dehaze.errors import DehazeError


def create_images(root, *names):
    for name in names:
        for path in (root / name, get_label_path(root / name)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("2 0.5 0.5 0.2 0.2\n")
    return [root / name for name in names]


@pytest.mark.parametrize(
    ("pattern", "config"),
    [
        ("{}/images/a.jpg", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        ("{}/images/a.jpg", "train: train\\images\nvalidation: valid\\images"),
        ("images/{}/a.jpg", "path: /content/elsewhere\ntrain: images/train\nval: images/valid"),
        ("set/images/{}/a.jpg", "path: set\ntrain: [images/train]\nval: images/valid\ntest:"),
        ("images/{}.jpg", "train: train.txt\nval: [images/valid.jpg]"),
        ("{}/a.jpg", "train: train\nval: valid"),
        ("{}/images/a.jpg", None),
        ("images/{}/a.jpg", None),
    ],
)
def test_layouts_give_the_same_splits(tmp_path, pattern, config):
    train, val = create_images(tmp_path, pattern.format("train"), pattern.format("valid"))
    (tmp_path / "train.txt").write_bytes(b"\xef\xbb\xbf./images/train.jpg\r\n\r\n")
    if config:
        (tmp_path / "data.yaml").write_text(config + "\nnames: {1: 7, 0: no}\nkpt_shape: [4, 3]")
    else:
        (tmp_path / "classes.txt").write_text("no\n7\n")
    dataset = find_yolo_dataset(tmp_path)
    assert dataset.root == tmp_path
    assert dataset.splits == {"train": [train], "val": [val]}
    assert dataset.class_names == ["no", "7"]
    if config:
        assert dataset.metadata == {"kpt_shape": [4, 3]}
        assert find_yolo_dataset(tmp_path / "data.yaml") == dataset


def test_label_path_replaces_the_last_images_directory():
    assert get_label_path(Path("/images/a/images/b/c.1.png")) == Path("/images/a/labels/b/c.1.txt")


def test_single_split_takes_class_names_from_parent(tmp_path):
    images = create_images(tmp_path, "valid/images/a.jpg")
    (tmp_path / "data.yaml").write_text("val: ../valid/images\nnames: [crack]")
    dataset = find_yolo_dataset(tmp_path / "valid")
    assert (dataset.splits, dataset.class_names) == ({UNSPLIT: images}, ["crack"])


def test_other_directories_are_not_datasets(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/a.jpg").touch()
    (tmp_path / "data.yaml").write_text("camera: front")
    (tmp_path / "notes.yaml").write_text("[")
    assert find_yolo_dataset(tmp_path) is None
    assert find_yolo_dataset(tmp_path / "images/a.jpg") is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("train: absent\nnc: 1", "absent is missing"),
        ("train: images\nnames: {1: crack}", "`names` must be"),
        ("camera: front", "not a YOLO dataset"),
    ],
)
def test_invalid_config_is_rejected(tmp_path, config, message):
    create_images(tmp_path, "images/a.jpg")
    (tmp_path / "data.yaml").write_text(config)
    with pytest.raises(DehazeError, match=message):
        find_yolo_dataset(tmp_path / "data.yaml")


def test_unsplit_dataset_gets_disjoint_splits_and_class_names(tmp_path):
    images = create_images(tmp_path, *(f"images/{index}.jpg" for index in range(1, 11)))
    write_config(ensure_validation_split(find_yolo_dataset(tmp_path)), tmp_path)
    dataset = find_yolo_dataset(tmp_path)
    assert dataset.splits == {"train": images[:8], "val": images[8:]}
    assert dataset.class_names == ["class_0", "class_1", "class_2"]
