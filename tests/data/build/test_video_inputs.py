import cv2
import numpy as np
import pytest
from rich.progress import Progress
from support.bag_recordings import make_drive_frames, read_directory_files
from support.commands import run_dehaze
from support.crawler_videos import add_overlay, write_video

from dehaze import DehazeError
from dehaze.data.build.extract import extract_dataset
from dehaze.data.build.selection import ExtractSettings
from dehaze.data.build.synth import SynthSettings, synthesize_dataset
from dehaze.data.cropping import crop_scene
from dehaze.data.pairs import find_clear_images, get_recording_name
from dehaze.io.images.files import write_image
from dehaze.storage import read_yaml_mapping

NO_PROGRESS = Progress(disable=True)
SMALL_SETTINGS = SynthSettings(recipe="lamp", geometry="pipe", size=(32, 24), versions=1)


def make_images(seed, haze="none", count=3):
    return [frame.hazy for frame in make_drive_frames(count, haze, seed)]


def list_names(directory):
    return sorted(path.stem for path in directory.glob("*/clear/*") if path.parts[-3] != "frames")


def test_overlays_affect_neither_sharpness_nor_duplicate_detection(tmp_path):
    first, second = (frame.clear for frame in make_drive_frames(2, size=(320, 240)))
    images = [first, first, first, cv2.GaussianBlur(second, (0, 0), 9), second]
    overlaid = [add_overlay(rgb, 7.31 * index) for index, rgb in enumerate(images)]
    write_video(tmp_path / "in" / "Monday [1].mkv", overlaid)
    (summary,) = extract_dataset(
        [tmp_path / "in"], tmp_path / "out", ExtractSettings(max_haze=1), NO_PROGRESS
    )
    assert summary.endswith("kept 2 of 5 frames of Monday [1].mkv; left out 2 repeated, 1 blurred")
    selected = [path.name for path, _ in find_clear_images(tmp_path / "out")]
    assert selected == ["Monday-1_f000000.png", "Monday-1_f000800.png"]


def test_crop_scene_removes_overlay_and_crops_depth_equally():
    wall = np.full((240, 320, 3), 120, np.uint8)
    columns = np.tile(np.arange(384, dtype=np.float32), (240, 1))
    scene, depth_m = crop_scene(add_overlay(wall, 12.5), 512, columns)
    assert np.abs(scene.astype(int) - 120).max() <= 1
    assert depth_m.shape == scene.shape[:2] and 32 <= depth_m[0, 0] < 45 < 340 < depth_m[0, -1]


def test_synth_reads_videos_and_excludes_foggy_ones(tmp_path):
    for seed in (1000, 1001, 1002):
        write_video(tmp_path / "in" / f"day{seed}" / "survey.mp4", make_images(seed))
    write_video(tmp_path / "in" / "steam.mp4", make_images(1003, "cdpd"))
    command = "dataset", "synth", tmp_path / "in", "-o", tmp_path / "set", "--recipe", "lamp"
    stdout = run_dehaze(*command, "--geometry", "pipe", "--size", "32x24", "--versions", 1).stdout
    assert "steam.mp4 was kept, most being foggy" in stdout
    splits = [
        {get_recording_name(p) for p, _ in find_clear_images(tmp_path / "set" / n)}
        for n in ("train", "val", "test")
    ]
    assert sorted(name for split in splits for name in split) == ["survey", "survey-2", "survey-3"]
    before = read_directory_files(tmp_path / "set")
    synthesize_dataset([tmp_path / "in"], tmp_path / "set", SMALL_SETTINGS, None, 1, NO_PROGRESS)
    assert read_directory_files(tmp_path / "set") == before


def test_synth_excludes_foggy_images(tmp_path):
    for index, rgb in enumerate(make_images(1003, "cdpd")):
        write_image(tmp_path / "in" / f"steam_f{index}.png", rgb)
    with pytest.raises(DehazeError, match="all 3 images are foggy"):
        synthesize_dataset(
            [tmp_path / "in"], tmp_path / "set", SMALL_SETTINGS, None, 1, NO_PROGRESS
        )
    write_image(tmp_path / "in" / "dry.png", make_images(1000)[0])
    summary = synthesize_dataset(
        [tmp_path / "in"], tmp_path / "set", SMALL_SETTINGS, None, 1, NO_PROGRESS
    )
    assert "Left out 3 foggy" in summary and list_names(tmp_path / "set") == ["dry"]
    assert read_yaml_mapping(tmp_path / "set" / "manifest.yaml")["foggy"] == 3


def test_synth_keeps_numbered_sequence_in_one_split(tmp_path):
    frames = [rgb for seed in (1000, 1001, 1002) for rgb in make_images(seed, count=6)]
    for index, rgb in enumerate(frames):
        write_image(tmp_path / "in" / f"frame_{index:04d}.png", rgb)
    synthesize_dataset([tmp_path / "in"], tmp_path / "set", SMALL_SETTINGS, None, 1, NO_PROGRESS)
    assignments = {(int(p.stem[-4:]) // 6, p.parts[-3]) for p in tmp_path.glob("set/*/clear/*")}
    assert len(assignments) == 3 and len(list_names(tmp_path / "set")) == 18


def test_complete_format_1_dataset_is_unchanged(tmp_path):
    write_image(tmp_path / "in" / "a.png", make_images(1000)[0])
    synthesize_dataset([tmp_path / "in"], tmp_path / "set", SMALL_SETTINGS, None, 1, NO_PROGRESS)
    manifest = tmp_path / "set" / "manifest.yaml"
    lines = manifest.read_text().replace("format: 2", "format: 1").splitlines(keepends=True)
    format_2_keys = "max_haze", "sections", "foggy"
    manifest.write_text(
        "".join(line for line in lines if not line.strip().startswith(format_2_keys))
    )
    before = read_directory_files(tmp_path)
    assert "earlier release" in synthesize_dataset(
        [tmp_path / "in"], tmp_path / "set", SMALL_SETTINGS, None, 1, NO_PROGRESS
    )
    assert read_directory_files(tmp_path) == before
