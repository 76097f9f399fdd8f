from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawler_videos import make_wall_texture

from dehaze.data.grouping import group_by_name, group_images, make_thumbnail
from dehaze.data.splits import split_groups, split_train_val
from dehaze.io.images.files import encode_image


def make_pan_sequence(seed, count, step):
    return [make_wall_texture(seed, 400)[:, n * step : n * step + 160] for n in range(count)]


def group_named_images(names, images):
    return group_images([Path(name) for name in names], [make_thumbnail(rgb) for rgb in images])


def normalize_groups(group_ids):
    return [group_ids.index(group_id) for group_id in group_ids]


@pytest.mark.parametrize(
    "name_format", ["frame_{:04d}.png", "{}.jpg", "IMG{}.JPG", "take ({}).png"]
)
def test_numbered_sequences_are_grouped_and_unrelated_images_are_not(name_format):
    images = [
        *make_pan_sequence(0, 12, 14),
        *make_pan_sequence(1, 12, 14),
        *map(make_wall_texture, range(2, 8)),
    ]
    group_ids = group_named_images(map(name_format.format, range(30)), images)
    assert normalize_groups(group_ids) == [0] * 12 + [12] * 12 + [*range(24, 30)]


def test_sequence_is_grouped_by_content_alone():
    names = [f"{letter}.png" for letter in "qwertyuiopas"]
    group_ids = group_named_images(
        names, [*make_pan_sequence(0, 6, 2), *make_pan_sequence(1, 6, 2)]
    )
    assert normalize_groups(group_ids) == [0] * 6 + [6] * 6


@pytest.mark.parametrize(
    "transform",
    [
        lambda rgb: cv2.resize(rgb, (90, 70)),
        lambda rgb: rgb // 2 + 20,
        lambda rgb: rgb[:, ::-1],
        lambda rgb: rgb[6:-6, 8:-8],
        lambda rgb: rgb[4:, 5:],
        lambda rgb: cv2.imdecode(
            np.frombuffer(encode_image(rgb[..., ::-1], ".jpg", 20), np.uint8), 1
        ),
    ],
)
def test_near_duplicates_merge_their_groups(transform):
    names = ["monday_f1.png", "monday_f2.png", "other.png", "report figure.jpg"]
    images = [*map(make_wall_texture, range(3)), transform(make_wall_texture(1))]
    assert normalize_groups(group_named_images(names, images)) == [0, 0, 2, 0]


def test_name_prefixes_define_groups():
    names = "GX01_MP4-0001 GX01_MP4-0090 GX02_MP4-0001 kite_IMG_1611_0093_RGB kite_IMG_1612_7_RGB"
    group_ids = group_by_name([Path(f"{name}.jpg") for name in names.split()])
    assert normalize_groups(group_ids) == [0, 0, 2, 3, 3]


@given(st.lists(st.integers(1, 400), min_size=2, max_size=30), st.integers(0, 9))
def test_split_weights_count_images_and_largest_group_trains(sizes, seed):
    group_ids = [str(group_id) for group_id, size in enumerate(sizes) for _ in range(size)]
    assignments = split_groups(group_ids, {"train": 0.9, "val": 0.1}, seed)
    val_sizes = Counter(group_id for group_id in group_ids if assignments[group_id] == "val")
    assert val_sizes.total() <= max(0.2 * len(group_ids), min(sizes))
    assert max(
        size for group_id, size in enumerate(sizes) if str(group_id) not in val_sizes
    ) == max(sizes)


def test_end_of_single_group_is_held_out_after_a_gap():
    assert split_train_val(["a"] * 100, 0.1) == ["train"] * 81 + [None] * 9 + ["val"] * 10
    assert split_train_val(["a"] * 2, 0.9) == ["train", "val"]


def test_unrelated_frames_within_a_sequence_join_its_group():
    first, *rest = make_pan_sequence(0, 3, 14)
    group_ids = group_named_images(
        map("{}.png".format, range(6)),
        [first, make_wall_texture(1), make_wall_texture(2), *rest, make_wall_texture(3)],
    )
    assert normalize_groups(group_ids) == [0] * 5 + [5]
