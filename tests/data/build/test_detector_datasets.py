"""The datasets that `dataset synth` and `dataset extract` write for retraining a detector."""

import pytest
from rich.progress import Progress
from support.bag_recordings import make_drive_frames, read_directory_files
from support.crawler_videos import write_video

from dehaze import DehazeError
from dehaze.cli.dataset import extract_frames
from dehaze.data.build.synth import SynthSettings, synthesize_dataset
from dehaze.data.yolo_dataset import find_yolo_dataset, get_label_path
from dehaze.io.images.files import read_rgb, write_image
from dehaze.storage import write_bytes

SETTINGS = SynthSettings(recipe="lamp", geometry="pipe", size=(32, 24), versions=2)
LABEL = b"0 0.5 0.4 0.2 0.1 0.5 0.4 2\n"


def make_image(seed, haze="none"):
    return make_drive_frames(1, haze, seed)[0].hazy


@pytest.mark.parametrize("input_name", [".", "data.yaml"])
def test_synth_keeps_labels_splits_and_foggy_images(tmp_path, input_name):
    source = tmp_path / "source"
    write_image(source / "train/images/a.png", make_image(1000))
    write_image(source / "train/images/steam.png", make_image(1003, "cdpd"))
    write_image(source / "valid/images/b.png", make_image(1001))
    for name in ("a", "steam"):
        write_bytes(source / f"train/labels/{name}.txt", LABEL)
    config = "train: ../train/images\nval: ../valid/images\nnames: [crack]\nkpt_shape: [1, 3]"
    (source / "data.yaml").write_text(config)
    arguments = [source / input_name], tmp_path / "set", SETTINGS, None, 1, Progress(disable=True)
    assert "data.yaml for a detector" in synthesize_dataset(*arguments)

    dataset = find_yolo_dataset(tmp_path / "set/yolo")
    assert {split: [path.stem for path in paths] for split, paths in dataset.splits.items()} == {
        "train": ["a", "a_fog00", "a_fog01", "steam"],
        "val": ["b", "b_fog00", "b_fog01"],
    }
    assert (dataset.class_names, dataset.metadata) == (["crack"], {"kpt_shape": [1, 3]})
    assert {get_label_path(path).read_bytes() for path in dataset.splits["train"]} == {LABEL}
    assert not any(get_label_path(path).exists() for path in dataset.splits["val"])
    assert read_rgb(dataset.splits["train"][1]).shape == (24, 32, 3)

    before = read_directory_files(tmp_path / "set")
    synthesize_dataset(*arguments)
    assert read_directory_files(tmp_path / "set") == before
    copied_label = get_label_path(dataset.splits["train"][1])
    write_bytes(source / "train/labels/a.txt", LABEL * 2)
    synthesize_dataset(*arguments)
    assert copied_label.read_bytes() == LABEL * 2
    copied_label.write_text("edited")
    with pytest.raises(DehazeError, match=r"a_fog00\.txt exists"):
        synthesize_dataset(*arguments)
    assert copied_label.read_text() == "edited"


def test_extract_selects_foggy_frames_and_keeps_them_out_of_clear(tmp_path, capsys):
    images = [make_image(1000), make_image(1003, "cdpd"), make_image(1001)]
    video = write_video(tmp_path / "survey.mkv", images)
    output = tmp_path / "frames"
    extract_frames([video], output, foggy=True)
    assert "kept 1 of 3 frames of survey.mkv; left out 2 clear" in capsys.readouterr().out
    assert list(output.rglob("*.png")) == [output / "images/survey_f000200.png"]
    assert (output / "preview/contact-sheet.jpg").exists()
    with pytest.raises(DehazeError, match="holds foggy frames"):
        extract_frames([video], output)
    with pytest.raises(DehazeError, match=r"most being clear.*lower --max-haze"):
        extract_frames([video], tmp_path / "none", foggy=True, max_haze=1)
