import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.progress import Progress
from support.bag_recordings import make_drive_frames, read_directory_files
from support.commands import run_dehaze, run_dehaze_expecting_error

from dehaze.data.build.synth import SynthSettings, synthesize_dataset
from dehaze.data.pairs import CONTACT_SHEET, find_pairs, get_recording_name
from dehaze.errors import DehazeError
from dehaze.imaging.arrays import to_unit_range
from dehaze.imaging.depth import to_millimetres
from dehaze.io.images.files import read_depth_m, read_rgb, write_image
from dehaze.storage import read_yaml_mapping

SMALL_OPTIONS = {"size": (32, 24), "versions": 2}


def write_frames(directory, recording_count=3, frame_count=1, depth="depth"):
    for recording in range(recording_count):
        for index in range(frame_count):
            frame = make_drive_frames(2, seed=1000 + recording)[index]
            write_image(directory / "clear" / f"run{recording}_f{index}.png", frame.clear)
            if depth:
                write_image(
                    directory / depth / f"run{recording}_f{index}.png",
                    to_millimetres(frame.depth_m),
                )
    return directory


def run_synth(directory, output, recipe="lamp", depth_directory=None, workers=1, **options):
    synth_settings = SynthSettings(recipe=recipe, **options)
    return synthesize_dataset(
        [directory], output, synth_settings, depth_directory, workers, Progress(disable=True)
    )


def test_duplicate_of_earlier_section_is_excluded(tmp_path):
    directory = write_frames(tmp_path / "in", frame_count=2)
    for path in list(directory.glob("*/*")):
        path.rename(path.with_name(f"drive-section{int(path.name[3]) + 1}{path.name[4:]}"))
    for subdirectory in ("clear", "depth"):
        for section in (2, 3):
            duplicate = directory / subdirectory / f"drive-section{section}_f9.png"
            shutil.copy(directory / subdirectory / "drive-section1_f0.png", duplicate)
    run_synth(directory, tmp_path / "set", **SMALL_OPTIONS)
    for split in ("train", "val", "test"):
        names = [path.stem for path in (tmp_path / "set" / split / "clear").iterdir()]
        assert sorted(name[-3:] for name in names) == ["_f0", "_f1"]


def estimate_extinction(pair, airlight):
    """Solve for the extinction per metre, at pixels where the quantization error is small."""
    hazy, clear = (
        to_unit_range(read_rgb(path)) - np.array(airlight) for path in (pair.hazy, pair.clear)
    )
    depth_m = np.dstack([read_depth_m(pair.depth)] * 3)
    usable = (clear < -0.3) & (hazy < -0.1)
    return np.log(clear[usable] / hazy[usable]) / depth_m[usable]


def test_cdpd_follows_the_paper(tmp_path):
    output = tmp_path / "set"
    result = run_dehaze(
        "dataset", "synth", write_frames(tmp_path / "in"), "-o", output, "--recipe", "cdpd"
    )
    assert "train 10 pairs of 1 run, val 10 pairs of 1 run, test 10 pairs" in result.stdout
    betas = []
    for pair in find_pairs(output / "train"):
        assert read_rgb(pair.hazy).shape == (448, 448, 3)
        beta = estimate_extinction(pair, 1)
        assert beta.std() < 0.02
        betas.append(round(beta.mean(), 3))
    assert len(set(betas)) == 10 and min(betas) >= 0.6 and max(betas) <= 1.5
    manifest = read_yaml_mapping(output / "manifest.yaml")
    assert manifest["format"] == 2 and manifest["complete"]
    assert read_rgb(output / CONTACT_SHEET).shape == (3 * 224, 6 * 224, 3)


def test_uav_haze_has_four_bands_and_the_papers_split(tmp_path):
    run_synth(
        write_frames(tmp_path / "in", 10, depth=None),
        tmp_path / "set",
        "uav-haze",
        geometry="ground",
    )
    pairs = [find_pairs(tmp_path / "set" / split) for split in ("train", "val", "test")]
    assert list(map(len, pairs)) == [28, 8, 4]
    assert read_depth_m(pairs[0][0].depth).max() > 66
    betas = [
        estimate_extinction(pair, np.array([210, 220, 220]) / 255)
        for split in pairs
        for pair in split
    ]
    assert all(beta.std() > 0.05 * beta.mean() for beta in betas)
    visibility_m = 3.912 / np.reshape([beta.mean() for beta in betas], (10, 4)).mean(0)
    assert visibility_m == pytest.approx([800, 1000, 1200, 1400], rel=0.15)


@settings(max_examples=12)
@given(
    recording_count=st.integers(1, 12),
    seed=st.integers(0, 2**32),
    recipe=st.sampled_from(["cdpd", "lamp"]),
)
def test_recording_is_never_split(tmp_path_factory, recording_count, seed, recipe):
    directory = tmp_path_factory.mktemp("split")
    summary = run_synth(
        write_frames(directory / "in", recording_count, 2),
        directory / "set",
        recipe,
        seed=seed,
        **SMALL_OPTIONS,
    )
    splits = [split for split in ("train", "test", "val") if (directory / "set" / split).exists()]
    assert splits == ["train", "test", "val"][:recording_count] and ("--sections" in summary) == (
        recording_count < 3
    )
    names = [
        {get_recording_name(pair.clear) for pair in find_pairs(directory / "set" / p)}
        for p in splits
    ]
    assert sum(map(len, names)) == len(set().union(*names)) == recording_count


def test_output_depends_only_on_seed_and_resumes(tmp_path):
    source = write_frames(tmp_path / "in", 4, 2, depth=None)
    options = {"geometry": "pipe", **SMALL_OPTIONS}
    for name, workers, seed in (("one", 1, 0), ("many", 5, 0), ("other", 1, 1)):
        run_synth(source, tmp_path / name, workers=workers, seed=seed, **options)
    expected = read_directory_files(tmp_path / "one")
    assert read_directory_files(tmp_path / "many") == expected
    hazy = {payload for name, payload in expected.items() if "hazy" in name}
    assert len(hazy) == 16 and not hazy & set(read_directory_files(tmp_path / "other").values())

    partial, *_, existing = sorted((tmp_path / "many/train/hazy").iterdir())
    partial.rename(partial.with_name(".partial-0.png"))
    shutil.rmtree(tmp_path / "many/test")
    inode = existing.stat().st_ino
    run_synth(source, tmp_path / "many", **options)
    assert read_directory_files(tmp_path / "many") == expected and existing.stat().st_ino == inode


def test_conflicting_output_directory_is_rejected(tmp_path):
    source = write_frames(tmp_path / "in")
    run_synth(source, tmp_path / "set", **SMALL_OPTIONS)
    before = read_directory_files(tmp_path)
    with pytest.raises(DehazeError, match="other options"):
        run_synth(source, tmp_path / "set", seed=1, **SMALL_OPTIONS)
    with pytest.raises(DehazeError, match="did not write"):
        run_synth(source, source)
    assert read_directory_files(tmp_path) == before
    with pytest.raises(DehazeError, match="other images"):
        run_synth(write_frames(source, 4), tmp_path / "set", **SMALL_OPTIONS)
    manifest = tmp_path / "set" / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace("format: 2", "format: 3"))
    with pytest.raises(DehazeError, match="upgrade"):
        run_synth(source, tmp_path / "set", **SMALL_OPTIONS)


def test_images_require_depth_or_geometry(tmp_path):
    source = write_frames(tmp_path / "in", depth="../estimated")
    message = run_dehaze_expecting_error(
        "dataset", "synth", source, "-o", tmp_path / "set", "--recipe", "lamp"
    )
    assert "--geometry one of pipe, room, ground" in message and not (tmp_path / "set").exists()
    run_synth(source, tmp_path / "set", depth_directory=tmp_path / "estimated")
    pair = find_pairs(tmp_path / "set" / "train")[0]
    assert pair.depth.read_bytes() == (tmp_path / "estimated" / pair.depth.name).read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "mist"}, "choose from cdpd, uav-haze, lamp"),
        ({"geometry": "cave"}, "choose from pipe"),
        ({"recipe": "uav-haze", "geometry": "pipe"}, "uav-haze is for 10 to 5000 m"),
        ({"recipe": "cdpd", "geometry": "ground"}, "cdpd is for"),
        ({"size": (0, 4)}, "empty"),
    ],
)
def test_invalid_options_are_rejected_before_writing(tmp_path, options, message):
    with pytest.raises(DehazeError, match=message):
        run_synth(write_frames(tmp_path / "in", depth=None), tmp_path / "set", **options)
    assert not (tmp_path / "set").exists()


def test_corrupt_image_is_reported_and_others_are_written(tmp_path):
    source = write_frames(tmp_path / "in")
    (source / "clear" / "run0_f0.png").write_bytes(b"not an image")
    with pytest.raises(DehazeError, match=r"2 images were written.*run0_f0\.png"):
        run_synth(source, tmp_path / "set", **SMALL_OPTIONS)
    assert len(list((tmp_path / "set").glob("*/hazy/*"))) == 4
    assert not read_yaml_mapping(tmp_path / "set" / "manifest.yaml")["complete"]
