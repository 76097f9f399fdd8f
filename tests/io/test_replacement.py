import os

import pytest
from support.bag_recordings import make_drive_frames, write_camera_bag

from dehaze.data.recordings import find_recordings
from dehaze.evaluation.evaluator import hash_inputs
from dehaze.io.images.files import list_files, write_image
from dehaze.io.replacement import OutputExistsError, OutputGroup, select_default_directory


def write_group(directory, text, input_ids):
    with OutputGroup([directory / "a", directory / "b"]).stage_outputs(input_ids) as staged:
        for name in "ab":
            (staged / name).write_text(text)


def test_group_is_replaced_together_and_only_for_superset_of_inputs(tmp_path):
    write_group(tmp_path, "first", {"x"})
    write_group(tmp_path, "second", {"x", "y"})
    with pytest.raises(OutputExistsError, match="other input"):
        write_group(tmp_path, "third", {"x"})
    (tmp_path / "b").write_text("edited")
    with pytest.raises(OutputExistsError, match="b exists"):
        write_group(tmp_path, "third", {"x", "y"})
    assert [(tmp_path / name).read_text() for name in "ab"] == ["second", "edited"]


def test_default_directory_is_numbered_for_other_input(tmp_path):
    default = tmp_path / "card"
    write_group(default, "first", {"x"})
    assert select_default_directory(default, "ab", {"x"}, False) == default
    assert select_default_directory(default, "ab", {"y"}, False) == tmp_path / "card-2"


def test_images_in_bag_directory_are_recordings(tmp_path, foggy):
    bag = write_camera_bag(tmp_path / "drive", make_drive_frames(2))
    write_image(bag / "photos/a.png", foggy.hazy)
    assert [recording.path for recording in find_recordings([bag]).recordings] == [
        bag,
        bag / "photos",
    ]


def test_fifo_in_directory_is_reported_and_never_opened(tmp_path, foggy):
    write_image(tmp_path / "a.png", foggy.hazy)
    for name in ("b.png", "c.mp4", "d.mcap", "unnamed"):
        os.mkfifo(tmp_path / name)
    inputs = find_recordings([tmp_path])
    assert len(inputs.recordings) == len(hash_inputs([tmp_path])) == 1
    assert ["not a regular file" in failure for failure in inputs.failures] == [True] * 3
    assert list_files(tmp_path) == [tmp_path / "a.png"]
