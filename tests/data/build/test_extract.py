import cv2
import numpy as np
import pytest
from rich.progress import Progress
from ruamel.yaml import YAML
from support.bag_recordings import (
    DEPTH_TOPIC,
    IMAGE_TOPIC,
    INFO_TOPIC,
    CameraBagWriter,
    make_drive_frames,
    make_rays,
    read_directory_files,
    write_camera_bag,
)
from support.commands import run_dehaze, run_dehaze_expecting_error

from dehaze.data.build.extract import extract_dataset
from dehaze.data.build.selection import ExtractSettings
from dehaze.data.pairs import CONTACT_SHEET, find_clear_images, get_recording_name
from dehaze.errors import DehazeError
from dehaze.io.images.files import read_depth_m, read_rgb
from dehaze.storage import read_yaml_mapping

NO_FILTERS = {"min_sharpness": 0, "min_change": 0, "max_haze": 1}


def run_extract(bags, output, progress=None, **settings):
    bags = bags if isinstance(bags, list) else [bags]
    progress = progress or Progress(disable=True)
    return "\n".join(extract_dataset(bags, output, ExtractSettings(**settings), progress))


def list_frames(directory):
    return [
        (read_rgb(rgb), depth and read_depth_m(depth))
        for rgb, depth in find_clear_images(directory)
    ]


@pytest.mark.parametrize(
    ("name", "storage", "file_name"),
    [
        ("a.bag", "", ""),
        ("a", "MCAP", ""),
        ("a", "SQLITE3", ""),
        ("a", "MCAP", "a.mcap"),
        ("a", "SQLITE3", "a.db3"),
    ],
)
def test_each_bag_format_extracts_exact_frames(tmp_path, name, storage, file_name):
    summary = run_extract(
        write_camera_bag(tmp_path / name, storage=storage) / file_name, tmp_path / "out"
    )
    assert summary == f"a: kept 6 of 6 frames of {IMAGE_TOPIC} with depth from {DEPTH_TOPIC}"
    for (rgb, depth_m), frame in zip(
        list_frames(tmp_path / "out"), make_drive_frames(), strict=True
    ):
        assert (rgb == frame.hazy).all()
        assert np.abs(depth_m - frame.depth_m).max() < 0.0006
    assert read_rgb(tmp_path / "out" / CONTACT_SHEET).std() > 10


def test_consecutive_bags_form_one_recording(tmp_path):
    halves = [(make_drive_frames()[:3], 1000), (make_drive_frames()[3:], 1000.3)]
    old = [
        write_camera_bag(tmp_path / f"old_{n}.bag", f, start_s=s) for n, (f, s) in enumerate(halves)
    ]
    first, second = (
        write_camera_bag(tmp_path / f"new_{n}", f, start_s=s) for n, (f, s) in enumerate(halves)
    )
    (second / "new_1.mcap").rename(first / "new_1.mcap")
    metadata = read_yaml_mapping(first / "metadata.yaml")
    metadata["rosbag2_bagfile_information"]["relative_file_paths"].append("new_1.mcap")
    for topic in metadata["rosbag2_bagfile_information"]["topics_with_message_count"]:
        topic["message_count"] *= 2
    YAML().dump(metadata, first / "metadata.yaml")
    later = write_camera_bag(tmp_path / "old_2.bag", start_s=2000)
    run_extract([later, *reversed(old), first], tmp_path / "out")
    names = [get_recording_name(path) for path, _ in find_clear_images(tmp_path / "out")]
    assert names == ["new_0"] * 6 + ["old_0"] * 6 + ["old_2"] * 6


@pytest.mark.parametrize("depth_format", ["compressed", "cloud", "small with holes"])
def test_compressed_cloud_and_low_resolution_depth(tmp_path, depth_format):
    rgb, _, depth_m = make_drive_frames()[0]
    with_holes = cv2.resize(depth_m, (80, 60))
    with_holes[5:12, 5:12] = np.nan
    with CameraBagWriter(tmp_path / "bag") as bag:
        bag.write_message(f"{IMAGE_TOPIC}/compressed", 0, bag.make_compressed_image(0, rgb))
        depth = {
            "compressed": bag.make_compressed_image(0, depth_m),
            "cloud": bag.make_point_cloud(0, make_rays((160, 120), 100) * depth_m[..., None]),
            "small with holes": bag.make_image(0, with_holes, "32FC1"),
        }
        bag.write_message("/sensor", 0, depth[depth_format])
    run_extract(tmp_path / "bag", tmp_path / "out")
    [(_, actual_m)] = list_frames(tmp_path / "out")
    assert np.abs(actual_m / depth_m - 1).mean() < 0.02


def cast_rays(origin, directions):
    """Intersect rays with a slanted wall and a board in front, in the colour camera's frame."""
    normal = np.array([0.3, 0.1, 1])
    wall = origin + directions * ((2 - origin @ normal) / (directions @ normal))[..., None]
    board = origin + directions * ((0.8 - origin[2]) / directions[..., 2:])
    return np.where((np.abs(board[..., :2]) < 0.15).all(2, keepdims=True), board, wall)


@pytest.mark.parametrize(("name", "as_cloud"), [("a", False), ("a.bag", False), ("a", True)])
def test_unaligned_depth_is_registered(tmp_path, name, as_cloud):
    origin = np.array([0.1, 0.02, 0.01])
    angle = 0.1
    distortion = np.array([-0.15, 0.02, 0, 0, 0])
    rotation = cv2.Rodrigues(np.array([0, angle, 0]))[0]
    measured = (cast_rays(origin, make_rays((212, 120), 90) @ rotation.T) - origin) @ rotation
    with CameraBagWriter(tmp_path / name) as bag:
        # The colour camera is a child of a body frame, with the optical frame's rotation.
        bag.write_static_transform("base", "colour", (1, 2, 3), (-0.5, 0.5, -0.5, 0.5))
        bag.write_static_transform("base", "mount", (1, 2, 3), (-0.5, 0.5, -0.5, 0.5))
        bag.write_static_transform(
            "/mount", "depth", origin, (0, np.sin(angle / 2), 0, np.cos(angle / 2))
        )
        bag.write_message(IMAGE_TOPIC, 0, bag.make_image(0, make_drive_frames()[0].clear))
        bag.write_message(
            INFO_TOPIC, 0, bag.make_camera_info(0, (160, 120), 150, distortion=distortion)
        )
        if as_cloud:
            bag.write_message("/points", 0, bag.make_point_cloud(0, measured, "depth"))
        else:
            bag.write_message(DEPTH_TOPIC, 0, bag.make_depth(0, measured[..., 2], "depth"))
            bag.write_message(
                "/camera/depth/camera_info", 0, bag.make_camera_info(0, (212, 120), 90, "depth")
            )
    assert "with registered depth" in run_extract(tmp_path / name, tmp_path / "out")
    [(_, actual_m)] = list_frames(tmp_path / "out")
    expected_m = cast_rays(np.zeros(3), make_rays((160, 120), 150, distortion))[..., 2]
    # The outliers are the board's edge and the wall that is occluded for the depth camera.
    assert (np.abs(actual_m / expected_m - 1) < 0.01).mean() > 0.93
    assert np.abs(np.argwhere(actual_m < 0.81).mean(0) - (59.5, 79.5)).max() < 1.5


def test_registration_error_lists_missing_calibration(tmp_path):
    bag = write_camera_bag(tmp_path / "bag", depth_frame="depth")
    message = run_dehaze_expecting_error("dataset", "extract", bag, "-o", tmp_path / "out")
    assert "lacks /camera/depth/camera_info, a /tf_static link from 'depth' to 'colour'" in message
    assert len(message.splitlines()) == 1 and not (tmp_path / "out").exists()
    assert "kept 6 of 6" in run_extract(bag, tmp_path / "out", aligned=True)


def test_rejected_frames_are_counted_by_reason(tmp_path):
    clear = make_drive_frames(8)
    frames = [
        *clear[:3],
        clear[2],
        clear[3]._replace(hazy=cv2.GaussianBlur(clear[3].clear, (0, 0), 6)),
        clear[4]._replace(hazy=clear[4].clear // 12),
        make_drive_frames(8, "cdpd")[5],
        clear[6]._replace(depth_m=clear[6].depth_m * 0),
    ]
    with CameraBagWriter(tmp_path / "bag") as bag:
        bag.write_frames(frames)
        bag.write_message(IMAGE_TOPIC, 2, bag.make_image(2, clear[7].clear))
        bag.write_message(IMAGE_TOPIC, 3, bag.make_image(3, clear[7].clear), truncate_at=500)
    output = run_dehaze("dataset", "extract", tmp_path / "bag", "-o", tmp_path / "out").stdout
    reasons = [
        "repeated",
        "blurred",
        "dark",
        "foggy",
        "damaged",
        "without depth",
        "with unusable depth",
    ]
    assert "kept 3 of 10" in output and all(f"1 {reason}" in output for reason in reasons)
    manifest = read_yaml_mapping(tmp_path / "out" / "manifest.yaml")
    assert manifest["format"] == 2
    assert manifest["recordings"]["bag"]["left_out"] == dict.fromkeys(reasons, 1)


def test_dim_smooth_wall_is_selected(tmp_path):
    dim = [f._replace(hazy=cv2.GaussianBlur(f.clear, (3, 3), 0) // 3) for f in make_drive_frames()]
    assert "kept 6 of 6" in run_extract(write_camera_bag(tmp_path / "bag", dim), tmp_path / "out")


def test_foggy_bag_fails_and_others_are_extracted(tmp_path):
    bags = [
        write_camera_bag(tmp_path / "fog", make_drive_frames(6, "cdpd")),
        write_camera_bag(tmp_path / "clear", start_s=2000),
    ]
    with pytest.raises(DehazeError, match=r"fog was kept, most being foggy .* raise --max-haze"):
        run_extract(bags, tmp_path / "out")
    assert len(find_clear_images(tmp_path / "out")) == 6
    assert "fog: kept 6" in run_extract(bags[0], tmp_path / "out", **NO_FILTERS)


def test_bag_without_depth_requires_no_depth_option(tmp_path):
    bag = write_camera_bag(tmp_path / "bag", depth_frame=None)
    with pytest.raises(DehazeError, match="--no-depth"):
        run_extract(bag, tmp_path / "out")
    run_extract(bag, tmp_path / "out", depth=False)
    assert [depth for _, depth in find_clear_images(tmp_path / "out")] == [None] * 6


def test_interrupted_extraction_resumes(tmp_path):
    class InterruptingProgress(Progress):
        def update(self, *_, **__):
            if len(list(tmp_path.glob("out/clear/*"))) == 9:
                raise KeyboardInterrupt

    bags = [
        write_camera_bag(tmp_path / "a"),
        write_camera_bag(tmp_path / "b", make_drive_frames(seed=1001), start_s=2000),
    ]
    with pytest.raises(KeyboardInterrupt):
        run_extract(bags, tmp_path / "out", InterruptingProgress(disable=True))
    assert "a: already extracted" in run_extract(bags, tmp_path / "out")
    run_extract(bags, tmp_path / "whole")
    assert read_directory_files(tmp_path / "out") == read_directory_files(tmp_path / "whole")
    with pytest.raises(DehazeError, match="other options"):
        run_extract(bags, tmp_path / "out", **NO_FILTERS)


def test_user_added_frames_are_never_removed_or_replaced(tmp_path):
    run_extract([write_camera_bag(tmp_path / "a")], tmp_path / "out")
    added = tmp_path / "out/clear/b_f000000.png"
    added.write_bytes(min(added.parent.iterdir()).read_bytes())
    expected = read_directory_files(tmp_path / "out/clear")
    with pytest.raises(DehazeError, match=r"b_f000000\.png is not in manifest"):
        run_extract(
            [write_camera_bag(tmp_path / "b", make_drive_frames(seed=1001), start_s=2000)],
            tmp_path / "out",
        )
    assert read_directory_files(tmp_path / "out/clear") == expected


def test_same_named_bags_get_unique_names_and_unrelated_output_is_rejected(tmp_path):
    name = "[red] drive"
    run_extract(
        [write_camera_bag(tmp_path / str(n) / name, start_s=n * 100) for n in (1, 2)],
        tmp_path / "out",
    )
    names = {get_recording_name(path) for path, _ in find_clear_images(tmp_path / "out")}
    assert names == {"red-drive", "red-drive-2"}
    with pytest.raises(DehazeError, match="name a new directory"):
        run_extract(tmp_path / "1" / name, tmp_path / "2")


def test_sections_are_separate_recordings_with_gaps(tmp_path):
    summary = run_extract(
        write_camera_bag(tmp_path / "a", make_drive_frames(21)),
        tmp_path / "out",
        sections=3,
        **NO_FILTERS,
    )
    assert "4 between sections" in summary
    names = [get_recording_name(path) for path, _ in find_clear_images(tmp_path / "out")]
    assert names == ["a-section1"] * 7 + ["a-section2"] * 5 + ["a-section3"] * 5
