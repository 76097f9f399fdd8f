import pytest
from hypothesis import given
from hypothesis import strategies as st

from dehaze import DehazeError
from dehaze.data.pairs import find_clear_images, find_pairs
from dehaze.data.splits import split_groups


@pytest.mark.parametrize(
    ("input_directory", "hazy", "clear"),
    [
        (".", "hazy/a.png", "clear/a.png"),
        (".", "hazy/1400_1.png", "gt/1400.png"),
        (".", "haze/0001_0.8_0.2.jpg", "clear/0001.png"),
        (".", "hazy/01_outdoor_hazy.jpg", "GT/01_outdoor_GT.JPG"),
        (".", "01_hazy.png", "01_GT.png"),
        (".", "hazy_test_1800_448_png/7_3.png", "color_test_1800_448_png/7.png"),
        ("hazy_test_448", "hazy_test_448/7.png", "color_test_448/7.png"),
    ],
)
def test_public_dataset_layouts(tmp_path, input_directory, hazy, clear):
    others = ["color_train_448/7.png", "hazy_train_448/7.png"] if input_directory != "." else []
    for name in (hazy, clear, *others):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for metadata_name in ("Thumbs.db", "._a.png"):
        (tmp_path / hazy).with_name(metadata_name).touch()
    (pair,) = find_pairs(tmp_path / input_directory)
    assert (pair.hazy, pair.clear) == (tmp_path / hazy, tmp_path / clear)


def test_duplicate_scene_name_is_rejected(tmp_path):
    for name in ("hazy/a.png", "clear/a.png", "clear/a.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(DehazeError, match="have the same scene name"):
        find_pairs(tmp_path)


@given(st.lists(st.text("abc", max_size=4), min_size=1), st.integers(0, 9))
def test_split_is_order_independent_and_fills_splits_in_order(group_ids, seed):
    weights = {"train": 7, "val": 2, "test": 1}
    assignments = split_groups(group_ids, weights, seed)
    assert assignments == split_groups(
        group_ids[::-1], weights, seed
    ) and assignments.keys() == set(group_ids)
    assert set(assignments.values()) == set(list(weights)[: len(assignments)])


def test_depth_of_a_name_prefix_is_not_matched(tmp_path):
    names = "clear/pipe_1 clear/pipe_1_2 hazy/pipe_1_fog0 hazy/pipe_1_2_fog0 depth/pipe_1"
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.png").touch()
    depth = tmp_path / "depth" / "pipe_1.png"
    assert [depth_path for _, depth_path in find_clear_images(tmp_path)] == [depth, None]
    assert [pair.depth for pair in find_pairs(tmp_path)] == [None, depth]
